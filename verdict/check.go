package verdict

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/probe"
)

// Require stops the test, with the failure text, unless the verdict is Accept.
// As in testify, msgAndArgs is a message, or a format and its arguments.
func Require(t testing.TB, ev *probe.Evidence, c Contract, msgAndArgs ...any) {
	t.Helper()
	if !Assert(t, ev, c, msgAndArgs...) {
		t.FailNow()
	}
}

// Assert is Require that lets the test go on, and reports whether it passed.
func Assert(t testing.TB, ev *probe.Evidence, c Contract, msgAndArgs ...any) bool {
	t.Helper()
	_, passed := check(t, Accept, func() Verdict { return Classify(ev, c) }, msgAndArgs)
	return passed
}

// Expect is Require for any Kind, to pin a known failure. It returns the
// verdict. Evidence that cannot be trusted is Hold too, so check the Effect.
func Expect(t testing.TB, ev *probe.Evidence, c Contract, want Kind, msgAndArgs ...any) Verdict {
	t.Helper()
	v, passed := check(t, want, func() Verdict { return Classify(ev, c) }, msgAndArgs)
	if !passed {
		t.FailNow()
	}
	return v
}

// RequireIdempotent stops the test if a second attempt added an effect, as in
//
//	verdict.RequireIdempotent(t, fx.Run(op), fx.Run(op))
func RequireIdempotent(t testing.TB, first, second *probe.Evidence, msgAndArgs ...any) {
	t.Helper()
	if _, passed := check(t, Accept, func() Verdict { return ClassifyRetry(first, second) }, msgAndArgs); !passed {
		t.FailNow()
	}
}

func check(t testing.TB, want Kind, classify func() Verdict, msgAndArgs []any) (Verdict, bool) {
	t.Helper()
	v := classify()
	passed := v.Kind == want && v.Err == nil
	if v.Kind != Accept || !passed || record.Dir() != "" {
		v.evidence.Explain()
		v = classify() // its words can now name lines
	}
	if !passed {
		failure := v.String()
		if want != Accept {
			failure = fmt.Sprintf("want %v, got %s", want, failure)
		}
		t.Errorf("%s\n%s", message(msgAndArgs), failure)
	}
	v.Record(t)
	return v, passed
}

func message(msgAndArgs []any) string {
	if len(msgAndArgs) > 1 {
		if format, isFormat := msgAndArgs[0].(string); isFormat {
			return fmt.Sprintf(format, msgAndArgs[1:]...)
		}
	}
	return fmt.Sprint(msgAndArgs...)
}

var recorded atomic.Int64

// Record saves the verdict with all that it rests on: into the folder that
// REDISATOM_REPORT names, and for a test that has failed into t.ArtifactDir().
// Require, Assert and Expect call it.
func (v Verdict) Record(t testing.TB) {
	t.Helper()
	var dirs []string
	if dir := record.Dir(); dir != "" {
		dirs = append(dirs, dir)
	}
	if t.Failed() {
		dirs = append(dirs, t.ArtifactDir())
	}
	if len(dirs) == 0 || v.evidence == nil {
		return
	}
	ev, c := v.evidence, v.contract
	ev.Explain()
	r := record.Record{
		Test: t.Name(), Order: recorded.Add(1), Evidence: ev, Result: result.Render(result.Of(ev.Result, ev.Err)),
		Verdict: record.Verdict{
			Kind: v.Kind.String(), Effect: v.Effect.String(), Reason: v.Reason, Owner: v.Owner, Next: v.Next,
			Replay: v.Replay, Notes: v.Notes, Retained: v.Retained,
		},
		Contract: record.Contract{
			Error: c.Error, After: c.After, Invariant: v.invariant, Tolerate: c.Tolerate,
			MaxAttempts: c.MaxAttempts, Plan: (*record.Plan)(c.Plan),
		},
	}
	if _, r.Package = record.Location(); c.Result != nil {
		r.Contract.Result = result.Render(c.Result)
	}
	if ev.Err != nil {
		r.Err = ev.Err.Error()
	}
	for _, dir := range dirs {
		if err := record.Save(dir, r); err != nil {
			t.Errorf("verdict: the record was not saved: %v", err)
		}
	}
}
