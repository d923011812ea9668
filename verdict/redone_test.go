package verdict_test

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// orElse runs second when first fails.
func orElse(first, second fixture.Op) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		if _, err := first(ctx, rdb); err == nil {
			return nil, nil
		}
		_, err := second(ctx, rdb)
		return nil, err
	}
}

func TestAnApplicationsOwnRetryIsSeen(t *testing.T) {
	sell := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return fixture.Multi(cmd{"SET", "order:" + rand.Text(), 1}, cmd{"INCR", "sold"})(ctx, rdb)
	}
	count := fixture.Multi(cmd{"INCR", "n"})
	runAll(t, []scenario{
		{name: "by another command", op: orElse(count, inTurn(cmd{"INCRBY", "n", 1})), faults: lost, want: "HOLD unknown", says: "one run cannot tell"},
		{name: "beside a new key name", op: orElse(sell, sell), faults: lost, want: "HOLD unknown"},
		{name: "which After settles", op: orElse(count, inTurn(cmd{"SET", "n", 1})), faults: lost, want: "ACCEPT complete",
			contract: verdict.Contract{After: probe.State{"n": str("1")}}},
		{name: "taking it back is no repeat", seed: probe.State{"n": str("1")}, op: orElse(count, inTurn(cmd{"DECR", "n"})), faults: lost, want: "ACCEPT none"},
		{name: "a lost reply turned into false", faults: lost, want: "REPAIR complete", says: "the operation returned false",
			op: func(ctx context.Context, rdb *redis.Client) (any, error) {
				_, err := count(ctx, rdb)
				return err == nil, nil
			}},
	})
}

func TestATTLThatIsExtendedTwiceIsRepeatedAndARefreshedOneIsNot(t *testing.T) {
	hold := probe.State{"hold": str("me").WithTTL(time.Minute)}
	extend := fixture.Script(`return redis.call('PEXPIRE', KEYS[1], redis.call('PTTL', KEYS[1]) + 60000)`, []string{"hold"})
	refresh := fixture.Script(`redis.call('PTTL', KEYS[1]) return redis.call('PEXPIRE', KEYS[1], 120000)`, []string{"hold"})
	runAll(t, []scenario{
		{name: "extended", seed: hold, op: extend, faults: lost, want: "HOLD repeated"},
		{name: "refreshed", seed: hold, op: refresh, faults: lost, want: "ACCEPT complete"},
	})

	fx := fixture.New(t)
	fx.Seed(hold)
	assert.Equal(t, verdict.Repeated, verdict.ClassifyRetry(fx.Run(extend), fx.Run(extend)).Effect)
	verdict.RequireIdempotent(t, fx.Run(refresh), fx.Run(refresh))
}

func TestAPanicDoesNotPassForAKnownHold(t *testing.T) {
	ev := fixture.New(t).Run(func(context.Context, *redis.Client) (any, error) { panic("boom") })
	spy := testkit.Watch(t, func(spy testing.TB) { verdict.Expect(spy, ev, verdict.Contract{}, verdict.Hold) })
	assert.Contains(t, spy.Text(), "the evidence cannot be trusted")
	assert.True(t, verdict.Classify(ev, verdict.Contract{}).Untrusted)
}

func TestAResentSAddThatReturnsItsMemberIsAccepted(t *testing.T) {
	verdict.Require(t, fixture.New(t).Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
		return "u1", rdb.SAdd(ctx, "users", "u1").Err()
	}, lost...), verdict.Contract{})
}
