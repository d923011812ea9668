package oracle

import (
	"fmt"
	"slices"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// CanRecover reports whether a run is one after which a caller would try again, once the fault is undone.
func (j Faults) CanRecover(o *outcome.Outcome, fault Fault) bool {
	told := o.Results[0].Told
	return (told == nil || !told.Crash) && o.Results[0].Failed() && !j.Healthy.Sample().Results[0].Failed() && !fault.Expired && !slices.ContainsFunc(o.Changes, func(c probe.Change) bool {
		return c.Key == fault.Key || j.Healthy.isLock(j.Labels.Of(c.Key), c)
	})
}

// Recovered judges a failed run and the call after it, which together must end as one healthy run.
func (j Faults) Recovered(first, second *outcome.Outcome, fault Fault) []Harm {
	differ := slices.DeleteFunc(j.Healthy.Compare(first.Then(second), func(int) bool { return true }).Keys, j.isBestEffort)
	if len(differ) == 0 {
		return withRule(nil, fault)
	}
	h := Harm{
		Class: Recovery, Site: Site{Name: j.Name(differ[0])}, Details: []string{j.damage(differ)}, Keys: differ, Effect: Part,
		Reason: fmt.Sprintf("after %v and a second call, %s did not end as after one healthy run", first.Results[0], j.list(differ)),
		Fix:    advice.Idempotency,
	}
	if first.HasEffect() && second.HasEffect() {
		h.Effect = Repeat
	}
	return withRule([]Harm{h}, fault)
}

// Settling is how runs end once time has passed and the recovering operations have run.
type Settling struct {
	With    *Healthy         // after a healthy run
	Without *outcome.Pattern // after no run at all
}

// Settled judges again the harms of a run, by how it ends once it has settled.
func (j Faults) Settled(o, settled *outcome.Outcome, fault Fault, refs Settling) []Harm {
	if len(o.Evidence.Doubts) > 0 {
		return j.Harms(o, fault)
	}
	first, end := j.newTrial(o, fault), Faults{Judge: j.Judge, Healthy: refs.With}.newTrial(settled, fault)
	unrun := refs.Without.Compare(settled, func(int) bool { return true }).Keys
	unrun = slices.DeleteFunc(unrun, func(key string) bool {
		return j.isBestEffort(key) || !slices.Contains(end.stayed, key) && settled.Evidence.After[key].Exists() && !slices.Contains(end.difference.Keys, key)
	})
	gaveUp := first.result.Failed() || refusing(first.result)
	recovered := end.complete() && (first.result.Uncertain() || first.sameResult) || len(unrun) == 0 && gaveUp
	var harms []Harm
	if !recovered {
		harms = slices.DeleteFunc(first.named(), func(h Harm) bool { return h.Class == NoTTL })
	}
	differ := end.difference.Keys
	if !recovered && len(harms) == 0 && !fault.Spoils && len(differ) > 0 && len(unrun) > 0 {
		harms = []Harm{{Class: Recovery, Site: Site{Name: j.Name(differ[0])}, Effect: Part, Reason: "the caller got " + first.result.String()}}
	}
	for i := range harms {
		h := &harms[i]
		if h.Certain = false; len(differ) > 0 {
			h.Details, h.Keys = append(h.Details, "settled-"+j.damage(differ)), differ
			h.Reason += "; once it has settled, " + text.Join(differ, ", ", func(key string) string {
				return fmt.Sprintf("%s is %v and not %v", j.inWords(key), j.valueIn(settled, key), j.valueIn(refs.With.Sample(), key))
			})
			h.Fix = advice.Recover(o.Evidence.Steps, h.Fix)
		}
	}
	return append(withRule(append(harms, end.lostTTL()...), fault), dirty(o)...)
}

// NeverHeals is the harm of an operation that still fails when it is called again after the script cache went cold, or nil.
func (j Faults) NeverHeals(o *outcome.Outcome) []Harm {
	steps := o.Evidence.Steps
	for i, step := range slices.Backward(steps) {
		ran := func(later probe.Step) bool { return later.Script == step.Script && status.Ran(later) }
		if status.Uncached(step) && !slices.ContainsFunc(steps[i+1:], ran) {
			site := j.stepSite(o.Evidence, step)
			site.Name, site.details = "cold-cache", append(site.details, site.Name)
			return []Harm{{
				Class: Recovery, Site: *site, Details: []string{"never-heals"}, Certain: true, Effect: Nothing,
				Reason: fmt.Sprintf("%s never runs again, however often the operation is called", status.ScriptName(step.Script)),
				Fix:    "After NOSCRIPT, send the script's text or load it again, as redis.Script.Run does outside a pipeline.",
			}}
		}
	}
	return nil
}

// BreaksRule is the harm of a run with no fault that breaks a rule of the test's.
func BreaksRule(broken string) Harm { return brokenRule(NoFault, broken) }
