package verdict

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/probe"
)

// facts is what the table's rows ask about.
type facts struct {
	ev       *probe.Evidence
	contract Contract

	told      *probe.Error // nil for success
	retained  []probe.Change
	failures  []failure // that nothing handled
	tolerated []string  // the codes that Tolerate took out of failures
	repeated  *probe.Step
	misled    string   // how a resend's reply differed, if the caller may have acted on it
	offAfter  []string // how the state differs from the contract's After
	invariant string
}

// failure is a command that failed, or a write that never reached the server.
type failure struct {
	step      int // -1 when unknown
	err       probe.Error
	swallowed bool
	cut       bool
}

func gather(ev *probe.Evidence, c Contract) *facts {
	f := &facts{ev: ev, contract: c, told: cmp.Or(ev.Error, probe.ErrorOf(ev.Err))}
	if ev.After == nil {
		return f
	}
	f.retained = ev.Retained()
	f.findFailures()
	f.findResends()
	f.compareAfter()
	if c.Invariant != nil {
		f.invariant = "held"
		if err := c.Invariant(ev.After); err != nil {
			f.invariant = "the invariant broke: " + err.Error()
		}
	}
	return f
}

func (f *facts) findFailures() {
	steps := f.ev.Steps
	// What ran later may have made up for a step.
	lastRun, lastSent := map[string]int{}, map[int]int{}
	identity := func(s probe.Step) string {
		return cmp.Or(s.Script, s.Name()) + "\x00" + strings.Join(s.Keys, "\x00")
	}
	for i, step := range steps {
		if step.Outcome != "" && step.Runs > 0 && !isCold(step) {
			lastRun[identity(step)] = i
		}
		if step.Resend {
			lastSent[step.First] = i
		}
	}
	add := func(found failure) {
		if !slices.Contains(f.contract.Tolerate, found.err.Code) || found.cut {
			f.failures = append(f.failures, found)
		} else if !slices.Contains(f.tolerated, found.err.Code) {
			f.tolerated = append(f.tolerated, found.err.Code)
		}
	}
	for i, step := range steps {
		if step.Handshake || len(step.Errors) == 0 && step.Delivery != probe.NotSent {
			continue
		}
		first := i
		if step.Resend {
			first = step.First
		}
		wrote := slices.ContainsFunc(step.Calls, func(c probe.Call) bool { return c.Write && c.Outcome != probe.Failed && c.Outcome != probe.NotRun })
		switch madeUp := lastRun[identity(step)] > i; {
		case step.Delivery == probe.NotSent:
			if !madeUp && (step.Write || step.Name() == "MULTI") {
				add(failure{step: i, cut: true})
			}
		case isCold(step) && !step.Queued && (madeUp || sentLater(steps[i+1:], step.Script)):
		case lastSent[first] > i && !step.Queued && !wrote && (step.Script == "" || !f.ev.Server.Shared):
		default:
			for _, err := range step.Errors {
				add(failure{step: i, err: err})
			}
		}
	}
	for _, err := range f.ev.Swallowed {
		add(failure{step: slices.IndexFunc(steps, func(s probe.Step) bool { return callOf(s, err) != nil }), err: err, swallowed: true})
	}
}

func isCold(step probe.Step) bool {
	return len(step.Errors) == 1 && step.Errors[0].Code == "NOSCRIPT" && strings.HasPrefix(step.Errors[0].Message, "No matching script")
}

func sentLater(steps []probe.Step, script string) bool {
	return slices.ContainsFunc(steps, func(s probe.Step) bool { return s.Script == script && !isCold(s) })
}

// callOf finds the call of a script that failed with err.
func callOf(step probe.Step, err probe.Error) *probe.Call {
	for i, call := range step.Calls {
		if call.Error != nil && call.Error.Message == err.Message && (err.Line == 0 || err.Line == call.Line) {
			return &step.Calls[i]
		}
	}
	return nil
}

func (f *facts) findResends() {
	got := result.Of(f.ev.Result, f.ev.Err)
	silent := f.ev.Result == nil && f.ev.Err == nil || result.Equal(true, got)
	for i, step := range f.ev.Steps {
		if step.Repeated && f.repeated == nil {
			f.repeated = &f.ev.Steps[i]
		}
		if !step.Resend || !step.Write || step.Delivery != probe.Answered || step.Outcome == "" {
			continue
		}
		first := f.ev.Steps[step.First]
		if first.Delivery != probe.ReplyLost || first.Outcome == "" || first.Outcome == step.Outcome || len(first.Errors) > 0 || isCold(step) {
			continue
		}
		if f.told != nil || !silent && !result.Equal(first.Outcome.Value(), got) {
			f.misled = fmt.Sprintf("%v answered %v, that reply was lost, and its resend answered %v", first, first.Outcome, step.Outcome)
		}
	}
}

func (f *facts) compareAfter() {
	want := f.contract.After
	if want == nil {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if got := f.ev.After[key]; !want[key].Equal(got) {
			f.offAfter = append(f.offAfter, fmt.Sprintf("%s is %v, not %v", keyspace.Label(key), got, want[key]))
		}
	}
	for _, c := range f.retained {
		if _, declared := want[c.Key]; !declared {
			f.offAfter = append(f.offAfter, "After leaves out "+c.String())
		}
	}
}

func (f *facts) doubts() []string {
	doubts := slices.Clone(f.ev.Doubts)
	switch {
	case len(doubts) > 0:
	case len(f.ev.Steps) == 0:
		doubts = append(doubts, "no request crossed the tap")
	case f.ev.After == nil:
		doubts = append(doubts, "it has no state after the operation")
	}
	for _, failed := range f.failures {
		if failed.swallowed && f.ev.Server.Shared {
			doubts = append(doubts, fmt.Sprintf("the server counted a %s error that no client of the test was sent: "+
				"a pcall swallowed it, or it was another client's", failed.err.Code))
		}
	}
	return doubts
}

func (f *facts) stayed() bool    { return len(f.retained) > 0 || len(f.ev.Published) > 0 }
func (f *facts) uncertain() bool { return f.told != nil && f.told.Connection }
func (f *facts) troubled() bool  { return len(f.failures) > 0 || f.told != nil || f.repeated != nil }

func (f *facts) matchesAfter() bool { return f.contract.After != nil && len(f.offAfter) == 0 }

// excusedByAfter reports whether the contract allows all that stayed. It says nothing of messages.
func (f *facts) excusedByAfter() bool {
	return f.matchesAfter() && len(f.ev.Published) == 0 && !f.uncertain()
}

func (f *facts) effect() Effect {
	cutRead := slices.ContainsFunc(f.ev.Steps, func(s probe.Step) bool {
		return s.Delivery == probe.NotSent && !s.Handshake && s.Name() != "UNWATCH"
	})
	switch {
	case !f.stayed():
		return None
	case f.repeated != nil:
		return Repeated
	case len(f.failures) > 0:
		return Partial
	case f.told == nil, f.misled != "", f.uncertain() && f.matchesAfter():
		return Complete
	case !f.uncertain(), f.contract.After != nil:
		return Partial
	case cutRead: // more writes may have been meant to follow
		return Unknown
	}
	return Complete
}
