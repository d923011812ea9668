package oracle

import (
	"cmp"
	"slices"

	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/search"
)

// Reference is a serial order of some operations, and how it ends.
type Reference struct {
	*outcome.Pattern
	Order []int
	// Broken is set when it breaks a rule of the test's by itself.
	Broken bool
}

// Races judges the schedules of several operations.
type Races struct {
	Judge
	// References gives the serial runs of the operations that absent does not mark.
	References func(absent []bool) ([]*Reference, error)
	// Settles is set when all runs are judged after a recovery.
	Settles bool
}

// candidate is a Reference beside a run.
type candidate struct {
	*Reference
	outcome.Difference
}

func (c candidate) distance() int { return 2*len(c.Keys) + len(c.Results) }

// Harm says what is wrong with a schedule, or is nil. broken says how a rule of the
// test's broke in it. near lists the references that more samples might make it fit, the nearest first.
func (j Races) Harm(o *outcome.Outcome, broken string) (_ *Harm, near []*Reference, _ error) {
	if len(o.Evidence.Doubts) > 0 {
		return new(Distrust("", o.Evidence)), nil, nil
	}
	candidates, err := j.candidates(o, make([]bool, len(o.Results)))
	if err != nil {
		return nil, nil, err
	}
	nearest := candidates[0]
	best, near := nearest, nearestOf(candidates)
	var quitters []int
	if len(o.Evidence.Faults) == 0 && search.Preemptions(o.Moves) == 0 { // it is a serial order itself
		best.Difference = outcome.Difference{}
	} else if best.distance() > 0 {
		quitters = j.quitters(o, candidates)
	}
	for subset := 1; subset < 1<<len(quitters) && best.distance() > 0; subset++ {
		absent := make([]bool, len(o.Results))
		for i, op := range quitters {
			absent[op] = subset>>i&1 == 1
		}
		without, err := j.candidates(o, absent)
		if err != nil {
			return nil, nil, err
		} else if len(without) > 0 {
			best, near = without[0], append(near, nearestOf(without)...)
		}
	}
	switch harms := dirty(o); {
	case best.distance() > 0 && len(nearest.Results) == 0 && incomparable(o, nearest.Difference):
		return j.unproven(nearest.Keys), near, nil
	case best.distance() > 0:
		h := j.raced(o, candidates)
		if broken != "" {
			h.alsoBreaks(broken)
		}
		return h, near, nil
	case broken != "" && (expired(o.Moves) == noExpiry || !best.Broken):
		h := brokenRule("", broken)
		h.Fix = gapCloser(o)
		return &h, nil, nil
	case len(harms) > 0:
		return &harms[0], nil, nil
	}
	return nil, nil, nil
}

func nearestOf(candidates []candidate) (near []*Reference) {
	for _, c := range candidates[:min(len(candidates), 32)] {
		near = append(near, c.Reference)
	}
	return near
}

// candidates compares a run with the references, the nearest first. It stops at one that fits.
func (j Races) candidates(o *outcome.Outcome, absent []bool) (all []candidate, err error) {
	references, err := j.References(absent)
	holder, lost := expired(o.Moves), tailOf(o)
	for _, r := range references {
		// What an absent operation wrote and took back may be what expired.
		if theirs := expired(r.Samples[0].Moves); theirs != holder && theirs != noExpiry && (holder < 0 || !absent[holder]) {
			continue
		}
		c := candidate{r, r.Compare(o, func(op int) bool {
			got, want := o.Results[op], r.Samples[0].Results[op]
			// A lock that has expired, and one that another has taken since, are the same refusal.
			sameRefusal := got.Failed() && want.Failed() && holder != noExpiry
			return absent[op] || got.Uncertain() || sameRefusal || slices.Contains(lost.ops, op) ||
				j.contendsOnlyForBestEffort(o, op) && got.Failed() == want.Failed()
		})}
		c.Keys = slices.DeleteFunc(c.Keys, func(key string) bool { return j.isBestEffort(key) || slices.Contains(lost.keys, key) })
		if all = append(all, c); c.distance() == 0 {
			return []candidate{c}, err
		}
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(a.distance(), b.distance()) })
	return all, err
}

// contendsOnlyForBestEffort reports whether all that an operation can have seen of the others is best-effort writes.
func (j Races) contendsOnlyForBestEffort(o *outcome.Outcome, op int) bool {
	if len(j.BestEffort) == 0 {
		return false
	}
	keys := slices.DeleteFunc(contendedKeys(o.Moves), func(key string) bool {
		return !slices.ContainsFunc(o.Moves, func(m runlog.Move) bool { return m.Actor == op && (m.Global || slices.Contains(m.Reads, key)) })
	})
	return len(keys) > 0 && !slices.ContainsFunc(keys, func(key string) bool { return !j.isBestEffort(key) })
}

// What expired returns beside an operation.
const (
	noExpiry   = -1
	fromBefore = -2
)

// expired says who had last changed the key that expired, which tells one holder's lock from the next one's.
func expired(moves []runlog.Move) int {
	at := slices.IndexFunc(moves, func(m runlog.Move) bool { return m.Event && m.Changed })
	if at < 0 {
		return noExpiry
	}
	for _, move := range slices.Backward(moves[:at]) {
		if move.Changed && slices.Contains(move.Writes, moves[at].Writes[0]) {
			return move.Actor
		}
	}
	return fromBefore
}
