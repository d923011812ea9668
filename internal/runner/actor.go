package runner

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync/atomic"

	"github.com/redisatom/redisatom/internal/clients"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/text"
)

// actor is an operation that has been started.
type actor struct {
	runlog.Result // may be read once done is closed
	run           *run
	op            int
	done          chan struct{}
	pool          *clients.Pool
	cancel        func()
	crashed       atomic.Bool
}

func (a *actor) crash() {
	a.crashed.Store(true)
	a.cancel()
}

func (a *actor) result() runlog.Result {
	if a.crashed.Load() {
		return runlog.Result{Err: runlog.ErrCrashed}
	}
	return a.Result
}

func (r *run) hasCrashed(op int) bool {
	a := r.actors[op].Load()
	return a != nil && a.crashed.Load()
}

func (a *actor) ended() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// launch starts the operation with that index.
func (r *run) launch(index int) *actor {
	op, owner := r.Ops[index], 0
	if r.scheduler != nil {
		owner = index + 1
	}
	a := &actor{run: r, op: index, done: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.WithValue(r.ctx, actorKey{}, a))
	a.cancel = cancel
	r.actors[index].Store(a)
	rdb, pool, err := r.clients.Lend(owner)
	if err == nil && op == nil {
		err = errors.New("the operation is nil")
	}
	if err != nil {
		r.doubt("the run could not start: %v", err)
		close(a.done)
		return a
	}
	a.pool = pool
	go func() {
		defer close(a.done)
		returned := false
		defer func() {
			if p := recover(); a.crashed.Load() { // what it does from then on is no part of the run
				return
			} else if p != nil {
				r.doubtInTime("the operation panicked: ", text.Line(fmt.Sprint(p))+", at "+panicSite(debug.Stack()))
			} else if !returned {
				r.doubtInTime("the operation never returned: it called t.FailNow, t.Skip or runtime.Goexit", "")
			}
		}()
		a.Value, a.Err = op(ctx, rdb)
		returned = true
	}()
	return a
}

// doubtInTime is for the operation's goroutine, which may outlive the run and must then leave the log alone.
func (r *run) doubtInTime(ours, quoted string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() == nil {
		r.log.Doubts = append(r.log.Doubts, runlog.Doubt{Text: ours, Quoted: quoted})
	}
}

// panicSite finds the first file and line of a stack that is below the panic and outside the runtime.
func panicSite(stack []byte) string {
	_, below, _ := strings.Cut(string(stack), "\npanic(")
	for _, line := range strings.Split(below, "\n")[1:] {
		if file, isFile := strings.CutPrefix(line, "\t"); isFile && !strings.Contains(file, "/runtime/") {
			file, _, _ = strings.Cut(file, " +0x")
			return file[strings.LastIndexByte(file, '/')+1:]
		}
	}
	return "an unknown place"
}

// await waits for an operation, and reports false if the watchdog stopped it.
func (r *run) await(a *actor) bool {
	select {
	case <-a.done:
		if r.ctx.Err() == nil {
			return true
		}
	case <-r.ctx.Done():
	}
	r.doubt("the watchdog stopped the operation after %v (see fixture.Timeout)", r.config.Timeout)
	// The operation may still hold its client. The tap stays, to show whether the server answers.
	if r.abandoned = a.pool; a.pool != nil {
		a.pool.Hang()
	}
	return false
}
