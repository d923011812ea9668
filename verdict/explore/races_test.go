package explore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

var errSoldOut = errors.New("sold out")

func getThenSet(ctx context.Context, rdb *redis.Client) (any, error) {
	n, err := rdb.Get(ctx, "counter").Int()
	if err != nil {
		return nil, err
	}
	return nil, rdb.Set(ctx, "counter", n+1, 0).Err()
}

func send(args ...any) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) { return rdb.Do(ctx, args...).Result() }
}

func buyUnguarded(ctx context.Context, rdb *redis.Client) (any, error) {
	if n, err := rdb.Get(ctx, "stock").Int(); err != nil || n < 1 {
		return nil, errors.Join(err, errSoldOut)
	}
	return nil, rdb.Decr(ctx, "stock").Err()
}

type pipelined func(*redis.Tx, context.Context, func(redis.Pipeliner) error) ([]redis.Cmder, error)

// buyWatching makes up to attempts tries. With stale it reads only in the first.
func buyWatching(write pipelined, attempts int, stale bool) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (_ any, err error) {
		n := -1
		for range attempts {
			err = rdb.Watch(ctx, func(tx *redis.Tx) (err error) {
				if n < 0 || !stale {
					n, err = tx.Get(ctx, "stock").Int()
				}
				if err != nil || n < 1 {
					return errors.Join(err, errSoldOut)
				}
				_, err = write(tx, ctx, func(pipe redis.Pipeliner) error { return pipe.Set(ctx, "stock", n-1, 0).Err() })
				return err
			}, "stock")
			if !errors.Is(err, redis.TxFailedErr) {
				break
			}
		}
		return nil, err
	}
}

func releaseByGetAndDel(ctx context.Context, rdb *redis.Client, token string) (any, error) {
	if holder, _ := rdb.Get(ctx, "lock").Result(); holder != token {
		return false, nil
	}
	n, err := rdb.Del(ctx, "lock").Result()
	return n == 1, err
}

var compareAndDelete = redis.NewScript(`if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0`)

func releaseByScript(ctx context.Context, rdb *redis.Client, token string) (any, error) {
	n, err := compareAndDelete.Run(ctx, rdb, []string{"lock"}, token).Int()
	return n == 1, err
}

func acquire(ctx context.Context, rdb *redis.Client) (any, error) {
	return rdb.SetNX(ctx, "lock", rand.Text(), time.Minute).Result()
}

type release func(context.Context, *redis.Client, string) (any, error)

func (r release) held(ctx context.Context, rdb *redis.Client) (any, error) {
	return r(ctx, rdb, "mine")
}

func (r release) cycle(ctx context.Context, rdb *redis.Client) (any, error) {
	token := rand.Text()
	if taken, err := rdb.SetNX(ctx, "lock", token, time.Minute).Result(); err != nil || !taken {
		return nil, errors.Join(err, errors.New("busy"))
	}
	return r(ctx, rdb, token)
}

func twice(op fixture.Op) []fixture.Op { return []fixture.Op{op, op} }

func number(key, n string) probe.State { return probe.State{key: probe.String(n)} }

func seeded(t *testing.T, state probe.State, opts ...fixture.Option) *fixture.Fixture {
	fx := fixture.New(t, opts...)
	fx.Seed(state)
	return fx
}

func TestRacesFindsEachWrongVersionAndPassesEachRightOne(t *testing.T) {
	var (
		guarded, unguarded = pipelined((*redis.Tx).TxPipelined), pipelined((*redis.Tx).Pipelined)
		expiry, lost       = []explore.Option{explore.Include(explore.Expiry)}, []explore.Option{explore.Include(explore.LostReplies)}
		held               = probe.State{"lock": probe.String("mine").WithTTL(time.Minute)}
		balances           = probe.State{"a": probe.String("100"), "b": probe.String("0")}
		transfer           = []fixture.Cmd{{"DECRBY", "a", 25}, {"INCRBY", "b", 25}}
		reader             = send("MGET", "a", "b")
		buyScript          = fixture.Script(`if tonumber(redis.call('GET', KEYS[1])) < 1 then return redis.error_reply('SOLDOUT none left') end
			return redis.call('DECR', KEYS[1])`, []string{"stock"})
		auditor = fixture.Script(`if redis.call('GET', 'a') + redis.call('GET', 'b') ~= 100 then return redis.error_reply('LOST money') end return 1`, nil)
	)
	cases := []struct {
		name         string
		state        probe.State
		wrong, right []fixture.Op
		opts         []explore.Option
		id, advice   string
	}{
		{"GET then SET against INCR", number("counter", "0"), twice(getThenSet), twice(send("INCR", "counter")), nil, "race/counter", "WATCH"},
		{"the last item against WATCH", number("stock", "1"), twice(buyUnguarded), twice(buyWatching(guarded, 3, false)), nil, "race/stock", "WATCH"},
		{"the last item against a WATCH that gives up", number("stock", "1"), twice(buyUnguarded), twice(buyWatching(guarded, 1, false)), nil, "race/stock", "WATCH"},
		{"the last item against a script", number("stock", "1"), twice(buyUnguarded), twice(buyScript), nil, "race/stock", "script"},
		{"Pipelined against TxPipelined", number("stock", "5"), twice(buyWatching(unguarded, 3, false)), twice(buyWatching(guarded, 3, false)), nil, "race/stock", "TxPipelined"},
		{"a retry that reuses its read", number("stock", "5"), twice(buyWatching(guarded, 3, true)), twice(buyWatching(guarded, 3, false)), nil, "race/stock", "read again"},
		{"a transfer seen half done", balances, []fixture.Op{fixture.Pipeline(transfer...), reader}, []fixture.Op{fixture.Multi(transfer...), reader}, nil, "race/a", "MULTI"},
		{"a script that reads undeclared keys", balances, []fixture.Op{fixture.Pipeline(transfer...), auditor}, []fixture.Op{fixture.Multi(transfer...), auditor}, nil, "race/a", "MULTI"},
		{"GET then DEL of a held lock", held, []fixture.Op{release(releaseByGetAndDel).held, acquire}, []fixture.Op{release(releaseByScript).held, acquire}, expiry, "race/lock", "token"},
		{"GET then DEL of a lock taken inside", nil, twice(release(releaseByGetAndDel).cycle), twice(release(releaseByScript).cycle), expiry, "race/lock", "token"},
		{"a resent INCR against a resent SET", nil, twice(send("INCR", "n")), twice(send("SET", "n", 1)), lost, "applied-twice/INCR-n", "an ID"},
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				fx := seeded(t, c.state, server)

				report, err := explore.FindRaces(fx, c.wrong, c.opts...)
				require.NoError(t, err)
				require.Len(t, report.Findings, 1, "%v", report)
				assert.Equal(t, c.id, root(report.Findings[0].ID))
				assert.NotEqual(t, verdict.Accept, report.Findings[0].Verdict.Kind)
				assert.Contains(t, report.Findings[0].Verdict.Fix, c.advice)

				report, err = explore.FindRaces(fx, c.right, c.opts...)
				require.NoError(t, err)
				assert.Empty(t, report.Findings)
				assert.Empty(t, report.Bound, "the search is exhaustive")
			})
		}
	})
}

func TestARaceIsShownAsColumnsAndIsTheSameEveryTime(t *testing.T) {
	const want = `REPAIR: no serial order ends like this: counter is string "1", not string "2", as after the order 1, 2
  fix     Close the gap between the commands: WATCH what is read and write in MULTI, or do both in one script.
  effect  complete

            operation 1          operation 2
            GET counter -> "0"
                                 GET counter -> "0"
                                 SET counter 1 -> OK
            SET counter 1 -> OK
  returned  nil                  nil

  counter  string "0" -> "1"
`
	fx := seeded(t, number("counter", "0"))
	for i := range 100 {
		var opts []explore.Option
		if i%10 == 0 {
			opts = append(opts, explore.Parallel())
		}
		report, err := explore.FindRaces(fx, twice(getThenSet), opts...)
		require.NoError(t, err)
		require.Len(t, report.Findings, 1)
		require.Equal(t, "no-fault/order-1221", report.Findings[0].Name)
		require.Equal(t, want, report.Findings[0].Verdict.String()[:len(want)])
	}
	assert.Equal(t, "0", fx.Client().Get(t.Context(), "counter").Val(), "the state is put back")
}

func TestTokensAndTimesCauseNoFinding(t *testing.T) {
	enqueue := func(ctx context.Context, rdb *redis.Client) (any, error) {
		id := rand.Text()
		if err := rdb.HSet(ctx, "job:"+id, "at", time.Now().UnixMicro(), "day", time.Now().Format(time.RFC3339Nano)).Err(); err != nil {
			return nil, err
		}
		return id, rdb.XAdd(ctx, &redis.XAddArgs{Stream: "jobs", Values: []string{"id", id}}).Err()
	}
	explore.Races(t, fixture.New(t), []fixture.Op{enqueue, enqueue, enqueue})
}

func TestIndependentCommandsAreNotReordered(t *testing.T) {
	var ops []fixture.Op
	for op := range 3 {
		own := fmt.Sprint("own", op)
		ops = append(ops, fixture.Pipeline(fixture.Cmd{"INCR", own}, fixture.Cmd{"INCR", "shared"}, fixture.Cmd{"INCR", own}, fixture.Cmd{"INCR", own}))
	}
	report, err := explore.FindRaces(fixture.New(t), ops)
	require.NoError(t, err)
	assert.Empty(t, report.Findings)
	assert.GreaterOrEqual(t, report.Schedules, 6, "one for each order of the shared command")
	assert.LessOrEqual(t, report.Schedules, 12, "of 34,650 interleavings")
}

func TestRulesSeeTheStateAndTheResults(t *testing.T) {
	fx := seeded(t, number("stock", "1"))
	notNegative := explore.Invariant(func(s probe.State) error {
		if s["stock"].Int() < 0 {
			return errors.New("oversold")
		}
		return nil
	})
	report, err := explore.FindRaces(fx, twice(buyUnguarded), notNegative)
	require.NoError(t, err)
	assert.Contains(t, report.Findings[0].Verdict.Reason, "the invariant broke: oversold")

	fx.Seed(number("stock", "2"))
	nobodyGivesUp := explore.Check(func(_ probe.State, results []explore.Result) error {
		return errors.Join(results[0].Err, results[1].Err)
	})
	report, err = explore.FindRaces(fx, twice(buyWatching((*redis.Tx).TxPipelined, 1, false)), nobodyGivesUp)
	require.NoError(t, err)
	require.Len(t, report.Findings, 1)
	assert.Regexp(t, "^invariant/.*transaction-failed", report.Findings[0].ID)

	_, err = explore.FindRaces(fx, []fixture.Op{send("DECRBY", "stock", 2), send("DECR", "stock")}, notNegative)
	assert.ErrorContains(t, err, "fail even one after another")
}

func TestAnIgnoredAbortIsNotAGivingUp(t *testing.T) {
	ignoring := func(ctx context.Context, rdb *redis.Client) (any, error) {
		_, _ = buyWatching((*redis.Tx).TxPipelined, 1, false)(ctx, rdb)
		return nil, nil
	}
	report, err := explore.FindRaces(seeded(t, number("stock", "5")), twice(ignoring))
	require.NoError(t, err)
	assert.Len(t, report.Findings, 1)
}

func TestBlockingCommandsAndSpinLocksAreExplored(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		report, err := explore.FindRaces(fixture.New(t, server), []fixture.Op{send("BLMOVE", "todo", "doing", "LEFT", "LEFT", 0), send("RPUSH", "todo", "job")})
		require.NoError(t, err)
		assert.Empty(t, report.Findings)

		locked := func(ctx context.Context, rdb *redis.Client) (any, error) {
			for taken := false; !taken && ctx.Err() == nil; {
				taken = rdb.SetNX(ctx, "lock", 1, 0).Val()
			}
			defer rdb.Del(ctx, "lock")
			return getThenSet(ctx, rdb)
		}
		report, err = explore.FindRaces(seeded(t, number("counter", "0"), server), twice(locked))
		require.NoError(t, err)
		assert.Empty(t, report.Findings)
		assert.Contains(t, report.Bound, "what it does after its last retry was not reached")
	})
}

func TestWhatCannotBeExploredSaysWhy(t *testing.T) {
	var (
		mu    sync.Mutex
		calls atomic.Int64
	)
	excluded := func(ctx context.Context, rdb *redis.Client) (any, error) {
		mu.Lock()
		defer mu.Unlock()
		return getThenSet(ctx, rdb)
	}
	endless := func(ctx context.Context, rdb *redis.Client) (_ any, err error) {
		for err == nil {
			err = rdb.Incr(ctx, "n").Err()
		}
		return nil, err
	}
	changing := func(ctx context.Context, rdb *redis.Client) (any, error) {
		rdb.Do(ctx, []string{"GET", "STRLEN", "EXISTS", "TYPE", "TTL"}[calls.Add(1)%5], "counter")
		return getThenSet(ctx, rdb)
	}
	silent := func(context.Context, *redis.Client) (any, error) { return 1, nil }
	for want, ops := range map[string][]fixture.Op{
		"waits for another operation outside Redis": twice(excluded),
		"retries without a bound":                   {endless, getThenSet},
		"no other was left to wake it":              {send("BLPOP", "never", 0), getThenSet},
		"does not repeat its commands":              {changing, getThenSet},
		"operation 2 sends no request":              {getThenSet, silent},
		"from 2 to 6 operations":                    {getThenSet},
		"fail even one after another":               {send("LPUSH", "counter", "x"), getThenSet},
		"the operation panicked":                    {getThenSet, func(context.Context, *redis.Client) (any, error) { panic("boom") }},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			fx := seeded(t, number("counter", "0"))
			_, err := explore.FindRaces(fx, ops)
			assert.ErrorContains(t, err, want)
			assert.Equal(t, "0", fx.Client().Get(t.Context(), "counter").Val())
		})
	}
}

func TestOperationsMayShareTheFixturesOwnClient(t *testing.T) {
	fx := seeded(t, number("counter", "0"))
	report, err := explore.FindRaces(fx, twice(func(ctx context.Context, _ *redis.Client) (any, error) { return getThenSet(ctx, fx.Client()) }))
	require.NoError(t, err)
	require.Len(t, report.Findings, 1)
	assert.Contains(t, report.Findings[0].ID, "race/counter")
}

func TestABudgetIsNoPassAndABoundIsStated(t *testing.T) {
	busy := fixture.Pipeline(fixture.Cmd{"SET", "k", 1}, fixture.Cmd{"SET", "k", 1}, fixture.Cmd{"SET", "k", 1}, fixture.Cmd{"SET", "k", 1})
	fx := fixture.New(t)

	whole, err := explore.FindRaces(fx, twice(busy))
	require.NoError(t, err)
	assert.Equal(t, 70, whole.Schedules, "every interleaving, once")
	assert.Contains(t, whole.String(), "exhaustive")

	bounded, err := explore.FindRaces(fx, twice(busy), explore.Preemptions(2))
	require.NoError(t, err)
	assert.Equal(t, "at most 2 preemptions", bounded.Bound)
	assert.Equal(t, 2+6+18, bounded.Schedules, "those with 0, 1 and 2 preemptions")

	_, err = explore.FindRaces(fx, twice(busy), explore.Budget(20))
	assert.ErrorContains(t, err, "the budget of 20 runs ran out")
}

func TestARaceCanBeAccepted(t *testing.T) {
	fx := seeded(t, number("counter", "0"))
	known := explore.Accept("race/counter", "an approximate count")

	report, err := explore.FindRaces(fx, twice(getThenSet), known)
	require.NoError(t, err)
	assert.Empty(t, report.Findings)
	assert.Len(t, report.Accepted, 1)

	_, err = explore.FindRaces(fx, twice(send("INCR", "counter")), known)
	assert.ErrorContains(t, err, `explore.Accept("race/counter") no longer matches anything`)
}

func TestTheReplayLineRunsOnlyThatSchedule(t *testing.T) {
	const child = "REDISATOM_TEST_RACE_CHILD"
	if os.Getenv(child) != "" {
		explore.Races(t, seeded(t, number("counter", "0")), twice(getThenSet))
		return
	}
	run := func(filter string) string {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run", filter)
		cmd.Env = append(os.Environ(), child+"=1", "REDISATOM_REPORT=")
		out, err := cmd.CombinedOutput()
		require.Error(t, err, "the race fails the test:\n%s", out)
		return string(out)
	}
	line := regexp.MustCompile(`go test .* -run '(.*)'`).FindStringSubmatch(run("^" + t.Name() + "$"))
	require.NotNil(t, line)

	out := run(line[1])
	assert.Contains(t, out, "1 schedule run")
	assert.Equal(t, 1, strings.Count(out, `explore.Accept("race/counter/counter"`))
}
