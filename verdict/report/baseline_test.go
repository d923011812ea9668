package report_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/report"
)

var trigger = regexp.MustCompile(`(?m)^  (.+) \(to revalidate: (.+)\)$`)

func triggers(failure string) (found []string) {
	for _, match := range trigger.FindAllStringSubmatch(failure, -1) {
		found = append(found, match[1]+": "+match[2])
	}
	return found
}

const (
	same    = "and the behaviour is the same"
	differs = "and the behaviour changed too"
)

func TestEachChangeNamesItsTriggerAndItsOwner(t *testing.T) {
	s := newShelf(t)
	s.pin(runLedger(t, ledgerScript, probe.Absent()))
	op := fixture.Script(ledgerScript, ledgerKeys, "e1")
	after := func(command ...any) *probe.Evidence {
		fx := fixture.New(t)
		fx.Seed(ledger(probe.Absent()))
		require.NoError(t, fx.Client().Do(t.Context(), command...).Err())
		return fx.Run(op)
	}
	faulted := fixture.New(t)
	faulted.Seed(ledger(probe.Absent()))
	otherImage := runLedger(t, ledgerScript, probe.Absent())
	otherImage.Server.Image += "-alpine"

	for name, c := range map[string]struct {
		ev        *probe.Evidence
		triggers  []string
		behaviour string
	}{
		"a byte of white space": {runLedger(t, "\n"+ledgerScript, probe.Absent()), []string{"script digest: script author"}, same},
		"a byte of a value":     {runLedger(t, strings.Replace(ledgerScript, "done", "dune", 1), probe.Absent()), []string{"script digest: script author"}, differs},
		"a key's type":          {runLedger(t, ledgerScript, probe.List("e0")), []string{"key types: data owner", "starting values: data owner"}, differs},
		"a value":               {runOn(t, probe.State{"counter": probe.String("5")}, op), []string{"starting values: data owner"}, differs},
		"an unused argument":    {runOn(t, ledger(probe.Absent()), fixture.Script(ledgerScript, ledgerKeys, "e1", "x")), []string{"keys or arguments: caller"}, same},
		"a key's name":          {runOn(t, ledger(probe.Absent()), fixture.Script(ledgerScript, []string{"counter", "ledger", "m"}, "e1")), []string{"keys or arguments: caller"}, differs},
		"the protocol": {
			runLedger(t, ledgerScript, probe.Absent(), fixture.ClientOptions(func(o *redis.Options) { o.Protocol = 2 })),
			[]string{"client: caller"}, same,
		},
		"a fault":   {faulted.Run(op, fault.FlushScripts()), []string{"faults: caller"}, same},
		"the ACL":   {after("ACL", "SETUSER", "default", "-lolwut"), []string{"ACL: operations"}, same},
		"a setting": {after("CONFIG", "SET", "maxmemory-policy", "allkeys-lru"), []string{"config: operations"}, same},
		"the image": {otherImage, []string{"image: operations"}, same},
	} {
		failure := s.check(c.ev)
		assert.Equal(t, c.triggers, triggers(failure), name)
		assert.Contains(t, failure, c.behaviour, name)
	}
	assert.Empty(t, s.check(runLedger(t, ledgerScript, probe.Absent())))
}

func TestADifferenceShowsTheLinesThatWentAndCame(t *testing.T) {
	s := newShelf(t)
	s.pin(runLedger(t, ledgerScript, probe.Absent()))

	failure := s.check(runLedger(t, strings.Replace(ledgerScript, "done", "dune", 1), probe.Absent()))

	assert.Contains(t, failure, "  writes\n    - marker: string 'done'\n    + marker: string 'dune'\n")
	assert.Contains(t, failure, s.file())
}

func TestABehaviourThatChangesAloneIsSaidToHaveNoTrigger(t *testing.T) {
	s := newShelf(t)
	returning := func(result any) *probe.Evidence {
		return runOn(t, nil, func(ctx context.Context, rdb *redis.Client) (any, error) { return result, rdb.Incr(ctx, "n").Err() })
	}
	s.pin(returning(1))

	failure := s.check(returning("1"))

	assert.Contains(t, failure, "the behaviour changed, and no pinned condition did")
	assert.Contains(t, failure, "- 1\n    + '1'")
}

func TestAnErrorsCodeIsBehaviourAndItsWordingIsNot(t *testing.T) {
	s, repair := newShelf(t), report.Expect(verdict.Repair)
	refusing := func(message string) *probe.Evidence {
		return runOn(t, nil, fixture.Multi(fixture.Cmd{"EVAL", "return redis.error_reply('" + message + "')", 0}))
	}
	s.pin(refusing("FULL no room"), repair)

	reworded := s.check(refusing("FULL out of room"), repair)
	assert.Contains(t, reworded, "script digest changed, "+same)
	assert.Contains(t, reworded, "error wording\n    - FULL no room\n    + FULL out of room")
	assert.Contains(t, s.check(refusing("CLOSED no room"), repair), differs)
}

func TestAChangedTTLIsBehaviour(t *testing.T) {
	for _, call := range []string{"'SET', KEYS[1], 'EX', 'EX', %d", "'PSETEX', KEYS[1], %d000, 'v'", "'EXPIRE', KEYS[1], %d"} {
		s := newShelf(t)
		giving := func(seconds int) *probe.Evidence {
			return runOn(t, probe.State{"k": probe.String("v")}, fixture.Script(fmt.Sprintf("redis.call("+call+")", seconds), []string{"k"}))
		}
		assert.Regexp(t, `\(expires\), given (60 s|60000 ms)`, s.pin(giving(60)))
		assert.Contains(t, s.check(giving(61)), differs, call)
	}
}

func TestOnlyUpdateWritesABaseline(t *testing.T) {
	s, ev := newShelf(t), runLedger(t, ledgerScript, probe.Absent())
	for _, value := range []string{"", "0", "false"} {
		assert.Contains(t, s.with(value, ev), "is missing: run the test with REDISATOM_UPDATE=1")
	}
	assert.Empty(t, s.files())

	pinned, edited := s.pin(ev), runLedger(t, ledgerScript+" ", probe.Absent())
	assert.NotEmpty(t, s.check(edited))
	assert.Equal(t, pinned, read(t, s.file()))
	assert.NotEqual(t, pinned, s.pin(edited))
	assert.Empty(t, s.check(edited))
}

func TestUpdatingNeitherPassesNorPinsAFailingVerdict(t *testing.T) {
	s, broken := newShelf(t), runLedger(t, ledgerScript, probe.String("text"))
	assert.Contains(t, s.with("1", broken), "HOLD: script")
	assert.Empty(t, s.files())

	pinned := s.pin(runLedger(t, ledgerScript, probe.Absent()))
	assert.Contains(t, s.with("1", broken), "HOLD: script")
	assert.Contains(t, s.with("1", broken, report.Expect(verdict.Repair)), "want REPAIR, got HOLD")
	assert.Equal(t, pinned, read(t, s.file()))

	assert.Contains(t, s.pin(broken, report.Expect(verdict.Hold)), "HOLD, partial")
}

func TestAVerdictThatFlipsAlsoNamesItsTrigger(t *testing.T) {
	s := newShelf(t)
	s.pin(runLedger(t, ledgerScript, probe.Absent()))

	failure := s.check(runLedger(t, strings.Replace(ledgerScript, "LPUSH", "LPUSX", 1), probe.Absent()))

	assert.Equal(t, []string{"script digest: script author"}, triggers(failure))
	assert.Contains(t, failure, "- ACCEPT, complete\n    + HOLD, partial")
	assert.Contains(t, failure, "stopped at line 2")
}

func TestEvidenceThatCannotBeTrustedIsNeverPinned(t *testing.T) {
	s := newShelf(t)
	idle := runOn(t, nil, func(context.Context, *redis.Client) (any, error) { return 1, nil })

	assert.Contains(t, s.with("1", idle, report.Expect(verdict.Hold)), "nothing to pin, because the evidence cannot be trusted")
	assert.Contains(t, s.with("1", nil, report.Expect(verdict.Hold)), "no evidence")
	assert.Empty(t, s.files())
}

func TestADamagedOrNewerBaselineIsAnErrorAndIsLeftAlone(t *testing.T) {
	s, ev := newShelf(t), runLedger(t, ledgerScript, probe.Absent())
	good := s.pin(ev)
	for content, want := range map[string]string{
		"":                       "is damaged",
		"null":                   "names no format",
		`{"Format": 1}`:          "names no test or no verdict",
		good[:len(good)/2]:       "is damaged",
		"<<<<<<< ours\n" + good:  "is damaged",
		"\xff\xfe{\x00}\x00":     "not JSON in UTF-8",
		`{"Format":2,"Test":[]}`: "has format 2, and this redisatom reads up to 1",
	} {
		write(t, s.file(), content)
		for _, update := range []string{"", "1"} {
			failure := s.with(update, ev)
			assert.Contains(t, failure, want)
			assert.Contains(t, failure, s.file())
			assert.Equal(t, content, read(t, s.file()))
		}
	}
}

func TestABaselineWithCRLFAndABOMReadsTheSame(t *testing.T) {
	s, ev := newShelf(t), runOn(t, nil, fixture.Multi(fixture.Cmd{"SET", "a\r\nb", "c\nd\xff"}))
	windows := "\ufeff" + strings.ReplaceAll(s.pin(ev), "\n", "\r\n")
	write(t, s.file(), windows)

	assert.Empty(t, s.check(ev))
	assert.Equal(t, windows, s.pin(ev), "an update rewrites only what differs")
}

func TestEveryTestNameGetsASafeFileOfItsOwn(t *testing.T) {
	s, ev := newShelf(t), runLedger(t, ledgerScript, probe.Absent())
	t.Setenv("REDISATOM_UPDATE", "1")
	long := "Test" + strings.Repeat("x", 400)
	cases := [][2]string{
		{"TestA/b", ""}, {"TestA/B", ""}, {"TestA_b", ""}, {"TestA:b", ""}, {"TestA", "b"}, {"TestA-b", ""}, {"TestA", "../../b"},
		{"CON.txt", ""}, {"Test/é", ""}, {"Test/è", ""}, {"Test/\xff\x00", ""}, {long + "1", ""}, {long + "2", ""},
	}
	for _, c := range cases {
		assert.Empty(t, as(t, c[0], func(t testing.TB) { report.Baseline(t, ev, verdict.Contract{}, report.Dir(s.dir), report.Case(c[1])) }))
	}

	folded := map[string]bool{}
	for _, file := range s.files() {
		assert.Regexp(t, `^[\w-]{1,100}\.baseline\.json$`, filepath.Base(file))
		folded[strings.ToLower(file)] = true
	}
	assert.Len(t, folded, len(cases))
}

func TestTwoBaselinesInOneTestNeedNames(t *testing.T) {
	s, ev := newShelf(t), runLedger(t, ledgerScript, probe.Absent())
	t.Setenv("REDISATOM_UPDATE", "1")

	failure := as(t, "TestTwice", func(t testing.TB) {
		for _, name := range []string{"first", "second", "first"} {
			report.Baseline(t, ev, verdict.Contract{}, report.Dir(s.dir), report.Case(name))
		}
	})

	assert.Contains(t, failure, "give each its own with report.Case")
	assert.Len(t, s.files(), 2)
}

func TestABadOptionOrFolderIsAClearError(t *testing.T) {
	s, ev := newShelf(t), runLedger(t, ledgerScript, probe.Absent())
	assert.Contains(t, s.with("1", ev, report.Mask("(")), "Mask needs a regular expression")
	assert.Contains(t, s.with("1", ev, report.Mask(`\d*`)), "matches empty text")
	assert.Contains(t, s.with("1", ev, report.MaskText("")), "MaskText was given an empty string")
	assert.Contains(t, s.with("1", ev, report.Dir("")), "Dir was given an empty string")
	assert.Empty(t, s.files())

	require.NoError(t, os.Remove(s.dir))
	write(t, s.dir, "a file")
	assert.Contains(t, s.with("1", ev), s.dir)
}
