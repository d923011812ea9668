package verdict_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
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

var update = flag.Bool("update", false, "rewrite the golden files")

func TestFailureTextIsTheSameOnEveryServer(t *testing.T) {
	var many []cmd
	for i := range 100 {
		many = append(many, cmd{"SET", fmt.Sprintf("key:%02d", 99-i), i})
	}
	many[50] = cmd{"LPUSH", "b", "x"}
	cases := []scenario{
		{name: "script", seed: textInB, op: halfDone},
		{name: "multi", seed: oneInA, op: fixture.Multi(cmd{"INCR", "a"}, cmd{"HSET", "a", "f", "v"}, cmd{"INCR", "b"})},
		{name: "resend", op: incrA, faults: lost},
		{name: "null-exec", op: onOneConnection(cmd{"WATCH", "a"}, cmd{"MULTI"}, cmd{"INCR", "a"}, cmd{"EXEC"}), faults: faults{fault.Write("SET", "a", "5").On("EXEC")}},
		{name: "binary", seed: textInB, op: inTurn(cmd{"SET", "k\x00\xff\n\x1b[2J", "\r\nACCEPT: \u202e" + strings.Repeat("\xfe", 5000)}, cmd{"LLEN", "b"})},
		{name: "folded", seed: textInB, op: fixture.Pipeline(many...)},
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				fx := fixture.New(t, server)
				fx.Seed(c.seed)
				ev := fx.Run(c.op, c.faults...)
				ev.Explain()

				got := strings.Replace(verdict.Classify(ev, c.contract).String(), ev.Server.String(), "SERVER", 1)

				path := filepath.Join("testdata", c.name+".golden")
				if *update {
					require.NoError(t, os.WriteFile(path, []byte(got), 0o600))
				}
				want, err := os.ReadFile(path)
				require.NoError(t, err)
				assert.Equal(t, string(want), got)
			})
		}
	})
}

func TestChecksBehaveAsTestifysDo(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"b": str("100%d")})
	good, bad, none := fx.Run(incrA), fx.Run(halfDone), verdict.Contract{}
	for name, c := range map[string]struct {
		check        func(testing.TB) bool
		says         string
		passes, goes bool
	}{
		"Assert passes":     {func(t testing.TB) bool { return verdict.Assert(t, good, none) }, "", true, true},
		"Assert goes on":    {func(t testing.TB) bool { return verdict.Assert(t, bad, none, "100% plain") }, "100% plain\nHOLD: ", false, true},
		"Assert formats":    {func(t testing.TB) bool { return verdict.Assert(t, bad, none, "event %d", 7) }, "event 7\nHOLD: ", false, true},
		"Require stops":     {func(t testing.TB) bool { verdict.Require(t, bad, none); return true }, `string "100%d", unchanged`, false, false},
		"Require of nil":    {func(t testing.TB) bool { verdict.Require(t, nil, none); return true }, "no evidence", false, false},
		"Expect passes":     {func(t testing.TB) bool { return verdict.Expect(t, bad, none, verdict.Hold).Effect == verdict.Partial }, "", true, true},
		"Expect stops":      {func(t testing.TB) bool { verdict.Expect(t, good, none, verdict.Hold); return true }, "want HOLD, got ACCEPT", false, false},
		"Expect on no data": {func(t testing.TB) bool { verdict.Expect(t, nil, none, verdict.Hold); return true }, "no evidence", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			var passed, wentOn bool
			spy := testkit.Watch(t, func(spy testing.TB) { passed, wentOn = c.check(spy), true })

			assert.Equal(t, []bool{c.passes, !c.passes, c.goes}, []bool{passed, spy.Failed(), wentOn})
			assert.Contains(t, spy.Text(), c.says)
		})
	}
}

func TestAFailureShowsTheDamagedKeyAndTheWritesFirst(t *testing.T) {
	src := "if ARGV[1] then\n" + strings.Repeat("redis.call('DEL', 'a')\n", 60) + "end\nredis.call('SET', 'a', 1) return redis.call('INCR', 'z')"
	ev := fixture.New(t).Run(fixture.Script(src, nil), fault.LoseReply())
	ev.Explain()
	v := verdict.Classify(ev, verdict.Contract{After: probe.State{"a": probe.String("1"), "z": probe.String("1")}})
	assert.Regexp(t, `(?s)line 63:34 +stayed +INCR z\n +not run +60 other calls.*\n  z  absent -> string "2"\n  a  absent`, v.String())
}

func TestALibraryThatWasSavedBadlyIsToldWhy(t *testing.T) {
	for want, op := range map[string]fixture.Op{
		"the script cannot be loaded: it has a NUL byte on line 2":         fixture.Script("return 1\n\x00", nil),
		"the script cannot be loaded: it begins with a byte order mark":    fixture.Script("\ufeffreturn 1", nil),
		"the library cannot be loaded: its #! is on line 2 or behind a sp": fixture.Function("\n#!lua name=l\n", "f", nil),
	} {
		assert.Contains(t, verdict.Classify(fixture.New(t).Run(op), verdict.Contract{}).Reason, want)
	}
}
