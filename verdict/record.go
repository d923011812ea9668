package verdict

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/probe"
)

// Record saves the verdict with all that it rests on: into the folder that
// REDISATOM_REPORT names, and for a test that has failed into t.ArtifactDir().
// A test that fails later leaves its last record there. Require, Assert and
// Expect call it.
func (v Verdict) Record(t testing.TB) {
	t.Helper()
	judged{Verdict: v}.record(t)
}

// judged is a verdict with what a test knew of it.
type judged struct {
	Verdict
	want    Kind            // 0 when the test asked for none
	earlier *probe.Evidence // the first attempt, for a retry
}

var (
	saved atomic.Int64
	// latest holds, by name, the last verdict of each running test that has not
	// failed. Holding them all would keep every state of a long test alive.
	latest sync.Map
)

func (j judged) record(t testing.TB) {
	t.Helper()
	if j.Evidence == nil {
		return
	}
	if dir := record.Dir(); dir != "" {
		j.save(t, dir)
	}
	if t.Failed() {
		latest.Delete(t.Name())
		j.save(t, t.ArtifactDir())
	} else if _, held := latest.Swap(t.Name(), j); !held {
		t.Cleanup(func() { saveIfFailed(t) })
	}
}

// saveIfFailed keeps a report from showing only ACCEPT for a test that failed later.
func saveIfFailed(t testing.TB) {
	last, _ := latest.LoadAndDelete(t.Name())
	if last == nil || !t.Failed() {
		return
	}
	failed := record.Test{TB: t, About: record.About{Failure: record.FailedLater}}
	last.(judged).save(failed, t.ArtifactDir())
	if dir := record.Dir(); dir != "" {
		last.(judged).save(failed, dir)
	}
}

func (j judged) save(t testing.TB, dir string) {
	t.Helper()
	ev, c := j.Evidence, j.contract
	ev.Explain()
	r := record.Record{
		Test: t.Name(), Order: saved.Add(1), Evidence: ev, Result: result.Render(result.Of(ev.Result, ev.Err)),
		Verdict: record.Verdict{
			Kind: j.Kind.String(), Effect: j.Effect.String(), Reason: j.Reason, Owner: j.Owner, Next: j.Next,
			Fix: j.Fix, Damaged: j.Damaged, Replay: j.Replay, Notes: j.Notes, Retained: j.Retained,
		},
		Contract: record.Contract{
			Error: c.Error, After: c.After, Ignore: c.Ignore, Invariant: j.invariant, Tolerate: c.Tolerate,
			MaxAttempts: c.MaxAttempts, Plan: (*record.Plan)(c.Plan),
		},
	}
	_, r.Package = record.Location()
	if test, saysMore := t.(record.Test); saysMore {
		r.About, r.Test = test.About, strings.TrimSuffix(r.Test+"/"+test.Subtest, "/")
	}
	if c.Result != nil {
		r.Contract.Result = result.Render(c.Result)
	}
	if ev.Err != nil {
		r.Err = ev.Err.Error()
	}
	if j.want != 0 {
		r.Expected = j.want.String()
	}
	if j.earlier != nil && j.earlier != ev {
		j.earlier.Explain()
		r.Earlier = j.earlier
	}
	if err := record.Save(dir, r); err != nil {
		t.Errorf("verdict: the record was not saved: %v", err)
	}
}
