package explore_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

func racesOf(t *testing.T, state probe.State, ops []fixture.Op, opts ...explore.Option) explore.Report {
	t.Helper()
	report, err := explore.FindRaces(seeded(t, state), ops, opts...)
	require.NoError(t, err)
	return report
}

func TestWhatAnOperationDoesAfterItsLastRetryIsReached(t *testing.T) {
	impatient := func(ctx context.Context, rdb *redis.Client) (any, error) {
		for range 12 {
			if rdb.SetNX(ctx, "lock", 1, 0).Val() {
				defer rdb.Del(ctx, "lock")
				break
			}
		}
		return getThenSet(ctx, rdb)
	}
	report := racesOf(t, number("counter", "0"), twice(impatient))
	assert.Equal(t, []string{"race/counter"}, findingIDs(report.Findings))
	assert.Empty(t, report.Bound)
}

func TestAnOperationStartsOnlyWhenItIsScheduled(t *testing.T) {
	var price atomic.Int64
	fill := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if rdb.Exists(ctx, "price").Val() == 1 {
			return nil, nil
		}
		return nil, rdb.Set(ctx, "price", price.Load(), 0).Err()
	}
	raise := func(ctx context.Context, rdb *redis.Client) (any, error) {
		price.Store(2)
		return nil, rdb.Del(ctx, "price").Err()
	}
	reset := explore.Setup(func(context.Context, *redis.Client) (any, error) { price.Store(1); return nil, nil })
	assert.Equal(t, []string{"race/price"}, findingIDs(racesOf(t, nil, []fixture.Op{fill, raise}, reset).Findings))
}

func TestRacesTriesExpiryUnasked(t *testing.T) {
	held := probe.State{"lock": probe.String("mine").WithTTL(time.Minute)}
	report := racesOf(t, held, []fixture.Op{release(releaseByGetAndDel).held, acquire})
	require.Len(t, report.Findings, 1)
	assert.Regexp(t, "^expiry/lock/", report.Findings[0].Name)
}

func TestASubscriberGivesWayWhileItWaits(t *testing.T) {
	listen := func(ctx context.Context, rdb *redis.Client) (any, error) {
		sub := rdb.Subscribe(ctx, "done")
		defer sub.Close()
		if _, err := sub.Receive(ctx); err != nil || rdb.Exists(ctx, "finished").Val() == 1 {
			return nil, err
		}
		_, err := sub.ReceiveMessage(ctx)
		return nil, err
	}
	finish := inTurn(fixture.Cmd{"SET", "finished", 1}, fixture.Cmd{"PUBLISH", "done", "x"})
	assert.Empty(t, racesOf(t, nil, []fixture.Op{listen, finish}).Findings)
}

func TestADecodersEOFIsNoConnectionError(t *testing.T) {
	read := func(ctx context.Context, rdb *redis.Client) (any, error) {
		var sizes []int
		err := json.NewDecoder(strings.NewReader(rdb.Get(ctx, "sizes").Val())).Decode(&sizes)
		return sizes, err
	}
	write := inTurn(fixture.Cmd{"SET", "sizes", "[2,"}, fixture.Cmd{"APPEND", "sizes", "3]"})
	assert.NotEmpty(t, racesOf(t, number("sizes", "[1]"), []fixture.Op{write, read}).Findings)
}

func TestATokenThatIsReplacedAfterALookIsNoLostUpdate(t *testing.T) {
	rotate := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if err := rdb.Get(ctx, "token").Err(); err != nil {
			return nil, err
		}
		return nil, rdb.Set(ctx, "token", rand.Text(), 0).Err()
	}
	assert.Empty(t, racesOf(t, number("token", "old"), twice(rotate)).Findings)
}

func TestASearchThatDidNotOrderGoroutinesIsNotExhaustive(t *testing.T) {
	scattered := func(ctx context.Context, rdb *redis.Client) (any, error) {
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { rdb.Incr(ctx, "n") })
		}
		wg.Wait()
		return nil, nil
	}
	assert.Contains(t, racesOf(t, nil, []fixture.Op{scattered, send("INCR", "m")}).Bound, "several goroutines")
}

func TestAFaultFindsItsRequestAmongOthersThatComeAndGo(t *testing.T) {
	var calls atomic.Int64
	visit := func(ctx context.Context, rdb *redis.Client) (any, error) {
		var wg sync.WaitGroup
		defer wg.Wait()
		for range calls.Add(1) % 3 {
			wg.Go(func() { rdb.Time(ctx) })
		}
		return nil, rdb.Incr(ctx, "visits").Err()
	}
	assert.Equal(t, []string{"applied-twice/INCR-visits"}, findingIDs(faultsOf(t, fixture.New(t), visit).Findings))
}

func TestAnAnswerOfItsOwnIsARefusalOnlyIfTheOperationGaveUp(t *testing.T) {
	status := func(onError func() (string, bool)) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			answer := "open"
			for _, key := range []string{"door", "gate"} {
				if err := rdb.Exists(ctx, key).Err(); err != nil {
					var stop bool
					if answer, stop = onError(); stop {
						break
					}
				}
			}
			return answer, nil
		}
	}
	assert.Empty(t, faultsOf(t, fixture.New(t), status(func() (string, bool) { return "unavailable", true })).Findings)
	guessed := faultsOf(t, fixture.New(t), status(func() (string, bool) { return "shut", false }))
	assert.Equal(t, []string{"misled/wrong-answer/EXISTS-door", "misled/wrong-answer/EXISTS-gate"}, wholeIDs(guessed))
}

func TestWhatCannotBeComparedDoesNotPass(t *testing.T) {
	var calls atomic.Int64
	batch := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return nil, rdb.RPush(ctx, "log", strings.Fields("x x x")[:1+calls.Add(1)%3]).Err()
	}
	report := faultsOf(t, fixture.New(t), batch)
	assert.Equal(t, []string{"unproven/log"}, findingIDs(report.Findings))
	assert.Equal(t, verdict.Hold, report.Findings[0].Verdict.Kind)
}

func TestAClassThatCannotBeTriedIsAnError(t *testing.T) {
	_, err := explore.FindRaces(fixture.New(t), twice(getThenSet), explore.Include(explore.Denials, explore.LostReplies))
	assert.ErrorContains(t, err, "it cannot try Denials, which explore.Include names")

	shared := fixture.New(t, fixture.URL("redis://"+fixture.New(t).Addr()))
	_, err = explore.FindFaults(shared, send("SET", shared.Key("k"), 1), explore.Include(explore.OutOfMemory))
	assert.ErrorContains(t, err, "it cannot try OutOfMemory")
	_, err = explore.FindFaults(shared, send("SET", shared.Key("k"), 1), explore.All())
	assert.NoError(t, err)
	_, err = explore.FindFaults(shared, getThenSet, nil, explore.Include(0))
	assert.EqualError(t, err, errors.Join(errors.New("an option is nil"), errors.New("Include was given 0, which is no class")).Error())
}

func megabytesFor(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) >> 20
}

func TestExploringCostsWhatTheOperationTouches(t *testing.T) {
	fx := seeded(t, number("log", strings.Repeat("one line\n", 1<<17)))
	assert.Less(t, megabytesFor(func() { assert.NotEmpty(t, faultsOf(t, fx, send("APPEND", "log", "x")).Findings) }), uint64(50))

	var bulk []fixture.Cmd
	for i := range 2000 {
		bulk = append(bulk, fixture.Cmd{"SET", strconv.Itoa(i), i, "EX", 600})
	}
	assert.Less(t, megabytesFor(func() {
		_, err := explore.FindFaults(fixture.New(t), fixture.Pipeline(bulk...))
		assert.ErrorContains(t, err, "budget")
	}), uint64(400)) // the race detector doubles it
}

func TestSuccessWithOtherDataIsNoRefusal(t *testing.T) {
	type booking struct {
		Booked bool
		Seats  int64
	}
	book := func(truthful bool) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			if !rdb.SIsMember(ctx, "free", "a").Val() {
				return nil, errors.New("gone")
			}
			taken := rdb.SRem(ctx, "free", "a").Val()
			return booking{taken == 1 || !truthful, taken}, nil
		}
	}
	seats := probe.State{"free": probe.Set("a")}
	assert.Equal(t, []string{"race/free"}, findingIDs(racesOf(t, seats, twice(book(false))).Findings))
	assert.Empty(t, racesOf(t, seats, twice(book(true))).Findings)
}

func TestATimeThatIsBuiltOnTheLastOneMustNotBeLost(t *testing.T) {
	after := func(gap time.Duration) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			next, _ := rdb.Get(ctx, "next").Int64()
			if gap == 0 {
				next = 0
			}
			return nil, rdb.Set(ctx, "next", max(next, time.Now().UnixNano())+int64(gap), 0).Err()
		}
	}
	assert.Equal(t, []string{"race/next"}, findingIDs(racesOf(t, nil, twice(after(time.Microsecond))).Findings))
	assert.Empty(t, racesOf(t, nil, twice(after(0))).Findings)
}

func TestADroppedErrorIsFoundWhereTheStateCannotShowIt(t *testing.T) {
	state := probe.State{"banned": probe.String("u1").WithTTL(time.Minute)}
	for want, op := range map[string]fixture.Op{
		"misled/work-not-done": func(ctx context.Context, rdb *redis.Client) (any, error) {
			rdb.Expire(ctx, "banned", time.Minute)
			return "renewed", nil
		},
		"misled/wrong-answer": func(ctx context.Context, rdb *redis.Client) (any, error) {
			return map[bool]string{true: "deny", false: "allow"}[rdb.Exists(ctx, "banned").Val() == 1], nil
		},
	} {
		assert.Equal(t, []string{want}, findingIDs(faultsOf(t, seeded(t, state), op).Findings))
	}
}

func TestAWriteThatIsMadeHitOrMissIsNoCacheFill(t *testing.T) {
	save := func(ctx context.Context, rdb *redis.Client) (any, error) {
		rdb.Get(ctx, "plan")
		rdb.Set(ctx, "plan", "paid", 0)
		return "paid", nil
	}
	join := func(ctx context.Context, rdb *redis.Client) (any, error) {
		rdb.SCard(ctx, "members")
		rdb.SAdd(ctx, "members", "u1")
		return "joined", nil
	}
	for _, op := range []fixture.Op{save, join} {
		assert.Contains(t, findingIDs(faultsOf(t, fixture.New(t), op).Findings), "misled/work-not-done")
	}
}

func TestAValueThatIsStoredTwiceIsNoPlaceholder(t *testing.T) {
	store := inTurn(fixture.Cmd{"SET", "doc", "v", "EX", 600}, fixture.Cmd{"SADD", "index", "doc"}, fixture.Cmd{"SET", "doc", "v", "EX", 600})
	found := faultsOf(t, fixture.New(t), store, explore.Assume("wrong-type", "only the network fails here")).Findings
	require.Equal(t, []string{"partial/between-requests"}, findingIDs(found))
	assert.Equal(t, "server-lost/2-SADD", found[0].Name)
}

func TestARandomValueIsComparedByTheOtherKeyThatItIsBuiltOn(t *testing.T) {
	ticket := func(weight int64) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			waiting := rdb.SCard(ctx, "waiting").Val()
			_, err := rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
				pipe.SAdd(ctx, "waiting", "u1")
				return pipe.Set(ctx, "delay", weight*waiting+mathrand.Int64N(100_000), 0).Err()
			})
			return nil, err
		}
	}
	assert.NotEmpty(t, racesOf(t, nil, twice(ticket(1))).Findings)
	assert.Empty(t, racesOf(t, nil, twice(ticket(0))).Findings)
}

func TestAnUpdateThatShowsInTheContentNeedsNoHistory(t *testing.T) {
	store := func(ctx context.Context, rdb *redis.Client, version int) (any, error) {
		return nil, rdb.Set(ctx, "doc", fmt.Sprintf("version %d by %s", version, rand.Text()), 0).Err()
	}
	next := func(ctx context.Context, rdb *redis.Client) (any, error) {
		version := 0
		_, _ = fmt.Sscanf(rdb.Get(ctx, "doc").Val(), "version %d", &version)
		return store(ctx, rdb, version+1)
	}
	first := func(ctx context.Context, rdb *redis.Client) (any, error) { return store(ctx, rdb, 1) }
	start := number("doc", "version 1 by nobody")
	assert.Empty(t, racesOf(t, start, []fixture.Op{next, first}).Findings)
	assert.NotEmpty(t, racesOf(t, start, twice(next)).Findings)
}

func TestATokenThatIsStoredTwiceIsStoredOnce(t *testing.T) {
	store := func(ctx context.Context, rdb *redis.Client) (any, error) {
		set := fixture.Cmd{"SET", "token", rand.Text()}
		return inTurn(set, set)(ctx, rdb)
	}
	assert.Empty(t, faultsOf(t, fixture.New(t), store).Findings)
}
