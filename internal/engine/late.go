package engine

import (
	"errors"
	"slices"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	outcome "github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// lateWrites is what the clients of runs wrote while no run was under way. It is guarded by tap.Mu.
type lateWrites struct {
	first  []string // in words
	count  int
	queued map[*tap.Conn][]*tap.Request // in a MULTI block that is still open
}

// noteLate takes an answered request that no run covers.
func (s *Session) noteLate(req *tap.Request) {
	late, ran := &s.late, []*tap.Request{req}
	switch {
	case !req.Conn.Port.Lent || req.Reply == "":
		return
	case req.Queued:
		if late.queued == nil {
			late.queued = map[*tap.Conn][]*tap.Request{}
		}
		late.queued[req.Conn] = append(late.queued[req.Conn], req)
		return
	case tap.EndsMulti(req.Name):
		if ran = late.queued[req.Conn]; !req.Reply.IsAggregate() {
			ran = nil
		}
		delete(late.queued, req.Conn)
	}
	for _, req := range ran {
		if s.mayHaveWritten(req) {
			if late.count++; len(late.first) < text.MaxItems {
				safe, _ := command.Redact(req.Name, req.Args)
				late.first = append(late.first, probe.Step{Args: safe, Script: scriptID(req.Name, req.Args)}.String())
			}
		}
	}
}

func (s *Session) mayHaveWritten(req *tap.Request) bool {
	switch {
	case !s.tap.Table.MayWrite(req.Name, req.Args):
		return false
	case !command.IsScript(req.Name):
		return !req.Reply.IsError() && !outcome.Idle(req.Name, req.Reply) && (!req.Blocks || !req.Reply.IsNil())
	case req.Reply.IsError() && !ranAndFailed(req):
		return false
	}
	script, known := s.scripts[scriptID(req.Name, req.Args)]
	return !known || slices.ContainsFunc(lua.Sites(script.source), func(site lua.Site) bool {
		return site.Command == "" || s.tap.Table.MayWrite(site.Command, site.Literals)
	})
}

func (l lateWrites) err() error {
	if l.count == 0 {
		return nil
	}
	return errors.New("an operation's client wrote after its run had ended, so no verdict covers this: " +
		text.JoinFirst(l.first, l.count, "; ", text.Line) +
		". Have the operation wait for its goroutines, or use fx.Client() for work outside a run")
}
