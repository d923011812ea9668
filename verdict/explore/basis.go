package explore

import (
	"slices"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/probe"
)

// A value that differs in every run is compared by the reads that it is built on.
// This file finds those by experiment: it changes what an operation reads, and looks at what it stores.

// findBases tests each operation that stores such a value.
func (s *raceSearch) findBases(l *lab, base []*serial) {
	findings := map[outcome.Store]dependence{}
	for _, r := range base {
		stores, reads := r.Traced()
		for _, store := range stores {
			if _, tested := findings[store]; !tested && s.labels.Of(store.Key) == store.Key {
				findings[store] = experiment{l, s.ops[store.Op], store, r.Samples[0]}.run(reads[store])
			}
		}
	}
	hidden := map[outcome.Cell]bool{} // where a lost update would not show in the content
	for store, d := range findings {
		hidden[store.Cell] = hidden[store.Cell] || d.onItself && !d.shows
	}
	for store, d := range findings {
		l.bases[store] = outcome.Basis{Fresh: !d.onItself || !hidden[store.Cell], Keys: d.onKeys}
	}
	for i := 0; len(findings) > 0 && i < len(base); i++ {
		base[i].Pattern = outcome.Learn(base[i].Samples...)
	}
}

// dependence is what an experiment shows of a stored value.
type dependence struct {
	onItself bool     // it may be built on the one before it
	shows    bool     // and then each update shows in the part that does not vary, as a count does
	onKeys   []string // the other keys that it is built on
}

// experiment runs one operation alone.
type experiment struct {
	*lab
	op runner.Op
	outcome.Store
	serial *outcome.Outcome // a run of all operations
}

func (e experiment) run(reads []outcome.Use) (d dependence) {
	for _, read := range reads {
		switch {
		case slices.Contains(read.Keys, e.Key):
			d.onItself = d.onItself || command.Has(read.Name, command.GivesContent)
		case e.isContended(read) && e.buildsOn(read):
			d.onKeys = append(d.onKeys, read.Keys...)
		}
	}
	if !d.onItself {
		return d
	}
	typical := declared(e.serial.Evidence.After[e.Key])
	first := e.play(typical)
	if first == nil {
		return d
	}
	starts := append(mutate.Unlike(typical, e.Field), declared(first.Evidence.After[e.Key]))
	var runs []*outcome.Outcome
	usual := e.usual(typical, func() {
		for _, start := range starts {
			runs = append(runs, e.play(start))
		}
	})
	if usual == nil || slices.Contains(runs, nil) {
		return d
	}
	unlike, twice := runs[:len(runs)-1], runs[len(runs)-1]
	d.onItself = slices.ContainsFunc(unlike, func(o *outcome.Outcome) bool { return e.differs(usual, o) })
	d.shows = twice.Stores(e.Cell) > 0 && e.differs(usual, twice)
	return d
}

func declared(value probe.Value) probe.Value {
	return keyspace.As[probe.Value](keyspace.Of(value).Declared())
}

// isContended reports whether a plain request reads a key that some operation writes.
func (e experiment) isContended(read outcome.Use) bool {
	return !read.ByScript && read.Step == read.Sent && !read.Reply.IsAggregate() && len(read.Keys) == 1 &&
		slices.ContainsFunc(e.serial.UsesOf(read.Keys[0]), outcome.Use.Wrote)
}

// buildsOn reports whether the operation stores another kind of value when a read gives it a far larger number.
func (e experiment) buildsOn(read outcome.Use) bool {
	const large = "1000000007"
	lie := inject.Fault{Kind: inject.Misinform, Command: read.Name, Key: read.Keys[0], ByKey: true, Reply: string(resp.Bulk(large))}
	if read.Reply.Kind() == ':' {
		lie.Reply = ":" + large + "\r\n"
	}
	var misinformed *outcome.Outcome
	start := e.checkpoint[e.Key]
	usual := e.usual(start, func() { misinformed = e.play(start, lie) })
	return usual != nil && misinformed != nil && misinformed.Stores(e.Cell) > 0 && e.differs(usual, misinformed)
}

// usual learns what the operation stores, from runs before and after meanwhile, so that the clock explains no difference.
// It is nil if the value has no form to compare.
func (e experiment) usual(start probe.Value, meanwhile func()) *outcome.Pattern {
	runs := []*outcome.Outcome{e.play(start), e.play(start), e.play(start)}
	meanwhile()
	if runs = append(runs, e.play(start), e.play(start)); slices.Contains(runs, nil) {
		return nil
	}
	if usual := outcome.Learn(runs...); usual.Shows(e.Cell) {
		return usual
	}
	return nil
}

func (e experiment) differs(usual *outcome.Pattern, o *outcome.Outcome) bool {
	return slices.Contains(usual.Compare(o, nil).Keys, e.Key)
}

// play runs the operation with a value in the key. It gives nil if that fails.
func (e experiment) play(start probe.Value, faults ...inject.Fault) *outcome.Outcome {
	if e.prepare(nil) != nil || e.Put(probe.State{e.Key: start}) != nil {
		return nil
	}
	_, o, _ := e.lab.play(runner.Scenario{Ops: []runner.Op{e.op}, Faults: faults})
	return o
}
