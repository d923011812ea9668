package oracle

import (
	"fmt"
	"maps"
	"slices"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// This file puts the harms of a fault into words. It decides nothing.

func (j Judge) list(keys []string) string {
	return text.Join(slices.Compact(slices.Clone(keys)), ", ", j.inWords)
}

func (t trial) answers() string {
	return fmt.Sprintf("the caller got %v, where a healthy run gives %v", t.result, t.Healthy.Sample().Results[0])
}

// site is the failed command, or else a place of the given name.
func (t trial) site(otherwise string) Site {
	if t.failure != nil {
		return *t.failure
	}
	if t.fault.Spoils {
		return Site{Name: otherwise, details: []string{t.faultName()}}
	}
	return Site{Name: otherwise}
}

// faultName names a fault that spoils a key.
func (t trial) faultName() string {
	if t.fault.Key == "" {
		return t.fault.Class
	}
	return t.fault.Class + "-" + t.Name(t.fault.Key)
}

// lostRequest names the first request that got no answer.
func (t trial) lostRequest() (name, words string) {
	steps := troubled(t.Evidence.Steps)
	if len(steps) == 0 {
		return t.faultName(), "a request"
	}
	step := t.Evidence.Steps[steps[0]]
	return t.commandName(status.Word(step), step.Keys), subject(step)
}

func subject(step probe.Step) string {
	if step.Script != "" {
		return status.ScriptName(step.Script)
	}
	return step.String()
}

func (j Judge) appliedTwice(o *outcome.Outcome, at int, keys []string) *Harm {
	step := o.Evidence.Steps[at]
	sent := o.Evidence.Steps[at : at+1]
	if step.Name() == "EXEC" {
		sent = o.Evidence.Steps
	}
	how := "is sent again and applies twice"
	if !step.Repeated {
		how = "has run, and the operation does its work again"
	}
	return &Harm{
		Class: Twice, Site: *j.stepSite(o.Evidence, step), Details: []string{j.damage(keys)}, Keys: keys, Effect: Repeat,
		Reason: fmt.Sprintf("%s %s, which damages %s", subject(step), how, j.list(keys)),
		Fix:    advice.Resend(sent...),
	}
}

func (t trial) misledByResend(at int) *Harm {
	told := "other-answer"
	if t.result.Failed() || refusing(t.result) {
		told = "refusal"
	}
	h := &Harm{
		Class: Misled, Site: *t.stepSite(t.Evidence, t.Evidence.Steps[at]), Details: []string{told, t.damage(t.stayed)}, Keys: t.stayed,
		Effect: Nothing, Reason: "the resend was answered otherwise than the first run: " + t.answers(),
		Fix: advice.AnswerAlike(t.Evidence.Steps[t.Evidence.Steps[at].First]),
	}
	if t.hasEffect() {
		h.Effect = Everything
	} else if t.HasEffect() { // such as a lock that nobody holds
		h.Effect = Part
	}
	return h
}

func (t trial) misledThoughDone() *Harm {
	return &Harm{
		Class: Misled, Site: t.site("work-done"), Details: []string{t.damage(t.stayed)}, Keys: t.stayed, Effect: Everything,
		Reason: "the work was done, but " + t.answers(),
		Fix:    "Hand a connection error on as one (wrap it with %w), and let nothing after the last write turn success into a refusal.",
	}
}

func (t trial) misledThoughUndone() *Harm {
	keys := t.difference.Keys
	if len(keys) == 0 {
		keys = []string{t.fault.Key}
	}
	h := &Harm{
		Class: Misled, Site: t.site("work-not-done"), Details: []string{t.damage(keys)}, Keys: keys, Effect: Nothing,
		Reason: fmt.Sprintf("the caller was told success, though %s was not written", t.list(keys)), Fix: "Return the error to the caller.",
	}
	if t.HasEffect() {
		h.Effect = Part
	}
	return h
}

func (t trial) wrongAnswer() *Harm {
	name, words := t.lostRequest()
	return &Harm{
		Class: Misled, Site: t.site("wrong-answer"), Details: []string{name}, Effect: Nothing,
		Reason: "the answer rests on a request that failed: " + t.answers(),
		Fix:    fmt.Sprintf("Return the error of %s to the caller. If that is a cache to fall back from, declare it with explore.BestEffort.", words),
	}
}

func (t trial) partial() *Harm {
	h := &Harm{
		Class: Partial, Site: t.site("between-requests"), Details: []string{t.damage(t.stayed)}, Effect: Part,
		Keys:    slices.Concat(t.difference.Keys, t.stayed),
		Certain: t.fault.Spoils && t.failure != nil && t.result.Failed(),
		Reason:  fmt.Sprintf("the changes to %s stayed, and %s did not end as in a healthy run", t.list(t.stayed), t.list(t.difference.Keys)),
	}
	healthy := t.Healthy.Sample()
	switch _, lost := t.lostRequest(); {
	case t.failure != nil: // the verdict on this run alone knows what to check
	case t.fault.Spoils:
		h.Name, h.Fix = "refusal-after-write", advice.CheckFirst
		h.Reason = fmt.Sprintf("the operation answered %v, and its changes to %s stayed", t.result, t.list(t.stayed))
	case !healthy.HasEffect():
		h.Reason = fmt.Sprintf("the operation wrote %s, which a healthy run does not", t.list(t.stayed))
		h.Fix = fmt.Sprintf("Stop at the error of %s, and do not take it for an empty reply.", lost)
	case !t.result.Failed():
		h.Details = slices.Insert(h.Details, 0, "told-success")
		h.Reason += "; the caller got " + t.result.String()
		h.Fix = fmt.Sprintf("Return the error of %s to the caller. %s", lost, advice.CloseGap(t.Evidence.Steps))
	default:
		h.Fix = advice.CloseGap(t.Evidence.Steps)
	}
	h.Unexplained = !t.fault.Spoils && maps.Equal(t.writes(t.Outcome, 0, outcome.Use.Wrote), t.writes(healthy, 0, outcome.Use.Wrote))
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
	site := t.site("between-requests")
	if site.Name != "between-requests" || len(site.details) == 0 {
		site.details = slices.Insert(site.details, 0, site.Name)
	}
	site.Name = t.Name(keys[0])
	return []Harm{{
		Class: NoTTL, Site: site, Details: []string{t.damage(keys)}, Keys: keys, Certain: true,
		Reason: t.list(keys) + " should expire, and has no TTL",
		Fix:    "Give the key its TTL in the command, script or MULTI block that can create it, on every path.",
	}}
}
