package oracle

import (
	"fmt"
	"maps"
	"slices"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// Fault is what the judge knows of the fault in a run.
type Fault struct {
	Class string // with which its subtest's name begins
	// Spoils is set when it changes what the right outcome is, so that the healthy run is no reference.
	Spoils  bool
	Key     string // that it acted on, if any
	Expired bool   // the key expired
	Typed   bool   // the key has the wrong type for a command that cares
	Broken  string // how a rule of the test's broke through the operation
}

// Faults judges the runs of one operation under a fault.
type Faults struct {
	Judge
	Healthy *Healthy
	Table   command.Table
	// FillsCache reports whether the operation's writes are a cache fill, which may be lost.
	FillsCache func() bool
	// Down gives what the operation does when none of its requests gets through, or nil.
	Down func() *outcome.Pattern
	// Cold gives what it does when its best-effort keys are missing, or nil.
	Cold func() *outcome.Pattern
}

// trial is a run under a fault, beside the healthy runs.
type trial struct {
	Faults
	*outcome.Outcome
	fault      Fault
	result     evidence.Result
	failure    *Site          // the first command that failed
	effects    []probe.Change // without what heals by itself, or is best-effort
	stayed     []string       // their keys, and the channels that it published on
	difference outcome.Difference
	sameResult bool
}

// Harms lists what is wrong with a run.
func (j Faults) Harms(o *outcome.Outcome, fault Fault) []Harm {
	if len(o.Evidence.Doubts) > 0 {
		return []Harm{Distrust(fault.Class, o.Evidence)}
	}
	return append(withRule(j.newTrial(o, fault).named(), fault), dirty(o)...)
}

// named is harms with whole IDs. To name the call that failed in a script takes a trace.
func (t trial) named() []Harm {
	harms := t.harms()
	if !slices.ContainsFunc(harms, func(h Harm) bool { return h.Line > 0 }) {
		return harms
	}
	t.Evidence.Explain()
	t.failure = t.firstFailure(t.Evidence)
	return t.harms()
}

// withRule adds a broken rule to the first harm, or makes it one of its own.
func withRule(harms []Harm, fault Fault) []Harm {
	switch {
	case fault.Broken == "":
	case len(harms) == 0:
		return []Harm{brokenRule(fault.Class, fault.Broken)}
	default:
		harms[0].alsoBreaks(fault.Broken)
	}
	return harms
}

func (t trial) harms() (harms []Harm) {
	judge := t.againstHealthy
	if t.fault.Spoils {
		judge = t.withoutReference
	} else if t.fault.Class == NoFault {
		judge = t.refusalWithEffect
	}
	if loss := status.LossOf(t.Evidence); loss != nil {
		judge = func() *Harm { return t.afterFailover(loss) }
	}
	lost := t.lostTTL()
	if h := judge(); h != nil && (h.Class != Partial || lost == nil || !t.lacksOnlyTTLs(lost[0].Keys)) {
		if t.fault.Class == "lag" {
			t.staleRead(h)
		}
		harms = append(harms, *h)
	}
	return append(harms, lost...)
}

// lacksOnlyTTLs reports whether a run has made all of the healthy run's writes, but for the TTLs of some keys.
func (t trial) lacksOnlyTTLs(keys []string) bool {
	writes := func(o *outcome.Outcome) map[write]int {
		return t.writes(o, 0, func(u outcome.Use) bool { return u.Wrote() && !command.Has(u.Name, command.SetsTTL) })
	}
	elsewhere := slices.ContainsFunc(t.difference.Keys, func(key string) bool { return !slices.Contains(keys, key) })
	return !elsewhere && maps.Equal(writes(t.Outcome), writes(t.Healthy.Sample()))
}

// NoFault is the Class of a healthy run that is judged for itself.
const NoFault = "no-fault"

func (j Faults) newTrial(o *outcome.Outcome, fault Fault) trial {
	t := trial{Faults: j, Outcome: o, fault: fault, result: o.Results[0], failure: j.firstFailure(o.Evidence)}
	excused := map[string]bool{}
	for _, c := range o.Changes {
		label := j.Labels.Of(c.Key)
		if j.Healthy.isLock(label, c) || isTakenBack(o, c) || c.Key == fault.Key && c.TTLOnly() && c.After.TTL() > 0 {
			excused[c.Key] = !j.Healthy.keys[label].changed
		} else if !j.isBestEffort(c.Key) {
			t.effects, t.stayed = append(t.effects, c), append(t.stayed, c.Key)
		}
	}
	for _, m := range o.Evidence.Published {
		if !j.isBestEffort(m.Channel) {
			t.stayed = append(t.stayed, outcome.ChannelName(m.Channel))
		}
	}
	t.difference = j.Healthy.Compare(o, nil)
	t.difference.Keys = slices.DeleteFunc(t.difference.Keys, func(key string) bool {
		return excused[key] || j.isBestEffort(key) || fault.Expired && j.Labels.Of(key) == j.Labels.Of(fault.Key)
	})
	t.sameResult = len(t.difference.Results) == 0 || j.Healthy.SameResult(o, 0) && (!t.complete() || len(j.BestEffort) > 0)
	// A TTL that is renewed to what it began with leaves no change, but success says that it was renewed.
	if !fault.Spoils && !t.result.Failed() && t.sameResult && t.complete() {
		t.difference.Keys = slices.DeleteFunc(j.Healthy.notRenewed(j.Labels, o), j.isBestEffort)
	}
	return t
}

func (t trial) complete() bool  { return len(t.difference.Keys) == 0 }
func (t trial) hasEffect() bool { return len(t.stayed) > 0 }
func (t trial) value() any      { return result.Of(t.result.Value, t.result.Err) }

// againstHealthy judges a fault that leaves the right outcome what it was: all
// of the healthy run's work or none of it, and a caller who is not told otherwise.
func (t trial) againstHealthy() *Harm {
	repeat, resent := t.repeated(), answeredAnew(t.Evidence.Steps)
	switch {
	case repeat >= 0 && t.repeatsIrregularKey():
		return t.unproven(t.difference.Irregular)
	case !t.complete() && t.hasEffect() && t.failure == nil && incomparable(t.Outcome, t.difference):
		return t.unproven(t.difference.Keys)
	case !t.complete() && t.hasEffect() && repeat >= 0 && !t.onlyBestEffort(t.Outcome, repeat):
		return t.appliedTwice(t.Outcome, repeat, t.difference.Keys)
	case !t.complete() && t.hasEffect():
		return t.partial()
	case t.result.Uncertain(), t.complete() && t.saysAsMuch(), t.followsBestEffort(), t.fellBack():
		return nil
	case !t.sameResult && resent >= 0 && (t.hasEffect() || status.Unanswered(t.Evidence.Steps, 0) < 0):
		return t.misledByResend(resent)
	case t.hasEffect():
		return t.misledThoughDone()
	case !t.complete() && (t.sameResult || t.claimsSuccess()) && !t.FillsCache():
		return t.misledThoughUndone()
	case !t.sameResult && t.claimsSuccess() && t.complete(), !t.sameResult && !t.writesWhenHealthy() && !t.readerRefused():
		return t.wrongAnswer()
	}
	return nil
}

// saysAsMuch reports whether the result is the healthy one, another refusal in place
// of its refusal, or an error that is declared to mean that the work is done.
func (t trial) saysAsMuch() bool {
	return t.sameResult || t.result.Failed() && t.Healthy.Sample().Results[0].Failed() || t.result.Told != nil && !t.result.Failed()
}

// fellBack reports whether the run took best-effort keys that it could not reach for missing ones.
func (t trial) fellBack() bool {
	steps := troubled(t.Evidence.Steps)
	if len(t.BestEffort) == 0 || len(steps) == 0 || slices.ContainsFunc(steps, func(step int) bool { return !t.onlyBestEffort(t.Outcome, step) }) {
		return false
	}
	cold := t.Cold()
	return cold != nil && t.complete() && cold.SameResult(t.Outcome, 0)
}

// followsBestEffort reports whether only best-effort writes were lost or repeated, and the answer is true of the other keys.
func (t trial) followsBestEffort() bool {
	steps := troubled(t.Evidence.Steps)
	counts := func(step int) bool { return !t.Evidence.Steps[step].Write || !t.onlyBestEffort(t.Outcome, step) }
	if len(t.BestEffort) == 0 || len(steps) == 0 || slices.ContainsFunc(steps, counts) {
		return false
	}
	if t.result.Failed() || refusing(t.result) {
		return !t.hasEffect()
	}
	return t.complete() && t.SameButForNumbers(t.Healthy.Sample(), 0)
}

// withoutReference judges a fault after which another outcome can be the right one.
func (t trial) withoutReference() *Harm {
	failed := t.result.Failed()
	refused := !t.sameResult && refusing(t.result)
	spoilt := t.Labels.Of(t.fault.Key)
	restIsHealthy := !slices.ContainsFunc(t.difference.Keys, func(key string) bool { return t.Labels.Of(key) != spoilt })
	stays := t.Healthy.keys[spoilt].stays
	lostItsWork := !t.complete() || t.fault.Expired && stays && !t.isBestEffort(t.fault.Key)
	switch {
	case !t.hasEffect() && t.failure != nil && t.sameResult && !failed && lostItsWork && !t.FillsCache():
		return t.misledThoughUndone()
	case !t.hasEffect(), t.complete() && !failed:
		return nil
	case t.complete() && t.fault.Expired && !stays:
		return nil // it truthfully says that its lock had expired
	case t.complete() && t.failure == nil:
		return t.misledThoughDone()
	case failed, t.failure != nil && (t.failure.write || refused || !restIsHealthy):
		return t.partial()
	case refused && (t.fault.Typed || t.overdrew()), t.stoppedShort(refused):
		return t.partial()
	}
	return nil
}

// refusalWithEffect judges a healthy run, which may be a refusal and must then have no effect.
func (t trial) refusalWithEffect() *Harm {
	if !t.result.Failed() || !t.hasEffect() {
		return nil
	}
	return &Harm{
		Class: Partial, Site: Site{Name: "refusal-after-write"}, Details: []string{NoFault, t.damage(t.stayed)}, Keys: t.stayed,
		Effect: Part, Certain: true, Fix: advice.CheckFirst,
		Reason: fmt.Sprintf("the operation refused with %v, and its changes to %s stayed", t.result, t.list(t.stayed)),
	}
}
