package explore

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/internal/trace"
)

// Histories runs sequences of the named operations from the fixture's state, with
// time passing between them, and keeps each distinct state. From each it tries
// Faults on every operation and Races on every pair. An operation that refuses is a normal step.
//
// Each cause is reported once, with its shortest history, in a subtest such as
// "after-push+take/ack/lost-reply/1-EVAL". With Setup, each history is replayed
// from its start, so state may live in the process. Without, all state must be in Redis.
func Histories(t *testing.T, fx *fixture.Fixture, ops map[string]fixture.Op, opts ...Option) {
	t.Helper()
	check(t, "Histories", fx, opts, (&historySearch{ops: ops}).search)
}

// FindHistories is Histories that returns its findings.
func FindHistories(fx *fixture.Fixture, ops map[string]fixture.Op, opts ...Option) (Report, error) {
	return find(fx, opts, (&historySearch{ops: ops}).search)
}

const defaultDepth = 3

// Depth is how many operations Histories runs before the one under test. The default is 3.
func Depth(n int) Option {
	return func(c *config) {
		c.require(n >= 0, "Depth cannot be negative, as %d is", n)
		c.depth = n
	}
}

type historySearch struct {
	*exploration
	ops      map[string]fixture.Op
	coverage trace.Coverage
	covered  map[string]bool // what some job already tries

	mu     sync.Mutex // guards the rest, and the counts of the report
	gaps   []string
	bounds []string
	guards map[string]Guard // by the job and the script
}

func (s *historySearch) search(x *exploration) error {
	s.exploration, s.covered, s.guards, x.anyRefusal = x, map[string]bool{}, map[string]Guard{}, true
	if len(s.ops) == 0 {
		return errors.New("it was given no operation")
	}
	for _, name := range sortedKeys(s.ops) {
		if s.ops[name] == nil || name == "" {
			return fmt.Errorf("operation %q is nil, or has no name", name)
		}
	}
	states, err := s.reach(x.labs[0])
	if err != nil {
		return err
	}
	jobs, err := x.plan(func(yield func(job) bool) {
		for _, st := range states {
			for _, j := range s.jobsFrom(st) {
				if !yield(j) {
					return
				}
			}
		}
	})
	if err != nil {
		return err
	}
	x.execute(jobs, 2*len(x.labs)-1)
	s.summarise(len(states))
	return nil
}

func (s *historySearch) summarise(states int) {
	slices.Sort(s.gaps)
	for _, gap := range append(slices.Compact(s.gaps), s.coverage.Unreached()...) {
		s.leaveOut("%s", gap)
	}
	for _, name := range sortedKeys(s.guards) {
		g := s.guards[name]
		shown := func(f *found) bool {
			return slices.Contains(g.Removes, f.ID) && strings.HasPrefix(name, strings.TrimSuffix(f.Name, f.leaf))
		}
		if slices.ContainsFunc(s.findings, shown) {
			s.report.Guards = append(s.report.Guards, g)
		}
	}
	slices.Sort(s.bounds)
	depth := fmt.Sprintf("at most %s before the one under test", text.Count(s.depth, "operation"))
	s.report.States, s.report.Bound = states, strings.Join(append([]string{depth}, slices.Compact(s.bounds)...), "; ")
}

// jobsFrom lists what is worth trying from a state.
func (s *historySearch) jobsFrom(st *state) (jobs []job) {
	add := func(names []string, run func(*lab) ([]found, error)) {
		name := text.Slug(names[0])
		if len(names) > 1 {
			name += "+" + text.Slug(names[1])
		}
		jobs = append(jobs, job{st.name() + "/" + name, func() ([]found, error) {
			all, err := withLab(s.exploration, func(l *lab) ([]found, error) { return run(l.at(st)) })
			for i := range all {
				if all[i].harm.Name != oracle.NoFault { // a rule that breaks with no fault is one finding, whoever comes last
					all[i].ID += "/in-" + name
				}
				all[i].Fault = st.story(names) + ", and " + all[i].Fault
			}
			return all, err
		}})
	}
	for i, a := range st.calls {
		if a.broken != "" {
			add([]string{a.name}, func(l *lab) ([]found, error) { return s.tryBroken(l, st, a) })
		} else if s.isNew("faults", st, a) {
			newPath := s.firstOf("bad data " + a.name + a.path)
			add([]string{a.name}, func(l *lab) ([]found, error) { return s.tryFaults(l, st, a.name, !newPath) })
		}
		for _, b := range st.calls[i:] {
			if a.passes() && b.passes() && a.canRace(b) && s.isNew("race", st, a, b) {
				add([]string{a.name, b.name}, func(l *lab) ([]found, error) { return s.tryRace(l, a, b) })
			}
		}
	}
	return jobs
}

func (c call) passes() bool { return c.broken == "" || c.accepted }

// tryBroken reports a call that breaks a rule with no fault. If that is accepted, its faults are tried without the rules.
func (s *historySearch) tryBroken(l *lab, st *state, c call) ([]found, error) {
	if !c.accepted {
		return []found{c.finding(l)}, nil
	}
	s.mu.Lock()
	s.gaps = append(s.gaps, "invariants and checks in a history in which one has broken, as is accepted")
	s.mu.Unlock()
	l.dropRules()
	all, err := s.tryFaults(l, st, c.name, false)
	return append(all, c.finding(l)), err
}

// isNew reports whether some calls can end otherwise from this state than from the earlier ones.
// They cannot if they meet the same values, unless something else looks at the rest.
func (s *historySearch) isNew(what string, st *state, calls ...call) bool {
	if s.labs[0].hasRules() || len(s.setup) > 0 || s.settling != nil {
		return true
	}
	for _, c := range calls {
		what += "\x00" + c.name
		// Under a fault or in a race they may take another path, to any key that they have been seen to name.
		what += "\x00" + st.describe(func(key string) bool { return c.reach[""] || c.reach[plainName(key)] })
	}
	return s.firstOf(what)
}

func (s *historySearch) firstOf(what string) bool {
	first := !s.covered[what]
	s.covered[what] = true
	return first
}

// about begins an exploration that knows what has been confirmed of the same operations from other states.
func (s *historySearch) about(l *lab, ops string) *exploration {
	x := s.within(l)
	shared, _ := s.confirmed.LoadOrStore(ops, x.confirmed)
	x.confirmed = shared.(*sync.Map)
	return x
}

func (s *historySearch) tryFaults(l *lab, st *state, name string, goodData bool) ([]found, error) {
	x := s.about(l, name)
	err := (&faultSearch{op: s.ops[name], coverage: &s.coverage, goodData: goodData}).searchAndGuard(x)
	s.mu.Lock()
	s.report.Faults += len(x.report.Tried)
	for _, g := range x.report.Guards {
		for i := range g.Removes {
			g.Removes[i] += "/in-" + text.Slug(name)
		}
		s.guards[st.name()+"/"+text.Slug(name)+"/"+g.Script] = g
	}
	s.mu.Unlock()
	return s.take(x, err)
}

func (s *historySearch) tryRace(l *lab, a, b call) ([]found, error) {
	if a.accepted || b.accepted {
		l.dropRules()
	}
	x := s.about(l, a.name+"\x00"+b.name)
	x.named &= raceClasses // the others are for the faults
	err := (&raceSearch{ops: []fixture.Op{s.ops[a.name], s.ops[b.name]}}).search(x)
	if broken, is := errors.AsType[brokenInTurn](err); is {
		f := newFound(oracle.BreaksRule(broken.broken), "they run in the order "+oracle.OrderInWords(broken.Order), broken.latest, l.checkpoint)
		if f.leaf = oracle.NoFault; waive(s.accepted, f.ID) == nil {
			return []found{f}, nil
		}
		l.dropRules()
		all, err := s.tryRace(l, a, b)
		return append(all, f), err
	}
	return s.take(x, err)
}

// take hands on what an exploration inside this one has found.
func (s *historySearch) take(x *exploration, err error) (all []found, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Schedules += x.report.Schedules
	for _, gap := range x.report.NotCovered {
		if !slices.Contains(s.gaps, gap) {
			s.gaps = append(s.gaps, gap)
		}
	}
	if x.report.Bound != "" {
		s.bounds = append(s.bounds, x.report.Bound)
	}
	for _, f := range x.findings {
		f.leaf, f.Also = f.Name, nil
		all = append(all, *f)
	}
	return all, errors.Join(append(x.problems, err)...)
}
