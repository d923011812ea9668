package explore_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

// subtests lists all in which something was found.
func subtests(report explore.Report) (names []string) {
	for _, f := range report.Findings {
		names = append(append(names, f.Name), f.Also...)
	}
	return names
}

func under(prefix string, report explore.Report) []string {
	return slices.DeleteFunc(subtests(report), func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

func rule(holds func(probe.State) bool, otherwise string) explore.Option {
	return explore.Invariant(func(s probe.State) error {
		if holds(s) {
			return nil
		}
		return errors.New(otherwise)
	})
}

func resetting(f func()) explore.Option {
	return explore.Setup(func(context.Context, *redis.Client) (any, error) { f(); return nil, nil })
}

var oneJob = probe.State{
	"jobs": probe.Stream(probe.Entry{ID: "1-0", Fields: []string{"to", "a"}}).WithGroups(probe.Group{Name: "g", LastID: "0-0"}),
}

// worker takes an entry that has been idle for a minute, or else a new one. It does the work and acknowledges, in either order.
func worker(name string, work func(context.Context, *redis.Client) error, ackFirst bool) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		claimed, err := rdb.Do(ctx, "XAUTOCLAIM", "jobs", "g", name, 60_000, "0").Slice()
		if err == nil && len(claimed[1].([]any)) == 0 {
			err = rdb.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: name, Streams: []string{"jobs", ">"}, Block: -1}).Err()
		}
		steps := []func() error{func() error { return work(ctx, rdb) }, func() error { return rdb.XAck(ctx, "jobs", "g", "1-0").Err() }}
		if ackFirst {
			slices.Reverse(steps)
		}
		for i := 0; err == nil && i < len(steps); i++ {
			err = steps[i]()
		}
		return nil, err
	}
}

func TestSettlePassesAnAtLeastOnceWorkerAndFailsOneThatLosesItsJob(t *testing.T) {
	store := func(ctx context.Context, rdb *redis.Client) error { return rdb.Set(ctx, "sent", "a", time.Hour).Err() }
	count := func(ctx context.Context, rdb *redis.Client) error { return rdb.Incr(ctx, "sent").Err() }
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := seeded(t, oneJob, server)
		settled := func(work func(context.Context, *redis.Client) error, ackFirst bool, after time.Duration) explore.Report {
			return faultsOf(t, fx, worker("w1", work, ackFirst), allPrivate, explore.Settle(after, worker("w2", work, ackFirst)))
		}
		unsettled := faultsOf(t, fx, worker("w1", store, false), allPrivate).Findings
		require.NotEmpty(t, unsettled)
		assert.Contains(t, unsettled[len(unsettled)-1].Verdict.Fix, "explore.Settle")

		assert.Empty(t, settled(store, false, 2*time.Minute).Findings)
		assert.NotEmpty(t, settled(store, false, time.Second).Findings, "the entry is not yet idle")
		assert.Contains(t, subtests(settled(store, true, 2*time.Minute)), "crash/3-XACK")
		assert.Contains(t, subtests(settled(count, false, 2*time.Minute)), "crash/3-INCR")
	})
}

func TestSettleJudgesARaceAfterItsRecovery(t *testing.T) {
	store := func(ctx context.Context, rdb *redis.Client) error { return rdb.Set(ctx, "sent", "a", 0).Err() }
	race := func(ackFirst bool) explore.Report {
		ops := []fixture.Op{worker("w1", store, ackFirst), worker("w2", store, ackFirst)}
		return racesOf(t, oneJob, ops, explore.Include(explore.Crashes), explore.Settle(time.Hour, worker("w3", store, ackFirst)))
	}
	assert.Empty(t, race(false).Findings)
	assert.NotEmpty(t, under("crash/", race(true)))
}

func TestACrashedCallerNeverGetsPastAStep(t *testing.T) {
	sent := false
	mail := func(ctx context.Context, _ *redis.Client) error {
		explore.Step(ctx, "send the mail")
		sent = true
		return ctx.Err()
	}
	notLost := rule(func(s probe.State) bool {
		group := s["jobs"].Groups()[0]
		return sent || len(group.Pending) > 0 || group.LastID == "0-0"
	}, "the mail is lost")
	explored := func(ackFirst bool) explore.Report {
		return faultsOf(t, seeded(t, oneJob), worker("w1", mail, ackFirst), allPrivate, resetting(func() { sent = false }), notLost,
			explore.Settle(time.Hour, worker("w2", mail, ackFirst)))
	}
	assert.Empty(t, explored(false).Findings)
	report := explored(true)
	assert.Subset(t, subtests(report), []string{"crash/3-XACK", "crash/step-send_the_mail"})

	explore.Step(t.Context(), "outside an exploration")
}

func TestAnOutageFindsAWriteThatIsSkippedWhileTheNextGetsThrough(t *testing.T) {
	fail := func(ctx context.Context, rdb *redis.Client) (any, error) {
		rdb.ZAdd(ctx, "retry", redis.Z{Score: 1, Member: "job"})
		return nil, rdb.LRem(ctx, "working", 1, "job").Err()
	}
	report := faultsOf(t, seeded(t, probe.State{"working": probe.List("job")}), fail, allPrivate)
	at := slices.IndexFunc(report.Findings, func(f explore.Finding) bool { return f.Name == "outage/1-ZADD" })
	require.GreaterOrEqual(t, at, 0, report)
	assert.Equal(t, "partial/between-requests/told-success/working", report.Findings[at].ID)
}

func TestEvictionAndDelaysAreTriedOnRequest(t *testing.T) {
	appendEntry := evalsha(`return redis.call('XADD', KEYS[2], redis.call('INCR', KEYS[1]) .. '-0', 'd', 'y')`, "offset history")
	state := probe.State{"offset": probe.String("1"), "history": probe.Stream(probe.Entry{ID: "1-0", Fields: []string{"d", "x"}})}
	assert.Empty(t, under("eviction", faultsOf(t, seeded(t, state), appendEntry, allPrivate)))
	assert.Equal(t, []string{"eviction/offset/1-EVAL"},
		under("eviction", faultsOf(t, seeded(t, state), appendEntry, allPrivate, explore.Include(explore.Eviction))))

	statuses := inTurn(fixture.Cmd{"SET", "status", "running"}, fixture.Cmd{"SET", "status", "done"})
	delayed := faultsOf(t, fixture.New(t), statuses, allPrivate, explore.Include(explore.Delays))
	assert.Equal(t, []string{"delay/1-SET"}, under("delay", delayed))
}

func TestARaceCanIncludeEachFault(t *testing.T) {
	locked := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if won, err := rdb.Eval(ctx, `redis.call('SETNX', KEYS[1], ARGV[1]) return redis.call('GET', KEYS[1]) == ARGV[1] and 1 or 0`,
			[]string{"lock"}, newUUID()).Bool(); !won {
			return nil, errors.Join(errTaken, err)
		}
		defer rdb.Del(ctx, "lock")
		return getThenSet(ctx, rdb)
	}
	assert.Empty(t, racesOf(t, number("counter", "0"), twice(locked)).Findings)
	for prefix, class := range map[string]explore.Class{
		"crash/": explore.Crashes, "outage/": explore.Outages, "eviction/lock": explore.Eviction, "delay/": explore.Delays,
	} {
		assert.NotEmpty(t, under(prefix, racesOf(t, number("counter", "0"), twice(locked), explore.Include(class))), prefix)
	}
}

func TestRulesAreCheckedAfterTheSecondCall(t *testing.T) {
	charges := 0
	pay := func(ctx context.Context, rdb *redis.Client) (any, error) {
		charges++
		return nil, rdb.Set(ctx, "paid", 1, 0).Err()
	}
	once := rule(func(probe.State) bool { return charges < 2 }, "charged twice")
	report := faultsOf(t, fixture.New(t), pay, explore.Include(explore.Recovery), resetting(func() { charges = 0 }), once)
	assert.Contains(t, wholeIDs(report), "invariant/server-lost/charged-twice")
}

func TestAScriptThatIsNeverLoadedAgainIsAFinding(t *testing.T) {
	const src = `return redis.call('SET', KEYS[1], 1)`
	fx := fixture.New(t)
	sha := fx.Client().ScriptLoad(t.Context(), src).Val()
	call := func(reloads bool) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			err := rdb.EvalSha(ctx, sha, []string{"k"}).Err()
			if err != nil && reloads { // for the next call
				rdb.ScriptLoad(ctx, src)
			}
			return nil, err
		}
	}
	assert.Equal(t, []string{"recovery/cold-cache/EVAL-k/never-heals"}, wholeIDs(faultsOf(t, fx, call(false))))
	assert.Empty(t, faultsOf(t, fx, call(true)).Findings)
}

func TestALockThatIsReleasedBeforeTheDatabaseWriteIsFound(t *testing.T) {
	var row, done int
	add := func(early bool) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			if !rdb.SetNX(ctx, "lock", 1, 0).Val() {
				return nil, errTaken
			}
			explore.Step(ctx, "read the row")
			was := row
			if early {
				rdb.Del(ctx, "lock")
			} else {
				defer rdb.Del(ctx, "lock")
			}
			explore.Step(ctx, "write the row")
			row, done = was+1, done+1
			return nil, nil
		}
	}
	opts := []explore.Option{resetting(func() { row, done = 0, 0 }), rule(func(probe.State) bool { return row == done }, "an update is lost")}
	report := racesOf(t, nil, twice(add(true)), opts...)
	require.Len(t, report.Findings, 1)
	assert.Contains(t, report.Findings[0].String(), "step: write the row")

	report = racesOf(t, nil, twice(add(false)), opts...)
	assert.Empty(t, report.Findings)
	assert.Contains(t, report.NotCovered, "work outside Redis, which is interleaved only where explore.Step marks it")
}

// on has an operation use another client than the one that it is given.
func on(shared func(*redis.Client) *redis.Client, op fixture.Op) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) { return op(ctx, shared(rdb)) }
}

func clientAt(t *testing.T, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr, MinRetryBackoff: -1, MaxRetryBackoff: -1})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestOperationsMayShareAClientThatWasMadeOnce(t *testing.T) {
	for name, connect := range map[string]func(*testing.T, *fixture.Fixture, *redis.Client) *redis.Client{
		"the fixture's":   func(_ *testing.T, fx *fixture.Fixture, _ *redis.Client) *redis.Client { return fx.Client() },
		"at its address":  func(t *testing.T, fx *fixture.Fixture, _ *redis.Client) *redis.Client { return clientAt(t, fx.Addr()) },
		"the first given": func(_ *testing.T, _ *fixture.Fixture, given *redis.Client) *redis.Client { return given },
		"at the first address": func(t *testing.T, _ *fixture.Fixture, given *redis.Client) *redis.Client {
			return clientAt(t, given.Options().Addr)
		},
	} {
		t.Run(name, func(t *testing.T) {
			fx := seeded(t, number("counter", "0"))
			var once *redis.Client
			shared := func(given *redis.Client) *redis.Client {
				if once == nil {
					once = connect(t, fx, given)
				}
				return once
			}
			race := func(ops ...fixture.Op) []string {
				report, err := explore.FindRaces(fx, []fixture.Op{on(shared, ops[0]), on(shared, ops[1])}, explore.Parallel())
				require.NoError(t, err)
				return subtests(report)
			}
			assert.Equal(t, []string{"no-fault/order-1221"}, race(getThenSet, getThenSet))
			assert.Empty(t, race(send("INCR", "counter"), send("INCR", "counter")))
			push, pop := fixture.Cmd{"RPUSH", "q", 1}, fixture.Cmd{"BLPOP", "q", 5}
			assert.Empty(t, race(inTurn(push, fixture.Cmd{"SET", "pushed", 1}), inTurn(pop, fixture.Cmd{"SET", "popped", 1})))
		})
	}
}

func TestHeartbeatsAndPollersDoNotChangeTheFindings(t *testing.T) {
	fx := seeded(t, number("counter", "0"))
	rdb := clientAt(t, fx.Addr())
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	for period, cmd := range map[time.Duration]fixture.Cmd{time.Millisecond: {"INCR", "beats"}, 3 * time.Millisecond: {"STRLEN", "counter"}} {
		wg.Go(func() {
			for tick := time.Tick(period); ctx.Err() == nil; <-tick {
				rdb.Do(ctx, cmd...)
			}
		})
	}
	op := on(func(*redis.Client) *redis.Client { return rdb }, getThenSet)
	for range 5 {
		report, err := explore.FindRaces(fx, twice(op))
		require.NoError(t, err)
		assert.Equal(t, []string{"race/counter/counter"}, wholeIDs(report))
		assert.Empty(t, faultsOf(t, fx, op, allPrivate).Findings)
	}
}

func TestAnOperationMayRunInAnotherProcessThatStartsSlowly(t *testing.T) {
	const variable = "REDISATOM_TEST_WORKER_AT"
	if addr := os.Getenv(variable); addr != "" {
		_, err := getThenSet(t.Context(), clientAt(t, addr))
		require.NoError(t, err)
		return
	}
	slow := 2100 * time.Millisecond // only at first, to keep this test short
	elsewhere := func(ctx context.Context, rdb *redis.Client) (any, error) {
		<-time.After(slow)
		slow = 0
		cmd := exec.CommandContext(ctx, os.Args[0], "-test.run", "^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+rdb.Options().Addr)
		return nil, cmd.Run()
	}
	assert.Equal(t, []string{"race/counter/counter"}, wholeIDs(racesOf(t, number("counter", "0"), []fixture.Op{elsewhere, getThenSet})))
}

func TestFaultsDoNotTripABreakerThatALibraryKeepsByAddress(t *testing.T) {
	failures := map[string]int{}
	guarded := func(ctx context.Context, rdb *redis.Client) (any, error) {
		addr := rdb.Options().Addr
		if failures[addr] > 0 {
			return nil, fmt.Errorf("the breaker of %s is open", addr)
		}
		err := clientAt(t, addr).SAdd(ctx, "seen", 1).Err()
		if err != nil {
			failures[addr]++
		}
		return nil, err
	}
	assert.Empty(t, faultsOf(t, fixture.New(t), guarded).Findings)
	assert.Greater(t, len(failures), 5)
}

func TestALargeSortedSetHasOldMembersToo(t *testing.T) {
	archive := evalsha(`redis.call('ZADD', KEYS[1], 5000, 'job')
local old = redis.call('ZRANGE', KEYS[1], '-inf', 1000, 'BYSCORE')
if #old > 0 then redis.call('ZREM', KEYS[1], unpack(old)) end return 1`, "archive")
	report := faultsOf(t, fixture.New(t), archive, explore.Include(explore.LargeCollections))
	assert.Equal(t, []string{"partial/line-3/too-many-results-unpack/archive"}, wholeIDs(report))
}

func TestTwoGoroutinesGiveTheSameFindingsWhicheverComesFirst(t *testing.T) {
	op := func(ctx context.Context, rdb *redis.Client) (any, error) {
		counted := make(chan error, 1)
		go func() { counted <- rdb.Incr(ctx, "a").Err() }()
		return nil, cmp.Or(rdb.Set(ctx, "b", 1, 0).Err(), <-counted)
	}
	fx := fixture.New(t)
	for range 50 {
		require.ElementsMatch(t, []string{"applied-twice/INCR-a/a", "partial/between-requests/a", "partial/between-requests/b"},
			wholeIDs(faultsOf(t, fx, op, allPrivate)))
	}
}
