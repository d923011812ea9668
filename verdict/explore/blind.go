package explore

import (
	"slices"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/probe"
)

// A value that differs in every run is compared by what its writer had read from
// the same place, since it may be built on that. This file finds the writers for which it is not.

// findBlindWrites tests each operation that reads such a place and then stores there.
func (s *raceSearch) findBlindWrites(l *lab, base []*serial) {
	tested := map[outcome.Rewrite]bool{}
	for _, r := range base {
		for _, w := range r.Rewrites() {
			if !tested[w] && s.labels.Of(w.Key) == w.Key {
				tested[w], l.blind[w] = true, s.isBlind(l, w, r.Samples[0].Evidence.After[w.Key])
			}
		}
	}
	for i := 0; len(tested) > 0 && i < len(base); i++ {
		base[i].Pattern = outcome.Learn(base[i].Samples...)
	}
}

// isBlind reports whether an operation stores the same kind of thing when what it reads is quite another.
func (s *raceSearch) isBlind(l *lab, w outcome.Rewrite, typical probe.Value) bool {
	typical = keyspace.As[probe.Value](keyspace.Of(typical).Declared())
	var runs []*outcome.Outcome
	for _, start := range append(slices.Repeat([]probe.Value{typical}, 4), mutate.Unlike(typical, w.Field)...) {
		if l.prepare(nil) != nil || l.Put(probe.State{w.Key: start}) != nil {
			return false
		}
		_, o, _ := l.play(runner.Scenario{Ops: []runner.Op{s.ops[w.Op]}})
		if o == nil {
			return false
		}
		runs = append(runs, o)
	}
	usual := outcome.Learn(runs[:4]...)
	return usual.Shows(w.Cell) && !slices.ContainsFunc(runs[4:], func(unusual *outcome.Outcome) bool {
		return slices.Contains(usual.Compare(unusual, nil).Keys, w.Key)
	})
}
