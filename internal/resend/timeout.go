package resend

import (
	"cmp"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/tap"
)

// A client that times out closes one connection and sends again on another, and
// the tap may see the second before the first. So a request that follows a slow
// twin is measured as a resend, and the end of the run settles whether it was one.

// Slow is below any timeout that a client would use.
const Slow = 5 * time.Millisecond

// Overtakes reports whether the same request has been waiting on another
// connection. Its client may have given up a moment before the tap learns it.
func (t *Tracker) Overtakes(req *Request) bool {
	t.mu.Lock()
	var others []*tap.Conn
	for c := range t.conns {
		if c != req.Conn {
			others = append(others, c)
		}
	}
	t.mu.Unlock()
	return slices.ContainsFunc(others, func(c *tap.Conn) bool {
		pending := c.Status().Pending
		return len(pending) > 0 && !pending[0].Blocks && time.Since(pending[0].SentAt) > time.Millisecond &&
			slices.ContainsFunc(pending, func(other *tap.Request) bool { return slices.Equal(other.Args, req.Args) })
	})
}

// slowTwin finds the same request among the last that another connection of its client sent, if those were slow.
func (t *Tracker) slowTwin(req *Request) *Request {
	for c, other := range t.conns {
		p := other.pipeline
		if c == req.Conn || c.Port != req.Conn.Port || p.took < Slow {
			continue
		}
		i := slices.IndexFunc(p.requests[p.overtaken:], func(twin *Request) bool { return !twin.Handshake && !twin.InMulti })
		if i < 0 {
			continue
		}
		if twin := p.requests[p.overtaken+i]; !twin.suspect && twin.shape() == req.shape() && twin.sameArgs(req) {
			twin.suspect, p.overtaken = true, p.overtaken+i+1
			return twin
		}
	}
	return nil
}

// Finish keeps each presumed resend whose twin's reply was given up on. Nothing is sent after it.
func (t *Tracker) Finish() {
	gone := map[*tap.Conn]bool{}
	for _, req := range t.resends {
		gone[req.previous.Conn] = req.previous.Conn.Status().Gone
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, req := range t.resends {
		twin := req.previous
		p, patience := twin.pipeline, twin.Conn.Port.Patience
		// The fixture's own client keeps a connection that has answered in time.
		timedOut := p.lost || patience > 0 && t.conns[twin.Conn].pipeline == p && (gone[twin.Conn] || p.took >= patience)
		if req.presumed && !timedOut {
			req.First = nil
		} else {
			req.First, twin.GivenUp = cmp.Or(twin.First, twin), req.presumed
		}
	}
}
