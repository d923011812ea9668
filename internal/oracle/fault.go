package oracle

import (
	"fmt"
	"slices"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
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
}

// trial is a run under a fault, beside the healthy runs.
type trial struct {
	Faults
	*outcome.Outcome
	fault      Fault
	told       *probe.Error
	failure    *Site          // the first command that failed
	effects    []probe.Change // without what heals by itself
	difference outcome.Difference
	sameResult bool
}

// Harms lists what is wrong with a run.
func (j Faults) Harms(o *outcome.Outcome, fault Fault) (harms []Harm) {
	if len(o.Evidence.Doubts) > 0 {
		return []Harm{Distrust(fault.Class)}
	}
	t := j.newTrial(o, fault)
	judge := t.againstHealthy
	if fault.Spoils {
		judge = t.withoutReference
	}
	if h := judge(); h != nil {
		harms = append(harms, *h)
	}
	if harms = append(harms, t.lostTTL()...); len(harms) == 0 && fault.Broken != "" {
		harms = append(harms, Harm{Class: Invariant, Site: Site{Name: fault.Class}, Certain: true, Reason: fault.Broken,
			Next: "Mend the code so that the invariant holds under this fault, or state an assumption."})
	}
	return append(harms, dirty(o)...)
}

func (j Faults) newTrial(o *outcome.Outcome, fault Fault) trial {
	t := trial{Faults: j, Outcome: o, fault: fault, told: o.Results[0].Told, failure: j.firstFailure(o.Evidence)}
	excused := map[string]bool{}
	for _, c := range o.Changes {
		label := j.Labels.Of(c.Key)
		if j.Healthy.isLock(label, c) || isTakenBack(o, c) || c.Key == fault.Key && c.TTLOnly() && c.After.TTL() > 0 {
			excused[c.Key] = !j.Healthy.keys[label].changed
		} else {
			t.effects = append(t.effects, c)
		}
	}
	t.difference = j.Healthy.Compare(o, nil)
	t.difference.Keys = slices.DeleteFunc(t.difference.Keys, func(key string) bool {
		return excused[key] || fault.Expired && j.Labels.Of(key) == j.Labels.Of(fault.Key)
	})
	t.sameResult = len(t.difference.Results) == 0 || !t.complete() && j.Healthy.SameResult(o, 0)
	// A TTL that is renewed to what it began with leaves no change, but success says that it was renewed.
	if !fault.Spoils && t.told == nil && t.sameResult && t.complete() {
		t.difference.Keys = j.Healthy.notRenewed(j.Labels, o)
	}
	return t
}

func (t trial) complete() bool  { return len(t.difference.Keys) == 0 }
func (t trial) hasEffect() bool { return len(t.effects)+len(t.Evidence.Published) > 0 }
func (t trial) value() any      { return result.Of(t.Results[0].Value, t.Results[0].Err) }

// againstHealthy judges a fault that leaves the right outcome what it was: all
// of the healthy run's work or none of it, and a caller who is not told otherwise.
func (t trial) againstHealthy() *Harm {
	repeat, resent := t.repeatSite(), t.resendSite()
	switch {
	case repeat != nil && t.repeatsIrregularKey():
		return t.unproven(t.difference.Irregular)
	case !t.complete() && t.hasEffect() && t.failure == nil && incomparable(t.Outcome, t.difference):
		return t.unproven(t.difference.Keys)
	case !t.complete() && t.hasEffect() && repeat != nil:
		return &Harm{Class: Twice, Site: *repeat, Effect: Repeat, Next: advice.WithRepair("", advice.Idempotency),
			Reason: "the work was done again after a lost reply: " + t.whatDiffers()}
	case !t.complete() && t.hasEffect():
		return t.partial()
	case t.told != nil && t.told.Connection, t.complete() && t.sameResult:
		return nil
	case !t.sameResult && resent != nil && (t.hasEffect() || status.Unanswered(t.Evidence.Steps, 0) < 0):
		h := &Harm{Class: Misled, Site: *resent, Effect: Nothing, Reason: "the caller was misled by the answer to a resend: " + t.answers(),
			Next: "Make the resend recognise its own first run and answer alike, for instance by a token that the first run stores."}
		if t.hasEffect() {
			h.Effect = Everything
		}
		return h
	case t.hasEffect():
		return t.misledThoughDone()
	case !t.complete() && (t.sameResult || t.claimsSuccess()) && !t.FillsCache():
		return t.misledThoughUndone()
	case !t.sameResult && t.claimsSuccess() && t.complete(), !t.sameResult && !t.Healthy.writes && !t.readerRefused():
		return &Harm{Class: Misled, Site: t.site("wrong-answer"), Effect: Nothing,
			Reason: "the caller was given data that rests on a request that failed: " + t.answers(), Next: "Return the error to the caller."}
	}
	return nil
}

// withoutReference judges a fault after which another outcome can be the right one.
func (t trial) withoutReference() *Harm {
	refused := t.told == nil && !t.sameResult && refuses(t.value())
	spoilt := t.Labels.Of(t.fault.Key)
	restIsHealthy := !slices.ContainsFunc(t.difference.Keys, func(key string) bool { return t.Labels.Of(key) != spoilt })
	stays := t.Healthy.keys[spoilt].stays
	switch {
	case !t.hasEffect() && t.failure != nil && t.sameResult && (!t.complete() || t.fault.Expired && stays) && !t.FillsCache():
		return t.misledThoughUndone()
	case !t.hasEffect(), t.complete() && t.told == nil:
		return nil
	case t.complete() && t.fault.Expired && !stays:
		return nil // it truthfully says that its lock had expired
	case t.complete() && t.failure == nil:
		return t.misledThoughDone()
	case t.told != nil, t.failure != nil && (t.failure.write || refused || !restIsHealthy):
		return t.partial()
	case refused && (t.fault.Typed || t.overdrew()), t.stoppedShort(refused):
		return t.partial()
	}
	return nil
}

func (t trial) answers() string {
	return fmt.Sprintf("the caller got %v, where a healthy run gives %v", t.Results[0], t.Healthy.Sample().Results[0])
}

func (t trial) whatDiffers() string {
	return text.Join(t.difference.Keys, ", ", t.inWords) + " did not end as in a healthy run"
}

// site is the failed command, or else a place of the given name.
func (t trial) site(otherwise string) Site {
	if t.failure != nil {
		return *t.failure
	}
	return Site{Name: otherwise}
}

func (t trial) misledThoughDone() *Harm {
	return &Harm{
		Class:  Misled,
		Site:   t.site("work-done"),
		Effect: Everything,
		Reason: "the caller was misled, since the work was done: " + t.answers(),
		Next:   "Report a connection error as one (wrap it with %w), and do not let a step after the last write turn success into a refusal.",
	}
}

func (t trial) misledThoughUndone() *Harm {
	return &Harm{Class: Misled, Site: t.site("work-not-done"), Effect: Nothing,
		Reason: "the caller was told success, though the work was not done", Next: "Return the error to the caller."}
}

func (t trial) partial() *Harm {
	h := &Harm{
		Class:   Partial,
		Effect:  Part,
		Certain: t.fault.Spoils && t.failure != nil && t.told != nil,
		Reason:  "part of the writes stayed: " + t.whatDiffers(),
	}
	switch {
	case t.failure != nil:
		h.Site = *t.failure
	case t.fault.Spoils:
		h.Name, h.Next = "refusal-after-write", advice.WithRepair("", advice.CheckFirst)
	default:
		h.Name, h.Next = "between-requests", advice.WithRepair("", advice.OneRequest)
	}
	return h
}

// lostTTL finds the keys that are left without the TTL that a healthy run gives them.
func (t trial) lostTTL() []Harm {
	var keys []string
	for _, c := range t.Changes {
		if c.After.Exists() && c.After.TTL() == 0 && t.Healthy.keys[t.Labels.Of(c.Key)].expires {
			keys = append(keys, c.Key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return []Harm{{Class: NoTTL, Site: Site{Name: t.Name(keys[0])}, Certain: true,
		Reason: text.Join(keys, ", ", t.inWords) + " should expire, and has no TTL",
		Next:   "Give the key its TTL in the script or MULTI block that can create it, on every path."}}
}
