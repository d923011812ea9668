package oracle

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// CanRecover reports whether a run is one after which a caller would try again, once the fault is undone.
func (j Faults) CanRecover(o *outcome.Outcome, fault Fault) bool {
	return o.Results[0].Told != nil && !fault.Expired && !slices.ContainsFunc(o.Changes, func(c probe.Change) bool {
		return c.Key == fault.Key || j.Healthy.isLock(j.Labels.Of(c.Key), c)
	})
}

// Recovered judges a failed run and the call after it, which together must end as one healthy run.
func (j Faults) Recovered(first, second *outcome.Outcome) []Harm {
	differ := j.Healthy.Compare(first.Then(second), func(int) bool { return true }).Keys
	if len(differ) == 0 {
		return nil
	}
	h := Harm{Class: Recovery, Site: Site{Name: j.Name(differ[0])}, Effect: Part, Next: advice.WithRepair("", advice.Idempotency),
		Reason: fmt.Sprintf("after the error %s and a second call, %s did not end as after one healthy run",
			text.Quote(strings.TrimSpace(first.Results[0].Told.String())), text.Join(differ, ", ", j.inWords))}
	if first.HasEffect() && second.HasEffect() {
		h.Effect = Repeat
	}
	return []Harm{h}
}
