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
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

// service is some scripts that are safe to send twice, with a bug that an edit to one of them plants.
type service struct {
	scripts    map[string]string
	rule       explore.Option
	bug        [3]string // the script, a text in it, and what takes its place
	shortestIn string
}

// once wraps a script so that a resend changes nothing, as long as no other script has run in between.
const once = `if redis.call('GET', 'last') == ARGV[1] then return 1 end redis.call('SET', 'last', ARGV[1]) `

func (s service) ops(buggy bool) map[string]fixture.Op {
	ops := map[string]fixture.Op{}
	for name, src := range s.scripts {
		if buggy && name == s.bug[0] {
			src = strings.Replace(src, s.bug[1], s.bug[2], 1)
		}
		ops[name] = evalsha(once+"\n"+src+"\nreturn 1", "", anyUUID)
	}
	return ops
}

func size(v probe.Value) int { return len(v.Items()) + len(v.Scores()) + len(v.Fields()) }

var services = map[string]service{
	"a queue": {
		scripts: map[string]string{
			"push":    `redis.call('RPUSH', 'ready', redis.call('INCR', 'pushed'))`,
			"take":    `local job = redis.call('LPOP', 'ready') if job then redis.call('RPUSH', 'working', job) end`,
			"requeue": `local job = redis.call('LPOP', 'working') if job then redis.call('LPUSH', 'ready', job) end`,
		},
		rule:       rule(func(s probe.State) bool { return int(s["pushed"].Int()) == size(s["ready"])+size(s["working"]) }, "a job is lost"),
		bug:        [3]string{"requeue", "redis.call('LPUSH', 'ready', job)", "redis.call('LPUSHX', 'ready', job)"},
		shortestIn: "after-push+take/requeue/no-fault",
	},
	"a lock with waiters": {
		scripts: map[string]string{
			"acquire": `local me = redis.call('INCR', 'asked') if redis.call('SETNX', 'holder', me) == 0 then redis.call('RPUSH', 'waiters', me) end`,
			"release": `if redis.call('DEL', 'holder') == 1 then redis.call('INCR', 'served')
local next = redis.call('LPOP', 'waiters') if next then redis.call('SET', 'holder', next) end end`,
		},
		rule: rule(func(s probe.State) bool {
			return int(s["asked"].Int()-s["served"].Int()) == size(s["waiters"])+len(s["holder"].Text())
		}, "a waiter is lost"),
		bug:        [3]string{"release", "redis.call('LPOP', 'waiters')", "(redis.call('LPOP', 'waiters', 2) or {})[1]"},
		shortestIn: "after-acquire+acquire+acquire/release/no-fault",
	},
	"a consumer group": {
		scripts: map[string]string{
			"add": `local n = redis.call('INCR', 'added') redis.call('XADD', 's', n .. '-0', 'f', 'v')
if n == 1 then redis.call('XGROUP', 'CREATE', 's', 'g', 0) end`,
			"read": `if redis.call('EXISTS', 's') == 1 then redis.call('XREADGROUP', 'GROUP', 'g', 'dead', 'STREAMS', 's', '>') end`,
			"reap": `if redis.call('EXISTS', 's') == 1 then
for _, p in ipairs(redis.call('XPENDING', 's', 'g', '-', '+', 100, 'dead')) do redis.call('XCLAIM', 's', 'g', 'heir', 0, p[1]) end
redis.call('XGROUP', 'DELCONSUMER', 's', 'g', 'dead') end`,
		},
		rule: rule(func(s probe.State) bool {
			return !slices.ContainsFunc(s["s"].Groups(), func(g probe.Group) bool { return len(g.Pending) != int(g.LastID[0]-'0') })
		}, "a pending entry is dropped"),
		bug:        [3]string{"reap", "100", "1"},
		shortestIn: "after-add+add+read/reap/no-fault",
	},
	"a reservation": {
		scripts: map[string]string{
			"hold":    `if redis.call('EXISTS', 'sold') == 0 then redis.call('SET', 'hold', 1, 'NX', 'EX', 600) redis.call('SET', 'cart', 1) end`,
			"confirm": `if redis.call('DEL', 'cart') == 1 and redis.call('DEL', 'hold') == 1 then redis.call('INCR', 'sold') end`,
			"walk in": `if redis.call('EXISTS', 'sold', 'hold') == 0 then redis.call('INCR', 'sold') end`,
		},
		rule:       rule(func(s probe.State) bool { return s["sold"].Int() <= 1 }, "the seat is sold twice"),
		bug:        [3]string{"confirm", "redis.call('DEL', 'hold') == 1", "redis.call('DEL', 'hold')"},
		shortestIn: "after-hold+wait-10m+walk_in/confirm/no-fault",
	},
}

func historiesOf(t *testing.T, ops map[string]fixture.Op, opts ...explore.Option) explore.Report {
	t.Helper()
	report, err := explore.FindHistories(fixture.New(t), ops, opts...)
	require.NoError(t, err)
	return report
}

func TestHistoriesFindsWhatTakesEarlierOperationsAndPassesEachTwin(t *testing.T) {
	for name, s := range services {
		t.Run(name, func(t *testing.T) {
			report := historiesOf(t, s.ops(true), s.rule, allPrivate, explore.Parallel())
			require.Len(t, report.Findings, 1, report)
			assert.Equal(t, s.shortestIn, report.Findings[0].Name)

			report = historiesOf(t, s.ops(false), s.rule, allPrivate, explore.Parallel())
			assert.Empty(t, report.Findings)
			assert.NotContains(t, strings.Join(report.NotCovered, "\n"), "no run reached")
			assert.Contains(t, report.String(), "at most 3 operations before the one under test")
		})
	}
}

// cart has a race and a partial write that show only once an item is in it.
var cart = map[string]fixture.Op{
	"add": send("SET", "item", 1, "EX", 600),
	"buy": func(ctx context.Context, rdb *redis.Client) (any, error) {
		if n, err := rdb.Exists(ctx, "item").Result(); n == 0 {
			return nil, errors.Join(errTaken, err)
		}
		return inTurn(fixture.Cmd{"SADD", "orders", newUUID()}, fixture.Cmd{"DEL", "item"})(ctx, rdb)
	},
}

func TestHistoriesTriesFaultsAndRacesFromEachState(t *testing.T) {
	report := historiesOf(t, cart, allPrivate, explore.Depth(1))
	assert.Subset(t, wholeIDs(report), []string{"partial/between-requests/orders/in-buy", "race/orders/orders/in-buy+buy"})
	for _, f := range report.Findings {
		assert.Regexp(t, "^after-add/", f.Name)
	}
	assert.Empty(t, under("start/buy/", historiesOf(t, cart, allPrivate, explore.Depth(0))))
}

func TestHistoriesLetsTimePassForAPendingEntry(t *testing.T) {
	take := func(name string) fixture.Op {
		return worker(name, func(ctx context.Context, rdb *redis.Client) error {
			return errors.Join(rdb.SAdd(ctx, "running", name).Err(), errTaken) // it is still at work
		}, false)
	}
	alone := rule(func(s probe.State) bool { return size(s["running"]) < 2 }, "the job runs twice")
	ops := map[string]fixture.Op{"first": take("w1"), "second": take("w2")}
	report, err := explore.FindHistories(seeded(t, oneJob), ops, alone, allPrivate, explore.BestEffort("*"), explore.Depth(1))
	require.NoError(t, err)
	require.NotEmpty(t, report.Findings)
	assert.Equal(t, "after-first+wait-24h/second/no-fault", report.Findings[0].Name)
}

func TestWithSetupEachHistoryIsReplayedFromItsStart(t *testing.T) {
	var token string
	ops := map[string]fixture.Op{
		"lock": func(ctx context.Context, rdb *redis.Client) (any, error) {
			token = newUUID()
			return nil, rdb.Set(ctx, "lock", token, time.Minute).Err()
		},
		"unlock": func(ctx context.Context, rdb *redis.Client) (any, error) { return releaseByScript(ctx, rdb, token) },
	}
	report := historiesOf(t, ops, allPrivate, explore.Depth(1), resetting(func() { token = "" }))
	assert.Equal(t, []string{"after-lock/unlock/lost-reply/1-EVAL"}, subtests(report))
}

func TestHistoriesRefusesWhatItCannotExplore(t *testing.T) {
	for want, ops := range map[string]map[string]fixture.Op{
		"no operation":                            nil,
		`operation "a" is nil`:                    {"a": nil},
		`operation "idle" sends no `:              {"idle": func(context.Context, *redis.Client) (any, error) { return nil, nil }},
		"boom runs first: the operation panicked": {"boom": func(context.Context, *redis.Client) (any, error) { panic("no") }},
	} {
		_, err := explore.FindHistories(fixture.New(t), ops)
		assert.ErrorContains(t, err, want)
	}
}

func TestAHistorysReplayLineRunsOnlyThatHistory(t *testing.T) {
	const child = "REDISATOM_TEST_HISTORY_CHILD"
	if os.Getenv(child) != "" {
		explore.Histories(t, fixture.New(t), cart, allPrivate, explore.Depth(1))
		return
	}
	run := func(filter string) (lines [][]string) {
		cmd := exec.Command(os.Args[0], "-test.run", filter)
		cmd.Env = append(os.Environ(), child+"=1", "REDISATOM_REPORT=")
		out, _ := cmd.CombinedOutput() // it fails
		return regexp.MustCompile(`go test .* -run '(.*)'`).FindAllStringSubmatch(string(out), -1)
	}
	lines := run("^" + t.Name() + "$")
	require.Greater(t, len(lines), 1)
	for _, line := range lines {
		assert.Equal(t, [][]string{line}, run(line[1]))
	}
}

func TestStatesThatDifferOnlyInATimeAreNotTakenForOne(t *testing.T) {
	const start = 1_800_000_000_000
	book := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return nil, rdb.Eval(ctx, "return redis.call('SET', KEYS[1], string.format('%d', (redis.call('GET', KEYS[1]) or ARGV[1]) + 60000))",
			[]string{"busy-until"}, start).Err()
	}
	report, err := explore.FindHistories(fixture.New(t), map[string]fixture.Op{"book": book}, allPrivate, explore.Assume("start/book", "not the point"),
		rule(func(s probe.State) bool { return s["busy-until"].Text() < strconv.Itoa(start+4*60000) }, "overbooked"))
	require.NoError(t, err)
	assert.Equal(t, 4, report.States)
	assert.Contains(t, subtests(report), "after-book+book+book/book/no-fault")
}

func TestTheSearchGoesOnBehindAnAcceptedInvariant(t *testing.T) {
	ops := map[string]fixture.Op{
		"open":  send("SET", "open", 1),
		"count": evalsha("if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('INCR', KEYS[2]) end return 1", "open n"),
	}
	report, err := explore.FindHistories(fixture.New(t), ops, allPrivate, explore.Depth(1),
		rule(func(s probe.State) bool { return !s["open"].Exists() }, "opened"), explore.Accept("invariant/no-fault/opened", "known"))
	require.NoError(t, err)
	assert.Contains(t, subtests(report), "after-open/count/lost-reply/1-EVAL")
	assert.Contains(t, report.String(), "in which one has broken")
}

func TestAnIDDoesNotDependOnScriptsOfOtherKeys(t *testing.T) {
	count, poll := evalsha("return redis.call('INCR', KEYS[1])", "n"), evalsha("return redis.call('LLEN', KEYS[1])", "jobs")
	id := func(ops ...fixture.Op) string {
		report := faultsOf(t, fixture.New(t), func(ctx context.Context, rdb *redis.Client) (_ any, err error) {
			for i := 0; i < len(ops) && err == nil; i++ {
				_, err = ops[i](ctx, rdb)
			}
			return nil, err
		}, allPrivate)
		require.Len(t, report.Findings, 1)
		return report.Findings[0].ID
	}
	assert.Equal(t, id(count, poll), id(poll, count))
}
