package verdict_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

func swallowed(code string) func(*testing.T, *probe.Evidence) {
	return func(t *testing.T, ev *probe.Evidence) {
		require.Len(t, ev.Swallowed, 1)
		assert.Equal(t, code, ev.Swallowed[0].Code)
		assert.Equal(t, 2, ev.Swallowed[0].Line)
	}
}

// hiding is a script that writes, runs line, and reports success.
func hiding(line string) string { return "redis.call('INCR', KEYS[1])\n" + line + "\nreturn 1" }

func TestASwallowedFailureIsSeen(t *testing.T) {
	var scenarios []scenario
	for _, c := range []struct {
		name, line, code string
		faults           faults
	}{
		{"wrong type", `redis.pcall('LPUSH', KEYS[2], 'x')`, "WRONGTYPE", nil},
		{"not a number", `redis.pcall('INCR', KEYS[2])`, "ERR", nil},
		{"nil argument", `redis.pcall('SET', KEYS[3], ARGV[1])`, "ERR", nil},
		{"table argument", `redis.pcall('SET', KEYS[3], {})`, "ERR", nil},
		{"no argument", `redis.pcall()`, "ERR", nil},
		{"unknown command", `redis.pcall('NOPE', KEYS[3])`, "ERR", nil},
		{"arity", `redis.pcall('SET', KEYS[3])`, "ERR", nil},
		{"not allowed in scripts", `redis.pcall('MULTI')`, "ERR", nil},
		{"denied command", `redis.pcall('SET', KEYS[3], 1)`, "NOPERM", faults{fault.DenyCommand("SET")}},
		{"denied key", `redis.pcall('SET', 'other', 1)`, "NOPERM", faults{fault.DenyKey("other")}},
		{"Lua's pcall", `pcall(redis.call, 'LPUSH', KEYS[2], 'x')`, "WRONGTYPE", nil},
		{"Lua's pcall of a function", `pcall(function() redis.call('SET', KEYS[3], nil) end)`, "ERR", nil},
		{"xpcall", `xpcall(function() redis.call('LPUSH', KEYS[2], 'x') end, function() end)`, "WRONGTYPE", nil},
		{"an alias", `local try = redis['p' .. 'call'] try('LPUSH', KEYS[2], 'x')`, "WRONGTYPE", nil},
		{"a coroutine", `coroutine.resume(coroutine.create(function() redis.call('LPUSH', KEYS[2], 'x') end))`, "WRONGTYPE", nil},
	} {
		scenarios = append(scenarios,
			scenario{name: c.name, seed: textInB, faults: c.faults, op: script(hiding(c.line)),
				want: "HOLD partial", says: "swallowed " + c.code + " at line 2", check: swallowed(c.code)},
			scenario{name: c.name + " in MULTI", seed: textInB, faults: c.faults, op: fixture.Multi(cmd{"EVAL", hiding(c.line), 3, "a", "b", "c"}),
				want: "HOLD partial", check: swallowed(c.code)})
	}
	runAll(t, append(scenarios,
		scenario{name: "on a random path", seed: textInB, want: "HOLD partial",
			op: script(hiding(`redis.pcall('LPUSH', KEYS[2], table.concat(redis.call('TIME')))`))},
		scenario{name: "with nothing written", seed: textInB, op: script(`redis.pcall('LPUSH', KEYS[2], 'x') return 1`), want: "REPAIR none"},
	))
}

func TestAPcallThatHidesNothingIsNoAlarm(t *testing.T) {
	runAll(t, []scenario{
		{name: "it succeeds", op: script(hiding(`redis.pcall('LPUSH', KEYS[2], 'x')`)), want: "ACCEPT complete"},
		{name: "it catches only Lua's error", op: script(hiding(`pcall(cjson.decode, '{')`)), want: "ACCEPT complete"},
		{name: "its code is tolerated", seed: textInB, op: script(hiding(`redis.pcall('LPUSH', KEYS[2], 'x')`)),
			contract: verdict.Contract{Tolerate: []string{"WRONGTYPE"}}, want: "ACCEPT complete"},
		{name: "the script refuses by itself", op: script(`redis.pcall('GET', KEYS[1]) return redis.error_reply('full')`),
			contract: verdict.Contract{Error: "full"}, want: "ACCEPT none",
			check: func(t *testing.T, ev *probe.Evidence) { assert.Empty(t, ev.Swallowed) }},
		{name: "another request fails and is tolerated", seed: textInB, contract: verdict.Contract{Tolerate: []string{"WRONGTYPE"}}, want: "ACCEPT complete",
			op: carelessly(inTurn(cmd{"LLEN", "b"}), inTurn(cmd{"HELLO", 9}), script(hiding(`redis.pcall('GET', KEYS[1])`)))},
		{name: "its reply is lost", op: script(`redis.pcall('SET', KEYS[1], 1) return 1`), faults: lost, want: "ACCEPT complete"},
	})
}

func TestAFunctionsSwallowedFailureIsSeen(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for line, code := range map[string]string{`redis.pcall('LPUSH', KEYS[2], 'x')`: "WRONGTYPE", `redis.pcall('SET', KEYS[2], nil)`: "ERR"} {
			fx := fixture.New(t, server)
			fx.Seed(textInB)
			library := "#!lua name=lib\nredis.register_function('f', function(KEYS) " + hiding(line) + " end)"

			ev := fx.Run(fixture.Function(library, "f", []string{"a", "b"}))

			if v := verdict.Classify(ev, verdict.Contract{}); strings.HasPrefix(ev.Server.Version, "6.") {
				assert.Contains(t, v.Reason, "unknown command")
			} else {
				assert.Equal(t, "HOLD partial", outcome(v))
				assert.Contains(t, v.Reason, "function f swallowed "+code+" at line 3")
			}
		}
	})
}
