package oracle

import (
	"fmt"
	"slices"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/probe"
)

// CanRecover reports whether a run is one after which a caller would try again, once the fault is undone.
func (j Faults) CanRecover(o *outcome.Outcome, fault Fault) bool {
	return o.Results[0].Failed() && !j.Healthy.Sample().Results[0].Failed() && !fault.Expired && !slices.ContainsFunc(o.Changes, func(c probe.Change) bool {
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
