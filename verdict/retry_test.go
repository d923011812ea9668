package verdict_test

import (
	"context"
	"crypto/rand"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

func TestASecondAttemptMustAddNothing(t *testing.T) {
	setBoth := inTurn(cmd{"SET", "a", 1}, cmd{"SET", "c", 1})
	newOrder := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return rdb.HSet(ctx, "order:"+rand.Text(), "total", 5).Result()
	}
	cutSecond := faults{fault.LoseServer().Nth(2)}
	cases := []struct {
		name   string
		op     fixture.Op
		faults faults // of the first attempt
		repeat bool
	}{
		{"INCR after a success", incrA, nil, true},
		{"INCR after a lost reply", incrA, lost, true},
		{"a partial write after a failure", halfDone, nil, true},
		{"a message", inTurn(cmd{"PUBLISH", "news", "x"}), nil, true},
		{"a new key after a success", newOrder, nil, true},
		{"a new key after a lost reply", newOrder, lost, true},
		{"a new key after a failure", carelessly(newOrder, inTurn(cmd{"LLEN", "b"})), nil, true},
		{"SET after a success", setBoth, nil, false},
		{"SET with a fresh TTL", inTurn(cmd{"SET", "a", 1, "EX", 60}), nil, false},
		{"the rest, after a cut", setBoth, cutSecond, false},
		{"the rest, after a lost reply", setBoth, lost, false},
		{"INCR after nothing ran", incrA, faults{fault.LoseServer()}, false},
		{"a refused duplicate", script(`if redis.call('SETNX', KEYS[3], 1) == 0 then error('duplicate') end redis.call('INCR', KEYS[1])`), nil, false},
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				fx := fixture.New(t, server, fixture.ClientOptions(noRetries))
				fx.Seed(textInB)
				first, second := fx.Run(c.op, c.faults...), fx.Run(c.op)

				spy := testkit.Watch(t, func(spy testing.TB) { verdict.RequireIdempotent(spy, first, second) })

				assert.Equal(t, c.repeat, spy.Failed(), spy.Text())
				assert.Equal(t, c.repeat, outcome(verdict.ClassifyRetry(first, second)) == "HOLD repeated")
			})
		}
	})
}

func TestARetryCheckNeedsTwoTrustedRuns(t *testing.T) {
	fx := fixture.New(t)
	ev := fx.Run(inTurn(cmd{"SET", "a", 1}))

	assert.ErrorContains(t, verdict.ClassifyRetry(ev, ev).Err, "the same run")
	for _, other := range []*probe.Evidence{nil, fx.Run(carelessly())} {
		assert.Equal(t, verdict.Hold, verdict.ClassifyRetry(ev, other).Kind)
		assert.Equal(t, verdict.Hold, verdict.ClassifyRetry(other, ev).Kind)
	}
}
