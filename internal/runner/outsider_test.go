package runner_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

func runnerBehind(fx *fixture.Fixture) *runner.Runner {
	return harness.Of(fx).Runner
}

// kill ends the server behind the runner's back.
func kill(t *testing.T, r *runner.Runner) {
	nc, err := r.DialPastTap()
	if err == nil { // else the pool has taken this very dial for a visitor's, and stopped the server
		c := resp.NewConn(nc, 10*time.Second)
		defer c.Close()
		c.Do("SHUTDOWN", "NOSAVE")
		assert.Error(t, c.Err(), "the server hangs up")
	}
}

func dialPastTap(t require.TestingT, fx *fixture.Fixture) net.Conn {
	nc, err := runnerBehind(fx).DialPastTap()
	require.NoError(t, err)
	return nc
}

func outsiderOf(t *testing.T, fx *fixture.Fixture) *resp.Conn {
	c := resp.NewConn(dialPastTap(t, fx), 10*time.Second)
	t.Cleanup(c.Close)
	return c
}

func TestAWritePastTheTapDuringARunIsHold(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for name, requests := range map[string][][]string{
			"another key":         {{"SET", "other", "x"}},
			"the very same write": {{"INCR", "n"}},
			"undone again":        {{"INCR", "n"}, {"DECR", "n"}},
			"another database":    {{"SELECT", "2"}, {"SET", "n", "x"}},
			"a script":            {{"EVAL", "return redis.call('INCR', 'n')", "0"}},
			"a transaction":       {{"MULTI"}, {"INCR", "n"}, {"EXEC"}},
			"a flush":             {{"FLUSHALL"}},
		} {
			t.Run(name, func(t *testing.T) {
				fx := fixture.New(t, server)
				outsider := outsiderOf(t, fx)
				ev := fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
					assert.NoError(t, outsider.Run(requests...))
					return rdb.Incr(ctx, "n").Result()
				})
				v := verdict.Classify(ev, verdict.Contract{})
				assert.Equal(t, verdict.Hold, v.Kind)
				assert.Contains(t, v.Reason, "another client, past the proxy, sent")
			})
		}
	})
}

func TestAnOutsiderThatReadsOrWroteEarlierIsNoCauseForDoubt(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(probe.State{"n": probe.String("1")})
		outsider := outsiderOf(t, fx)
		require.NoError(t, outsider.Run([]string{"SET", "n", "5"}))
		ev := fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
			assert.NoError(t, outsider.Run([]string{"GET", "n"}, []string{"EVAL", "return redis.call('GET', 'n')", "0"}))
			return rdb.Incr(ctx, "m").Result()
		})
		verdict.Require(t, ev, verdict.Contract{After: probe.State{"m": probe.String("1")}})
		assert.Equal(t, "5", ev.Before["n"].Text())
	})
}

func TestAServerKilledMidOperationIsHoldAndResetStartsAnother(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(probe.State{"n": probe.String("1")})
		incr := fixture.Script("return redis.call('INCR', KEYS[1])", []string{"n"})
		ev := fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
			_, _ = incr(ctx, rdb)
			kill(t, runnerBehind(fx))
			return incr(ctx, rdb)
		})
		v := verdict.Classify(ev, verdict.Contract{})
		assert.Equal(t, verdict.Hold, v.Kind)
		assert.Contains(t, v.Reason, "the server died")
		assert.Nil(t, ev.After)

		assert.Contains(t, verdict.Classify(fx.Run(incr), verdict.Contract{}).Reason, "Seed or Reset starts another")
		assert.ErrorContains(t, runnerBehind(fx).Advance(time.Second), "Seed or Reset starts another")
		fx.Reset()
		verdict.Require(t, fx.Run(incr), verdict.Contract{Result: 2})

		kill(t, runnerBehind(fx)) // between two runs
		fx.Reset()
		verdict.Require(t, fx.Run(incr), verdict.Contract{Result: 2})
	})
}

func TestAServerThatDiedInThePoolIsNotHandedOut(t *testing.T) {
	var last *runner.Runner
	t.Run("first", func(t *testing.T) { last = runnerBehind(fixture.New(t)) })
	kill(t, last)
	verdict.Require(t, fixture.New(t).Run(fixture.Pipeline(fixture.Cmd{"INCR", "n"})), verdict.Contract{Result: []any{1}})
}
