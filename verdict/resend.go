package verdict

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

func (f *facts) findResends() {
	for i, step := range f.ev.Steps {
		if step.Repeated && f.repeated == nil {
			f.repeated = &f.ev.Steps[i]
		}
		if f.unresolved == nil && f.wroteOnBlindly(i) {
			f.unresolved = &f.ev.Steps[i]
		}
		if got := result.Of(f.ev.Result, f.ev.Err); f.told == nil && got != nil && f.neverLearnt(i) && result.Refusing(got) {
			f.misled = fmt.Sprintf("%v ran, its reply was lost, and the operation returned %s", step, result.Short(got))
		}
		if !step.Resend || !step.Write || step.Delivery != probe.Answered || step.Outcome == "" || status.Uncached(step) {
			continue
		}
		first := f.ev.Steps[step.First]
		if first.Outcome != "" && first.Outcome != step.Outcome && len(resp.Reply(first.Outcome).Errors()) == 0 && f.misleads(first, i) {
			f.misled = fmt.Sprintf("%v answered %v, that reply was lost, and its resend answered %v", first, first.Outcome, step.Outcome)
		}
	}
}

// firstLost is the first request whose reply was lost, if there is one.
func (f *facts) firstLost() (step probe.Step) {
	if at := slices.IndexFunc(f.ev.Steps, func(s probe.Step) bool { return s.Delivery == probe.ReplyLost }); at >= 0 {
		step = f.ev.Steps[at]
	}
	return step
}

// wroteOnBlindly reports a write that ran, whose reply was lost, that was never sent again, and that other writes followed.
func (f *facts) wroteOnBlindly(i int) bool {
	lost, wrote := f.ev.Steps[i], false
	if lost.Delivery != probe.ReplyLost || !lost.Write || lost.Queued || lost.Runs != 1 || lost.Resend || !status.Ran(lost) {
		return false
	}
	for _, later := range f.ev.Steps[i+1:] {
		if later.Resend && later.First == i {
			return false
		}
		wrote = wrote || later.Op == lost.Op && later.Conn != lost.Conn && later.Write && !later.Resend && status.Ran(later)
	}
	return wrote
}

// neverLearnt reports a write that stayed, whose reply was lost, and after which the operation asked nothing.
func (f *facts) neverLearnt(i int) bool {
	step := f.ev.Steps[i]
	return step.Delivery == probe.ReplyLost && step.Write && !step.Queued && step.Outcome != "" && len(f.retained) > 0 &&
		!slices.ContainsFunc(f.ev.Steps[i+1:], func(later probe.Step) bool { return later.Delivery == probe.Answered && len(later.Keys) > 0 })
}

// misleads reports whether the caller may have acted on a resend's other answer.
// One run cannot prove it, so Contract.Result has the last word.
func (f *facts) misleads(first probe.Step, resend int) bool {
	step, got := f.ev.Steps[resend], result.Of(f.ev.Result, f.ev.Err)
	was, now := resp.Reply(first.Outcome), resp.Reply(step.Outcome)
	silent := f.ev.Result == nil && f.ev.Err == nil
	echoes := func(answer any) bool { return result.Equal(step.Outcome.Value(), answer) }
	answers, _ := got.([]any)
	switch {
	case f.told != nil:
		return true
	case !silent && result.Equal(first.Outcome.Value(), got):
		return false
	case (was.Kind() == '$' && !was.IsNil() || was.Len() > 0) && (now.IsNil() || now.IsAggregate() && now.Len() == 0):
		return !f.matchesAfter() // it took data, which nobody received
	case result.Equal(true, got):
		return false
	case !silent && (result.Refusing(got) || echoes(got) || slices.ContainsFunc(answers, echoes)):
		return true
	case f.wentOn(resend), slices.ContainsFunc(step.Args, func(arg string) bool { return result.Equal(arg, got) }): // it returns what it sent
		return false
	case silent: // it stopped at a no, as code does that skips a duplicate
		return !f.matchesAfter() && (now.IsNil() || strings.HasSuffix(step.Name(), "NX"))
	}
	return step.Name() != "HSET" // whose count of new fields decides nothing
}

// wentOn reports whether the operation, having read a step's reply, wrote more or checked its key.
func (f *facts) wentOn(after int) bool {
	step := f.ev.Steps[after]
	return slices.ContainsFunc(f.ev.Steps[after+1:], func(s probe.Step) bool {
		return !s.Resend && (s.Write || slices.ContainsFunc(s.Keys, func(key string) bool { return slices.Contains(step.Keys, key) }))
	})
}
