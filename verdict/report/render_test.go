package report_test

import (
	"context"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
	"github.com/redisatom/redisatom/verdict/report"
)

// folder collects the records of one test.
type folder struct {
	t   *testing.T
	dir string
}

func newFolder(t *testing.T) folder {
	f := folder{t, t.TempDir()}
	t.Setenv("REDISATOM_REPORT", f.dir)
	return f
}

func (f folder) add(name string, ev *probe.Evidence) {
	as(f.t, name, func(t testing.TB) { verdict.Assert(t, ev, verdict.Contract{}) })
}

func (f folder) render() (markdown, page string) {
	f.t.Helper()
	require.NoError(f.t, report.Render(f.dir))
	return read(f.t, filepath.Join(f.dir, "report.md")), read(f.t, filepath.Join(f.dir, "report.html"))
}

var (
	tag       = regexp.MustCompile(`<[^>]*>`)
	tableRow  = regexp.MustCompile(`(?s)<tr.*?</tr>`)
	tableCell = regexp.MustCompile(`(?s)<t[dh][ >].*?</t[dh]>`)
)

func visible(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(markup, " "))), " ")
}

// section returns the first section whose markup holds marker.
func section(t *testing.T, page, marker string) string {
	t.Helper()
	sections := strings.Split(page, "<section")[1:]
	i := slices.IndexFunc(sections, func(s string) bool { return strings.Contains(s, marker) })
	require.GreaterOrEqual(t, i, 0, "no section has %s", marker)
	return sections[i]
}

// rows gives each table row as its cells' text between bars.
func rows(markup string) (out []string) {
	for _, row := range tableRow.FindAllString(markup, -1) {
		cells := tableCell.FindAllString(row, -1)
		for i := range cells {
			cells[i] = visible(cells[i])
		}
		out = append(out, strings.Join(cells, "|"))
	}
	return out
}

func TestAReportOpensWithWhatNeedsAction(t *testing.T) {
	f := newFolder(t)
	f.add("TestA", runLedger(t, ledgerScript, probe.Absent()))
	as(t, "TestB", func(tb testing.TB) {
		verdict.Expect(tb, runLedger(t, "return redis.error_reply('FULL no room')", probe.Absent()), verdict.Contract{}, verdict.Repair)
	})
	f.add("TestC", runLedger(t, ledgerScript, probe.String("text")))

	markdown, page := f.render()

	assert.Regexp(t, "^# redisatom: 1 case needs action\n\n1 accepted and 1 passed, on .*\n\n## Needs action\n\n"+
		`- \*\*HOLD\*\* .TestC.: Script \w+ stopped at line 2, and 1 write stayed.\n  - Fix: Check that ledger is a list.*\n\n`+
		`## Accepted\n\n.*\n.*\n\| .TestB. \| .*FULL no room. \| the test expects REPAIR \|\n\n`+
		`## Passed\n\n.*\n.*\n\| .TestA. \| The operation succeeded, and 3 writes stayed. \|\n$`, markdown)
	assert.Regexp(t, `^HOLD\|Script .* TestC .*\|Check that ledger`, rows(page)[1])
	assert.Contains(t, visible(section(t, page, "TestC</h3>")), "If it happens in production, for the service team: Stop sending")

	markdownAgain, pageAgain := f.render()
	assert.Equal(t, markdown+page, markdownAgain+pageAgain)
}

func TestAReportTellsAcceptedFindingsPassingRacesAndGaps(t *testing.T) {
	f, count := newFolder(t), fixture.Pipeline(fixture.Cmd{"INCR", "n"})
	t.Run("faults", func(t *testing.T) {
		explore.Faults(t, fixture.New(t), count, explore.Accept("applied-twice", "it is only a statistic"))
	})
	t.Run("race", func(t *testing.T) { explore.Races(t, fixture.New(t), []fixture.Op{count, count}) })

	markdown, _ := f.render()

	assert.Regexp(t, `(?s)^# redisatom: nothing needs action.*## Accepted.*applies twice.*\| it is only a statistic \|`+
		`.*## Passed.*/race. \| 2 schedules run.*## Not covered.*ACL denials`, markdown)
}

func TestATestThatFailsAfterItsVerdictNeedsAction(t *testing.T) {
	f := newFolder(t)
	as(t, "TestPinned", func(tb testing.TB) {
		report.Baseline(tb, runLedger(t, ledgerScript, probe.Absent()), verdict.Contract{}, report.Dir(t.TempDir()))
	})
	as(t, "TestOwnCheck", func(tb testing.TB) {
		verdict.Require(tb, runLedger(t, ledgerScript, probe.Absent()), verdict.Contract{})
		tb.Errorf("its own")
	})

	markdown, _ := f.render()

	assert.Contains(t, markdown, "2 cases need action\n\n0 accepted and 0 passed")
	assert.Contains(t, markdown, "`TestPinned`: The baseline does not match")
	assert.Contains(t, markdown, "`TestOwnCheck`: The test failed after this verdict")
}

func TestAScriptsLinesAreMarkedByEachCaseAndByAll(t *testing.T) {
	const src = `redis.call('INCR', KEYS[1])
redis.pcall('HLEN', KEYS[1])
redis.call('LPUSH', KEYS[2], ARGV[1])
redis.call('SET', KEYS[3], 'done')
if ARGV[1] == 'purge' then redis.call('DEL', KEYS[2]) else redis.call('LLEN', KEYS[2]) end
return ARGV[2] + 1`
	f := newFolder(t)
	f.add("TestStops", runLedger(t, src, probe.String("text")))
	f.add("TestGoesOn", runLedger(t, src, probe.Absent()))
	marks := func(section string) (out []string) {
		for _, row := range rows(section)[:6] {
			out = append(out, row[strings.LastIndex(row, "|")+1:])
		}
		return out
	}

	_, page := f.render()

	stops, goesOn := section(t, page, "TestStops</h3>"), section(t, page, "TestGoesOn</h3>")
	assert.Equal(t, []string{"stayed", "swallowed", "failed", "not run", "never reached not run", ""}, marks(stops))
	assert.Equal(t, []string{"stayed", "swallowed", "stayed", "stayed", "never reached ran", "failed"}, marks(goesOn))
	assert.Equal(t, []string{"stayed ×2", "swallowed ×2", "failed stayed", "stayed not run", "never reached not run ran", "failed"},
		marks(section(t, page, `id="script-`)))
	assert.Contains(t, rows(stops)[2], "WRONGTYPE")
	assert.Subset(t, rows(stops), []string{`counter|string "0"|string "1"`, `ledger|string "text"|unchanged`})
}

func TestACallThatAURLServerHidesIsNotCalledNeverReached(t *testing.T) {
	f := newFolder(t)
	fx := fixture.New(t, fixture.URL("redis://"+fixture.New(t).Addr()))
	f.add("TestShared", fx.Run(fixture.Script("redis.call('INCR', KEYS[1])", []string{fx.Key("n")})))

	_, page := f.render()

	assert.Equal(t, []string{"1|redis.call('INCR', KEYS[1])|unseen"}, rows(section(t, page, `id="script-`)))
}

func TestTransactionsFaultsAndResendsAreShown(t *testing.T) {
	f, fx := newFolder(t), fixture.New(t)
	fx.Seed(ledger(probe.String("text")))
	f.add("TestMulti", fx.Run(fixture.Multi(fixture.Cmd{"INCR", "counter"}, fixture.Cmd{"LPUSH", "ledger", "e1"}), fault.Write("SET", "counter", "7")))
	f.add("TestResend", fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) { return rdb.Incr(ctx, "counter").Result() }, fault.LoseReply()))

	_, page := f.render()

	multi := section(t, page, "TestMulti</h3>")
	assert.Contains(t, multi, "Transaction 1: committed with run-time errors")
	assert.Subset(t, rows(multi), []string{"INCR counter|8|", "LPUSH ledger e1|WRONGTYPE Operation against a key holding the wrong kind of value|failed"})
	assert.Regexp(t, `^\|meanwhile: .*counter: string "0" -> "7"`, rows(multi)[0])
	assert.Equal(t, []string{"1|reply lost INCR counter → 9", "2|repeated INCR counter → 10"}, rows(section(t, page, "TestResend</h3>"))[:2])
	assert.Contains(t, visible(page), "fault lose the reply of the first write")
}

func TestAFormat1RecordShowsItsScheduleAndItsMissingOriginal(t *testing.T) {
	f := newFolder(t)
	write(t, filepath.Join(f.dir, "old.record.json"), read(t, "../../internal/record/testdata/format1.record.json"))

	_, page := f.render()

	assert.Subset(t, rows(page), []string{
		"|operation 1|operation 2", `1|GET n → "0"|`, `|meanwhile: its TTL ends (lease: string "me" -> absent)`, "|returned 1|returned 2",
	})
	assert.Regexp(t, `(?m)^2\|\|repeated EVAL`, strings.Join(rows(page), "\n"))
	assert.Contains(t, visible(page), "a correction of run ORIGINAL, which has no record here")
}

func TestACorrectionAndItsOriginalLinkToEachOther(t *testing.T) {
	f, fx := newFolder(t), fixture.New(t)
	fx.Seed(ledger(probe.String("text")))
	original := fx.Run(fixture.Script(ledgerScript, ledgerKeys, "e1"))
	correction := fx.Run(fixture.Multi(fixture.Cmd{"DEL", "ledger"}, fixture.Cmd{"LPUSH", "ledger", "e1"}))
	correction.Corrects = original.ID
	as(t, "TestPlan", func(t testing.TB) {
		verdict.Expect(t, original, verdict.Contract{Plan: &verdict.Plan{
			ApprovedBy: "the ledger's owner", Reason: "the event was real",
			Covers: probe.State{"counter": probe.String("1")}, After: probe.State{"ledger": probe.List("e1")},
		}}, verdict.Reconcile)
		verdict.Require(t, correction, verdict.Contract{})
	})

	markdown, page := f.render()

	assert.Contains(t, section(t, page, `id="case-1"`), `<a href="#case-2">TestPlan (2)</a>`)
	assert.Contains(t, visible(section(t, page, `id="case-1"`)), "approved by the ledger's owner: the event was real")
	assert.Contains(t, section(t, page, `id="case-2"`), `a correction of <a href="#case-1">TestPlan (1)</a>`)
	assert.Contains(t, markdown, "corrects `TestPlan (1)`")
}

func TestUsersBytesStayTextInBothFiles(t *testing.T) {
	f := newFolder(t)
	texts := []string{
		`</td><script>alert(1)</script>`, `"><img src=x onerror=1>`, "a|b\\|c\\\\|d", "`x``y`", "\n# head\r\n| a |",
		"[x](//x) **b** @all :smile: &lt; www.x.y", "\x00\x1b[31m\xff\u202e\u2028", "{{.}} <!--", " ", `\`,
	}
	for _, s := range texts {
		fx := fixture.New(t)
		fx.Seed(probe.State{s: probe.Hash(map[string]string{s: s})})
		src := "--[==[" + s + "]==]\nredis.call('HSET', KEYS[1], 'f', ARGV[1]) redis.call('PUBLISH', ARGV[1], ARGV[1]) return redis.error_reply('ERR ' .. ARGV[1])"
		ev := fx.Run(fixture.Script(src, []string{s}, s), fault.Write("SET", "other"+s, s))
		contract := verdict.Contract{Error: s, Tolerate: []string{s}, Plan: &verdict.Plan{
			ApprovedBy: "x" + s, Reason: "x" + s, Covers: ev.After, Channels: []string{s}, After: ev.After,
		}}
		as(t, "TestFails"+s, func(t testing.TB) { verdict.Assert(t, ev, contract) })
		as(t, "TestKnown"+s, func(t testing.TB) { verdict.Expect(t, ev, contract, verdict.Reconcile) })
	}

	markdown, page := f.render()

	for _, file := range []string{markdown, page} {
		assert.True(t, utf8.ValidString(file))
		assert.Equal(t, -1, strings.IndexFunc(file, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }))
	}
	assert.NotRegexp(t, `<script|<img|<!--|<link|src="|url\(|href="[^#]`, page)
	assert.Contains(t, visible(page), "--[==[</td><script>alert(1)</script>]==]")
	entries := slices.DeleteFunc(strings.Split(markdown, "\n"), func(line string) bool { return !strings.Contains(line, "Test") })
	require.Len(t, entries, 2*len(texts))
	for _, entry := range entries {
		if strings.HasPrefix(entry, "|") {
			assert.Equal(t, 4, strings.Count(entry, "|")-strings.Count(entry, `\|`), entry)
			assert.NotContains(t, entry, `\\|`)
		}
		assert.Regexp(t, `^[A-Za-z0-9 |.,;:()"'-]*$`, strings.ReplaceAll(outsideCode(entry), "**RECONCILE**", ""), entry)
	}
}

// outsideCode drops code spans as CommonMark finds them: between two equal runs of backticks.
func outsideCode(row string) (out string) {
	open := ""
	for _, token := range regexp.MustCompile("`+|[^`]+").FindAllString(row, -1) {
		switch {
		case token == open:
			open = ""
		case open != "":
		case token[0] == '`':
			open = token
		default:
			out += token
		}
	}
	return out + open
}

func TestALargeCaseFoldsAroundItsFailure(t *testing.T) {
	f := newFolder(t)
	var cmds []fixture.Cmd
	for i := range 2000 {
		cmds = append(cmds, fixture.Cmd{"SET", fmt.Sprint("k", i), strings.Repeat("v", 300)})
	}
	src := strings.Repeat("redis.call('INCR', 'n')\n", 300) + "redis.call('LLEN', 'n')\n" + strings.Repeat("-- more\n", 300)
	cmds[1500] = fixture.Cmd{"EVAL", src, 0}
	f.add("TestLarge", runOn(t, nil, fixture.Multi(cmds...)))

	markdown, page := f.render()

	large := section(t, page, "TestLarge</h3>")
	assert.Less(t, len(markdown), 2000)
	assert.Less(t, len(large), 60_000)
	assert.Regexp(t, `(?s)301\|redis.call\('LLEN', 'n'\) WRONGTYPE.*\n1502\|failed EVAL.*\nEVAL [^\n]*\|failed`, strings.Join(rows(large), "\n"))
	assert.Contains(t, large, "… 1960 more")
}

func TestManyRecordsFoldTheMarkdownAndKeepEveryRowOfThePage(t *testing.T) {
	f := newFolder(t)
	saveCopies(t, f.dir, 3000, runLedger(t, ledgerScript, probe.Absent()))
	f.add("TestZ", runLedger(t, ledgerScript, probe.String("text")))

	markdown, page := f.render()

	assert.Less(t, len(markdown), 65_536)
	assert.Contains(t, strings.Split(markdown, "\n")[6], "TestZ")
	assert.Contains(t, markdown, fmt.Sprintf("lists %d more", 3000-strings.Count(markdown, "| `Test")))
	assert.Equal(t, 3001, strings.Count(page, `<tr id="row-`))
	assert.Equal(t, 500, strings.Count(page, `id="case-`))
}

func saveCopies(t testing.TB, dir string, n int, ev *probe.Evidence) {
	ev.Explain()
	for i := range n {
		require.NoError(t, record.Save(dir, record.Record{
			Test: fmt.Sprint("TestCopy/", i), Evidence: ev, Verdict: record.Verdict{Kind: "ACCEPT", Effect: "complete", Retained: ev.Retained()},
		}))
	}
}

func TestRenderWritesNothingFromNoRecordOrABadOne(t *testing.T) {
	f := newFolder(t)
	assert.ErrorContains(t, report.Render(filepath.Join(f.dir, "none")), "no folder of records")
	assert.ErrorContains(t, report.Render(f.dir), "holds no records")

	f.add("TestGood", runLedger(t, ledgerScript, probe.Absent()))
	require.NoError(t, os.Mkdir(filepath.Join(f.dir, "sub"), 0o700))
	bad := filepath.Join(f.dir, "sub", "bad.record.json")
	write(t, bad, `{"Format": 1, "Verd`)
	assert.ErrorContains(t, report.Render(f.dir), bad+" is damaged")
	write(t, bad, `{"Format": 2}`)
	assert.ErrorContains(t, report.Render(f.dir), "upgrade redisatom")
	assert.NoFileExists(t, filepath.Join(f.dir, "report.md"))
}

func TestTheCommandRendersWithNoServerAndNoTestcontainers(t *testing.T) {
	f := newFolder(t)
	program := filepath.Join(t.TempDir(), "report.exe")
	out, err := exec.Command("go", "build", "-o", program, "./cmd/redisatom-report").CombinedOutput()
	require.NoError(t, err, "%s", out)
	run := func(args ...string) (string, int) {
		cmd := exec.Command(program, args...)
		cmd.Env = []string{"PATH="}
		out, _ := cmd.CombinedOutput()
		return string(out), cmd.ProcessState.ExitCode()
	}

	text, code := run()
	assert.Equal(t, 2, code)
	assert.Contains(t, text, "usage: redisatom-report DIR")
	text, code = run(f.dir)
	assert.Equal(t, 1, code)
	assert.Contains(t, text, "holds no records")
	f.add("TestA", runLedger(t, ledgerScript, probe.Absent()))
	text, code = run(f.dir)
	assert.Equal(t, 0, code)
	assert.Contains(t, read(t, strings.Split(text, "\n")[1]), "TestA")

	deps, err := exec.Command("go", "list", "-deps", "./cmd/redisatom-report").Output()
	require.NoError(t, err)
	assert.NotRegexp(t, "testcontainers|moby|internal/server", string(deps))
}

func BenchmarkRender(b *testing.B) {
	for _, size := range []struct{ records, keys int }{{500, 0}, {5000, 0}, {1, 10_000}, {1, 100_000}} {
		b.Run(fmt.Sprintf("records=%d/keys=%d", size.records, size.keys), func(b *testing.B) {
			fx, dir, state := fixture.New(b), b.TempDir(), probe.State{}
			for i := range size.keys {
				state[fmt.Sprint("key:", i)] = probe.Hash(map[string]string{"f": "v"})
			}
			fx.Seed(state)
			saveCopies(b, dir, size.records, fx.Run(fixture.Script(ledgerScript, ledgerKeys, "e1")))
			for b.Loop() {
				require.NoError(b, report.Render(dir))
			}
		})
	}
}
