package runner

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/mirror"
	"github.com/redisatom/redisatom/internal/node"
	"github.com/redisatom/redisatom/internal/resend"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// Each function of this file needs the turn.

// yield gives the turn up while wait runs. The run does not end meanwhile.
func (r *run) yield(wait func()) {
	r.yielding++
	r.turn.Unlock()
	wait()
	r.turn.Lock()
	r.yielding--
	r.resumed.Broadcast()
}

// drain waits for the replies that are due, and reports false if the watchdog
// comes first. Once a slow script makes the server answer BUSY, it gives the
// turn up until the script has ended, so that other connections get that answer
// too, and SCRIPT KILL gets through.
func (r *run) drain() bool {
	t := r.node.Tap
	for !t.Idle() {
		ctx, stop := context.WithCancel(r.ctx)
		watch := time.AfterFunc(resend.Slow, func() {
			if r.node.Busy(ctx) {
				r.busy.Add(1)
				stop()
			}
		})
		drained := t.Quiesce(ctx.Done())
		watch.Stop()
		stop()
		if drained || r.ctx.Err() != nil {
			return drained
		}
		r.yield(func() { t.Quiesce(r.ctx.Done()) })
	}
	return true
}

// pause stops monitoring and brings the mirror up to date. likely lists keys that were probably written.
func (r *run) pause(likely []string) error {
	n := r.node
	if n.Err() == nil && !r.drain() && !n.Quiesce(time.Second) {
		return n.Break(node.ErrStuck)
	}
	if err := n.Ready(r.config.Timeout, false); err != nil {
		return err
	}
	r.noteOutsiders()
	hints := mirror.Hints{Likely: likely, Hidden: n.Setup.Reconfigured()}
	for _, req := range r.blocked {
		hints.Blocked = append(hints.Blocked, runlog.Command{DB: database(req), Name: req.Name, Args: req.Args})
	}
	seen, err := n.Keys.Pause(hints)
	r.last, r.own = seen.Status, append(r.own, seen.Written...)
	r.remember(seen.Written)
	r.noteIntervention("its TTL ran out", seen.Expired)
	if r.shared {
		r.noteUnexplained(seen.Written)
	}
	return n.Checked(err)
}

// database is the one in which a request runs, or ran.
func database(req *tap.Request) int {
	if req.Answered() && req.Reply != "" {
		return req.DB
	}
	return req.Conn.Status().DB
}

// between runs f with the operation's requests held back and the mirror current.
func (r *run) between(f func() error) error {
	err := r.pause(nil) // a wrong guess would count among the run's errors
	if err != nil {
		r.doubt("the state could not be read: %v", err)
	} else {
		err = r.node.Checked(f())
	}
	if r.node.Err() == nil {
		r.node.Outsiders().Written() // those were ours
		if err := r.node.Keys.Resume(); err != nil {
			r.doubt("%v", err)
		}
	}
	return err
}

// intervene makes a change that is not the operation's.
func (r *run) intervene(cause string, change func() ([]probe.Change, error)) error {
	return r.between(func() error {
		changes, err := change()
		r.noteIntervention(cause, changes)
		return err
	})
}

func (r *run) remember(changes []probe.Change) {
	for _, c := range changes {
		if _, known := r.original[c.Key]; !known {
			r.original[c.Key] = c.Before
		}
	}
}

func (r *run) noteIntervention(cause string, changes []probe.Change) {
	if r.remember(changes); len(changes) > 0 {
		slices.SortStableFunc(changes, func(a, b probe.Change) int { return strings.Compare(a.Key, b.Key) })
		r.log.Interventions = append(r.log.Interventions, probe.Intervention{Step: len(r.steps), Cause: cause, Changes: changes})
	}
}

// noteOutsiders collects the writes on a URL server that came while no request of ours was under way.
func (r *run) noteOutsiders() {
	if r.shared && !slices.ContainsFunc(r.node.Tap.Conns(), func(c tap.Status) bool { return len(c.Pending) > 0 }) {
		r.log.Outsiders = append(r.log.Outsiders, r.node.Outsiders().Written()...)
	}
}

// noteUnexplained finds the writes on a URL server that came while a request of
// ours was under way, to keys that no request named. A script may write any key.
func (r *run) noteUnexplained(changes []probe.Change) {
	if err := r.node.Outsiders().Missed(); err != nil {
		r.doubt("%v", err)
	}
	named := map[string]bool{}
	for _, st := range r.steps {
		if st.Script != "" {
			return
		}
		for _, key := range st.Keys {
			named[key] = named[key] || st.Write
		}
	}
	for _, req := range r.blocked {
		for _, key := range r.log.Keys(r.log.Home, req.Name, req.Args) {
			named[key] = true
		}
	}
	for _, c := range changes {
		if !named[c.Key] {
			r.log.Outsiders = append(r.log.Outsiders, c.Key)
		}
	}
}
