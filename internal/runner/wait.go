package runner

import (
	"fmt"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/tap"
)

// This file tells when the operations of a schedule have come to rest.

// An operation that can get pushes, and has been quiet this long, is taken to wait for one.
const listenerQuiet = 100 * time.Millisecond

// settle waits until each operation has ended, waits on the server, or has a
// request parked. Unless mayAllWait is set, one must be able to move or all have ended.
func (sc *scheduler) settle(mayAllWait bool, patience time.Duration) ([]runlog.Choice, error) {
	var tick <-chan time.Time
	began, quiet := time.Now(), false
	for {
		ready, away, waiting := sc.survey(quiet)
		switch {
		case away < 0 && sc.wakeOne():
			tick, quiet = nil, false
			continue
		case away < 0 && (len(ready) > 0 || waiting < 0 || mayAllWait):
			return ready, nil
		case time.Since(began) > patience:
			return nil, sc.stalled(away, waiting, patience)
		case tick == nil:
			tick = time.After(listenerQuiet)
		}
		select {
		case <-sc.changed:
		case <-tick:
			tick, quiet = nil, true
		case <-sc.ctx.Done():
			return nil, fmt.Errorf("a run took more than %v (see fixture.Timeout)", sc.config.Timeout)
		}
	}
}

func (sc *scheduler) stalled(away, waiting int, patience time.Duration) error {
	if away >= 0 {
		return fmt.Errorf("operation %d neither sent a request nor returned for %v: it sleeps, uses a server other than "+
			"the fixture's, or waits for another operation outside Redis, as for a mutex or a pool of one connection", away+1, patience)
	}
	in := "a wait for a message"
	if req := sc.waiting[waiting]; req != nil {
		in = req.Name
	}
	return fmt.Errorf("operation %d was blocked in %s for %v, and no other was left to wake it", waiting+1, in, patience)
}

// survey lists who can move, and names one operation that is busy outside Redis and one that waits on it, or -1.
func (sc *scheduler) survey(quiet bool) (ready []runlog.Choice, away, waiting int) {
	away, waiting = -1, -1
	for op := range sc.Ops {
		a := sc.actors[op].Load()
		ended := a != nil && a.ended() // before its queue is read, so that its last request is seen
		sc.queue.Lock()
		queue := sc.parked[op]
		sc.queue.Unlock()
		_, listens := sc.listening[op]
		switch {
		case len(queue) > 0:
			ready = append(ready, queue[0].Choice)
		case a == nil && (sc.Schedule.Absent == nil || !sc.Schedule.Absent[op]):
			ready = append(ready, runlog.Choice{Actor: op})
		case a == nil || ended:
		case sc.waiting[op] != nil || listens:
			waiting = op
		case quiet && len(sc.listeners(op)) > 0:
			waiting, sc.listening[op] = op, sc.pushes(op)
			sc.pauseConns(op, true)
		default:
			away = op
		}
	}
	return ready, away, waiting
}

// wakeOne lets an operation go on whose wait is over. They wake one at a time, so that it is known whose a request is.
func (sc *scheduler) wakeOne() (woken bool) {
	for op := range sc.Ops {
		req := sc.waiting[op]
		if had, listens := sc.listening[op]; req != nil && req.Answered() || listens && sc.pushes(op) > had {
			sc.resume(op)
			return true
		}
	}
	return false
}

func (sc *scheduler) resume(op int) {
	if req := sc.waiting[op]; req != nil && req.Answered() {
		delete(sc.waiting, op)
	}
	delete(sc.listening, op)
	sc.letRun(op)
	sc.pauseConns(op, false)
}

// listeners lists the open connections of an operation that can get pushes.
func (sc *scheduler) listeners(op int) (all []tap.Status) {
	for _, c := range sc.node.Tap.Conns() {
		if (c.Subscribed || c.Tracking) && !c.Gone && (c.Conn.Port.Owner == op+1 && !c.Conn.Port.Shared.Load() || slices.Contains(sc.used(op), c.Conn)) {
			all = append(all, c)
		}
	}
	return all
}

func (sc *scheduler) used(op int) []*tap.Conn {
	sc.queue.Lock()
	defer sc.queue.Unlock()
	return slices.Clone(sc.conns[op])
}

func (sc *scheduler) pushes(op int) (n int) {
	for _, c := range sc.listeners(op) {
		n += c.Pushes
	}
	return n
}

// pauseConns keeps messages from an operation that listens, or lets all that is due to it go on.
// A connection that keeps a cache may carry the requests of other operations, and is never paused.
func (sc *scheduler) pauseConns(op int, paused bool) {
	for _, c := range sc.used(op) {
		if !paused {
			c.Pause(false)
		} else if st := c.Status(); st.Subscribed && !st.Tracking && !sc.sharesConn(op, c) {
			c.Pause(true)
		}
	}
}

func (sc *scheduler) sharesConn(op int, c *tap.Conn) bool {
	for other := range sc.Ops {
		if other != op && slices.Contains(sc.used(other), c) {
			return true
		}
	}
	return false
}

// awaitPushes waits until the listeners have got all that the last move sent them. It needs the turn.
func (sc *scheduler) awaitPushes() {
	for op := range sc.listening {
		for _, c := range sc.listeners(op) {
			if len(c.Pending) == 0 {
				c.Conn.Send(c.Conn.Hidden("PING"))
				c.Conn.Wait(sc.ctx.Done())
			}
		}
	}
}
