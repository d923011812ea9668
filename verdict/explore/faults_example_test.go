package explore_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict/explore"
)

// Faults needs a running test for its subtests. FindFaults returns the same findings.
func ExampleFaults() {
	record := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return rdb.Eval(ctx, `redis.call('INCR', KEYS[1])
			return redis.call('LPUSH', KEYS[2], ARGV[1])`, []string{"counter", "ledger"}, "e1").Result()
	}

	t := new(testing.T) // in a test, its own, and then: explore.Faults(t, fixture.New(t), record)
	report, err := explore.FindFaults(fixture.New(t), record)
	if err != nil {
		fmt.Println(err)
	}
	for _, f := range report.Findings {
		fmt.Printf("%v %s, when %s\n", f.Verdict.Kind, f.ID, f.Fault)
	}
	// Output:
	// HOLD applied-twice/EVAL-counter/counter+ledger, when the reply to request 1 (EVAL) is lost
	// HOLD partial/line-2/LPUSH-ledger/WRONGTYPE/counter, when ledger holds a string
}
