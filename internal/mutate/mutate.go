// Package mutate lists the faults that an operation's healthy runs suggest. It needs no server.
package mutate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Case is one fault to try.
type Case struct {
	Name, Words string
	// Spoils is set when the fault changes what the right outcome is.
	Spoils  bool
	Expires bool // its key expires
	Typed   bool // its key has the wrong type for a command that cares
	// Denies is set for an ACL fault, which the server may enforce without saying so.
	Denies bool
	// BadData is set when it takes a key or an argument that is not as the code leaves it.
	BadData bool
	// Need is what a check would have to require to refuse that, if a check can.
	Need *Need

	evicts bool // its key need not have a TTL
	fault  inject.Fault
	then   []inject.Fault // that come with it
	at     *point         // the request that it is aimed at, if any
	target *target
	change func(probe.Value) probe.Value
}

// Need is what a key, a field or an argument must be.
type Need struct {
	Type  string // of a key that exists
	Form  Form   // of its content, or of the argument
	Field string
	Arg   int // from 1; 0 for a key
}

// Form is a kind of content.
type Form int

// The forms.
const (
	Present Form = iota + 1
	Number
	Integer
	Positive
)

// Plan holds what is known of an operation.
type Plan struct {
	Labels *outcome.Labels
	Name   func(key string) string // a key as a part of a subtest's name
	Table  command.Table
	// Private reports whether only the code under test writes a key.
	Private func(key string) bool
	// LeaveOut is told of what cannot be tried.
	LeaveOut func(format string, args ...any)

	healthy *outcome.Outcome
	points  []*point
	extra   []*point // that only some runs have
	targets []*target
}

// point is the moment before a request that a fault can be aimed at.
type point struct {
	inject.Request
	index int // among the points of its run
	step  int // in its run's evidence
	of    *outcome.Outcome
}

func (p *point) probe() probe.Step { return p.of.Evidence.Steps[p.step] }
func (p *point) name() string      { return fmt.Sprintf("%d-%s", p.index+1, status.Word(p.probe())) }
func (p *point) String() string {
	return fmt.Sprintf("request %d (%s)", p.index+1, status.Word(p.probe()))
}

// target is a key of the healthy run.
type target struct {
	key, name string
	first     *point // where it is first named
	uses      []outcome.Use
}

// Occasional reports whether a case is aimed at a request that some healthy runs do not make.
func (p *Plan) Occasional(c Case, samples []*outcome.Outcome) bool {
	if c.at == nil && c.target == nil {
		return false
	}
	at := c.at
	if at == nil {
		at = c.target.first
	}
	aimed := p.aim(inject.Fault{}, at)
	return slices.ContainsFunc(samples, func(o *outcome.Outcome) bool {
		return len(slices.DeleteFunc(pointsOf(o), func(other *point) bool { return !aimed.Fits(other.Request) })) < aimed.Nth
	})
}

// Learn takes the healthy runs, of which the last is explored.
func (p *Plan) Learn(samples []*outcome.Outcome) {
	p.healthy = samples[len(samples)-1]
	p.points = pointsOf(p.healthy)
	known := map[string]bool{}
	for _, o := range slices.Backward(samples) {
		counts := map[string]int{}
		for _, at := range pointsOf(o) {
			signature := p.signature(at.Request)
			counts[signature]++
			if id := fmt.Sprint(signature, counts[signature]); !known[id] && o != p.healthy {
				p.extra, known[id] = append(p.extra, at), true
			} else {
				known[id] = true
			}
		}
	}
	p.findTargets(samples[max(len(samples)-2, 0)])
}

func pointsOf(o *outcome.Outcome) (points []*point) {
	queued := map[int][]string{} // the keys of each connection's block
	for i, step := range o.Evidence.Steps {
		if step.Handshake || status.Uncached(step) && !step.Queued && !step.Pipelined {
			continue
		}
		var keys []string
		for _, name := range step.Keys {
			_, key := keyspace.Locate(name, -1)
			keys = append(keys, key)
		}
		if step.Queued {
			queued[step.Conn] = append(queued[step.Conn], keys...)
		} else if step.Name() == "EXEC" {
			keys = queued[step.Conn]
		}
		if command.EndsMulti(step.Name()) {
			delete(queued, step.Conn)
		}
		points = append(
			points,
			&point{inject.Request{Name: step.Name(), Script: step.Script, Args: step.Args, Keys: keys}, len(points), i, o},
		)
	}
	return points
}

// findTargets takes one key for each label, if it can be found again in another run.
func (p *Plan) findTargets(twin *outcome.Outcome) {
	labelled := map[string]bool{}
	var twinSent []inject.Request
	for _, at := range pointsOf(twin) {
		twinSent = append(twinSent, at.Request)
	}
	twinNamed := status.Named(twin.Evidence.Steps)
	for _, at := range p.points {
		keys := slices.Clone(at.probe().Keys) // a declared key counts, even on a path that does not use it
		for _, call := range at.probe().Calls {
			keys = append(keys, call.Keys...)
		}
		for _, key := range keys {
			label := p.Labels.Of(key)
			if labelled[label] {
				continue
			}
			labelled[label] = true
			t := &target{key: key, name: p.Name(key), first: at, uses: p.healthy.UsesOf(key)}
			if label == key || p.healthy.Evidence.Before[key].Exists() ||
				twinNamed[p.locate(t, twinSent[:min(len(twinSent), at.index+1)], nil)] {
				p.targets = append(p.targets, t)
			} else {
				p.LeaveOut("key %s, whose name the server makes up anew in each run", keyspace.Label(label))
			}
		}
	}
	slices.SortStableFunc(p.targets, func(a, b *target) int { return cmp.Compare(a.name, b.name) })
	names := text.Unique{}
	for _, t := range p.targets {
		t.name = names.Name(t.name)
	}
}
