package record_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

func reportDir(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("REDISATOM_REPORT", dir)
	return dir
}

func TestAWholeTestRunLeavesARecordACaseAndFailuresLeaveArtifacts(t *testing.T) {
	dir, artifacts := reportDir(t), t.TempDir()

	out, _ := exec.Command("go", "test", "-count=1", "-vet=off", "-artifacts", "-outputdir", artifacts,
		"./testdata/suite/first", "./testdata/suite/second").CombinedOutput()

	var want, wantKept, got, kept []string
	for _, pkg := range []string{"first", "second"} {
		name := "./internal/record/testdata/suite/" + pkg + " TestSuite/"
		wantKept = append(wantKept, name+"fails REPAIR", name+"fails-later ACCEPT"+record.FailedLater)
		want = append(want, name+"a:b ACCEPT", name+"A/B ACCEPT", name+"A/B ACCEPT", name+"fails-later ACCEPT")
	}
	describe := func(r record.Record) string { return r.Package + " " + r.Test + " " + r.Verdict.Kind + r.Failure }
	for _, r := range loadAll(t, dir) {
		got = append(got, describe(r))
	}
	require.NoError(t, filepath.WalkDir(artifacts, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, record.Suffix) {
			r, loadErr := record.Load(path)
			kept, err = append(kept, describe(r)), loadErr
		}
		return err
	}))
	assert.ElementsMatch(t, append(want, wantKept...), got, "%s", out)
	assert.ElementsMatch(t, wantKept, kept)
}

func TestARelativeFolderStartsAtTheModulesRoot(t *testing.T) {
	t.Setenv("REDISATOM_REPORT", "out")
	want, err := filepath.Abs("../../out")
	require.NoError(t, err)
	t.Chdir(t.TempDir())

	assert.Equal(t, want, record.Dir())
}

func TestARunJudgedAlikeTwiceIsSavedOnceAndNeverReplaced(t *testing.T) {
	dir := reportDir(t)
	ev := fixture.New(t).Run(fixture.Multi(fixture.Cmd{"INCR", "n"}))
	verdict.Require(t, ev, verdict.Contract{})
	first := loadAll(t, dir)

	verdict.Classify(ev, verdict.Contract{}).Record(t)
	assert.Equal(t, first, loadAll(t, dir))

	verdict.Expect(t, ev, verdict.Contract{Result: 7}, verdict.Repair)
	assert.Len(t, loadAll(t, dir), 2)
	assert.Contains(t, loadAll(t, dir), first[0])
}

func TestARecordThatCannotBeSavedFailsTheTest(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	t.Setenv("REDISATOM_REPORT", file)
	ev := fixture.New(t).Run(fixture.Multi(fixture.Cmd{"INCR", "n"}))

	spy := testkit.Watch(t, func(t testing.TB) { verdict.Require(t, ev, verdict.Contract{}) })

	assert.Contains(t, spy.Text(), "the record was not saved")
}

func TestARetrysRecordHoldsBothAttempts(t *testing.T) {
	dir, fx, op := reportDir(t), fixture.New(t), fixture.Multi(fixture.Cmd{"SADD", "seen", "e1"})
	first, second := fx.Run(op), fx.Run(op)

	verdict.RequireIdempotent(t, first, second)

	r := loadAll(t, dir)[0]
	assert.Equal(t, []string{first.ID, second.ID}, []string{r.Earlier.ID, r.Evidence.ID})
	assert.Equal(t, verdict.Accept, verdict.ClassifyRetry(r.Earlier, r.Evidence).Kind)
}

func TestAReconciliationIsJudgedAlikeFromItsRecordAlone(t *testing.T) {
	const src = "redis.call('INCR', KEYS[1]) redis.call('PUBLISH', 'news', 'e1') redis.call('LPUSH', KEYS[2], 'e1')"
	plan := func(change func(*verdict.Plan)) *verdict.Plan {
		p := &verdict.Plan{
			ApprovedBy: "the data owner", Reason: "the event was real", Channels: []string{"news"},
			Covers: probe.State{"n": probe.String("1")}, After: probe.State{"ledger": probe.List("e1")},
		}
		change(p)
		return p
	}
	for name, c := range map[string]struct {
		plan   *verdict.Plan
		faults []fault.Fault
		kind   string
		reason string
	}{
		"covered":           {plan(func(*verdict.Plan) {}), nil, "RECONCILE", "a plan covers that"},
		"no plan":           {nil, nil, "HOLD", "2 writes stayed"},
		"another value":     {plan(func(p *verdict.Plan) { p.Covers["n"] = probe.String("2") }), nil, "HOLD", "does not cover n"},
		"another channel":   {plan(func(p *verdict.Plan) { p.Channels = nil }), nil, "HOLD", "does not cover the message on news"},
		"a repeat":          {plan(func(*verdict.Plan) {}), []fault.Fault{fault.LoseReply()}, "HOLD", `does not cover n as string "2"`},
		"doubtful evidence": {plan(func(*verdict.Plan) {}), []fault.Fault{fault.Cut().On("GET")}, "HOLD", "cannot be trusted"},
		"no approver":       {plan(func(p *verdict.Plan) { p.ApprovedBy = " " }), nil, "HOLD", "no approver"},
		"no reason":         {plan(func(p *verdict.Plan) { p.Reason = "" }), nil, "HOLD", "no reason"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := reportDir(t)
			testkit.Watch(t, func(t testing.TB) {
				fx := fixture.New(t)
				fx.Seed(probe.State{"ledger": probe.String("text")})
				verdict.Assert(t, fx.Run(fixture.Script(src, []string{"n", "ledger"}), c.faults...), verdict.Contract{Plan: c.plan})
			})

			r := loadAll(t, dir)[0]
			assert.Equal(t, c.kind, r.Verdict.Kind)
			assert.Contains(t, r.Verdict.Reason, c.reason)
			again := verdict.Classify(r.Evidence, verdict.Contract{Plan: (*verdict.Plan)(r.Contract.Plan)})
			assert.Equal(t, r.Verdict, record.Verdict{
				Kind: again.Kind.String(), Effect: again.Effect.String(), Reason: again.Reason,
				Owner: again.Owner, Next: again.Next, Fix: again.Fix, Notes: again.Notes, Retained: again.Retained,
			})
		})
	}
}
