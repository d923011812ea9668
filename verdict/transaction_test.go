package verdict_test

import (
	"context"
	"errors"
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

// block checks the only transaction, and each command's own reply: its error's code, or "" if it never ran.
func block(want probe.TxOutcome, replies ...string) func(*testing.T, *probe.Evidence) {
	return func(t *testing.T, ev *probe.Evidence) {
		require.Len(t, ev.Transactions, 1)
		assert.Equal(t, want, ev.Transactions[0].Outcome)
		var got []string
		for _, step := range ev.Transactions[0].Commands {
			if got = append(got, step.Outcome.String()); len(step.Errors) > 0 {
				got[len(got)-1] = step.Errors[0].Code
			}
		}
		assert.Equal(t, replies, got)
	}
}

func TestEachTransactionOutcomeIsToldApart(t *testing.T) {
	incrBoth := fixture.Multi(cmd{"INCR", "a"}, cmd{"INCRBY", "b", 5})
	watched := onOneConnection(cmd{"WATCH", "a"}, cmd{"MULTI"}, cmd{"INCR", "b"}, cmd{"EXEC"})
	text, cold := probe.State{"b": str("text")}, cmd{"EVALSHA", redis.NewScript("return 7").Hash(), 0}
	runAll(t, []scenario{
		{name: "committed", op: incrBoth, contract: verdict.Contract{Result: []int{1, 5}},
			want: "ACCEPT complete", check: block(probe.TxCommitted, "1", "5")},
		{name: "run-time error", seed: text, op: fixture.Multi(cmd{"INCR", "a"}, cmd{"LPUSH", "b", "x"}, cmd{"INCR", "a"}),
			want: "HOLD partial", says: "LPUSH b x failed inside MULTI with WRONGTYPE", check: block(probe.TxWithErrors, "1", "WRONGTYPE", "2")},
		{name: "run-time error behind redis.Nil", seed: text, want: "HOLD partial", op: func(ctx context.Context, rdb *redis.Client) (any, error) {
			_, err := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error {
				return errors.Join(p.Get(ctx, "c").Err(), p.Incr(ctx, "a").Err(), p.LPush(ctx, "b", "x").Err())
			})
			return nil, err
		}},
		{name: "refused at queue time", op: fixture.Multi(cmd{"INCR", "a"}, cmd{"INCR"}), contract: verdict.Contract{Error: "EXECABORT"},
			want: "ACCEPT none", check: block(probe.TxRefused, "", "ERR")},
		{name: "aborted by a changed key", op: watched, faults: faults{fault.Write("SET", "a", "1").On("EXEC")},
			want: "REPAIR none", says: "aborted by WATCH", check: block(probe.TxAborted, "")},
		{name: "aborted by an expired key", seed: probe.State{"a": str("1")}, op: watched, faults: faults{fault.Expire("a").On("EXEC")},
			want: "REPAIR none", check: block(probe.TxAborted, "")},
		{name: "discarded", op: onOneConnection(cmd{"MULTI"}, cmd{"INCR", "a"}, cmd{"DISCARD"}), want: "ACCEPT none", check: block(probe.TxDiscarded, "")},
		{name: "connection lost before EXEC", op: incrBoth, faults: faults{fault.Cut().On("EXEC")},
			want: "HOLD none", says: "cannot know that nothing was applied", check: block(probe.TxCutOff, "", "")},
		{name: "reply lost after EXEC", op: incrBoth, faults: lost,
			want: "HOLD complete", says: "all that it sent was applied", check: block(probe.TxReplyLost, "1", "5")},
		{name: "reply lost after an EXEC with errors", seed: text, op: incrBoth, faults: lost, want: "HOLD partial", check: block(probe.TxReplyLost, "1", "ERR")},
		{name: "MULTI denied", op: incrBoth, faults: faults{fault.DenyCommand("MULTI")}, contract: verdict.Contract{Error: "NOPERM"},
			want: "HOLD partial", says: "ran bare", check: block(probe.TxBare, "1", "5")},
		{name: "EVALSHA on a cold cache", op: fixture.Multi(cmd{"INCR", "a"}, cold), want: "HOLD partial", check: block(probe.TxScriptCold, "1", "NOSCRIPT")},
		{name: "the same, with the script sent afterwards", op: carelessly(fixture.Multi(cmd{"INCR", "a"}, cold), inTurn(cmd{"EVAL", "return 7", 0})), want: "HOLD partial"},
		{name: "a block of only that script, loaded and sent again", op: twice(fixture.Multi(cold), cmd{"SCRIPT", "LOAD", "return 7"}), want: "ACCEPT none"},
		{name: "a script that fails", seed: text, op: fixture.Multi(cmd{"EVAL", "redis.call('INCR', 'a')\nredis.call('LPUSH', 'b', 1)", 0}, cmd{"INCR", "c"}),
			want: "HOLD partial", says: "stopped at line 2", check: block(probe.TxScriptFail, "WRONGTYPE", "1")},
		{name: "left open", op: inTurn(cmd{"MULTI"}, cmd{"INCR", "a"}), want: "REPAIR none", check: block(probe.TxOpen, "")},
		{name: "DISCARD denied", op: inTurn(cmd{"MULTI"}, cmd{"DISCARD"}), faults: faults{fault.DenyCommand("DISCARD")},
			want: "REPAIR none", says: "left in MULTI", check: block(probe.TxOpen, "NOPERM")},
	})
}

func TestOnlyWhatIsNotIsolatedIsNamedSo(t *testing.T) {
	cmds := []cmd{{"INCR", "a"}, {"INCR", "b"}}
	noNote := func(t *testing.T, ev *probe.Evidence) {
		assert.NotContains(t, verdict.Classify(ev, verdict.Contract{}).String(), "not isolated")
	}
	runAll(t, []scenario{
		{name: "pipeline", op: fixture.Pipeline(cmds...), want: "ACCEPT complete", says: "A pipeline is not isolated"},
		{name: "failed pipeline", seed: probe.State{"a": str("text")}, op: fixture.Pipeline(cmds...), want: "HOLD partial", says: "A pipeline is not isolated"},
		{name: "plain run", op: inTurn(cmds...), want: "ACCEPT complete", says: "These commands are not isolated"},
		{name: "MULTI", op: fixture.Multi(cmds...), want: "ACCEPT complete", check: noNote},
		{name: "one command", op: incrA, want: "ACCEPT complete", check: noNote},
	})
}

// watchLoop takes 1 from stock in up to tries attempts; write sends the new value.
func watchLoop(tries int, write func(ctx context.Context, rdb *redis.Client, tx *redis.Tx, read int) error) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (_ any, err error) {
		for range tries {
			err = rdb.Watch(ctx, func(tx *redis.Tx) error {
				read, err := tx.Get(ctx, "stock").Int()
				if err != nil {
					return err
				}
				return write(ctx, rdb, tx, read)
			}, "stock")
			if !errors.Is(err, redis.TxFailedErr) {
				break
			}
		}
		return nil, err
	}
}

func commit(ctx context.Context, pipe redis.Pipeliner, stock int) error {
	pipe.Set(ctx, "stock", stock, 0)
	_, err := pipe.Exec(ctx)
	return err
}

func takeOne(ctx context.Context, _ *redis.Client, tx *redis.Tx, read int) error {
	return commit(ctx, tx.TxPipeline(), read-1)
}

func attempts(n int) func(*testing.T, *probe.Evidence) {
	return func(t *testing.T, ev *probe.Evidence) { assert.Equal(t, n, ev.Attempts()) }
}

func TestWatchUnderARivalsWrite(t *testing.T) {
	ten, rival := probe.State{"stock": str("10")}, fault.Write("DECRBY", "stock", "3").On("EXEC")
	beforeSet := faults{rival.On("SET")}
	aborted := onOneConnection(cmd{"WATCH", "stock"}, cmd{"MULTI"}, cmd{"DECR", "stock"}, cmd{"EXEC"})
	runAll(t, []scenario{
		{name: "a retry reads again", seed: ten, op: watchLoop(3, takeOne), faults: faults{rival}, contract: verdict.Contract{MaxAttempts: 2},
			want: "ACCEPT complete", after: probe.State{"stock": str("6")}, check: attempts(2)},
		{name: "a rival before the second EXEC too", seed: ten, op: watchLoop(3, takeOne), faults: faults{rival, rival.Nth(2)},
			want: "ACCEPT complete", after: probe.State{"stock": str("3")}, check: attempts(3)},
		{name: "a rival that writes the same value again", seed: ten, op: watchLoop(3, takeOne), want: "ACCEPT complete",
			faults: faults{fault.Write("SET", "stock", "7").On("EXEC"), fault.Write("SET", "stock", "7").On("EXEC").Nth(2)}},
		{name: "a high-water mark writes the same number again", seed: ten, faults: faults{rival}, want: "ACCEPT complete",
			op: watchLoop(3, func(ctx context.Context, _ *redis.Client, tx *redis.Tx, read int) error {
				return commit(ctx, tx.TxPipeline(), max(read, 100))
			})},
		{name: "the loop gives up, and the rival's writes are not its own", seed: ten, op: watchLoop(3, takeOne), faults: faults{rival.Every()},
			contract: verdict.Contract{Error: "transaction failed", MaxAttempts: 3}, want: "ACCEPT none", check: attempts(3)},
		{name: "the loop goes past its bound", seed: ten, op: watchLoop(5, takeOne), faults: faults{rival.Every()},
			contract: verdict.Contract{Error: "transaction failed", MaxAttempts: 3}, want: "REPAIR none", says: "made 5 attempts, past the contract's 3"},
		{name: "a read from before WATCH", seed: ten, faults: faults{rival.On("WATCH")}, want: "REPAIR complete", says: "stale read of stock",
			op: onOneConnection(cmd{"GET", "stock"}, cmd{"WATCH", "stock"}, cmd{"MULTI"}, cmd{"SET", "stock", 9}, cmd{"EXEC"})},
		{name: "a retry reads again and uses the old value", seed: ten, faults: faults{rival}, want: "REPAIR complete", says: "stale read of stock",
			op: watchLoop(3, func(ctx context.Context, rdb *redis.Client, tx *redis.Tx, _ int) error {
				return takeOne(ctx, rdb, tx, 10)
			})},
		{name: "a plain pipeline inside Watch", seed: ten, faults: beforeSet, want: "REPAIR complete", says: "no WATCH guarded the write",
			op: watchLoop(3, func(ctx context.Context, _ *redis.Client, tx *redis.Tx, read int) error {
				return commit(ctx, tx.Pipeline(), read-1)
			})},
		{name: "the outer client inside Watch", seed: ten, faults: beforeSet, want: "REPAIR complete", says: "no WATCH guarded the write",
			op: watchLoop(3, func(ctx context.Context, rdb *redis.Client, _ *redis.Tx, read int) error {
				return commit(ctx, rdb.TxPipeline(), read-1)
			})},
		{name: "GET, then DEL of a rival's lock", seed: probe.State{"a": str("mine")}, op: inTurn(cmd{"GET", "a"}, cmd{"DEL", "a"}),
			faults: faults{fault.Write("SET", "a", "theirs").On("DEL")}, want: "REPAIR complete", says: "stale read of a"},
		{name: "HGET, then HSET of a field that the rival changed", op: inTurn(cmd{"HGET", "a", "f"}, cmd{"HSET", "a", "f", 1}),
			faults: faults{fault.Write("HSET", "a", "f", "5").On("HSET")}, want: "REPAIR complete", says: "stale read of a"},
		{name: "the same, with a rival on another field", op: inTurn(cmd{"HGET", "a", "f"}, cmd{"HSET", "a", "f", 1}),
			faults: faults{fault.Write("HSET", "a", "g", "5").On("HSET")}, want: "ACCEPT complete"},
		{name: "an abort is ignored, and the next write stays", seed: ten, faults: faults{rival},
			op: carelessly(aborted, inTurn(cmd{"SET", "order", "paid"})), want: "HOLD partial", says: "aborted by WATCH"},
		{name: "an abort is ignored, and the next block commits", seed: ten, faults: faults{rival},
			op: carelessly(aborted, fixture.Multi(cmd{"INCR", "orders"})), want: "HOLD partial", says: "aborted by WATCH"},
		{name: "an abort is the declared answer", seed: ten, faults: faults{rival}, op: aborted, contract: verdict.Contract{Result: redis.Nil}, want: "ACCEPT none"},
		{name: "an abort is followed by a second look", seed: ten, faults: faults{rival}, op: carelessly(aborted, inTurn(cmd{"GET", "stock"})), want: "ACCEPT none"},
	})
}

func TestALoopWithNoBoundEndsAndIsReported(t *testing.T) {
	fx := fixture.New(t, fixture.Timeout(time.Minute))
	fx.Seed(probe.State{"stock": str("10")})

	ev := fx.Run(watchLoop(1<<30, takeOne), fault.Write("INCR", "stock").On("EXEC").Every())

	for contract, says := range map[*verdict.Contract]string{{}: "has no bound", {MaxAttempts: 3}: "made 2001 attempts"} {
		v := verdict.Classify(ev, *contract)
		assert.Equal(t, verdict.Repair, v.Kind)
		assert.Contains(t, v.Reason, says)
		assert.Less(t, len(v.String()), 8000, "the text is folded")
	}
}

func TestALoopThatOutlastsTheWatchdogEndsAndIsReported(t *testing.T) {
	fx := fixture.New(t, fixture.Timeout(500*time.Millisecond))
	fx.Seed(probe.State{"stock": str("10")})
	backsOffForEver := func(ctx context.Context, rdb *redis.Client) (any, error) {
		_, err := watchLoop(2, takeOne)(ctx, rdb)
		<-ctx.Done()
		return nil, err
	}

	v := verdict.Classify(fx.Run(backsOffForEver, fault.Write("INCR", "stock").On("EXEC").Every()), verdict.Contract{})

	assert.Equal(t, verdict.Hold, v.Kind)
	assert.Contains(t, v.Reason, "its retry loop had made 2 attempts")
}

func TestADirtyConnectionIsReportedAfterEveryErrorBranch(t *testing.T) {
	text := probe.State{"b": str("text")}
	runAll(t, []scenario{
		{name: "WATCH, on success", op: inTurn(cmd{"WATCH", "a"}), want: "REPAIR none", says: "left in WATCH a"},
		{name: "WATCH, on a declared refusal", seed: text, op: inTurn(cmd{"WATCH", "a"}, cmd{"LLEN", "b"}, cmd{"UNWATCH"}),
			contract: verdict.Contract{Error: "WRONGTYPE"}, want: "REPAIR none", says: "left in WATCH a"},
		{name: "MULTI, on a queue-time error", op: inTurn(cmd{"MULTI"}, cmd{"INCR"}, cmd{"EXEC"}),
			contract: verdict.Contract{Error: "wrong number"}, want: "REPAIR none", says: "left in MULTI"},
		{name: "MULTI, on lack of memory", op: inTurn(cmd{"MULTI"}, cmd{"INCR", "a"}, cmd{"EXEC"}), faults: faults{fault.OutOfMemory()},
			contract: verdict.Contract{Error: "OOM"}, want: "REPAIR none", says: "left in MULTI"},
		{name: "WATCH, when MULTI is denied", op: inTurn(cmd{"WATCH", "a"}, cmd{"MULTI"}), faults: faults{fault.DenyCommand("MULTI")},
			contract: verdict.Contract{Error: "NOPERM"}, want: "REPAIR none", says: "left in WATCH a"},
		{name: "WATCH, beside a partial write", seed: text, op: inTurn(cmd{"WATCH", "a"}, cmd{"INCR", "c"}, cmd{"LLEN", "b"}), want: "HOLD partial", says: "left in WATCH a"},
		{name: "not after go-redis's Watch", seed: probe.State{"stock": probe.List("x")}, op: watchLoop(1, takeOne),
			contract: verdict.Contract{Error: "WRONGTYPE"}, want: "ACCEPT none"},
	})
}

func TestADirtyConnectionReachesNeitherTheNextRunNorTheNextTest(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for _, dirt := range []cmd{{"MULTI"}, {"WATCH", "a"}, {"MULTI"}} {
			t.Run("", func(t *testing.T) {
				fx := fixture.New(t, server)
				clean := inTurn(cmd{"SET", "a", 0}, cmd{"MULTI"}, cmd{"INCR", "a"}, cmd{"EXEC"})
				verdict.Require(t, fx.Run(clean), verdict.Contract{Result: []int{1}})
				verdict.Expect(t, fx.Run(inTurn(dirt)), verdict.Contract{}, verdict.Repair)
				verdict.Require(t, fx.Run(clean), verdict.Contract{Result: []int{1}})
				require.NoError(t, fx.Client().Do(t.Context(), dirt...).Err())
			})
		}
	})
}

func TestCluster(t *testing.T) {
	runAll(t, []scenario{
		{name: "a ClusterClient stays behind the proxy", faults: lost, want: "HOLD repeated", after: probe.State{"a": str("2")},
			op: func(ctx context.Context, rdb *redis.Client) (any, error) {
				cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{rdb.Options().Addr}})
				defer func() { _ = cluster.Close() }()
				return cluster.Incr(ctx, "a").Result()
			}},
		{name: "declared keys in two slots", op: script(`redis.call('INCR', KEYS[1])`), contract: verdict.Contract{Error: "CROSSSLOT"}, want: "ACCEPT none"},
		{name: "a block in two slots", op: fixture.Multi(cmd{"INCR", "a"}, cmd{"INCR", "b"}), want: "REPAIR none", says: "CROSSSLOT"},
		{name: "an undeclared key in the same slot", op: fixture.Script(`redis.call('INCR', KEYS[1] .. ':n')`, []string{"{a}"}),
			want: "ACCEPT complete", says: "not declared in KEYS: {a}:n"},
		{name: "an undeclared key in another slot", op: fixture.Script(`redis.call('INCR', 'b')`, []string{"a"}),
			want: "REPAIR complete", says: "undeclared key b in another slot"},
	}, fixture.Cluster())
}
