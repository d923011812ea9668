package verdict

import (
	"fmt"
	"testing"

	"github.com/redisatom/redisatom/internal/record"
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
	_, passed := check(t, Accept, nil, func() Verdict { return Classify(ev, c) }, msgAndArgs)
	return passed
}

// Expect is Require for any Kind, to pin a known failure. It returns the
// verdict. Evidence that cannot be trusted, as after a panic, fails whatever is wanted.
func Expect(t testing.TB, ev *probe.Evidence, c Contract, want Kind, msgAndArgs ...any) Verdict {
	t.Helper()
	v, passed := check(t, want, nil, func() Verdict { return Classify(ev, c) }, msgAndArgs)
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
	if _, passed := check(t, Accept, first, func() Verdict { return ClassifyRetry(first, second) }, msgAndArgs); !passed {
		t.FailNow()
	}
}

func check(t testing.TB, want Kind, earlier *probe.Evidence, classify func() Verdict, msgAndArgs []any) (Verdict, bool) {
	t.Helper()
	v := classify()
	passed := v.Kind == want && v.Err == nil && !v.Untrusted
	if v.Kind != Accept || !passed || record.Dir() != "" {
		v.Evidence.Explain()
		v = classify() // its words can now name lines
	}
	if !passed {
		failure := v.String()
		if want != Accept {
			failure = fmt.Sprintf("want %v, got %s", want, failure)
		}
		t.Errorf("%s\n%s", message(msgAndArgs), failure)
	}
	judged{v, want, earlier}.record(t)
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
