package explore_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// traceOf lists every call of a run as "line outcome arguments".
func traceOf(ev *probe.Evidence) (calls []string) {
	ev.Explain()
	for _, step := range ev.Steps {
		for _, call := range step.Calls {
			calls = append(calls, strings.TrimSpace(fmt.Sprintf("%d %s %s", call.Line, call.Outcome, strings.Join(call.Args, " "))))
		}
	}
	return calls
}

func hasFunctions(t *testing.T, fx *fixture.Fixture) bool {
	return fx.Client().FunctionList(t.Context(), redis.FunctionListQuery{}).Err() == nil
}

const threeWrites = "redis.call('INCR', 'n')\nredis.call('LPUSH', 'text', 'x')\nredis.call('SET', 'm', 1)"

var (
	textKey        = probe.State{"text": probe.String("t")}
	stoppedAtLine2 = []string{"1 stayed INCR n", "2 failed LPUSH text x", "3 not run SET"}
	pastLine2      = []string{"1 stayed INCR n", "2 swallowed LPUSH text x", "3 stayed SET m 1"}
)

func TestTraceFollowsEachWayToWriteACall(t *testing.T) {
	via := func(prefix, call string) string { return prefix + strings.ReplaceAll(threeWrites, "redis.call", call) }
	cases := map[string]struct {
		src  string
		want []string
	}{
		"plain":              {threeWrites, stoppedAtLine2},
		"CRLF":               {strings.ReplaceAll(threeWrites, "\n", "\r\n"), stoppedAtLine2},
		"alias":              {via("local call = redis.call; ", "call"), stoppedAtLine2},
		"two aliases":        {via("local p, c = redis.pcall, redis.call; ", "c"), stoppedAtLine2},
		"alias of the table": {via("local json, r = cjson, redis; ", "r.call"), stoppedAtLine2},
		"redis made local":   {via("local redis = redis; ", "redis.call"), stoppedAtLine2},
		"index":              {via("", "redis['call']"), stoppedAtLine2},
		"a string named server": {via("local server = 'a'; local function f(redis, x) return redis .. server end; f(server); ", "redis.call"),
			stoppedAtLine2},
		"a table named server": {via("local server = {}; function server.call(x) return x end; server.call('GET'); ", "redis.call"), stoppedAtLine2},
		"either API":           {via("local api = rawget(_G, 'server') or redis; ", "api.call"), stoppedAtLine2[:2]},
		"redis.pcall":          {via("", "redis.pcall"), pastLine2},
		"Lua's pcall":          {strings.ReplaceAll(threeWrites, "redis.call(", "pcall(redis.call, "), pastLine2},
		"pcall of a function":  {"redis.call('INCR', 'n')\npcall(function() redis.call('LPUSH', 'text', 'x') end)\nredis.call('SET', 'm', 1)", pastLine2},
		"tail call":            {"redis.call('INCR', 'n')\nreturn redis.call('LPUSH', 'text', 'x')", stoppedAtLine2[:2]},
		"a returned failure":   {"redis.call('INCR', 'n')\nreturn redis.pcall('LPUSH', 'text', 'x')", stoppedAtLine2[:2]},
		"loop with built keys": {"for i, k in ipairs{'a', 'b', 'te', 'c'} do\n  redis.call('SADD', k .. 'xt', i)\nend",
			[]string{"2 stayed SADD axt 1", "2 stayed SADD bxt 2", "2 failed SADD text 3"}},
		"helper": {"local function push(k)\n  return redis.call('LPUSH', k, 'x')\nend\npush('l')\npush('text')",
			[]string{"2 stayed LPUSH l x", "2 failed LPUSH text x"}},
		"nested": {"redis.call('SET', 'm',\n  redis.call('GET', 'text'))\nredis.call(\n  'INCR',\n  'text'\n)",
			[]string{"2 ran GET text", "1 stayed SET m t", "3 failed INCR text"}},
		"comments and long strings": {"-- redis.call('DEL')\n--[==[ ]]\nredis.call('DEL') ]==] local s = [[\nredis.call('DEL')]] .. \"\\\"redis.call('DEL')\"\nredis.call('INCR', 'n') -- return f()",
			[]string{"5 stayed INCR n"}},
		"writes that change nothing": {"redis.call('DEL', 'm')\nredis.call('SET', 'text', 'u', 'NX')\nredis.call('SET', 'm', 1)",
			[]string{"1 ran DEL m", "2 ran SET text u NX", "3 stayed SET m 1"}},
		"a Lua error":        {"redis.call('INCR', 'n')\nlocal x = nil + 1\nredis.call('SET', 'm', 1)", []string{"1 stayed INCR n", "3 not run SET"}},
		"an unknown command": {"redis.call('INCR', 'n')\nredis.call('NOPE', 'm')", []string{"1 stayed INCR n", "2 failed NOPE m"}},
		"a nil argument":     {"redis.call('INCR', 'n')\nredis.call('SET', 'm', ARGV[1])", []string{"1 stayed INCR n", "2 failed SET m nil"}},
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		for name, c := range cases {
			fx.Seed(textKey)
			assert.Equal(t, c.want, traceOf(fx.Run(fixture.Script(c.src, nil))), name)
		}
	})
}

func TestTraceWorksWhereverAScriptIsSentFrom(t *testing.T) {
	script := redis.NewScript(threeWrites)
	bySHA := func(send func(...fixture.Cmd) fixture.Op) fixture.Op {
		return send(fixture.Cmd{"SET", "other", 1}, fixture.Cmd{"EVALSHA", script.Hash(), 0})
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		run := func(op fixture.Op) *probe.Evidence { fx.Seed(textKey); return fx.Run(op) }
		assert.Equal(t, stoppedAtLine2, traceOf(run(evalsha(threeWrites, ""))), "after NOSCRIPT")
		assert.Equal(t, stoppedAtLine2, traceOf(run(evalsha(threeWrites, ""))), "by digest")
		assert.Equal(t, stoppedAtLine2, traceOf(run(bySHA(fixture.Multi))), "in MULTI")
		assert.Equal(t, stoppedAtLine2, traceOf(run(bySHA(fixture.Pipeline))), "in a pipeline")

		if ev := run(fixture.Script(strings.ReplaceAll(threeWrites, "redis.", "server.p"), nil)); ev.Server.Product == "valkey" {
			assert.Equal(t, pastLine2, traceOf(ev))
		} else {
			assert.ErrorContains(t, ev.Err, "'server'")
		}

		aLineLater := []string{"2 stayed INCR n", "3 failed LPUSH text x", "4 not run SET"}
		shebang := run(fixture.Script("#!lua flags=allow-oom\n"+threeWrites, nil))
		function := run(fixture.Function("#!lua name=lib\nredis.register_function('f', function() "+threeWrites+" end)", "f", nil))
		if !hasFunctions(t, fx) {
			assert.ErrorContains(t, shebang.Err, "compiling")
			assert.ErrorContains(t, function.Err, "unknown command")
			return
		}
		assert.Equal(t, aLineLater, traceOf(shebang), "shebang")
		assert.Equal(t, []string{"2 ran GET text", "2 swallowed LLEN text"},
			traceOf(run(send("EVAL_RO", "#!lua flags=no-writes\nredis.call('GET', 'text'); redis.pcall('LLEN', 'text')", 0))), "read-only")
		assert.Equal(t, aLineLater, traceOf(function), "FCALL")
		assert.Equal(t, aLineLater, traceOf(run(fixture.Multi(fixture.Cmd{"FCALL", "f", 0}))), "FCALL in MULTI")
		assert.Equal(t, aLineLater, traceOf(run(fixture.Pipeline(fixture.Cmd{"PING"}, fixture.Cmd{"FCALL", "f", 0}))), "FCALL in a pipeline")
	})
}

func TestTraceHoldsUnderDenialsAndOutOfMemory(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		op := fixture.Script(threeWrites, nil)
		assert.Equal(t, stoppedAtLine2, traceOf(fx.Run(op, fault.DenyCommand("LPUSH"))))
		fx.Reset()
		assert.Equal(t, stoppedAtLine2, traceOf(fx.Run(op, fault.DenyKey("text"))))
		fx.Reset()
		assert.Equal(t, []string{"1 failed INCR n", "2 not run LPUSH", "3 not run SET"}, traceOf(fx.Run(op, fault.OutOfMemory())))
		assert.Equal(t, []string{"1 swallowed INCR n", "2 ran GET n"},
			traceOf(fx.Run(fixture.Script("redis.pcall('INCR', 'n')\nredis.call('GET', 'n')", nil), fault.OutOfMemory())))
	})
}

func TestPlainRequireShowsTheTrace(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(textKey)
		ev := fx.Run(fixture.Script(threeWrites, nil))
		said := testkit.Watch(t, func(spy testing.TB) { verdict.Require(spy, ev, verdict.Contract{}) }).Text()
		assert.Regexp(t, `line 1 +stayed +INCR n\n +line 2 +failed +LPUSH text x.*\n +line 3 +not run +SET`, said)
	})
}

const longLoop = "for i = 1, ARGV[1] do\n  redis.call('RPUSH', 'l', i)\nend\nredis.call('INCR', 'l')"

func TestTraceListsEachOfAThousandCalls(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		calls := traceOf(fixture.New(t, server).Run(fixture.Script(longLoop, nil, 1000)))
		require.Len(t, calls, 1001)
		assert.Equal(t, []string{"2 stayed RPUSH l 1000", "4 failed INCR l"}, calls[999:])
	})
}

func BenchmarkTrace(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			fx := fixture.New(b)
			for b.Loop() {
				fx.Reset()
				ev := fx.Run(fixture.Script(longLoop, nil, n))
				require.Len(b, traceOf(ev), n+1)
				require.Contains(b, verdict.Classify(ev, verdict.Contract{}).String(), "line 4")
			}
		})
	}
}

// generatedCall is one statement of a generated script.
type generatedCall struct {
	args      []any
	line      int
	times     int
	protected bool
}

// drawScript writes calls that each add something new, so that a write that succeeds stays.
func drawScript(t *rapid.T) (src string, calls []generatedCall) {
	forms := []struct {
		text          string
		offset, times int
		protected     bool
	}{
		{"redis.call(%s)", 0, 1, false},
		{"call(%s)", 0, 1, false},
		{"redis.pcall(%s)", 0, 1, true},
		{"pcall(redis.call, %s)", 0, 1, true},
		{"for _ = 1, 2 do\nredis.call(%s)\nend", 1, 2, false},
		{"if false then\nredis.call(%s) end", 1, 0, false},
		{"do local function f()\nreturn redis.call(%s) end\nf() end", 1, 1, false},
		{"--[[ redis.call('DEL', 'a')\n]] redis.call(\n%s\n)", 1, 1, false},
	}
	commands := [][]any{{"INCR"}, {"RPUSH", "x"}, {"HINCRBY", "f", "1"}, {"ZINCRBY", "1", "m"}, {"GET"}, {"LLEN"}}
	src = "local call = redis.call\n"
	for range rapid.IntRange(1, 7).Draw(t, "calls") {
		form, cmd := forms[rapid.IntRange(0, len(forms)-1).Draw(t, "form")], rapid.SampledFrom(commands).Draw(t, "command")
		args := append([]any{cmd[0], rapid.SampledFrom([]string{"a", "b", "c", "text"}).Draw(t, "key")}, cmd[1:]...)
		calls = append(calls, generatedCall{args, strings.Count(src, "\n") + 1 + form.offset, form.times, form.protected})
		src += fmt.Sprintf(form.text, strings.ReplaceAll(strings.Trim(fmt.Sprintf("%q", args), "[]"), " ", ", ")) + "\n"
	}
	return strings.ReplaceAll(src, "\n", rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "line end")), calls
}

// The oracle sends the same commands one by one, and sees which the server refuses.
func TestTraceAndEffectOfGeneratedScriptsAreWhatTheServerDoes(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(textKey)
		testkit.Property(t, func(t *rapid.T) {
			src, calls := drawScript(t)
			var (
				ran, notRun            []string
				stopped, failed, wrote bool
			)
			fx.Reset()
			oracle := fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
				for _, call := range calls {
					if stopped || call.times == 0 {
						notRun = append(notRun, fmt.Sprintf("%d not run %s", call.line, call.args[0]))
					}
					for i := 0; i < call.times && !stopped; i++ {
						outcome := probe.Ran
						if probe.ErrorOf(rdb.Do(ctx, call.args...).Err()) != nil {
							failed, stopped = true, !call.protected
							outcome = map[bool]probe.CallOutcome{true: probe.Failed, false: probe.Swallowed}[stopped]
						} else if call.args[0] != "GET" && call.args[0] != "LLEN" {
							outcome, wrote = probe.Stayed, true
						}
						ran = append(ran, fmt.Sprintf("%d %s %s", call.line, outcome, strings.Trim(fmt.Sprint(call.args), "[]")))
					}
				}
				return nil, rdb.Exists(ctx, "a").Err()
			})
			fx.Reset()

			ev := fx.Run(fixture.Script(src, nil))

			require.Equal(t, append(ran, notRun...), traceOf(ev), src)
			require.Empty(t, probe.Diff(oracle.After, ev.After), src)
			v := verdict.Classify(ev, verdict.Contract{})
			require.Equal(t, failed && wrote, v.Effect == verdict.Partial, "%s\n%v", src, v)
			require.Equal(t, !failed, v.Kind == verdict.Accept, "%s\n%v", src, v)
		})
	})
}
