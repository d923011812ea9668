package runner

import (
	"context"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/text"
)

// dirt says what this run left open on a connection, or is empty.
func (r *run) dirt(c tap.Status) string {
	switch {
	case c.Gone || c.Muted:
	case c.Multi != nil && r.stepOf(c.Multi) != nil:
		return "MULTI"
	case len(c.Watches) > 0 && r.stepOf(c.Watches[0]) != nil:
		return text.Command(c.Watches[0].Args)
	}
	return ""
}

// endsWithItsCaller reports whether a dirty connection is that of an operation that has crashed.
func (r *run) endsWithItsCaller(c tap.Status) bool {
	opened := c.Multi
	if opened == nil {
		opened = c.Watches[0]
	}
	st := r.stepOf(opened)
	return st != nil && r.hasCrashed(st.Op)
}

func (r *run) dirtyConnections() []tap.Status {
	return slices.DeleteFunc(r.node.Tap.Conns(), func(c tap.Status) bool { return r.dirt(c) == "" })
}

// letClientsFinish gives the tap time to see what a client wrote or closed
// just before the operation returned. go-redis leaves nothing unread, so the
// fixture's own client waits only when a connection looks dirty.
func (r *run) letClientsFinish() {
	if r.clients.Foreign() {
		time.Sleep(time.Millisecond)
	}
	dirty := slices.DeleteFunc(r.dirtyConnections(), r.endsWithItsCaller)
	if len(dirty) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	defer cancel()
	for _, c := range dirty {
		select {
		case <-c.Conn.Closed():
		case <-ctx.Done():
		}
	}
}

// cleanConnections keeps what this run left on a connection from the next. Those of our own
// clients are cleaned in place, since on Windows go-redis hands a closed connection out again.
func (r *run) cleanConnections() {
	r.node.Tap.CloseIf(func(c tap.Status) bool {
		if c.Muted || r.dirt(c) == "" {
			return c.Muted
		}
		if r.clients.At(c.Conn.Port) == nil {
			return true
		}
		cleanUp := "UNWATCH"
		if c.Multi != nil {
			cleanUp = "DISCARD"
		}
		c.Conn.Send(c.Conn.Hidden(cleanUp))
		r.node.Quiesce(time.Second)
		return r.dirt(c.Conn.Status()) != ""
	})
}
