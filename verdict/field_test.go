package verdict_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// Each case is a kind of fault that was reported against a real library or application.
func TestFailuresFromPublicReports(t *testing.T) {
	const (
		update = `redis.call('HSET', KEYS[1], 'size', 2) redis.call('SADD', KEYS[2], KEYS[1])`
		guard  = `local t = redis.call('TYPE', KEYS[2]).ok if t ~= 'set' and t ~= 'none' then return redis.error_reply('ERR bad index') end `
	)
	sweep := script(`local due = redis.call('ZRANGEBYSCORE', KEYS[1], 0, 1)
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, 1)
return redis.call('RPUSH', KEYS[2], unpack(due))`)
	due := func(n int) probe.State {
		scores := map[string]float64{}
		for i := range n {
			scores[strconv.Itoa(i)] = 1
		}
		return probe.State{"a": probe.ZSet(scores)}
	}
	threePushes := []cmd{{"MULTI"}, {"LPUSH", "b", 1}, {"LPUSH", "a", 1}, {"LPUSH", "c", 1}, {"EXEC"}}
	pushed := probe.State{"a": probe.List("1"), "c": probe.List("1")}
	runAll(t, []scenario{
		{name: "a script writes, then refuses", op: script(`redis.call('SET', KEYS[1], 1) return redis.error_reply('ERR condition failed')`),
			contract: verdict.Contract{Error: "condition failed"}, want: "HOLD partial", after: oneInA},
		{name: "a bookkeeping key has the wrong type", seed: textInB, op: script(update), want: "HOLD partial"},
		{name: "the same with the type checked first", seed: textInB, op: script(guard + update), contract: verdict.Contract{Error: "bad index"}, want: "ACCEPT none"},
		{name: "a sweep unpacks 10,000 ids", seed: due(10_000), op: sweep, want: "HOLD partial", says: "values to unpack",
			after: probe.State{"a": probe.Absent(), "b": probe.Absent()}},
		{name: "a sweep unpacks 7,900 ids", seed: due(7900), op: sweep, contract: verdict.Contract{Result: 7900}, want: "ACCEPT complete"},
		{name: "an index names a hash that is gone", seed: probe.State{"a": probe.List("task:1")}, want: "HOLD partial", says: "values that line 2 uses",
			op: script("local id = redis.call('LPOP', KEYS[1])\nreturn redis.call('HGET', id, 'size') + 1")},
		{name: "the first of three pushes meets a string", seed: textInB, op: fixture.Multi(threePushes[1:4]...), want: "HOLD partial", after: pushed},
		{name: "only EXEC's outer reply is checked", seed: textInB, op: onOneConnection(threePushes...), want: "HOLD partial", says: "told success", after: pushed},
		{name: "INCR is resent", op: incrA, faults: lost, want: "HOLD repeated", says: "told success"},
		{name: "every reply is slower than the read timeout", op: incrA, client: impatient, faults: faults{fault.Silence().Every()},
			want: "HOLD repeated", after: probe.State{"a": str("4")}, check: ran("INCR", 4)},
		{name: "a null EXEC is taken for success", op: returning("OK", onOneConnection(cmd{"WATCH", "b"}, cmd{"MULTI"}, cmd{"INCR", "a"}, cmd{"EXEC"})),
			faults: faults{fault.Write("SET", "b", "1").On("EXEC")}, contract: verdict.Contract{After: oneInA}, want: "REPAIR none", says: `a is absent, not string "1"`},
		{name: "an error path pools a connection in MULTI", contract: verdict.Contract{Error: "wrong number"}, want: "REPAIR none", says: "left in MULTI",
			op: func(ctx context.Context, rdb *redis.Client) (any, error) {
				rdb.Do(ctx, "MULTI")
				return nil, rdb.Do(ctx, "SET", "a").Err()
			}},
		{name: "an error path pools a connection in WATCH", seed: textInB, op: inTurn(cmd{"WATCH", "b"}, cmd{"HGET", "b", "f"}),
			want: "REPAIR none", says: "left in WATCH b"},
		{name: "the link is cut between INCR and EXPIRE", op: inTurn(cmd{"INCR", "a"}, cmd{"EXPIRE", "a", 60}), faults: faults{fault.LoseServer().On("EXPIRE")},
			want: "HOLD partial", says: "EXPIRE a 60 never reached the server",
			check: func(t *testing.T, ev *probe.Evidence) { assert.Equal(t, `string "1"`, ev.After["a"].String()) }},
	})
}
