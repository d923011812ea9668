package explore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

// inMulti sends what queue adds between MULTI and EXEC, and returns only the error.
func inMulti(queue func(context.Context, redis.Pipeliner)) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		_, err := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error { queue(ctx, p); return nil })
		return nil, err
	}
}

func commandSpecimens() []specimen {
	type cmd = fixture.Cmd
	var (
		session  = probe.State{"session": hashOf("user", "42").WithTTL(time.Hour)}
		touch    = "if redis.call('EXISTS', KEYS[1]) == 0 then return 0 end redis.call('HSET', KEYS[1], 'seen', ARGV[1]); return 1"
		micros   = func() any { return time.Now().UnixMicro() }
		countHit = "redis.call('SADD', KEYS[1], ARGV[1]); redis.call('EXPIRE', KEYS[1], 60); return redis.call('SCARD', KEYS[1])"
		seats    = probe.State{"free": probe.Set("s1", "s2"), "sold": probe.Set("s0")}
		seatRule = explore.Invariant(func(s probe.State) error {
			if n := len(s["free"].Items()) + len(s["sold"].Items()); n > 3 {
				return fmt.Errorf("there are %d seats", n)
			}
			return nil
		})
	)
	hit := func(key func() string) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			name := key()
			n, err := rdb.Incr(ctx, name).Result()
			if err == nil && n == 1 {
				err = rdb.Expire(ctx, name, time.Minute).Err()
			}
			return n <= 10, err
		}
	}
	perSecond := func() string { return "hits:" + strconv.FormatInt(time.Now().Unix(), 10) }
	rename := func(cleanUp bool) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			conn := rdb.Conn()
			defer conn.Close()
			if err := testkit.Do(ctx, conn, "WATCH", "name").Err(); err != nil {
				return nil, err
			}
			if err := conn.Get(ctx, "name").Err(); err != nil {
				if cleanUp {
					testkit.Do(ctx, conn, "UNWATCH")
				}
				return nil, err
			}
			_, err := conn.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "name", "new", 0).Err() })
			return nil, err
		}
	}
	refresh := func(report func(error) error) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			return "refreshed", report(rdb.Watch(ctx, func(tx *redis.Tx) error {
				if err := tx.Exists(ctx, "lease").Err(); err != nil {
					return err
				}
				_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "lease", "mine", time.Minute).Err() })
				return err
			}, "lease"))
		}
	}
	login := func(store func(ctx context.Context, rdb *redis.Client, id string) error) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			id := rand.Text()
			return id, store(ctx, rdb, id)
		}
	}
	return []specimen{{
		name: "limiter with INCR and then EXPIRE", faulty: hit(func() string { return "hits" }), twin: evalsha(countHit, "hits", anyUUID),
		kind: "no-ttl", under: "server-lost",
	}, {
		name: "limiter with the time in its key", faulty: hit(perSecond),
		twin: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return evalsha(countHit, perSecond(), anyUUID)(ctx, rdb)
		},
		kind: "applied-twice", under: "lost-reply",
	}, {
		name: "session touch that revives an expired session", seed: session,
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			if n, err := rdb.Exists(ctx, "session").Result(); n == 0 {
				return false, err
			}
			return true, rdb.HSet(ctx, "session", "seen", micros()).Err()
		},
		twin: evalsha(touch, "session", micros),
		kind: "no-ttl", under: "expiry/session",
	}, {
		name: "login in two requests",
		faulty: login(func(ctx context.Context, rdb *redis.Client, id string) error {
			if err := rdb.Set(ctx, "session:"+id, sessionJSON(), time.Hour).Err(); err != nil {
				return err
			}
			return rdb.Set(ctx, "user:42:session", id, time.Hour).Err()
		}),
		twin: login(func(ctx context.Context, rdb *redis.Client, id string) error {
			_, err := inMulti(func(ctx context.Context, p redis.Pipeliner) {
				p.Set(ctx, "session:"+id, sessionJSON(), time.Hour)
				p.Set(ctx, "user:42:session", id, time.Hour)
			})(ctx, rdb)
			return err
		}),
		kind: "partial", under: "server-lost",
	}, {
		name:   "fan-out in MULTI",
		faulty: fixture.Multi(cmd{"SADD", "feed:a", "p1"}, cmd{"SADD", "feed:b", "p1"}, cmd{"SADD", "feed:c", "p1"}),
		twin: evalsha(luaGuards+`for _, key in ipairs(KEYS) do typed(key, 'set') end
for _, key in ipairs(KEYS) do redis.call('SADD', key, ARGV[1]) end return 1`, "feed:a feed:b feed:c", "p1"),
		kind: "partial", under: "wrong-type/feed:a",
	}, {
		name: "MULTI whose caller reads only the outer reply",
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			conn := rdb.Conn()
			defer conn.Close()
			for _, c := range []cmd{{"MULTI"}, {"SET", "doc", "v"}, {"SADD", "index", "doc"}, {"EXEC"}} {
				if err := testkit.Do(ctx, conn, c...).Err(); err != nil {
					return nil, err
				}
			}
			return "saved", nil
		},
		twin: evalsha("redis.call('SADD', KEYS[2], KEYS[1]); redis.call('SET', KEYS[1], 'v'); return 'saved'", "doc index"),
		kind: "partial", under: "wrong-type/index",
	}, {
		name: "cache fill in a pipeline",
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			_, err := fixture.Pipeline(cmd{"HSET", "page", "body", "<p>", "at", time.Now()}, cmd{"EXPIRE", "page", 60})(ctx, rdb)
			return nil, err
		},
		twin: inMulti(func(ctx context.Context, p redis.Pipeliner) {
			p.Del(ctx, "page")
			p.HSet(ctx, "page", "body", "<p>", "at", time.Now())
			p.ExpireAt(ctx, "page", time.Now().Add(time.Minute))
		}),
		kind: "no-ttl", under: "server-lost",
	}, {
		name: "lock by SETNX",
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return rdb.SetNX(ctx, "lock", rand.Text(), time.Minute).Result()
		},
		twin: func(ctx context.Context, rdb *redis.Client) (any, error) {
			token := rand.Text()
			if won, err := rdb.SetNX(ctx, "lock", token, time.Minute).Result(); won || err != nil {
				return won, err
			}
			holder, err := rdb.Get(ctx, "lock").Result()
			return holder == token, err
		},
		kind: "misled", under: "lost-reply",
	}, {
		name: "save that drops its error",
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			rdb.HSet(ctx, "profile", "name", "Ann")
			return "saved", nil
		},
		twin: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return "saved", rdb.HSet(ctx, "profile", "name", "Ann").Err()
		},
		kind: "misled", under: "wrong-type/profile",
	}, {
		name: "save that takes a lost server for success",
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			rdb.Set(ctx, "profile", sessionJSON(), 0)
			return nil, nil
		},
		twin: func(ctx context.Context, rdb *redis.Client) (any, error) {
			if err := rdb.Set(ctx, "profile", sessionJSON(), 0).Err(); err != nil {
				return nil, fmt.Errorf("save the profile: %v", err) //nolint:errorlint // applications do lose the cause
			}
			return nil, nil
		},
		kind: "misled", under: "server-lost",
	}, {
		name: "refresh that takes an aborted EXEC for success", seed: probe.State{"lease": probe.String("old").WithTTL(time.Minute)},
		faulty: refresh(func(err error) error {
			if errors.Is(err, redis.TxFailedErr) {
				return nil
			}
			return err
		}),
		twin: refresh(func(err error) error { return err }),
		kind: "misled", under: "expiry/lease",
	}, {
		name: "error path that leaves WATCH on", seed: probe.State{"name": probe.String("old")},
		faulty: rename(false), twin: rename(true),
		kind: "dirty-connection", under: "wrong-type/name",
	}, {
		name: "stream append with a generated ID",
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return rdb.XAdd(ctx, &redis.XAddArgs{Stream: "events", Values: []any{"id", newUUID(), "doc", sessionJSON()}}).Result()
		},
		twin: evalsha(`local id = redis.call('HGET', KEYS[2], ARGV[1])
if id then return id end
id = redis.call('XADD', KEYS[1], '*', 'id', ARGV[1], 'doc', ARGV[2])
redis.call('HSET', KEYS[2], ARGV[1], id); return id`, "events sent", anyUUID, sessionJSON),
		kind: "applied-twice", under: "lost-reply",
	}, {
		name: "pop that loses a job with its reply", seed: probe.State{"jobs": probe.List("j1")},
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) { return rdb.LPop(ctx, "jobs").Result() },
		twin:   evalsha("return redis.call('LINDEX', KEYS[2], 0) or redis.call('RPOPLPUSH', KEYS[1], KEYS[2])", "jobs worker:1"),
		kind:   "misled", under: "lost-reply",
	}, {
		name: "stock by WATCH, and a log after it", seed: probe.State{"stock": probe.String("5")},
		faulty: takeStock(func(ctx context.Context, p redis.Pipeliner) { p.RPush(ctx, "sales", "o1") }),
		twin:   takeStock(func(ctx context.Context, p redis.Pipeliner) { p.Set(ctx, "sale:o1", time.Now().UnixNano(), 0) }),
		kind:   "partial", under: "wrong-type/sales",
	}, {
		name: "sale that trusts a seat to be free", seed: seats, opts: []explore.Option{seatRule},
		faulty: evalsha(luaGuards+`typed(KEYS[1], 'set'); typed(KEYS[2], 'set')
if redis.call('SREM', KEYS[1], 's1') == 0 then redis.call('SADD', KEYS[2], 'x1', 'x2', 'x3') end
redis.call('SADD', KEYS[2], 's1'); return 1`, "free sold"),
		twin: evalsha("redis.call('SMOVE', KEYS[1], KEYS[2], 's1'); return redis.call('SISMEMBER', KEYS[2], 's1')", "free sold"),
		kind: "invariant", under: "missing/free",
	}, {
		name: "order that takes a number and then stores itself", seed: probe.State{"price": probe.String("12")},
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			raw, err := rdb.Get(ctx, "price").Result()
			if err != nil {
				return nil, err
			}
			if err := rdb.Set(ctx, "order", "open", 0).Err(); err != nil {
				return nil, err
			}
			return strconv.Atoi(raw)
		},
		twin: func(ctx context.Context, rdb *redis.Client) (any, error) {
			price, err := rdb.Get(ctx, "price").Int()
			if err != nil {
				return nil, err
			}
			return price, rdb.Set(ctx, "order", "open", 0).Err()
		},
		kind: "misled", under: "malformed/price",
	}, {
		name: "session with a TTL in its own request", seed: session,
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			if err := rdb.HSet(ctx, "session", "seen", micros()).Err(); err != nil {
				return nil, err
			}
			return nil, rdb.Expire(ctx, "session", 24*time.Hour).Err()
		},
		twin: inMulti(func(ctx context.Context, p redis.Pipeliner) {
			p.HSet(ctx, "session", "seen", micros())
			p.Expire(ctx, "session", 24*time.Hour)
		}),
		kind: "partial", under: "server-lost",
	}, {
		name: "worker that blocks for a job", seed: probe.State{"jobs": probe.List("j1", "j2")},
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return rdb.BLMove(ctx, "jobs", "busy", "RIGHT", "LEFT", 0).Result()
		},
		twin: withoutRetries(func(ctx context.Context, rdb *redis.Client) (any, error) {
			return rdb.BLMove(ctx, "jobs", "busy", "RIGHT", "LEFT", 0).Result()
		}),
		kind: "applied-twice", under: "lost-reply",
	}, {
		name: "work under a lock",
		faulty: underLock(func(ctx context.Context, rdb *redis.Client) error {
			return errors.Join(rdb.Set(ctx, "report", "done", 0).Err(), rdb.Set(ctx, "report:at", time.Now(), 0).Err())
		}),
		twin: underLock(func(ctx context.Context, rdb *redis.Client) error {
			return rdb.MSet(ctx, "report", "done", "report:at", time.Now()).Err()
		}),
		kind: "partial", under: "server-lost",
	}, {
		name: "pipeline in a map's order",
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
				for key, member := range map[string]string{"tag:a": "1", "tag:b": "2", "tag:c": "3"} {
					p.SAdd(ctx, key, member)
				}
				return nil
			})
			return nil, err
		},
		twin: inMulti(func(ctx context.Context, p redis.Pipeliner) {
			for key, member := range map[string]string{"tag:a": "1", "tag:b": "2", "tag:c": "3"} {
				p.Set(ctx, key, member, time.Hour)
			}
		}),
		kind: "partial", under: "wrong-type/tag:b",
	}, {
		name: "consumer that creates its group", build: send("XADD", "jobs", "*", "n", 1), opts: []explore.Option{explore.Tolerate("BUSYGROUP")},
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, rdb.XGroupCreateMkStream(ctx, "jobs", "workers", "0").Err()
		},
		twin: func(ctx context.Context, rdb *redis.Client) (any, error) {
			if err := rdb.XGroupCreateMkStream(ctx, "jobs", "workers", "0").Err(); !redis.HasErrorPrefix(err, "BUSYGROUP") {
				return nil, err
			}
			return nil, nil
		},
		kind: "misled", under: "lost-reply",
	}, {
		name: "raffle that draws at random", seed: probe.State{"tickets": probe.Set("ann", "bob", "cy", "di", "ed")},
		faulty: send("SPOP", "tickets"),
		twin: evalsha(`local winner = redis.call('GET', KEYS[2]) or redis.call('SPOP', KEYS[1])
if winner then redis.call('SET', KEYS[2], winner) end return winner`, "tickets winner"),
		kind: "applied-twice", under: "lost-reply",
	}, {
		name: "visitor sketch and bitmap",
		faulty: inMulti(func(ctx context.Context, p redis.Pipeliner) {
			p.SetBit(ctx, "active", 42, 1)
			p.PFAdd(ctx, "visitors", newUUID())
		}),
		twin: evalsha("redis.call('GETBIT', KEYS[1], 0); redis.call('PFADD', KEYS[2], ARGV[1]); redis.call('SETBIT', KEYS[1], 42, 1); return 1",
			"active visitors", anyUUID),
		kind: "partial", under: "wrong-type/visitors",
	}, {
		name:   "string where a sketch belongs",
		faulty: evalsha(luaGuards+"typed(KEYS[2], 'string'); redis.call('SET', KEYS[1], 1)\nredis.call('PFADD', KEYS[2], 'u1'); return 1", "seen visitors"),
		twin:   evalsha("redis.call('PFADD', KEYS[2], 'u1'); redis.call('SET', KEYS[1], 1); return 1", "seen visitors"),
		kind:   "partial", under: "malformed/visitors", line: 2,
	}, {
		name: "rename of a key that is gone", seed: probe.State{"draft": probe.String("text")},
		faulty: evalsha("redis.call('SET', KEYS[3], 'live')\nif redis.call('EXISTS', KEYS[2]) == 0 then redis.call('RENAME', KEYS[1], KEYS[2]) end return 1", "draft post status"),
		twin:   evalsha("if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('RENAME', KEYS[1], KEYS[2]) end redis.call('SET', KEYS[3], 'live'); return 1", "draft post status"),
		kind:   "partial", under: "missing/draft", line: 2,
	}, {
		name: "limiter that answers with a list", seed: probe.State{"hits": probe.String("3").WithTTL(time.Minute)},
		faulty: evalsha("return {1, 10 - redis.call('INCR', KEYS[1]), redis.call('PTTL', KEYS[1])}", "hits"),
		twin: evalsha(`if redis.call('EXISTS', KEYS[2]) == 0 then
  if redis.call('INCR', KEYS[1]) == 1 then redis.call('EXPIRE', KEYS[1], 60) end
  redis.call('SET', KEYS[2], 1, 'EX', 60)
end
return {1, 10 - redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1])}`, "hits request:1"),
		kind: "no-ttl", under: "missing/hits",
	}, {
		name: "debit that answers with a status", seed: probe.State{"stock": hashOf("pen", "5", "ink", "1")},
		faulty: evalsha(`if redis.call('EXISTS', KEYS[2]) == 1 then return {1, 'ok'} end
if redis.call('HINCRBY', KEYS[1], 'pen', -1) < 0 then return {0, 'sold out'} end
redis.call('SET', KEYS[2], 1); return {1, 'ok'}`, "stock order:1"),
		twin: evalsha(`if redis.call('EXISTS', KEYS[2]) == 1 then return {1, 'ok'} end
if tonumber(redis.call('HGET', KEYS[1], 'pen') or 0) < 1 then return {0, 'sold out'} end
redis.call('HINCRBY', KEYS[1], 'pen', -1); redis.call('SET', KEYS[2], 1); return {1, 'ok'}`, "stock order:1"),
		kind: "partial", under: "missing/stock",
	}, {
		name: "type guard that comes after a write",
		faulty: evalsha(`redis.call('SET', KEYS[1], 'v')
if not ({none=1, set=1})[redis.call('TYPE', KEYS[2]).ok] then return 'BADTYPE' end
redis.call('SADD', KEYS[2], KEYS[1]); return 'OK'`, "doc index"),
		twin: evalsha(`if not ({none=1, set=1})[redis.call('TYPE', KEYS[2]).ok] then return 'BADTYPE' end
redis.call('SET', KEYS[1], 'v'); redis.call('SADD', KEYS[2], KEYS[1]); return 'OK'`, "doc index"),
		kind: "partial", under: "wrong-type/index",
	}, {
		name: "type guard that skips a write in silence",
		faulty: evalsha(`redis.call('SET', KEYS[1], 'v')
if ({none=1, set=1})[redis.call('TYPE', KEYS[2]).ok] then redis.call('SADD', KEYS[2], KEYS[1]) end
return 'OK'`, "doc index"),
		twin: evalsha(`if not ({none=1, set=1})[redis.call('TYPE', KEYS[2]).ok] then redis.call('DEL', KEYS[2]) end
redis.call('SET', KEYS[1], 'v'); redis.call('SADD', KEYS[2], KEYS[1]); return 'OK'`, "doc index"),
		kind: "partial", under: "wrong-type/index",
	}, {
		name: "sum of durations",
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, rdb.IncrBy(ctx, "latency", int64(1+time.Now().Nanosecond()%9973)).Err()
		},
		twin: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, rdb.HSet(ctx, "latency", newUUID(), 1+time.Now().Nanosecond()%9973).Err()
		},
		kind: "applied-twice", under: "lost-reply",
	}, {
		name: "cache-aside that stores in two steps", seed: probe.State{"user:1": probe.String("Ann")},
		faulty: cacheAside(func(ctx context.Context, rdb *redis.Client, name string) error {
			return errors.Join(rdb.Set(ctx, "cache", name, 0).Err(), rdb.Expire(ctx, "cache", time.Minute).Err())
		}),
		twin: cacheAside(func(ctx context.Context, rdb *redis.Client, name string) error {
			return rdb.Set(ctx, "cache", name, time.Minute+time.Duration(time.Now().Nanosecond()%20_000)*time.Millisecond).Err()
		}),
		kind: "no-ttl", under: "server-lost",
	}}
}

func takeStock(log func(context.Context, redis.Pipeliner)) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		return nil, rdb.Watch(ctx, func(tx *redis.Tx) error {
			n, err := tx.Get(ctx, "stock").Int()
			if err != nil || n < 1 {
				return errors.Join(errors.New("out of stock"), err)
			}
			_, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.Set(ctx, "stock", n-1, 0)
				log(ctx, p)
				return nil
			})
			return err
		}, "stock")
	}
}

// underLock takes a lock in a way that survives a resend, and releases it as best it can.
func underLock(work func(context.Context, *redis.Client) error) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		token := rand.Text()
		won, err := rdb.Eval(ctx, "redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', 30000); return redis.call('GET', KEYS[1]) == ARGV[1] and 1 or 0",
			[]string{"lock"}, token).Bool()
		if !won {
			return false, err
		}
		defer rdb.Eval(ctx, "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])", []string{"lock"}, token)
		return true, work(ctx, rdb)
	}
}

func cacheAside(store func(context.Context, *redis.Client, string) error) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		if name, err := rdb.Get(ctx, "cache").Result(); !errors.Is(err, redis.Nil) {
			return name, err
		}
		name, err := rdb.Get(ctx, "user:1").Result()
		if err != nil {
			return nil, err
		}
		return name, store(ctx, rdb, name)
	}
}
