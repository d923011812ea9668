package explore_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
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

var recordOp = evalsha(recordEvent, eventKeys, "e1")

func faultsOf(t *testing.T, fx *fixture.Fixture, op fixture.Op, opts ...explore.Option) explore.Report {
	t.Helper()
	report, err := explore.FindFaults(fx, op, opts...)
	require.NoError(t, err)
	return report
}

// root is the class and the site of an ID.
func root(id string) string {
	parts := strings.Split(id, "/")
	return strings.Join(parts[:min(len(parts), 2)], "/")
}

func findingIDs(findings []explore.Finding) (ids []string) {
	for _, f := range findings {
		ids = append(ids, root(f.ID))
	}
	return ids
}

func TestAFindingHasItsFaultLineWritesAndRepair(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		report := faultsOf(t, seeded(t, eventState(), server), recordOp)

		require.Equal(t, []string{"applied-twice/EVAL-counter", "partial/line-2"}, findingIDs(report.Findings))
		repeated, partial := report.Findings[0], report.Findings[1]
		assert.Equal(t, "ledger holds a string", partial.Fault)
		assert.Equal(t, 2, partial.Line)
		assert.Len(t, partial.Also, 4, "the other wrong types fold into it")
		assert.Equal(t, `counter: string "7" -> "8"`, partial.Verdict.Retained[0].String())
		assert.Regexp(t, `(?is)ledger is a list.*before line 1.*line 1 +stayed.*line 2 +failed`, partial.String())
		assert.Equal(t, verdict.Repeated, repeated.Verdict.Effect)
		assert.Contains(t, repeated.String(), "Give each request an ID")
	})
}

func TestEachFaultyRunStartsFromTheFixturesStateAndPutsItBack(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := seeded(t, probe.State{"old": probe.String("v"), "lease": probe.String("1").WithTTL(time.Hour), "other": probe.List("a")}, server)
		before := fx.Run(send("SET", "built", 1)).After

		report := faultsOf(t, fx, fixture.Pipeline(fixture.Cmd{"DEL", "old"}, fixture.Cmd{"INCR", "lease"}, fixture.Cmd{"SET", "new", 1}), explore.All())

		assert.Empty(t, report.NotCovered)
		ev := fx.Run(send("SET", "built", 2))
		require.NoError(t, ev.Err, "no denial or memory limit is left")
		assert.InDelta(t, time.Hour, ev.Before["lease"].TTL(), float64(time.Minute))
		before["lease"] = probe.String("1").WithTTL(ev.Before["lease"].TTL())
		assert.Empty(t, probe.Diff(before, ev.Before))
	})
}

func TestFaultsFollowAKeyThatIsNamedAfterTheClock(t *testing.T) {
	calls := 0
	op := func(ctx context.Context, rdb *redis.Client) (any, error) {
		calls++
		minute := 29_000_000 + min(calls/4, 1) // it turns once the healthy runs are over
		return evalsha("redis.call('SET', KEYS[1], 1)\nredis.call('SADD', KEYS[2], 1); return 1", "seen hits:"+strconv.Itoa(minute))(ctx, rdb)
	}
	report := faultsOf(t, fixture.New(t), op)
	require.Equal(t, []string{"partial/line-2"}, findingIDs(report.Findings))
	assert.Len(t, report.Findings[0].Also, 4)
}

func TestTheSummarySaysWhatWasNotCovered(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		report := faultsOf(t, fixture.New(t, server), evalsha(`if redis.call('TYPE', KEYS[1]).ok == 'hash' then
  redis.call('HLEN', KEYS[1])
elseif ARGV[1] == 'purge' then
  redis.call('DEL', KEYS[1])
elseif redis.call('TYPE', KEYS[1]).ok == 'set' then
  redis.call('EXISTS', 'a')
else
  redis.call('EXISTS', 'b')
end
return 1`, "k", "keep"), explore.Include(explore.Denials))
		assert.Regexp(t, `not covered +eviction, delays, out of memory, bad arguments, large collections, recovery`, report.String())
		assert.Regexp(t, `no run reached: line 4 DEL\n`, report.String())
	})
}

func TestKnownFindingsCanBeAcceptedOrAssumedAway(t *testing.T) {
	fx := seeded(t, eventState())

	report := faultsOf(t, fx, recordOp, explore.Accept("partial/line-2", "only this script writes the ledger"))
	assert.Equal(t, []string{"applied-twice/EVAL-counter"}, findingIDs(report.Findings))
	assert.Equal(t, []string{"partial/line-2"}, findingIDs(report.Accepted))

	report = faultsOf(t, fx, recordOp, explore.Assume("wrong-type/ledger", "it is always a list"), explore.Accept("lost-reply", "counts are rough"))
	assert.Empty(t, report.Findings)
	assert.Contains(t, report.NotCovered, "wrong-type/ledger, by assumption: it is always a list")

	for _, stale := range []explore.Option{explore.Accept("partial/line-9", "old"), explore.Assume("wrong-type/gone", "old")} {
		_, err := explore.FindFaults(fx, recordOp, stale)
		assert.ErrorContains(t, err, "no longer matches anything")
	}
}

func TestFaultsNeverPassEmpty(t *testing.T) {
	for want, c := range map[string]struct {
		op   fixture.Op
		opts []explore.Option
	}{
		"the healthy run fails": {op: send("LPUSH", "counter", "x")},
		"sent no request":       {op: func(context.Context, *redis.Client) (any, error) { return 1, nil }},
		"the invariant broke":   {recordOp, []explore.Option{explore.Invariant(func(probe.State) error { return errors.New("never") })}},
		"budget of 3 runs":      {recordOp, []explore.Option{explore.Budget(3)}},
		"Setup failed":          {recordOp, []explore.Option{explore.Setup(send("LPUSH", "counter", "x"))}},
		"was given a nil":       {},
	} {
		_, err := explore.FindFaults(seeded(t, eventState()), c.op, c.opts...)
		assert.ErrorContains(t, err, want)
	}
}

func TestARequestThatIsNoLongerMadeIsNotCountedAsCovered(t *testing.T) {
	calls := 0
	report, err := explore.FindFaults(seeded(t, eventState()), func(ctx context.Context, rdb *redis.Client) (any, error) {
		if calls++; calls <= 3 { // then it has the answer in its own cache
			rdb.Get(ctx, "counter")
		}
		return rdb.Get(ctx, "counter").Result()
	})
	require.NoError(t, err)
	assert.Regexp(t, "not covered +faults at requests that only some runs make", report.String())
}

func TestAPanicUnderAFaultIsAFinding(t *testing.T) {
	report := faultsOf(t, seeded(t, eventState()), func(ctx context.Context, rdb *redis.Client) (any, error) {
		items, err := rdb.LRange(ctx, "ledger", 0, -1).Result()
		if err != nil {
			return nil, err
		}
		return items[0], nil
	})
	require.Len(t, report.Findings, 1)
	assert.Equal(t, "missing/ledger", report.Findings[0].Name)
	assert.Contains(t, report.Findings[0].Verdict.Reason, "index out of range")
}

func TestOneIdempotentWriteSurvivesEveryClassOfFault(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		explore.Faults(t, seeded(t, probe.State{"owners": probe.Set("ann")}, server), evalsha(`local owners = redis.call('SMEMBERS', KEYS[1])
return redis.call('SET', KEYS[2], cjson.encode{ARGV[1], #owners}, 'EX', ARGV[2])`, "owners cache", anyUUID, 60), explore.All())
	})
}

func TestParallelGivesTheSameReport(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := seeded(t, eventState(), server)
		op := evalsha(strings.Replace(recordEvent, "call('LPUSH'", "pcall('LPUSH'", 1), eventKeys, anyUUID)
		serial, parallel := faultsOf(t, fx, op, explore.All()), faultsOf(t, fx, op, explore.All(), explore.Parallel())
		require.NotEmpty(t, serial.Findings)
		assert.Equal(t, serial.Tried, parallel.Tried)
		assert.Equal(t, serial.String(), parallel.String())
	})
}

func TestFaultsWorkOnAURLServerAndSayWhatTheyLeaveOut(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		host := seeded(t, probe.State{"theirs": probe.String("1")}, server)
		fx := fixture.New(t, fixture.URL("redis://"+host.Addr()))
		keys := fx.Key("counter") + " " + fx.Key("ledger") + " " + fx.Key("marker")
		fx.Seed(probe.State{fx.Key("counter"): probe.String("7")})

		report := faultsOf(t, fx, evalsha(recordEvent, keys, "e1"), explore.All())

		assert.Subset(t, findingIDs(report.Findings), []string{"partial/line-2", "applied-twice/EVAL-counter"})
		assert.Contains(t, report.NotCovered, "ACL denials, which would change a URL server for everybody")
		assert.Empty(t, faultsOf(t, fx, evalsha(recordEventOnce, keys, "e1")).Findings)
		assert.ElementsMatch(t, []string{"theirs", fx.Key("counter")}, host.Client().Keys(t.Context(), "*").Val())
	})
}

func TestFaultsWorkInClusterMode(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx, keys := fixture.New(t, server, fixture.Cluster()), "{e}counter {e}ledger {e}marker"
		assert.Equal(t, []string{"applied-twice/EVAL-{e}counter", "partial/line-2"}, findingIDs(faultsOf(t, fx, evalsha(recordEvent, keys, "e1")).Findings))
		assert.Empty(t, faultsOf(t, fx, evalsha(recordEventOnce, keys, "e1")).Findings)
	})
}

// The test runs itself in a child process, where it fails as a user's test would.
func TestTheReplayLineRunsOnlyThatFault(t *testing.T) {
	const child = "REDISATOM_TEST_FAULTS_CHILD"
	if os.Getenv(child) != "" {
		ledger := "ledger (eu)/" + newUUID()
		explore.Faults(t, seeded(t, probe.State{ledger: probe.List("e0")}), func(ctx context.Context, rdb *redis.Client) (any, error) {
			return redis.NewScript(recordEvent).Run(ctx, rdb, []string{"counter", ledger, "marker:" + newUUID()}, "e1").Result()
		}, explore.Accept("partial/line-9", "mended long ago"))
		return
	}
	run := func(pattern string) (out string, subtests []string) {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", pattern)
		cmd.Env = append(os.Environ(), child+"=1", "REDISATOM_REPORT=")
		raw, err := cmd.CombinedOutput()
		require.Error(t, err, "%s", raw)
		subtests = regexp.MustCompile(`--- \w+: \S+/\S+`).FindAllString(string(raw), -1)
		slices.Sort(subtests)
		return string(raw), subtests
	}
	whole, subtests := run("^" + t.Name() + "$")
	_, again := run("^" + t.Name() + "$")
	assert.Equal(t, subtests, again)
	assert.Contains(t, whole, `explore.Accept("partial/line-9") no longer matches`)

	lines := regexp.MustCompile(`go test ./verdict/explore (?:-tags \S+ )?-run '(.*)'`).FindAllStringSubmatch(whole, -1)
	require.Len(t, lines, 2, whole)
	for _, line := range lines {
		out, ran := run(line[1])
		require.Len(t, ran, 1, out)
		assert.Contains(t, ran[0], "FAIL")
		assert.Contains(t, out, line[0])
		assert.NotContains(t, out, "no longer matches")
	}
}
