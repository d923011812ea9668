package runner

import (
	"context"
	"runtime"

	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/probe"
)

// actorKey finds the actor in the context of its operation.
type actorKey struct{}

// Step marks a point at which an operation is about to do something outside Redis. In a
// schedule it waits for its turn. In an operation that has crashed it does not return.
func Step(ctx context.Context, label string) {
	a, inRun := ctx.Value(actorKey{}).(*actor)
	if !inRun {
		return
	}
	if r := a.run; !a.crashed.Load() && r.ctx.Err() == nil {
		if r.scheduler != nil {
			defer r.scheduler.parkStep(a.op)()
		}
		r.mark(a, label)
	}
	if a.crashed.Load() {
		runtime.Goexit()
	}
}

func (r *run) mark(a *actor, label string) {
	r.turn.Lock()
	defer r.turn.Unlock()
	if r.run.Load() != r {
		return
	}
	r.log.Marks = append(r.log.Marks, probe.Mark{Op: a.op, Step: len(r.steps), Label: label})
	request := inject.Request{Keys: []string{label}}
	for _, f := range r.faults.armed {
		if !f.AtStep || !f.isFor(a.op) || f.Fits != nil && !f.Fits(request) {
			continue
		}
		if f.matches++; f.matches == max(f.Nth, 1) {
			f.fired.Add(1)
			a.crash()
		}
	}
}
