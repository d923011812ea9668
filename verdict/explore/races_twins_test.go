package explore_test

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"strconv"
	"sync/atomic"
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

// Every key here begins with {t}, which is one slot of a cluster and the prefix on a URL server.

// twins is racy operations, and the same done right.
type twins struct {
	state        probe.State
	wrong, right []fixture.Op
	// ofRight is for the right ones. A lock keeps its rivals out only if it outlasts the work.
	ofRight []explore.Option
}

func (c twins) check(t *testing.T, fx *fixture.Fixture, opts ...explore.Option) {
	fx.Seed(c.state)
	report, err := explore.FindRaces(fx, c.wrong, opts...)
	if assert.NoError(t, err) && assert.NotEmpty(t, report.Findings, "the race was missed") {
		assert.Regexp(t, `^(race|misled)/`, report.Findings[0].ID)
	}
	report, err = explore.FindRaces(fx, c.right, append(opts, c.ofRight...)...)
	require.NoError(t, err)
	for _, f := range report.Findings {
		t.Errorf("a false alarm:\n%v", f)
	}
}

var outlasts = []explore.Option{explore.Assume("expiry", "the work takes far less than a minute")}

func threeOf(op fixture.Op) []fixture.Op { return []fixture.Op{op, op, op} }

// inTurn sends each command after the last one's reply, and returns nothing.
func inTurn(cmds ...fixture.Cmd) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		for _, cmd := range cmds {
			if err := rdb.Do(ctx, cmd...).Err(); err != nil && !errors.Is(err, redis.Nil) {
				return nil, err
			}
		}
		return nil, nil
	}
}

func getOrSet(value func() string, atomically bool) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		if cached, err := rdb.Get(ctx, "{t}cache").Result(); !errors.Is(err, redis.Nil) {
			return cached, err
		}
		mine := value()
		if !atomically {
			return mine, rdb.Set(ctx, "{t}cache", mine, time.Hour).Err()
		}
		rdb.SetNX(ctx, "{t}cache", mine, time.Hour)
		return rdb.Get(ctx, "{t}cache").Result()
	}
}

// underTryLock increments a counter if take gives it the lock, and else returns false.
func underTryLock(take func(context.Context, *redis.Client) bool) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		if !take(ctx, rdb) {
			return false, nil
		}
		defer rdb.Del(ctx, "{t}lock")
		n, _ := rdb.Get(ctx, "{t}n").Int()
		return true, rdb.Set(ctx, "{t}n", n+1, 0).Err()
	}
}

func takeBySetNX(ctx context.Context, rdb *redis.Client) bool {
	return rdb.SetNX(ctx, "{t}lock", rand.Text(), time.Minute).Val()
}

func lockIsFree(ctx context.Context, rdb *redis.Client) bool {
	return rdb.Exists(ctx, "{t}lock").Val() == 0
}

// watching retries without a bound, and writes through the client that writer picks.
func watching(writer func(*redis.Client, *redis.Tx) redis.Cmdable) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (_ any, err error) {
		for err = redis.TxFailedErr; errors.Is(err, redis.TxFailedErr); {
			err = rdb.Watch(ctx, func(tx *redis.Tx) error {
				n, _ := rdb.Get(ctx, "{t}n").Int()
				_, err := writer(rdb, tx).TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Set(ctx, "{t}n", n+1, 0).Err() })
				return err
			}, "{t}n")
		}
		return nil, err
	}
}

func realisticTwins() map[string]twins {
	type cmd = fixture.Cmd
	var (
		tryLock  = underTryLock(takeBySetNX)
		looseTry = underTryLock(func(ctx context.Context, rdb *redis.Client) bool {
			return lockIsFree(ctx, rdb) && rdb.Set(ctx, "{t}lock", rand.Text(), time.Minute).Err() == nil
		})
		politeTry = underTryLock(func(ctx context.Context, rdb *redis.Client) bool {
			return lockIsFree(ctx, rdb) && takeBySetNX(ctx, rdb)
		})
		spin = underTryLock(func(ctx context.Context, rdb *redis.Client) (taken bool) {
			for !taken && ctx.Err() == nil {
				taken = takeBySetNX(ctx, rdb)
			}
			return taken
		})
		randomNumber = func() string { return strconv.FormatInt(1<<62+mathrand.Int64N(1<<62), 10) }
		balances     = probe.State{"{t}a": probe.String("100"), "{t}b": probe.String("0")}
		transfer     = []cmd{{"DECRBY", "{t}a", 25}, {"INCRBY", "{t}b", 25}}
		charge       = fixture.Script(`if redis.call('GET', KEYS[1]) + redis.call('GET', KEYS[2]) < 100 then return redis.error_reply('POOR no funds') end
			return redis.call('INCR', KEYS[3])`, []string{"{t}a", "{t}b", "{t}orders"})
		bucket = redis.NewScript(`local left = tonumber(redis.call('HGET', KEYS[1], 'left')) if left < 1 then return 0 end
			redis.call('HSET', KEYS[1], 'left', left - 1, 'at', ARGV[1]) return 1`)
	)
	create := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if rdb.Exists(ctx, "{t}user").Val() == 1 {
			return nil, errors.New("taken")
		}
		return nil, rdb.Set(ctx, "{t}user", rand.Text(), 0).Err()
	}
	peekThenPop := func(ctx context.Context, rdb *redis.Client) (any, error) {
		job := rdb.LIndex(ctx, "{t}jobs", 0).Val()
		return job, rdb.LTrim(ctx, "{t}jobs", 1, -1).Err()
	}
	looseBucket := func(ctx context.Context, rdb *redis.Client) (any, error) {
		left, err := rdb.HGet(ctx, "{t}bucket", "left").Int()
		if err != nil || left < 1 {
			return false, err
		}
		return true, rdb.HSet(ctx, "{t}bucket", "left", left-1, "at", time.Now().UnixMicro()).Err()
	}
	scriptBucket := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return bucket.Run(ctx, rdb, []string{"{t}bucket"}, time.Now().UnixMicro()).Bool()
	}
	withToken := func(send func(...cmd) fixture.Op) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			token := rand.Text()
			_, err := send(cmd{"SET", "{t}session", token}, cmd{"HSET", "{t}user", "session", token})(ctx, rdb)
			return nil, err
		}
	}
	price := func(send func(...cmd) fixture.Op) (ops []fixture.Op) {
		for _, n := range []int{10, 20} {
			ops = append(ops, send(cmd{"SET", "{t}price", n}, cmd{"PUBLISH", "{t}prices", n}))
		}
		return ops
	}
	// claim writes its token and then finds out whether it was the first.
	claim := func(write string) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			if rdb.Exists(ctx, "{t}owner").Val() == 1 {
				return false, nil
			}
			old, _ := rdb.Do(ctx, write, "{t}owner", rand.Text()).Result()
			return old == nil || old == int64(1), nil
		}
	}
	compareAndSet := func(compare string) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			n, _ := rdb.Get(ctx, "{t}n").Int()
			return rdb.Eval(ctx, `if redis.call('GET', KEYS[1]) `+compare+` ARGV[1] then redis.call('SET', KEYS[1], ARGV[1] + 1) return 1 end return 0`, []string{"{t}n"}, n).Bool()
		}
	}
	once := func(take func(context.Context, *redis.Client) bool) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			if take(ctx, rdb) {
				receipt := rdb.Incr(ctx, "{t}charges").Val()
				return receipt, rdb.Set(ctx, "{t}receipt", receipt, 0).Err()
			} else if receipt, err := rdb.Get(ctx, "{t}receipt").Int64(); err == nil {
				return receipt, nil
			}
			return nil, errors.New("in progress")
		}
	}
	takeStock := func(giveBack bool) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			if n, _ := rdb.Get(ctx, "{t}n").Int(); n < 1 {
				return nil, errSoldOut
			} else if rdb.Decr(ctx, "{t}n").Val() >= 0 {
				return nil, nil
			} else if giveBack {
				rdb.Incr(ctx, "{t}n")
			}
			return nil, errSoldOut
		}
	}
	return map[string]twins{
		"a try-lock among three":            {wrong: []fixture.Op{looseTry, looseTry, send("GET", "{t}n")}, right: threeOf(tryLock), ofRight: outlasts},
		"a try-lock that looks first":       {wrong: twice(looseTry), right: twice(politeTry), ofRight: outlasts},
		"a spin lock":                       {wrong: []fixture.Op{spin, looseTry}, right: twice(spin), ofRight: outlasts},
		"check then create":                 {wrong: twice(create), right: twice(send("SETNX", "{t}user", "x"))},
		"get or set a token":                {wrong: twice(getOrSet(rand.Text, false)), right: threeOf(getOrSet(rand.Text, true))},
		"get or set a random number":        {wrong: twice(getOrSet(randomNumber, false)), right: twice(getOrSet(randomNumber, true))},
		"one token in two keys":             {wrong: twice(withToken(inTurn)), right: twice(withToken(fixture.Multi))},
		"a refusal whose token stayed":      {wrong: twice(claim("GETSET")), right: twice(claim("SETNX"))},
		"an error whose decrement stayed":   {number("{t}n", "1"), twice(takeStock(false)), threeOf(takeStock(true)), nil},
		"a writer refused by half a move":   {balances, []fixture.Op{fixture.Pipeline(transfer...), charge}, []fixture.Op{fixture.Multi(transfer...), charge}, nil},
		"a compare-and-set that gives up":   {number("{t}n", "0"), twice(compareAndSet(">=")), threeOf(compareAndSet("==")), nil},
		"two workers and a queue":           {probe.State{"{t}jobs": probe.List("a", "b")}, twice(peekThenPop), threeOf(send("LPOP", "{t}jobs")), nil},
		"a bucket with the client's time":   {probe.State{"{t}bucket": probe.Hash(map[string]string{"left": "2"})}, twice(looseBucket), threeOf(scriptBucket), nil},
		"messages that overtake each other": {wrong: price(inTurn), right: price(fixture.Multi)},
		"an idempotency key": {
			wrong: twice(once(func(ctx context.Context, rdb *redis.Client) bool {
				return lockIsFree(ctx, rdb) && rdb.Set(ctx, "{t}lock", 1, 0).Err() == nil
			})),
			right: twice(once(takeBySetNX)), ofRight: outlasts,
		},
		"the outer client inside Watch": {
			wrong: twice(watching(func(rdb *redis.Client, _ *redis.Tx) redis.Cmdable { return rdb })),
			right: twice(watching(func(_ *redis.Client, tx *redis.Tx) redis.Cmdable { return tx })),
		},
		"SET then EXPIRE": {
			wrong: []fixture.Op{inTurn(cmd{"SET", "{t}k", "trial"}, cmd{"EXPIRE", "{t}k", 60}), send("SET", "{t}k", "paid")},
			right: []fixture.Op{send("SET", "{t}k", "trial", "EX", 60), send("SET", "{t}k", "paid")},
		},
		"SET then EXPIRE against a longer TTL": {
			wrong: []fixture.Op{inTurn(cmd{"SET", "{t}k", "trial"}, cmd{"EXPIRE", "{t}k", 60}), send("SET", "{t}k", "paid", "EX", 86400)},
			right: []fixture.Op{send("SET", "{t}k", "trial", "EX", 60), send("SET", "{t}k", "paid", "EX", 86400)},
		},
	}
}

func TestRealisticRacesAreFoundAndTheirTwinsPass(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for name, c := range realisticTwins() {
			t.Run(name, func(t *testing.T) { c.check(t, fixture.New(t, server)) })
		}
	})
}

func TestRacesAreJudgedAlikeOnAURLServerOnAClusterAndInParallel(t *testing.T) {
	for place, check := range map[string]func(*testing.T, twins){
		"URL": func(t *testing.T, c twins) {
			c.check(t, fixture.New(t, fixture.URL("redis://"+fixture.New(t).Addr()), fixture.Prefix("{t}")))
		},
		"cluster":  func(t *testing.T, c twins) { c.check(t, fixture.New(t, fixture.Cluster())) },
		"parallel": func(t *testing.T, c twins) { c.check(t, fixture.New(t), explore.Parallel()) },
	} {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			for name, c := range realisticTwins() {
				t.Run(name, func(t *testing.T) { check(t, c) })
			}
		})
	}
}

func TestALeaseIsCheckedUnderExpiryAndLostReplies(t *testing.T) {
	var token string
	hold := explore.Setup(func(ctx context.Context, rdb *redis.Client) (any, error) {
		token = rand.Text()
		return nil, rdb.Set(ctx, "lock", token, time.Minute).Err()
	})
	looseRenew := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if rdb.Get(ctx, "lock").Val() != token {
			return false, nil
		}
		return rdb.SetXX(ctx, "lock", token, time.Hour).Result()
	}
	renew := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return rdb.Eval(ctx, `if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('EXPIRE', KEYS[1], 3600) end return 0`, []string{"lock"}, token).Bool()
	}
	take := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return rdb.Eval(ctx, `redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', 60) return redis.call('GET', KEYS[1]) == ARGV[1] and 1 or 0`, []string{"lock"}, rand.Text()).Bool()
	}
	t.Run("a renewal", func(t *testing.T) {
		twins{wrong: []fixture.Op{looseRenew, take}, right: []fixture.Op{renew, take}}.check(t, fixture.New(t), hold, explore.All())
	})
	t.Run("a resent SETNX", func(t *testing.T) {
		twins{wrong: twice(acquire), right: twice(take)}.check(t, fixture.New(t), explore.All())
	})
}

func TestWhatIsLeftToChanceCausesNoFinding(t *testing.T) {
	type cmd = fixture.Cmd
	for name, commands := range map[string]func() []cmd{
		"a TTL with jitter": func() []cmd { return []cmd{{"GET", "k"}, {"SET", "k", 1, "EX", 60 + mathrand.IntN(3600)}} },
		"a TTL to the end of a window": func() []cmd {
			return []cmd{{"INCR", "k"}, {"EXPIREAT", "k", time.Now().Truncate(time.Hour).Add(2 * time.Hour).Unix()}}
		},
		"tokens in a set, a sorted set and a hash": func() []cmd {
			id := rand.Text()
			return []cmd{{"SADD", "s", id}, {"ZADD", "z", time.Now().UnixMicro(), id}, {"HSET", "h", id, rand.Text()}}
		},
		"a token in a key's name":  func() []cmd { id := rand.Text(); return []cmd{{"SET", "job:" + id, id}, {"RPUSH", "jobs", id}} },
		"the time of the last use": func() []cmd { return []cmd{{"INCR", "n"}, {"SET", "seen", time.Now().UnixNano()}} },
		"one message from each":    func() []cmd { return []cmd{{"DEL", "k"}, {"PUBLISH", "stale", rand.Text()}} },
	} {
		t.Run(name, func(t *testing.T) {
			explore.Races(t, fixture.New(t), twice(func(ctx context.Context, rdb *redis.Client) (any, error) {
				return inTurn(commands()...)(ctx, rdb)
			}))
		})
	}
}

func TestTwoTimesThatCrossAreNoFinding(t *testing.T) {
	explore.Races(t, fixture.New(t), twice(func(ctx context.Context, rdb *redis.Client) (any, error) {
		n := rdb.Incr(ctx, "n").Val()
		return n, rdb.Set(ctx, "seen", time.Now().UnixNano(), 0).Err()
	}))
}

func TestAFunctionIsOneStep(t *testing.T) {
	const library = `#!lua name=counter
		redis.register_function('read', function(keys) return redis.call('GET', keys[1]) end)
		redis.register_function('bump', function(keys) return redis.call('SET', keys[1], redis.call('GET', keys[1]) + 1) end)`
	readThenSet := func(ctx context.Context, rdb *redis.Client) (any, error) {
		n, err := fixture.Function(library, "read", []string{"n"})(ctx, rdb)
		if err != nil {
			return nil, err
		}
		return nil, rdb.Set(ctx, "n", n.(string)+"1", 0).Err()
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx, bump := seeded(t, number("n", "0"), server), fixture.Function(library, "bump", []string{"n"})
		if fx.Client().FunctionLoadReplace(t.Context(), library).Err() != nil {
			_, err := explore.FindRaces(fx, twice(bump))
			assert.Error(t, err, "this server has no functions")
			return
		}
		twins{number("n", "0"), twice(readThenSet), threeOf(bump), nil}.check(t, fx)
	})
}

func TestAnAnomalyThatDoesNotComeAgainIsNotDroppedInSilence(t *testing.T) {
	var met atomic.Bool
	fickle := func(ctx context.Context, rdb *redis.Client) (any, error) {
		before, _ := rdb.Get(ctx, "n").Int64()
		if rdb.Incr(ctx, "n").Val() != before+1 && !met.Swap(true) {
			return "stale", nil
		}
		return "fine", nil
	}
	report, err := explore.FindRaces(seeded(t, number("n", "0")), twice(fickle))
	require.NoError(t, err)
	assert.Empty(t, report.Findings)
	assert.Contains(t, report.String(), `returned "stale"`)
}
