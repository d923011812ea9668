package engine

import (
	"context"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
)

// drain waits for the replies that are due, and reports false if the watchdog
// comes first. The caller has the turn. Once a slow script makes the server
// answer BUSY, drain gives the turn up until the script has ended, so that other
// connections get that answer too, and SCRIPT KILL gets through.
func (r *run) drain() bool {
	s := r.s
	for !s.tap.Quiesce(cancelled.Done()) {
		ctx, stop := context.WithCancel(r.ctx)
		watch := time.AfterFunc(slow, func() {
			if s.answersBusy(ctx) {
				r.busyReplies.Add(1)
				stop()
			}
		})
		drained := s.tap.Quiesce(ctx.Done())
		watch.Stop()
		stop()
		if drained || r.ctx.Err() != nil {
			return drained
		}
		r.yielding++
		s.turn.Unlock()
		s.tap.Quiesce(r.ctx.Done())
		s.turn.Lock()
		r.yielding--
		r.resumed.Broadcast()
	}
	return true
}

// answersBusy asks on a connection of its own, since the server is silent until its time limit for scripts has passed.
func (n *node) answersBusy(ctx context.Context) bool {
	nc, err := n.dial()
	if err != nil {
		return strings.HasPrefix(err.Error(), "BUSY")
	}
	c := resp.NewConn(nc, time.Hour)
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()
	return strings.HasPrefix(string(c.Do("PING")), "-BUSY")
}
