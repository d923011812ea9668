package examples

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

// countedButNotListed leaves the counter at 1, and no entry in the ledger.
func countedButNotListed(t *testing.T) (*fixture.Fixture, *probe.Evidence) {
	fx := fixture.New(t)
	fx.Seed(ledgerState("0", probe.String("not-a-list"), probe.Absent()))
	return fx, fx.Run(fixture.Script(plain, ledgerKeys, "e1"))
}

func TestReconcileByAddingTheMissingEntry(t *testing.T) {
	fx, failed := countedButNotListed(t)
	contract := verdict.Contract{Plan: &verdict.Plan{
		ApprovedBy: "billing data owner",
		Reason:     "the event did happen, so the ledger must list it",
		Covers:     probe.State{"counter": probe.String("1")},
		After:      ledgerState("1", probe.List("e1"), probe.String("done")),
	}}
	verdict.Expect(t, failed, contract, verdict.Reconcile)

	addEntry := fixture.Multi(fixture.Cmd{"DEL", "ledger"}, fixture.Cmd{"LPUSH", "ledger", "e1"}, fixture.Cmd{"SET", "marker", "done"})
	explore.Faults(t, fx, addEntry)

	ev, corrected := explore.Rehearse(t, fx, failed, contract, addEntry)
	verdict.Require(t, ev, corrected)
}

func TestABlindDecrementLosesARace(t *testing.T) {
	fx, failed := countedButNotListed(t)
	contract := verdict.Contract{Plan: &verdict.Plan{
		ApprovedBy: "billing data owner",
		Reason:     "the event was refused, so it must not be counted",
		Covers:     probe.State{"counter": probe.String("1")},
		After:      probe.State{"counter": probe.String("0")},
	}}
	// It looks before it decrements, and cannot know that the count is still the one that it saw.
	takeBack := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if count, err := rdb.Get(ctx, "counter").Result(); err != nil || count != "1" {
			return nil, err
		}
		return nil, rdb.Decr(ctx, "counter").Err()
	}

	// Two operators apply the plan at once, and the counter ends at -1.
	report, err := explore.FindRaces(fx, []fixture.Op{takeBack, takeBack})
	require.NoError(t, err)
	require.Len(t, report.Findings, 1)
	assert.Equal(t, "-1", report.Findings[0].Evidence.After["counter"].Text())

	// Alone, it does as the plan says.
	ev, corrected := explore.Rehearse(t, fx, failed, contract, takeBack)
	verdict.Require(t, ev, corrected)
}
