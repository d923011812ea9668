package explore

import (
	"testing"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// Rehearse runs the correction of a failure as a new operation, from the state
// that the failure left. It stops the test unless the contract's plan covers
// that failure, which it records as it was.
//
// It returns the correction's own evidence, linked to the original, and the
// contract that the plan sets it. A correction can fail, so judge it:
//
//	ev, corrected := explore.Rehearse(t, fx, failed, contract, addEntry)
//	verdict.Require(t, ev, corrected)
func Rehearse(t testing.TB, fx *fixture.Fixture, original *probe.Evidence, c verdict.Contract,
	correction fixture.Op, faults ...fault.Fault,
) (*probe.Evidence, verdict.Contract) {
	t.Helper()
	verdict.Expect(t, original, c, verdict.Reconcile, "explore.Rehearse needs a failure that a plan covers")
	h := harness.Of(fx)
	now, err := h.Checkpoint()
	h.DropCheckpoint()
	if err == nil {
		state := probe.State{}
		for _, change := range probe.Diff(now, original.After) {
			state[change.Key] = change.After
		}
		err = h.Put(state)
	}
	if err != nil {
		t.Fatalf("explore.Rehearse: return to the state that the failure left: %v", err)
	}
	ev := fx.Run(correction, faults...)
	ev.Corrects = original.ID
	return ev, verdict.Contract{After: c.Plan.After, Invariant: c.Invariant}
}
