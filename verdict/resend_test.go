package verdict_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

var (
	lost  = faults{fault.LoseReply()}
	incrA = inTurn(cmd{"INCR", "a"})
)

func impatient(o *redis.Options) { o.ReadTimeout = 250 * time.Millisecond }

func pushes(from, to int) (cmds []cmd) {
	for i := from; i < to; i++ {
		cmds = append(cmds, cmd{"RPUSH", "queue", i})
	}
	return cmds
}

func TestAWriteThatAppliesAgainIsRepeated(t *testing.T) {
	const repeated = "HOLD repeated"
	two := probe.State{"a": str("2")}
	runAll(t, []scenario{
		{name: "INCR, connection closed", op: incrA, faults: lost,
			want: repeated, says: "the caller was told success", after: two, check: ran("INCR", 2)},
		{name: "INCR, connection reset", op: incrA, faults: faults{fault.ResetReply()}, want: repeated, after: two},
		{name: "INCR, silence", op: incrA, client: impatient, faults: faults{fault.Silence()}, want: repeated},
		{name: "the write that applied is the one named", seed: probe.State{"a": str("0")}, faults: lost,
			op: fixture.Pipeline(cmd{"SETNX", "a", 9}, cmd{"INCR", "a"}), want: repeated, says: "HOLD: INCR a ran 2 times"},
		{name: "INCR, every reply lost", op: incrA, faults: faults{fault.LoseReply().Every()},
			want: repeated, after: probe.State{"a": str("4")}, check: ran("INCR", 4)},
		{name: "INCR, with production's retries", op: incrA, faults: faults{fault.LoseReply().Every()},
			client: func(o *redis.Options) { o.MaxRetries = 6 }, want: repeated, check: ran("INCR", 7)},
		{name: "a script", op: script(`return redis.call('INCR', KEYS[1])`), faults: lost, want: repeated, after: two},
		{name: "a script on an undeclared key", op: script(`return redis.call('INCR', 'other')`), faults: lost, want: repeated},
		{name: "a script that stores the time", op: script(`redis.call('SET', KEYS[1], table.concat(redis.call('TIME')))`), faults: lost, want: repeated},
		{name: "a pipeline", op: fixture.Pipeline(cmd{"SET", "b", 1}, cmd{"INCR", "a"}), faults: lost, want: repeated, says: "INCR a ran 2 times"},
		{name: "a pipeline cut after its INCR was answered", op: fixture.Pipeline(cmd{"INCR", "a"}, cmd{"EXPIRE", "a", 60}),
			faults: faults{fault.Cut().On("EXPIRE")}, want: repeated, check: ran("INCR", 2)},
		{name: "a pipeline whose last reply is lost", op: fixture.Pipeline(cmd{"INCR", "a"}, cmd{"SET", "b", 1}),
			faults: faults{fault.LoseReply().On("SET")}, want: repeated, after: two},
		{name: "a pipeline longer than any buffer, cut at its end", op: fixture.Pipeline(append(append([]cmd{{"INCR", "a"}}, sets(2000)...), cmd{"DEL", "b"})...),
			faults: faults{fault.Cut().On("DEL")}, want: repeated, after: two},
		{name: "a pipeline cut before a large value", op: fixture.Pipeline(cmd{"INCR", "a"}, cmd{"SET", "b", strings.Repeat("x", 100_000)}),
			faults: faults{fault.Cut().On("SET")}, want: repeated, after: two},
		{name: "a pipeline sent again after NOSCRIPT", want: repeated, after: two,
			op: twice(fixture.Pipeline(cmd{"INCR", "a"}, cmd{"EVALSHA", redis.NewScript("return 1").Hash(), 0}), cmd{"SCRIPT", "LOAD", "return 1"})},
		{name: "MULTI written by hand in a pipeline", op: fixture.Pipeline(cmd{"MULTI"}, cmd{"INCR", "a"}, cmd{"EXEC"}), faults: lost,
			want: repeated, after: two, check: ran("INCR", 2)},
		{name: "MULTI that the application sends again", op: twice(fixture.Multi(cmd{"INCR", "a"})), faults: lost, want: repeated, after: two},
		{name: "a DECR that had undone an INCR", seed: probe.State{"a": str("0")}, op: inTurn(cmd{"INCR", "a"}, cmd{"DECR", "a"}),
			faults: faults{fault.LoseReply().On("DECR")}, want: repeated, after: probe.State{"a": str("-1")}},
		{name: "a toggle, which leaves no trace", faults: lost, want: repeated,
			op: script(`if redis.call('SADD', KEYS[1], 'like') == 0 then redis.call('SREM', KEYS[1], 'like') end`)},
		{name: "a push whose first copy a worker took", op: inTurn(cmd{"RPUSH", "a", "job"}),
			faults: faults{fault.LoseReply(), fault.Write("LPOP", "a").Nth(2)}, want: repeated},
		{name: "a DEL that takes a rival's new lock", op: inTurn(cmd{"SET", "a", "mine"}, cmd{"DEL", "a"}),
			faults: faults{fault.LoseReply().On("DEL"), fault.Write("SET", "a", "theirs").On("DEL").Nth(2)}, want: repeated},
		{name: "a pop", seed: probe.State{"a": probe.List("1", "2")}, op: inTurn(cmd{"LPOP", "a"}), faults: lost, want: repeated},
		{name: "a blocking pop", seed: probe.State{"a": probe.List("1", "2")}, op: inTurn(cmd{"BLPOP", "a", 1}), faults: lost, want: repeated},
		{name: "PUBLISH", op: inTurn(cmd{"PUBLISH", "news", "x"}), faults: lost, want: repeated,
			check: func(t *testing.T, ev *probe.Evidence) { assert.Len(t, ev.Published, 2) }},
		{name: "an idempotent write with a message", op: script(`redis.call('SET', KEYS[1], 1) redis.call('PUBLISH', 'news', 'x')`), faults: lost, want: repeated},
		{name: "TRYAGAIN after a write", op: script(`redis.call('INCR', KEYS[1]) return redis.error_reply('TRYAGAIN later')`),
			want: repeated, after: probe.State{"a": str("4")}, check: ran("EVAL", 4)},
		{name: "TRYAGAIN once, after a write", want: repeated, after: two,
			op: script(`if redis.call('INCR', KEYS[1]) == 1 then return redis.error_reply('TRYAGAIN later') end`)},
		{name: "a cached script that returns NOSCRIPT", want: repeated, after: two, op: func(ctx context.Context, rdb *redis.Client) (any, error) {
			s := redis.NewScript(`if redis.call('INCR', KEYS[1]) == 1 then return redis.error_reply('NOSCRIPT No matching script. Please use EVAL.') end`)
			s.Load(ctx, rdb)
			return s.Run(ctx, rdb, []string{"a"}).Result()
		}},
	})
}

func sets(n int) (cmds []cmd) {
	for i := range n {
		cmds = append(cmds, cmd{"SET", "same", i})
	}
	return cmds
}

func TestAnIdempotentResendIsAccepted(t *testing.T) {
	const accepted = "ACCEPT complete"
	rebuild := fixture.Pipeline(cmd{"DEL", "a"}, cmd{"RPUSH", "a", "x"}, cmd{"RPUSH", "a", "y"})
	xy := probe.State{"a": probe.List("x", "y")}
	runAll(t, []scenario{
		{name: "SET", op: inTurn(cmd{"SET", "a", 1}), faults: lost, want: accepted, check: ran("SET", 2)},
		{name: "SET that refreshes a TTL", op: inTurn(cmd{"SET", "a", 1, "EX", 60}), faults: lost, want: accepted},
		{name: "a read", op: inTurn(cmd{"GET", "a"}), faults: faults{fault.LoseReply().On("GET")}, want: "ACCEPT none", check: ran("GET", 2)},
		{name: "HSET whose count nobody reads", op: returning("id-1", inTurn(cmd{"HSET", "a", "f", "v"})), faults: lost, want: accepted},
		{name: "SADD whose count nobody reads", op: returning(nil, inTurn(cmd{"SADD", "a", "m"})), faults: lost, want: accepted},
		{name: "SETNX of a default", op: inTurn(cmd{"SETNX", "a", 10}, cmd{"INCR", "a"}), faults: lost, want: accepted},
		{name: "SETNX that then checks the owner", op: returning(nil, inTurn(cmd{"SETNX", "a", "me"}, cmd{"GET", "a"})), faults: lost, want: accepted},
		{name: "SETNX that took the lock only the second time", seed: probe.State{"a": str("theirs")}, op: inTurn(cmd{"SETNX", "a", "mine"}),
			faults: faults{fault.LoseReply(), fault.Expire("a").Nth(2)}, contract: verdict.Contract{Result: 1}, want: accepted},
		{name: "a script with an idempotency key", faults: lost, want: accepted, after: probe.State{"a": str("1")},
			op: script(`if redis.call('SETNX', KEYS[2], 1) == 1 then redis.call('INCR', KEYS[1]) end return redis.call('GET', KEYS[1])`)},
		{name: "a pipeline that rebuilds a list", op: returning(nil, rebuild), faults: lost, want: accepted, after: xy},
		{name: "the same, cut before its last push", op: returning(nil, rebuild), faults: faults{fault.Cut().Nth(3)}, want: accepted, after: xy},
		{name: "a pipeline cut before its only INCR", op: fixture.Pipeline(cmd{"SET", "b", 1}, cmd{"INCR", "a"}),
			faults: faults{fault.Cut().On("INCR")}, want: accepted, after: probe.State{"a": str("1")}},
		{name: "INCR cut before it ran", op: incrA, faults: faults{fault.Cut()}, want: accepted, check: ran("INCR", 0)},
		{name: "two INCRs, the second cut", op: inTurn(cmd{"INCR", "a"}, cmd{"INCR", "a"}), faults: faults{fault.Cut().Nth(2)},
			want: accepted, after: probe.State{"a": str("2")}},
		{name: "two long pipelines, the second cut at its start", faults: faults{fault.Cut().Nth(502)}, want: accepted, after: probe.State{"a": str("2")},
			op: carelessly(fixture.Pipeline(append(pushes(0, 500), cmd{"INCR", "a"})...), fixture.Pipeline(append(pushes(500, 1000), cmd{"INCR", "a"})...))},
		{name: "TRYAGAIN before any write", want: accepted, faults: faults{fault.Write("SET", "b", "ready").Nth(2)},
			op: script(`if not redis.call('GET', KEYS[2]) then return redis.error_reply('TRYAGAIN later') end return redis.call('INCR', KEYS[1])`)},
		{name: "a script sent again after its first write failed", seed: probe.State{"a": str("text")}, want: accepted,
			faults: faults{fault.Write("DEL", "a").Nth(2)}, op: twice(script(`return redis.call('LPUSH', KEYS[1], 'x')`))},
		{name: "a cold cache", want: accepted, check: ran("EVALSHA", 0), op: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return redis.NewScript(`return redis.call('INCR', KEYS[1])`).Run(ctx, rdb, []string{"a"}).Result()
		}},
	})
}

func TestAResendThatMisleadsTheCallerIsReported(t *testing.T) {
	const misled = "the caller was misled"
	setNX := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return rdb.SetNX(ctx, "a", "me", time.Minute).Result()
	}
	runAll(t, []scenario{
		{name: "SETNX answers false after taking the lock", op: setNX, faults: lost, want: "REPAIR complete", says: misled},
		{name: "the same against a declared result", op: setNX, faults: lost, contract: verdict.Contract{Result: true},
			want: "REPAIR complete", says: "returned false, not true"},
		{name: "an event is skipped as its own duplicate", faults: lost, want: "REPAIR complete", says: misled,
			op: func(ctx context.Context, rdb *redis.Client) (any, error) {
				if fresh, err := rdb.SetNX(ctx, "seen", 1, 0).Result(); !fresh {
					return nil, err
				}
				return nil, rdb.Incr(ctx, "a").Err()
			}},
		{name: "the only job is popped and never seen", seed: probe.State{"a": probe.List("job")}, faults: lost,
			op: returning(nil, inTurn(cmd{"LPOP", "a"}, cmd{"SET", "heartbeat", 1})), want: "REPAIR complete", says: misled},
		{name: "an unlock reports failure", seed: probe.State{"a": str("me")}, faults: lost, want: "HOLD complete", says: "though the work was done",
			op: func(ctx context.Context, rdb *redis.Client) (any, error) {
				if rdb.Del(ctx, "a").Val() == 0 {
					return nil, fmt.Errorf("lock %q not held", "a")
				}
				return nil, nil
			}},
		{name: "a pipeline's answered SETNX is sent again", op: fixture.Pipeline(cmd{"SETNX", "a", 1}, cmd{"EXPIRE", "a", 60}),
			faults: faults{fault.Cut().On("EXPIRE")}, want: "REPAIR complete", says: misled},
	})
}

func TestAWriteThatWasCutOffIsMissed(t *testing.T) {
	runAll(t, []scenario{
		{name: "a push, before another to the same list", client: noRetries, faults: faults{fault.Cut()},
			op: carelessly(inTurn(cmd{"RPUSH", "a", "x"}), inTurn(cmd{"RPUSH", "a", "y"})), want: "HOLD partial", says: "RPUSH a x never reached"},
		{name: "a block, before another block", faults: faults{fault.Cut().On("EXEC")},
			op: carelessly(fixture.Multi(cmd{"INCR", "a"}), fixture.Multi(cmd{"INCR", "b"})), want: "HOLD partial", says: "INCR a was queued and never ran"},
		{name: "the only write", client: noRetries, faults: faults{fault.Cut()}, op: carelessly(incrA), want: "REPAIR none", says: "told success"},
		{name: "unless the block is sent again", faults: faults{fault.Cut().On("EXEC")}, op: twice(fixture.Multi(cmd{"INCR", "a"})), want: "ACCEPT complete"},
		{name: "unless a later value replaces it", client: noRetries, faults: faults{fault.Cut()},
			op: carelessly(inTurn(cmd{"SET", "a", "10:00"}), inTurn(cmd{"SET", "a", "10:01"})), want: "ACCEPT complete"},
	})
}

func TestTheSameSlowWriteFromSeveralGoroutinesIsNoResend(t *testing.T) {
	slowIncr := script(`for i = 1, 2000000 do end return redis.call('INCR', KEYS[1])`)
	runAll(t, []scenario{{name: "four at once", want: "ACCEPT complete", after: probe.State{"a": str("8")}, check: ran("EVAL", 1),
		op: func(ctx context.Context, rdb *redis.Client) (any, error) {
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() { _, _ = carelessly(slowIncr, slowIncr)(ctx, rdb) })
			}
			wg.Wait()
			return nil, nil
		}}})
}

func TestAScriptSlowerThanTheReadTimeoutIsRepeated(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server, fixture.ClientOptions(func(o *redis.Options) { o.ReadTimeout, o.MaxRetries = 20*time.Millisecond, 1 }))
		// The resend needs an open connection: a busy server answers no handshake.
		require.NoError(t, fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
			patient := rdb.WithTimeout(time.Minute)
			first, second := patient.Conn(), patient.Conn()
			return nil, errors.Join(first.Ping(ctx).Err(), second.Ping(ctx).Err(), first.Close(), second.Close())
		}).Err)

		var ev *probe.Evidence
		for work := 4 << 20; work < 1<<29 && (ev == nil || ev.After["a"].Int() == 1); work *= 2 { // until it is slow enough
			fx.Reset()
			ev = fx.Run(script(`if redis.call('INCR', KEYS[1]) == 1 then for i = 1, ARGV[1] do end end`, work))
		}

		v := verdict.Classify(ev, verdict.Contract{})
		assert.Equal(t, "HOLD repeated", outcome(v), "%v", v)
		ran("EVAL", 2)(t, ev)
	})
}
