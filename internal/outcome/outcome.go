// Package outcome says how a run ended, in a form that can be compared: what
// changed in each key, the messages, and what each operation returned.
//
// An Outcome is compared with a Pattern, which is learnt from fault-free runs.
// A Pattern is exact, except where those runs differed. There it
// has a hole, which is compared by where its content came from.
package outcome

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// Run is what an Outcome is made from.
type Run struct {
	Evidence   *probe.Evidence
	Results    []evidence.Result
	Moves      []runlog.Move // of a race
	Start, End time.Time     // any clock reading in it lies between these
	// Bases holds what experiments have shown of the values that operations store.
	Bases map[Store]Basis
}

// Outcome is a Run that can be compared. It is safe for concurrent use.
type Outcome struct {
	Run
	Changes []probe.Change // sorted by key
	Uses    []Use

	byKey    map[string][]int // indexes of Uses
	drifting map[string]bool  // see Beside
	readsTTL bool
	effects  func() node // a bag of [key, change] and [channel, messages]
	results  func() []node
	sources  func() *sources
}

// Of makes the Outcome of a run whose state is known.
func Of(run Run) *Outcome {
	ev := run.Evidence
	if run.Moves == nil {
		return build(run, ev.Retained(), usesOf(ev))
	}
	named := status.Named(ev.Steps) // in a race, an expiry is a part of the outcome
	for _, c := range ev.Retained() {
		named[c.Key] = true
	}
	return build(run, slices.DeleteFunc(probe.Diff(ev.Before, ev.After), func(c probe.Change) bool { return !named[c.Key] }), usesOf(ev))
}

func build(run Run, changes []probe.Change, uses []Use) *Outcome {
	o := &Outcome{Run: run, Uses: uses, byKey: map[string][]int{}}
	for i, u := range uses {
		o.readsTTL = o.readsTTL || command.Has(u.Name, command.ReadsTTL)
		for _, key := range u.Keys {
			o.byKey[key] = append(o.byKey[key], i)
		}
	}
	o.Changes = slices.DeleteFunc(changes, o.onlyRenewed)
	o.effects, o.results, o.sources = sync.OnceValue(o.effectTree), sync.OnceValue(o.resultTrees), sync.OnceValue(o.findSources)
	return o
}

// Beside is the Outcome with what another run of the same fault shows. A fraction
// that differs between the two drifts with time, as a bucket's refill does, and is compared rounded.
func (o *Outcome) Beside(other *Outcome) *Outcome {
	beside := *o
	beside.drifting = map[string]bool{}
	for _, n := range append(o.results(), o.effects()) {
		n.eachToken(func(token string) { beside.drifting[token] = strings.Contains(token, ".") })
	}
	for _, n := range append(other.results(), other.effects()) {
		n.eachToken(func(token string) { delete(beside.drifting, token) })
	}
	return &beside
}

// Answering is the Outcome of a single operation, with another meaning given to its result.
func (o *Outcome) Answering(r evidence.Result) *Outcome {
	other := *o
	other.Results = []evidence.Result{r}
	return &other
}

// HasEffect reports whether a key changed or a message went out.
func (o *Outcome) HasEffect() bool { return len(o.Changes)+len(o.Evidence.Published) > 0 }

// UsesOf lists the commands that named a key, in the order in which they ran.
func (o *Outcome) UsesOf(key string) []Use {
	uses := make([]Use, len(o.byKey[key]))
	for i, at := range o.byKey[key] {
		uses[i] = o.Uses[at]
	}
	return uses
}

// Named lists the keys that the requests and their scripts named, in the order of their first mention.
func (o *Outcome) Named() (keys []string) {
	seen := map[string]bool{}
	add := func(names []string) {
		for _, key := range names {
			if !seen[key] {
				seen[key], keys = true, append(keys, key)
			}
		}
	}
	for _, step := range o.Evidence.Steps {
		add(step.Keys)
		for _, call := range step.Calls {
			add(call.Keys)
		}
	}
	return keys
}
