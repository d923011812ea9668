package explore_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

func overcounted(t *testing.T) (*fixture.Fixture, *probe.Evidence, verdict.Contract) {
	fx := seeded(t, probe.State{"counter": probe.String("4"), "ledger": probe.String("text")})
	failed := fx.Run(fixture.Multi(fixture.Cmd{"INCR", "counter"}, fixture.Cmd{"LPUSH", "ledger", "e1"}))
	return fx, failed, verdict.Contract{Plan: &verdict.Plan{
		ApprovedBy: "the data owner", Reason: "the event was not recorded",
		Covers: number("counter", "5"), After: number("counter", "4"),
	}}
}

func TestARehearsalStartsFromWhatTheFailureLeftAndIsLinkedToIt(t *testing.T) {
	fx, failed, contract := overcounted(t)
	fx.Seed(number("unrelated", "1"))

	ev, corrected := explore.Rehearse(t, fx, failed, contract, send("DECR", "counter"))

	verdict.Require(t, ev, corrected)
	assert.Empty(t, probe.Diff(failed.After, ev.Before))
	assert.Equal(t, failed.ID, ev.Corrects)
	assert.Equal(t, "5", failed.After["counter"].Text(), "the original stays as it was")
}

func TestACorrectionCanFail(t *testing.T) {
	fx, failed, contract := overcounted(t)

	ev, corrected := explore.Rehearse(t, fx, failed, contract, send("DECR", "counter"), fault.LoseReply())

	assert.Equal(t, verdict.Repeated, verdict.Expect(t, ev, corrected, verdict.Hold).Effect)
}

func TestOnlyACoveredFailureIsRehearsed(t *testing.T) {
	fx, failed, contract := overcounted(t)
	contract.Plan.Covers = number("counter", "6")

	spy := testkit.Watch(t, func(spy testing.TB) { explore.Rehearse(spy, fx, failed, contract, send("DECR", "counter")) })

	assert.Contains(t, testkit.Unwrapped(spy.Text()), "the plan does not cover counter")
	assert.Equal(t, "5", fx.Client().Get(t.Context(), "counter").Val(), "the correction did not run")
}
