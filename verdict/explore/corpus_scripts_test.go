package explore_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

const (
	recordEvent = `local n = redis.call('INCR', KEYS[1])
redis.call('LPUSH', KEYS[2], ARGV[1])
redis.call('SET', KEYS[3], n)
return n`
	recordEventOnce = luaGuards + `local seen = redis.call('GET', KEYS[3])
if seen then return whole(seen) end
typed(KEYS[2], 'list')
` + recordEvent
	eventKeys = "counter ledger marker"
)

func eventState() probe.State {
	return probe.State{"counter": probe.String("7"), "ledger": probe.List("e0")}
}

// protoTask is a protobuf message: an ID, a payload, and a time in nanoseconds.
func protoTask(id string) []byte {
	msg := append([]byte{0x0a, byte(len(id))}, id...)
	return binary.AppendUvarint(append(msg, 0x12, 3, 0, 0xff, 0xfe, 0x18), uint64(time.Now().UnixNano()))
}

func enqueueTask(src string) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		id := newUUID()
		_, err := evalsha(src, "q:{mail}:t:"+id+" q:{mail}:pending", protoTask(id), id, time.Now().UnixNano())(ctx, rdb)
		return id, err
	}
}

func sessionJSON() any {
	doc, _ := json.Marshal(map[string]any{"user": 42, "csrf": rand.Text(), "at": time.Now(), "exp": time.Now().Add(time.Hour).Unix()})
	return doc
}

func scriptSpecimens() []specimen {
	const (
		enqueue = `redis.call('HSET', KEYS[1], 'msg', ARGV[1], 'state', 'pending', 'since', ARGV[3])
redis.call('LPUSH', KEYS[2], ARGV[2])
return 1`
		safeEnqueue = luaGuards + `typed(KEYS[2], 'list')
if redis.call('HEXISTS', KEYS[1], 'msg') == 1 then return 1 end
` + enqueue
		addJob = `local id = redis.call('INCR', ARGV[1] .. 'id')
redis.call('HSET', ARGV[1] .. id, 'data', ARGV[2], 'timestamp', ARGV[3])
redis.call('RPUSH', ARGV[1] .. 'wait', id)
redis.call('XADD', ARGV[1] .. 'events', '*', 'event', 'waiting', 'job', id)
`
		serverNow = `local t = redis.call('TIME'); local now = t[1] * 1000000 + t[2]; `
		transfer  = `redis.call('DECRBY', KEYS[1], ARGV[1])
redis.call('INCRBY', KEYS[2], ARGV[1])
redis.call('SET', KEYS[3], 1, 'EX', 3600)
return 'moved'`
		packed = `local raw = redis.call('GET', KEYS[1]); local job = raw and cmsgpack.unpack(raw) or {tries = 0}
job.tries, job.last = job.tries + %s, ARGV[1]
return redis.call('SET', KEYS[1], cmsgpack.pack(job))`
		takeBack = `if redis.call('HINCRBY', KEYS[1], 'pen', -1) < 0 then %sreturn redis.error_reply('ERR sold out') end
redis.call('SET', KEYS[3], 1); return 'moved'`
		once     = "if redis.call('EXISTS', KEYS[3]) == 1 then return 'moved' end; "
		stockLib = "#!lua name=stock\n%sredis.register_function('reserve', function(keys, args)\n%s" +
			"redis.call('HINCRBY', keys[1], args[1], -2)\nredis.call('SADD', keys[2], args[2])\nreturn 'reserved'\nend)"
	)
	var (
		millis   = func() any { return time.Now().UnixMilli() }
		seconds  = func() any { return float64(time.Now().UnixMicro()) / 1e6 }
		sequence atomic.Int64
		nextID   = func() any { return "req-" + strconv.FormatInt(sequence.Add(1), 10) }
		token    string
		lock     = func(ctx context.Context, rdb *redis.Client) (any, error) {
			token = rand.Text()
			return rdb.Set(ctx, "lock", token, time.Minute).Result()
		}
		heldToken = func() any { return token }
		accounts  = probe.State{"alice": probe.String("100"), "bob": probe.String("5")}
		setFlag   = redis.NewScript("return redis.call('SET', KEYS[1], ARGV[1])")
	)
	return []specimen{{
		name: "event ledger", seed: eventState(),
		faulty: evalsha(recordEvent, eventKeys, "e1"), twin: evalsha(recordEventOnce, eventKeys, "e1"),
		kind: "partial", under: "wrong-type/ledger", line: 2,
	}, {
		name: "event ledger that guards only against a string", seed: eventState(),
		faulty: evalsha("if redis.call('TYPE', KEYS[2]).ok == 'string' then return redis.error_reply('ERR not a list') end\n"+recordEvent, eventKeys, anyUUID),
		twin:   evalsha(recordEventOnce, eventKeys, anyUUID),
		kind:   "partial", under: "wrong-type/ledger/hash", line: 3,
	}, {
		name:   "event ledger whose guard forgets streams",
		faulty: evalsha("if ({string=1, hash=1, set=1, zset=1})[redis.call('TYPE', KEYS[2]).ok] then return redis.error_reply('ERR not a list') end\n"+recordEvent, eventKeys, nextID),
		twin:   evalsha(recordEventOnce, eventKeys, nextID),
		kind:   "partial", under: "wrong-type/ledger/stream", line: 3,
	}, {
		name: "event ledger with no idempotency key", seed: eventState(),
		faulty: evalsha(luaGuards+"typed(KEYS[2], 'list')\n"+recordEvent, eventKeys, millis),
		twin:   evalsha(recordEventOnce, eventKeys, millis),
		kind:   "applied-twice", under: "lost-reply",
	}, {
		name: "task queue with UUID keys and protobuf", build: enqueueTask(safeEnqueue),
		faulty: enqueueTask(enqueue), twin: enqueueTask(safeEnqueue),
		kind: "partial", under: "wrong-type/q:{mail}:pending", line: 2,
	}, {
		name:   "task queue that calls its own resend a conflict",
		faulty: enqueueTask("if redis.call('EXISTS', KEYS[1]) == 1 then return redis.error_reply('ERR ID conflict') end\n" + safeEnqueue),
		twin:   enqueueTask(safeEnqueue),
		kind:   "misled", under: "lost-reply",
	}, {
		name:   "task queue that pushes before it writes the task",
		faulty: enqueueTask("redis.call('LPUSH', KEYS[2], ARGV[2])\nreturn redis.call('HSET', KEYS[1], 'msg', ARGV[1])"),
		twin:   enqueueTask(safeEnqueue),
		kind:   "partial", under: "wrong-type/q:{mail}:t:ID", line: 2,
	}, {
		name:   "job queue that builds its keys",
		faulty: evalsha(addJob+"return id", "", "bull:", sessionJSON, millis, anyUUID),
		twin: evalsha(luaGuards+`local seen = redis.call('HGET', ARGV[1] .. 'seen', ARGV[4])
if seen then return whole(seen) end
typed(ARGV[1] .. (whole(redis.call('GET', ARGV[1] .. 'id')) + 1), 'hash')
typed(ARGV[1] .. 'wait', 'list'); typed(ARGV[1] .. 'events', 'stream')
`+addJob+"redis.call('HSET', ARGV[1] .. 'seen', ARGV[4], id)\nreturn id", "", "bull:", sessionJSON, millis, anyUUID),
		kind: "partial", under: "wrong-type/bull:events", line: 4,
	}, {
		name: "dequeue that trusts its index", build: enqueueTask(safeEnqueue),
		faulty: evalsha(`local id = redis.call('RPOP', KEYS[1])
if not id then return false end
local waited = ARGV[2] - redis.call('HGET', ARGV[1] .. id, 'since')
redis.call('HSET', KEYS[2], ARGV[3], id)
return id`, "q:{mail}:pending claims", "q:{mail}:t:", func() any { return time.Now().UnixNano() }, anyUUID),
		twin: evalsha(`local id = redis.call('HGET', KEYS[2], ARGV[3])
if id then return id end
id = redis.call('LINDEX', KEYS[1], -1)
if not id then return false end
local waited = ARGV[2] - redis.call('HGET', ARGV[1] .. id, 'since')
redis.call('RPOP', KEYS[1])
redis.call('HSET', KEYS[2], ARGV[3], id)
return id`, "q:{mail}:pending claims", "q:{mail}:t:", func() any { return time.Now().UnixNano() }, anyUUID),
		kind: "partial", under: "missing/", line: 3,
	}, {
		name: "transfer into a balance that is not a number", seed: accounts,
		faulty: evalsha(luaGuards+once+"typed(KEYS[2], 'string'); "+transfer, "alice bob tx:1", 30),
		twin:   evalsha(luaGuards+once+"whole(redis.call('GET', KEYS[2])); "+transfer, "alice bob tx:1", 30),
		kind:   "partial", under: "malformed/bob", line: 2,
	}, {
		name: "transfer whose guard lets a fraction through", seed: accounts,
		faulty: evalsha(once+"assert(math.abs(tonumber(redis.call('GET', KEYS[2]) or 0)) < 1e14); "+transfer, "alice bob tx:1", 30),
		twin:   evalsha(luaGuards+once+"whole(redis.call('GET', KEYS[2])); "+transfer, "alice bob tx:1", 30),
		kind:   "partial", under: "malformed/bob", line: 2,
	}, {
		name: "transfer into a balance about to overflow", seed: accounts,
		faulty: evalsha(once+"assert((redis.call('GET', KEYS[2]) or '0'):match('^%d+$')); "+transfer, "alice bob tx:1", 30),
		twin:   evalsha(luaGuards+once+"whole(redis.call('GET', KEYS[2])); "+transfer, "alice bob tx:1", 30),
		kind:   "partial", under: "overflow/bob", line: 2,
	}, {
		name: "transfer that checks the balance afterwards", seed: accounts,
		faulty: evalsha(luaGuards+once+`whole(redis.call('GET', KEYS[2]))
if redis.call('DECRBY', KEYS[1], ARGV[1]) < 0 then return redis.error_reply('ERR no funds') end
redis.call('INCRBY', KEYS[2], ARGV[1]); redis.call('SET', KEYS[3], 1); return 'moved'`, "alice bob tx:1", 30),
		twin: evalsha(luaGuards+once+`whole(redis.call('GET', KEYS[2]))
if whole(redis.call('GET', KEYS[1])) < tonumber(ARGV[1]) then return redis.error_reply('ERR no funds') end
`+transfer, "alice bob tx:1", 30),
		kind: "partial", under: "missing/alice",
	}, {
		name: "session touch that decodes JSON late",
		build: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return rdb.Set(ctx, "session:1", sessionJSON(), time.Hour).Result()
		},
		faulty: evalsha(`local raw = redis.call('GET', KEYS[1]); if not raw then return false end
redis.call('ZADD', KEYS[2], ARGV[1], KEYS[1])
local doc = cjson.decode(raw); doc.seen = ARGV[1]
redis.call('SET', KEYS[1], cjson.encode(doc), 'EX', 3600)
return doc.user`, "session:1 online", seconds),
		twin: evalsha(`local raw = redis.call('GET', KEYS[1]); if not raw then return false end
local doc = cjson.decode(raw); doc.seen = ARGV[1]
redis.call('ZADD', KEYS[2], ARGV[1], KEYS[1])
redis.call('SET', KEYS[1], cjson.encode(doc), 'EX', 3600)
return doc.user`, "session:1 online", seconds),
		kind: "partial", under: "malformed/session:1", line: 3,
	}, {
		name: "order that prices itself from a hash field", seed: probe.State{"sku:1": hashOf("price", "12.5", "name", "pen")},
		faulty: evalsha(`local item = redis.call('HMGET', KEYS[1], 'name', 'price'); if not item[1] then return false end
redis.call('HSET', KEYS[2], 'item', item[1], 'at', ARGV[1])
redis.call('HSET', KEYS[2], 'total', item[2] * 3)
return 'ordered'`, "sku:1 order:1", func() any { return time.Now().Format(time.RFC3339Nano) }),
		twin: evalsha(`local item = redis.call('HMGET', KEYS[1], 'name', 'price'); if not item[1] then return false end
redis.call('HSET', KEYS[2], 'item', item[1], 'at', ARGV[1], 'total', item[2] * 3)
return 'ordered'`, "sku:1 order:1", func() any { return time.Now().Format(time.RFC3339Nano) }),
		kind: "partial", under: "missing/sku:1/price", line: 3,
	}, {
		name: "sliding window on the server's clock",
		faulty: evalsha(serverNow+`redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - 6e7)
if redis.call('ZCARD', KEYS[1]) >= 10 then return 0 end
redis.call('ZADD', KEYS[1], now, t[1] .. t[2]); redis.call('PEXPIRE', KEYS[1], 60000)
return 1`, "window"),
		twin: evalsha(serverNow+`redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - 6e7)
if not redis.call('ZSCORE', KEYS[1], ARGV[1]) and redis.call('ZCARD', KEYS[1]) >= 10 then return 0 end
redis.call('ZADD', KEYS[1], now, ARGV[1]); redis.call('PEXPIRE', KEYS[1], 60000)
return 1`, "window", anyUUID),
		kind: "applied-twice", under: "lost-reply",
	}, {
		name: "token bucket with a fractional refill",
		faulty: evalsha(serverNow+`local b = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens = math.min(100, (b[1] or 100) + (now - (b[2] or now)) / 1e7) - 1
redis.call('HSET', KEYS[1], 'tokens', tokens, 'at', now); redis.call('EXPIRE', KEYS[1], 600)
return 1`, "bucket"),
		twin: evalsha(serverNow+`local b = redis.call('HMGET', KEYS[1], 'tokens', 'at', 'last')
local tokens = math.min(100, (b[1] or 100) + (now - (b[2] or now)) / 1e7) - (b[3] == ARGV[1] and 0 or 1)
redis.call('HSET', KEYS[1], 'tokens', tokens, 'at', now, 'last', ARGV[1]); redis.call('EXPIRE', KEYS[1], 600)
return 1`, "bucket", anyUUID),
		kind: "applied-twice", under: "lost-reply",
	}, {
		name: "audit that swallows its failure",
		faulty: evalsha(`redis.call('HSET', KEYS[1], 'email', ARGV[1])
redis.pcall('ZADD', KEYS[2], ARGV[2], ARGV[1])
return 'saved'`, "user:1 audit", "a@example.com", millis),
		twin: evalsha(luaGuards+`typed(KEYS[2], 'zset'); redis.call('HSET', KEYS[1], 'email', ARGV[1])
redis.pcall('ZADD', KEYS[2], ARGV[2], ARGV[1])
return 'saved'`, "user:1 audit", "a@example.com", millis),
		kind: "partial", under: "wrong-type/audit", line: 2,
	}, {
		name: "lock release that forgets it released", opts: []explore.Option{explore.Setup(lock)},
		faulty: evalsha("if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0", "lock", heldToken),
		twin: evalsha(`if redis.call('EXISTS', 'released:' .. ARGV[1]) == 1 then return 1 end
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', 'released:' .. ARGV[1], 1, 'EX', 60)
return redis.call('DEL', KEYS[1])`, "lock", heldToken),
		kind: "misled", under: "lost-reply",
	}, {
		name: "lock renewal that drops the TTL of an expired lock", opts: []explore.Option{explore.Setup(lock)},
		faulty: evalsha("return redis.call('SET', KEYS[1], ARGV[1], 'KEEPTTL')", "lock", heldToken),
		twin:   evalsha("return redis.call('SET', KEYS[1], ARGV[1], 'XX', 'KEEPTTL')", "lock", heldToken),
		kind:   "no-ttl",
	}, {
		name:  "script loaded once in a constructor",
		build: func(ctx context.Context, rdb *redis.Client) (any, error) { return setFlag.Load(ctx, rdb).Result() },
		faulty: func(ctx context.Context, rdb *redis.Client) (any, error) {
			_, err := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.Set(ctx, "config", "v2", 0)
				return setFlag.Run(ctx, p, []string{"version"}, 2).Err()
			})
			return nil, err
		},
		twin: func(ctx context.Context, rdb *redis.Client) (any, error) {
			return setFlag.Run(ctx, rdb, []string{"version"}, 2).Result()
		},
		kind: "partial", under: "cold-cache",
	}, {
		name: "stock function", functions: true, seed: probe.State{"stock": hashOf("pen", "9")},
		faulty: fixture.Function(fmt.Sprintf(stockLib, "", ""), "reserve", []string{"stock", "orders"}, "pen", "o1"),
		twin: fixture.Function(fmt.Sprintf(stockLib, "", "if redis.call('SISMEMBER', keys[2], args[2]) == 1 then return 'reserved' end\n"),
			"reserve", []string{"stock", "orders"}, "pen", "o1"),
		kind: "partial", under: "wrong-type/orders", line: 4,
	}, {
		name:   "notification that is published again",
		faulty: evalsha("redis.call('SET', KEYS[1], 'paid'); redis.call('PUBLISH', 'paid', ARGV[1]); return 1", "order:1", sessionJSON),
		twin:   evalsha("if redis.call('GETSET', KEYS[1], 'paid') ~= 'paid' then redis.call('PUBLISH', 'paid', ARGV[1]) end return 1", "order:1", sessionJSON),
		kind:   "applied-twice", under: "lost-reply",
	}, {
		name: "retry count inside a JSON document", seed: probe.State{"job": probe.String(`{"tries":1,"last":""}`)},
		faulty: evalsha(serverNow+`local job = cjson.decode(redis.call('GET', KEYS[1]))
job.tries, job.at, job.last = job.tries + 1, t[1] .. '.' .. t[2], ARGV[1]
return redis.call('SET', KEYS[1], cjson.encode(job))`, "job", anyUUID),
		twin: evalsha(serverNow+`local job = cjson.decode(redis.call('GET', KEYS[1]))
job.tries, job.at, job.last = job.tries + (job.last == ARGV[1] and 0 or 1), t[1] .. '.' .. t[2], ARGV[1]
return redis.call('SET', KEYS[1], cjson.encode(job))`, "job", anyUUID),
		kind: "applied-twice", under: "lost-reply",
	}, {
		name:   "count inside MessagePack",
		faulty: evalsha(fmt.Sprintf(packed, "1"), "job", anyUUID), twin: evalsha(fmt.Sprintf(packed, "(job.last == ARGV[1] and 0 or 1)"), "job", anyUUID),
		kind: "applied-twice", under: "lost-reply",
	}, {
		name: "JSON document that lacks a member", seed: probe.State{"jobs": hashOf("j1", `{"tries":1,"queue":"mail"}`)},
		faulty: evalsha(`local job = cjson.decode(redis.call('HGET', KEYS[1], 'j1'))
assert(type(job) == 'table' and type(job.queue) == 'string')
redis.call('SET', KEYS[2], job.queue)
redis.call('SET', KEYS[3], job.tries + 1)
return 1`, "jobs last:queue last:try"),
		twin: evalsha(`local job = cjson.decode(redis.call('HGET', KEYS[1], 'j1'))
redis.call('MSET', KEYS[2], job.queue, KEYS[3], job.tries + 1)
return 1`, "jobs last:queue last:try"),
		kind: "partial", line: 4,
	}, {
		name: "pop that decodes what it has removed", seed: probe.State{"inbox": probe.List(`{"id":"a"}`, `{"id":"b"}`)},
		faulty: evalsha(`local held = redis.call('GET', KEYS[2]); if held then return held end
local raw = redis.call('LPOP', KEYS[1]); if not raw then return false end
local id = cjson.decode(raw).id
redis.call('SET', KEYS[2], id); return id`, "inbox worker:1"),
		twin: evalsha(`local held = redis.call('GET', KEYS[2]); if held then return held end
local raw = redis.call('LINDEX', KEYS[1], 0); if not raw then return false end
local id = cjson.decode(raw).id
redis.call('SET', KEYS[2], id); redis.call('LPOP', KEYS[1]); return id`, "inbox worker:1"),
		kind: "partial", under: "malformed/inbox", line: 3,
	}, {
		name: "purchase that answers 0 and keeps the debit", seed: accounts,
		faulty: evalsha(once+"if redis.call('DECRBY', KEYS[1], 30) < 0 then return 0 end redis.call('SET', KEYS[3], 1); return 'moved'", "alice bob tx:1"),
		twin: evalsha(luaGuards+once+"if whole(redis.call('GET', KEYS[1])) < 30 then return 0 end\n"+
			"redis.call('DECRBY', KEYS[1], 30); redis.call('SET', KEYS[3], 1); return 'moved'", "alice bob tx:1"),
		kind: "partial", under: "missing/alice",
	}, {
		name: "debit that is taken back", seed: probe.State{"stock": hashOf("pen", "5", "ink", "1")},
		faulty: evalsha(once+fmt.Sprintf(takeBack, ""), "stock - tx:1"),
		twin:   evalsha(once+fmt.Sprintf(takeBack, "redis.call('HINCRBY', KEYS[1], 'pen', 1); "), "stock - tx:1"),
		kind:   "partial", under: "missing/stock/pen",
	}, {
		name: "booking that looks for its user too late", seed: probe.State{"user": hashOf("name", "Ann")},
		faulty: evalsha(`redis.call('SET', KEYS[1], 'taken')
if redis.call('EXISTS', KEYS[2]) == 0 then return -1 end
redis.call('SET', KEYS[3], KEYS[1]); return 1`, "seat user ticket"),
		twin: evalsha(`if redis.call('EXISTS', KEYS[2]) == 0 then return -1 end
redis.call('SET', KEYS[1], 'taken'); redis.call('SET', KEYS[3], KEYS[1]); return 1`, "seat user ticket"),
		kind: "partial", under: "missing/user",
	}, {
		name:   "quota with an override that is not set",
		faulty: evalsha("redis.call('SADD', KEYS[1], ARGV[1])\nreturn redis.call('SCARD', KEYS[1]) <= tonumber(redis.call('GET', KEYS[2]) or 10)", "used limit", anyUUID),
		twin: evalsha(luaGuards+"local limit = whole(redis.call('GET', KEYS[2]) or '10')\n"+
			"redis.call('SADD', KEYS[1], ARGV[1]); return redis.call('SCARD', KEYS[1]) <= limit", "used limit", anyUUID),
		kind: "partial", under: "malformed/limit", line: 2,
	}, {
		name: "index that mends itself", seed: probe.State{"index": probe.Set("d0")},
		faulty: evalsha("redis.call('SET', KEYS[1], 'v')\npcall(redis.call, 'SADD', KEYS[2], KEYS[1]); return 1", "doc index"),
		twin: evalsha(`redis.call('SET', KEYS[1], 'v')
if not pcall(redis.call, 'SADD', KEYS[2], KEYS[1]) then redis.call('DEL', KEYS[2]); redis.call('SADD', KEYS[2], KEYS[1]) end
return 1`, "doc index"),
		kind: "partial", under: "wrong-type/index", line: 2,
	}, {
		name: "acknowledgement to a group that is gone",
		build: fixture.Pipeline(fixture.Cmd{"XGROUP", "CREATE", "jobs", "workers", "0", "MKSTREAM"},
			fixture.Cmd{"XADD", "jobs", "*", "n", 1}, fixture.Cmd{"XREADGROUP", "GROUP", "workers", "w1", "STREAMS", "jobs", ">"}),
		faulty: evalsha(luaGuards+`typed(KEYS[1], 'stream'); redis.call('SET', KEYS[2], ARGV[1], 'EX', 30)
return redis.call('XPENDING', KEYS[1], 'workers')[1]`, "jobs heartbeat", millis),
		twin: evalsha(`local n = redis.call('XPENDING', KEYS[1], 'workers')[1]
redis.call('SET', KEYS[2], ARGV[1], 'EX', 30); return n`, "jobs heartbeat", millis),
		kind: "partial", under: "missing/jobs", line: 2,
	}}
}

func optInSpecimens() []specimen {
	const (
		claim     = "redis.call('SET', KEYS[1], ARGV[1])\nredis.call('PEXPIRE', KEYS[1], ARGV[2])\nreturn 1"
		safeClaim = "redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])\nreturn 1"
		due       = "typed(KEYS[2], 'set'); local ids = redis.call('ZRANGEBYSCORE', KEYS[1], 0, ARGV[1]%s); if #ids == 0 then return 1 end\n"
		trim      = "local ids = {}; for i, e in ipairs(redis.call('XRANGE', KEYS[1], '-', '+'%s)) do ids[i] = e[1] end\n" +
			"redis.call('SET', KEYS[2], 1)\nif #ids > 0 then redis.call('XDEL', KEYS[1], unpack(ids)) end return 1"
		cached = "redis.call('SADD', KEYS[1], KEYS[2])\nredis.call('SETEX', KEYS[2], ARGV[1], ARGV[2])\nreturn 1"
	)
	include := func(class explore.Class) []explore.Option { return []explore.Option{explore.Include(class)} }
	now := func() any { return time.Now().Unix() }
	return []specimen{{
		name: "lock whose PEXPIRE is denied", opts: include(explore.Denials),
		faulty: evalsha(claim, "lock", anyUUID, 60000), twin: evalsha(safeClaim, "lock", anyUUID, 60000),
		kind: "no-ttl", under: "denied/PEXPIRE", line: 2,
	}, {
		name: "replacement that deletes before memory runs out", opts: include(explore.OutOfMemory), seed: probe.State{"old": probe.String("v")},
		faulty: fixture.Pipeline(fixture.Cmd{"DEL", "old"}, fixture.Cmd{"SET", "new", "v"}),
		twin:   evalsha("redis.call('SET', KEYS[2], 'v'); redis.call('DEL', KEYS[1]); return 1", "old new"),
		kind:   "partial", under: "out-of-memory",
	}, {
		name: "cache fill with a zero TTL", opts: include(explore.BadArguments),
		faulty: evalsha("assert(tonumber(ARGV[1]) and ARGV[2]); "+cached, "tags page", 60, "<p>"),
		twin:   evalsha(luaGuards+"assert(whole(ARGV[1]) > 0 and ARGV[2]); "+cached, "tags page", 60, "<p>"),
		kind:   "partial", under: "bad-argument", line: 2,
	}, {
		name: "lock with a TTL that is not a number", opts: include(explore.BadArguments),
		faulty: evalsha("assert(ARGV[2]); "+claim, "lock", anyUUID, 60000), twin: evalsha(safeClaim, "lock", anyUUID, 60000),
		kind: "no-ttl", under: "bad-argument", line: 2,
	}, {
		name: "profile with a missing argument", opts: include(explore.BadArguments),
		faulty: evalsha("redis.call('SET', KEYS[1], ARGV[1])\nreturn redis.call('SET', KEYS[2], ARGV[2])", "name email", "Ann", "a@example.com"),
		twin:   evalsha("return redis.call('MSET', KEYS[1], ARGV[1], KEYS[2], ARGV[2])", "name email", "Ann", "a@example.com"),
		kind:   "partial", under: "bad-argument", line: 2,
	}, {
		name: "sweep that unpacks all that is due", opts: include(explore.LargeCollections),
		seed: probe.State{"delayed": probe.ZSet(map[string]float64{"a": 100, "b": 200, "later": 9e12})},
		faulty: evalsha(luaGuards+fmt.Sprintf(due, "")+"redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, ARGV[1])\nredis.call('SADD', KEYS[2], unpack(ids))\nreturn 1",
			"delayed ready", now),
		twin: evalsha(luaGuards+fmt.Sprintf(due, ", 'LIMIT', 0, 100")+"redis.call('ZREM', KEYS[1], unpack(ids))\nredis.call('SADD', KEYS[2], unpack(ids))\nreturn 1",
			"delayed ready", now),
		kind: "partial", under: "large", line: 3,
	}, {
		name: "tag purge that unpacks a set", opts: include(explore.LargeCollections),
		seed:   probe.State{"tag": probe.Set("p1"), "p1": probe.String("x")},
		faulty: evalsha("local all = redis.call('SMEMBERS', KEYS[1]); redis.call('DEL', KEYS[1])\nif #all > 0 then redis.call('DEL', unpack(all)) end return 1", "tag"),
		twin:   evalsha("for _, key in ipairs(redis.call('SMEMBERS', KEYS[1])) do redis.call('DEL', key) end redis.call('DEL', KEYS[1]); return 1", "tag"),
		kind:   "partial", under: "large", line: 2,
	}, {
		name: "trim that unpacks a stream", opts: include(explore.LargeCollections), build: fixture.Pipeline(fixture.Cmd{"XADD", "log", "*", "n", "a"}),
		faulty: evalsha(fmt.Sprintf(trim, ""), "log trimmed"), twin: evalsha(fmt.Sprintf(trim, ", 'COUNT', 100"), "log trimmed"),
		kind: "partial", under: "large/log", line: 3,
	}, {
		name: "payment that the caller sends again", opts: include(explore.Recovery), seed: eventState(),
		faulty: withoutRetries(evalsha(luaGuards+"typed(KEYS[2], 'list')\n"+recordEvent, eventKeys, "e1")),
		twin:   withoutRetries(evalsha(recordEventOnce, eventKeys, "e1")),
		kind:   "recovery", under: "lost-reply",
	}}
}

// withoutRetries runs op on a client of the application's own, which sends nothing twice.
func withoutRetries(op fixture.Op) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		own := redis.NewClient(&redis.Options{Addr: rdb.Options().Addr, MaxRetries: -1})
		defer own.Close()
		return op(ctx, own)
	}
}
