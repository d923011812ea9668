package explore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runner"
)

// Step marks work outside Redis. Call it from a fake database or client, with the
// operation's context, just before that work. In a race another operation may move
// here, the caller may crash here, and the trace shows the label.
//
// With any other context it does nothing.
func Step(ctx context.Context, label string) { runner.Step(ctx, label) }

// Settle judges each run only after a recovery: the fault ends, time passes as
// with Fixture.Advance, and ops run one after another, such as a reaper and the next worker.
// Fault-free runs settle too, and rules are checked at the end. An operation that was
// refused, or told nothing certain, may then count as not having run.
func Settle(after time.Duration, ops ...fixture.Op) Option {
	return func(c *config) {
		c.require(after >= 0, "Settle cannot go back in time, and %v is negative", after)
		c.require(!slices.ContainsFunc(ops, func(op fixture.Op) bool { return op == nil }), "Settle was given a nil operation")
		c.require(c.settling == nil, "Settle was given twice")
		c.settling = &settling{after, ops}
	}
}

type settling struct {
	after time.Duration
	ops   []fixture.Op
}

// settle lets the recovery follow a run that has just ended. Without Settle it returns the run as it is.
func (l *lab) settle(o *outcome.Outcome) (*outcome.Outcome, error) {
	if l.settling == nil {
		return o, nil
	}
	if err := l.Advance(l.settling.after); err != nil {
		return nil, fmt.Errorf("explore.Settle: %w", err)
	}
	var later []*outcome.Outcome
	for i, op := range l.settling.ops {
		run, next, _ := l.playUndeclared(runner.Scenario{Ops: []runner.Op{op}})
		if doubts := run.Evidence.Doubts; next == nil || len(doubts) > 0 && !isSilent(run) {
			return nil, fmt.Errorf("operation %d of explore.Settle cannot be judged: %s", i+1, strings.Join(doubts, "; "))
		}
		l.keepFresh(run.Evidence)
		later = append(later, next)
	}
	return o.Settled(l.settling.after, later...), nil
}
