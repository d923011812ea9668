package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// A client that times out closes one connection and sends again on another, and
// the tap may see the second before the first. So a request that follows a slow
// twin is measured as a resend, and the end of the run settles whether it was one.

// slow is below any timeout that a client would use.
const slow = 5 * time.Millisecond

// overtakes reports whether the same write has been waiting on another
// connection. Its client may have given up a moment before the tap learns it.
func (r *run) overtakes(st *step) bool {
	r.s.tap.Mu.Lock()
	defer r.s.tap.Mu.Unlock()
	for c := range r.conns {
		if c == st.req.Conn || len(c.Pending()) == 0 {
			continue
		}
		if head := c.Pending()[0]; !head.Blocks && time.Since(head.SentAt) > time.Millisecond {
			return slices.ContainsFunc(c.Pending(), func(req *tap.Request) bool { return slices.Equal(req.Args, st.req.Args) })
		}
	}
	return false
}

// slowTwin finds the same request among the last that another connection of the operation sent, if those were slow.
func (r *run) slowTwin(st *step) *step {
	if st.handshake || st.inMulti {
		return nil
	}
	r.s.tap.Mu.Lock()
	defer r.s.tap.Mu.Unlock()
	for c, track := range r.conns {
		p := track.pipeline
		if c == st.req.Conn || c.Port != st.req.Conn.Port || p.took < slow {
			continue
		}
		i := slices.IndexFunc(p.steps[p.overtaken:], func(twin *step) bool { return !twin.handshake && !twin.inMulti })
		if i < 0 {
			continue
		}
		if twin := p.steps[p.overtaken+i]; !twin.suspect && twin.shape() == st.shape() && twin.sameArgs(st) {
			twin.suspect, p.overtaken = true, p.overtaken+i+1
			return twin
		}
	}
	return nil
}

// settleTimeouts keeps each presumed resend whose twin's reply was given up on. The caller holds tap.Mu.
func (r *run) settleTimeouts() {
	for _, st := range r.steps {
		switch twin := st.previous; {
		case twin == nil:
		case st.presumed && !r.timedOut(twin):
			st.first, st.repeated = nil, false
		default:
			st.first, twin.req.Lost = cmp.Or(twin.first, twin), twin.req.Lost || st.presumed
		}
	}
}

// timedOut knows that the fixture's own client keeps a connection that has answered in time.
func (r *run) timedOut(st *step) bool {
	c, p := st.req.Conn, st.pipeline
	patience := c.Port.Patience
	return p.lost || patience > 0 && r.conns[c].pipeline == p && (c.Gone() || p.took >= patience)
}

// doubtUnmatchedTimeouts keeps success from being trusted when a resend may have passed unmeasured.
func (r *run) doubtUnmatchedTimeouts() {
	steps := r.ev.Steps
	if probe.ErrorOf(r.ev.Err) != nil {
		return
	}
	for _, lost := range steps {
		if lost.Delivery != probe.ReplyLost || !lost.Write || lost.Queued || lost.Runs != 1 || len(r.faults) > 0 {
			continue
		}
		if slices.ContainsFunc(steps, func(other probe.Step) bool {
			return other.Conn != lost.Conn && other.Op == lost.Op && other.Runs > 0 && slices.Equal(other.Args, lost.Args)
		}) {
			r.doubt("the client gave up on %s, which also ran on another connection, and the tap could not tell whether that was a resend", lost.Name())
			return
		}
	}
}
