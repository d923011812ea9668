package oracle

import (
	"slices"

	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/status"
)

// Excuse is a declaration under which a run would do no such harm. At most one of its fields is set.
type Excuse struct {
	Answer     evidence.Answer // what the run's result would have to mean
	BestEffort []string        // or the keys whose writes would have to be best-effort
}

// Excuse finds the narrowest one, by judging the run again under each.
func (j Faults) Excuse(o *outcome.Outcome, fault Fault, h Harm) Excuse {
	if h.Class != Partial && h.Class != Twice && h.Class != Misled {
		return Excuse{}
	}
	clears := func(j Faults, o *outcome.Outcome) bool {
		return !slices.ContainsFunc(j.newTrial(o, fault).harms(), func(other Harm) bool { return other.Class != NoTTL })
	}
	t := j.newTrial(o, fault)
	// An answer that a loss brought about, and that is not the healthy one with other data, may be the code's word for that loss.
	lost := status.Unanswered(o.Evidence.Steps, 0) >= 0
	if lost && !t.sameResult && !t.claimsSuccess() && t.result.Answer == evidence.Undeclared {
		if clears(j, o.Answering(t.result.Declared(evidence.Unknown, lost))) {
			return Excuse{Answer: evidence.Unknown}
		}
	}
	candidates := [][]string{t.stayed, t.difference.Keys}
	slices.SortStableFunc(candidates, func(a, b []string) int { return len(a) - len(b) })
	for _, keys := range candidates {
		lenient := j
		lenient.Cold = func() *outcome.Pattern { return nil } // it is known only for the keys that are declared
		for _, key := range keys {
			lenient.BestEffort = append(slices.Clip(lenient.BestEffort), exactly(key))
		}
		// To give up several keys, and with them all that the operation writes, would leave nothing to test.
		leavesSome := len(keys) == 1 || (trial{Faults: lenient}).writesWhenHealthy()
		if len(keys) > 0 && len(keys) <= 2 && leavesSome && clears(lenient, o) {
			return Excuse{BestEffort: keys}
		}
	}
	return Excuse{}
}

func exactly(name string) string {
	name, _ = outcome.Channel(name)
	_, key := keyspace.Locate(name, -1)
	return keyspace.Escape(key)
}
