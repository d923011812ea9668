package explore_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

func ExampleRaces() {
	fx := fixture.New(new(testing.T)) // in a test, its own, and then: explore.Races(t, fx, ops)
	fx.Seed(probe.State{"visits": probe.String("0")})
	visit := func(ctx context.Context, rdb *redis.Client) (any, error) {
		n, _ := rdb.Get(ctx, "visits").Int()
		return nil, rdb.Set(ctx, "visits", n+1, 0).Err()
	}

	report, err := explore.FindRaces(fx, []fixture.Op{visit, visit})

	fmt.Println(report.Findings[0].Name, err)
	fmt.Println(report.Findings[0].Verdict.Reason)
	// Output:
	// no-fault/order-1221 <nil>
	// no serial order ends like this: visits is string "1", not string "2", as after the order 1, 2
}

func ExampleRehearse() {
	t := new(testing.T) // in a test, its own
	fx := fixture.New(t)
	fx.Seed(probe.State{"ledger": probe.String("not-a-list")})
	failed := fx.Run(fixture.Multi(fixture.Cmd{"INCR", "counter"}, fixture.Cmd{"LPUSH", "ledger", "e1"}))
	contract := verdict.Contract{Plan: &verdict.Plan{
		ApprovedBy: "data owner", Reason: "a refused event is not counted",
		Covers: probe.State{"counter": probe.String("1")}, After: probe.State{"counter": probe.String("0")},
	}}

	ev, corrected := explore.Rehearse(t, fx, failed, contract, fixture.Multi(fixture.Cmd{"DECR", "counter"}))

	fmt.Println(verdict.Classify(failed, contract).Kind, verdict.Classify(ev, corrected).Kind)
	// Output: RECONCILE ACCEPT
}
