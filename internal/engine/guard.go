package engine

import (
	"github.com/redisatom/redisatom/internal/confine"
	"github.com/redisatom/redisatom/internal/tap"
)

// guard keeps a request inside a URL server's prefix, and reports false if it
// had to be refused. The caller has the turn.
func (s *Session) guard(req *tap.Request) (sent bool) {
	g := s.remote.guard
	if reason := g.Refuses(req.Name, req.Args); reason != "" {
		req.Refuse("ERR " + confine.Refused + reason)
		return false
	}
	if req.Substitute = g.Substitute(req.Name, req.Args); req.Substitute != nil || req.Name == "EXEC" {
		req.Rewrite = g.Restorer()
	}
	return true
}

// doubtRefusals covers the requests and the calls of scripts that the guard refused.
func (r *run) doubtRefusals() {
	for _, st := range r.steps {
		if r.s.remote != nil && answered(st.req) {
			for _, reason := range confine.Refusals(st.req.Reply) {
				r.doubt("a request was kept from the URL server: %s", reason)
			}
		}
	}
}
