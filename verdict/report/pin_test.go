package report_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/report"
)

func TestABaselineIsTheSameWithAColdAndAWarmCache(t *testing.T) {
	script := redis.NewScript(ledgerScript)
	for name, op := range map[string]fixture.Op{
		"Run": func(ctx context.Context, rdb *redis.Client) (any, error) {
			return script.Run(ctx, rdb, ledgerKeys, "e1").Result()
		},
		"load on a miss": func(ctx context.Context, rdb *redis.Client) (any, error) {
			if n, err := script.EvalSha(ctx, rdb, ledgerKeys, "e1").Result(); err == nil {
				return n, nil
			}
			script.Load(ctx, rdb)
			return script.EvalSha(ctx, rdb, ledgerKeys, "e1").Result()
		},
	} {
		s, fx := newShelf(t), fixture.New(t)
		fx.Seed(ledger(probe.Absent()))
		cold := fx.Run(op)
		fx.Reset()
		warm := fx.Run(op)

		require.Greater(t, len(cold.Steps), len(warm.Steps), name)
		s.pin(cold)
		assert.Empty(t, s.check(warm), name)
	}
}

func TestALostReplyPinsAlikeWithAColdAndAWarmCache(t *testing.T) {
	s, fx, hold := newShelf(t), fixture.New(t), report.Expect(verdict.Hold)
	op := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return redis.NewScript(ledgerScript).Run(ctx, rdb, ledgerKeys, "e1").Result()
	}

	pinned := s.pin(fx.Run(op, fault.LoseReply()), hold)
	fx.Reset()

	assert.Empty(t, s.check(fx.Run(op, fault.LoseReply()), hold))
	assert.Contains(t, pinned, "EVAL <script 1>: 1 (reply lost)")
}

func TestClocksAndHashOrderLeaveNoTraceInABaseline(t *testing.T) {
	members := make([]string, 600)
	for i := range members {
		members[i] = "m" + strconv.Itoa(i)
	}
	op := func(ctx context.Context, rdb *redis.Client) (any, error) {
		_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
			p.PTTL(ctx, "lease")
			p.Time(ctx)
			p.SMembers(ctx, "set")
			p.XAdd(ctx, &redis.XAddArgs{Stream: "events", Values: []string{"k", "v"}})
			p.XAdd(ctx, &redis.XAddArgs{Stream: "events", Values: []string{"k", "w"}})
			p.Expire(ctx, "set", time.Hour)
			return nil
		})
		return nil, err
	}
	run := func(lease time.Duration) *probe.Evidence { // on a new server each time
		return runOn(t, probe.State{"lease": probe.String("x").WithTTL(lease), "set": probe.Set(members...).WithTTL(time.Hour)}, op)
	}
	s := newShelf(t)

	pinned := s.pin(run(time.Minute))

	assert.Empty(t, s.check(run(time.Minute-time.Second)))
	assert.Contains(t, pinned, "events: stream [<id> k v, <id> k w, last <id>]")
	assert.NotRegexp(t, `127\.0\.0\.1|HELLO`, pinned)
}

func TestABaselineLeavesOutAURLFixturesAddressAndPrefix(t *testing.T) {
	run := func() *probe.Evidence {
		fx := fixture.New(t, fixture.URL("redis://"+fixture.New(t).Addr()))
		return fx.Run(fixture.Multi(fixture.Cmd{"SET", fx.Key("k"), "v"}))
	}
	s := newShelf(t)

	assert.Contains(t, s.pin(run()), "SET <prefix>k v")
	assert.Empty(t, s.check(run()))
}

func TestMasksHideWhatVariesAndNothingElse(t *testing.T) {
	const src = `redis.call('SET', KEYS[1], ARGV[1])
redis.call('HSET', 'h', ARGV[1], ARGV[3])
redis.call('ZADD', 'z', ARGV[2], ARGV[1])
redis.call('PUBLISH', KEYS[1], ARGV[1])
return {ARGV[1], tonumber(ARGV[2])}`
	now := time.Now().UnixMilli()
	run := func(token, fixed string) *probe.Evidence {
		now++
		return runOn(t, probe.State{"old:" + token: probe.Set(token, "a")}, fixture.Script(src, []string{"lock:" + token}, token, now, fixed))
	}
	for name, c := range map[string]struct {
		token func() string
		mask  func(token string) report.Option
	}{
		"Mask":     {rand.Text, func(string) report.Option { return report.Mask(`[A-Z2-7]{26}`) }},
		"MaskText": {func() string { return "\xff\"" + rand.Text() }, func(token string) report.Option { return report.MaskText(token) }},
	} {
		s, stamps := newShelf(t), report.Mask(`\d{13}`)
		first, second := c.token(), c.token()
		s.pin(run(first, "v"), c.mask(first), stamps)

		assert.Empty(t, s.check(run(second, "v"), c.mask(second), stamps), name)
		assert.Contains(t, s.check(run(second, "w"), c.mask(second), stamps), differs, name)
		assert.Contains(t, s.check(run(second, "v"), stamps), differs, name)
	}
}

func TestMaskValueAndMaskResultKeepTypesAndErrors(t *testing.T) {
	masks := []report.Option{report.MaskValue("seen"), report.MaskResult()}
	run := func(command string) *probe.Evidence {
		return runOn(t, nil, fixture.Script(`local t = redis.call('TIME') redis.call(ARGV[1], KEYS[1], t[2]) return t`, []string{"seen"}, command))
	}
	s := newShelf(t)
	s.pin(run("SET"), masks...)

	assert.Empty(t, s.check(run("SET"), masks...))
	assert.Contains(t, s.check(run("SADD"), masks...), "- seen: string <masked>\n    + seen: set <masked>")
	assert.Contains(t, s.check(run("HSET"), append(masks, report.Expect(verdict.Repair))...), "+ error ERR")
}

func TestALargeCaseStaysSmallAndAnyChangeShows(t *testing.T) {
	state := probe.State{"big": probe.List(slices.Repeat([]string{"item"}, 2000)...)}
	for i := range 2000 {
		state[fmt.Sprint("key:", i)] = probe.String("v")
	}
	const src = `for i = 0, 1999 do redis.call('SET', 'out:' .. i, i == 1500 and ARGV[2] or 'v') end`
	padding := strings.Repeat("p", 10_000)
	run := func(key string, value probe.Value, args ...any) *probe.Evidence {
		changed := maps.Clone(state)
		changed[key] = value
		return runOn(t, changed, fixture.Script(src, nil, args...))
	}
	s := newShelf(t)

	assert.Less(t, len(s.pin(run("key:999", probe.String("v"), padding+"a", "v"))), 3000)

	assert.Equal(t, []string{"starting values: data owner"}, triggers(s.check(run("key:999", probe.String("w"), padding+"a", "v"))))
	assert.Contains(t, triggers(s.check(run("key:999", probe.Set("v"), padding+"a", "v"))), "key types: data owner")
	assert.Contains(t, s.check(run("big", probe.List(append(slices.Repeat([]string{"item"}, 1999), "iten")...), padding+"a", "v")), "starting values")
	assert.Contains(t, s.check(run("key:999", probe.String("v"), padding+"b", "v")), "keys or arguments changed, "+same)
	assert.Contains(t, s.check(run("key:999", probe.String("v"), padding+"a", "w")), differs)
}

// The file under testdata holds what format 1 writes. If it needed an update
// here, it would need it in every user's repository too.
func TestFormat1BaselinesHoldOnEveryServer(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(probe.State{
			"text\xff": probe.String("it's \"quoted\"\n").WithTTL(time.Hour), "list": probe.List("b", "a"), "set": probe.Set("b", "a"),
			"hash": probe.Hash(map[string]string{"f": "v"}), "zset": probe.ZSet(map[string]float64{"m": 1.5}),
			"stream": probe.Stream(probe.Entry{ID: "1-0", Fields: []string{"k", "v"}}).
				WithGroups(probe.Group{Name: "g", LastID: "1-0", Pending: []probe.Pending{{ID: "1-0", Consumer: "c"}}}),
		})
		ev := fx.Run(fixture.Multi(
			fixture.Cmd{"SET", "lease", "me", "EX", 60}, fixture.Cmd{"HGETALL", "hash"}, fixture.Cmd{"INCR", "list"},
			fixture.Cmd{"EVAL", "redis.pcall('INCR', KEYS[1]) redis.call('PUBLISH', 'news', 'hi')", 1, "set"},
		), fault.Write("DEL", "zset"))

		ev.Client = probe.Client{Library: "go-redis 9.0.0", Protocol: 3, User: "default"} // so that go.mod can move on
		dir, golden := t.TempDir(), read(t, "testdata/TestFormat1-90760b19ffd5.baseline.json")
		file := filepath.Join(dir, "TestFormat1-90760b19ffd5.baseline.json")
		write(t, file, golden)

		assert.Empty(t, as(t, "TestFormat1", func(t testing.TB) {
			report.Baseline(t, ev, verdict.Contract{}, report.Dir(dir), report.AnyServer(), report.Expect(verdict.Hold))
		}))
		assert.Equal(t, golden, read(t, file))
	})
}
