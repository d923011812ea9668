package explore

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/search"
	"github.com/redisatom/redisatom/probe"
)

// Races runs the operations, each on its own client, under every order of
// their commands that can make a difference. A script or a MULTI block is one
// step; a pipeline is one step a command. Each key with a TTL may also expire at any point.
//
// The results and the final state must be those of some serial order, and keep
// any Invariant or Check. An operation that gave up with no effect, as after a
// WATCH abort, counts as not having run.
func Races(t *testing.T, fx *fixture.Fixture, ops []fixture.Op, opts ...Option) {
	t.Helper()
	check(t, "Races", fx, opts, (&raceSearch{ops: ops}).search)
}

// FindRaces is Races that returns its findings. The error says why the search
// proves nothing, or less than it should.
func FindRaces(fx *fixture.Fixture, ops []fixture.Op, opts ...Option) (Report, error) {
	return find(fx, opts, (&raceSearch{ops: ops}).search)
}

// maxOperations bounds the serial orders, which grow as its factorial.
const maxOperations = 6

type raceSearch struct {
	*exploration
	ops     []fixture.Op
	serials map[string][]*serial // by who is absent and what may expire
	varies  bool                 // two runs of one serial order can differ
	pace    time.Duration        // of the schedules
	// startsWithin is how long an operation may take to make its first request.
	startsWithin, slowestStart time.Duration

	mu      sync.Mutex
	endless []bool
	bounds  []string
}

// variant is a fault under which all schedules are tried, or none.
type variant struct {
	name, words string
	expire      string // the label of a key
	evict       bool   // which need not have a TTL
	faults      []inject.Fault
}

var faultless = variant{name: "no-fault", words: "the operations interleave"}

func (s *raceSearch) search(x *exploration) error {
	s.exploration, s.endless, s.serials = x, make([]bool, len(s.ops)), map[string][]*serial{}
	if len(s.ops) < 2 || len(s.ops) > maxOperations {
		return fmt.Errorf("a race takes from 2 to %d operations, not %d", maxOperations, len(s.ops))
	}
	if at := slices.IndexFunc(s.ops, func(op fixture.Op) bool { return op == nil }); at >= 0 {
		return fmt.Errorf("operation %d is nil", at+1)
	}
	if err := x.cannotTry(allClasses&^raceClasses, "only explore.Faults does"); err != nil {
		return err
	}
	s.startsWithin = 4 * runner.MaxStall // it may be another process
	var base []*serial
	err := x.labs[0].undisturbed(func() (err error) {
		base, err = s.learn(x.labs[0])
		return err
	})
	if err != nil {
		return err
	}
	s.startsWithin = 3 * s.slowestStart
	x.leaveOut("work outside Redis, which is interleaved only where explore.Step marks it")
	x.healthy = base[0].latest
	jobs, err := x.plan(func(yield func(job) bool) {
		for _, v := range slices.Concat([]variant{faultless}, s.removals(base), s.networkFaults(base)) {
			if !yield(job{v.name, func() ([]found, error) { return s.searchVariant(v) }}) {
				return
			}
		}
	})
	if err != nil {
		return err
	}
	x.execute(jobs, 1)
	for _, reference := range base {
		x.noteIrregular(reference.Pattern)
	}
	slices.Sort(s.bounds)
	x.report.Bound = strings.Join(s.bounds, "; ")
	return nil
}

// bound notes why the search is not exhaustive.
func (s *raceSearch) bound(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bound := fmt.Sprintf(format, args...); !slices.Contains(s.bounds, bound) {
		s.bounds = append(s.bounds, bound)
	}
}

// race describes a variant to package search, with what is known by now.
func (s *raceSearch) race(v variant) search.Race {
	s.mu.Lock()
	defer s.mu.Unlock()
	return search.Race{Operations: len(s.ops), Label: s.labels.Of, Expiring: v.expire, Endless: slices.Clone(s.endless)}
}

// schedule is one run of some of the operations.
type schedule struct {
	*outcome.Outcome
	evidence *probe.Evidence // without what settled it
	broken   string          // how a rule broke
}

// setting is all that decides a schedule's run, but for its choices.
type setting struct {
	variant
	absent []bool
	pace   time.Duration
}

// run runs one schedule. Its error is a runlog.Endless when what was known of the race has just changed.
func (s *raceSearch) run(l *lab, in setting, race search.Race, choose search.Chooser) (schedule, error) {
	if err := s.tick(); err != nil {
		return schedule{}, err
	}
	if err := l.prepare(nil); err != nil {
		return schedule{}, err
	}
	plan := &runner.Schedule{Choose: choose, Absent: in.absent, Endless: race.Endless, Evict: in.evict, StartsWithin: s.startsWithin}
	if in.expire != "" {
		plan.Expire = func(name string) bool { return s.labels.Of(name) == in.expire }
		plan.Perishable = append(sortedKeys(l.perishable), in.expire)
	}
	scenario := runner.Scenario{Schedule: plan, Faults: in.faults, Pace: in.pace}
	for _, op := range s.ops {
		scenario.Ops = append(scenario.Ops, op)
	}
	run, o, err := l.play(scenario)
	if endless, is := errors.AsType[runlog.Endless](err); is {
		s.mu.Lock()
		s.endless[endless.Actor] = true
		s.mu.Unlock()
		s.bound("operation %d gets the same answer more than %d times or for more than %v, and what it does after its last retry was not reached",
			endless.Actor+1, runner.MaxRetries, runner.MaxRetryTime)
	}
	if err == nil && o == nil {
		err = errors.New(strings.Join(run.Evidence.Doubts, "; "))
	}
	if err != nil {
		return schedule{}, fmt.Errorf("the operations cannot be explored: %w", err)
	}
	if run.Log.Crowded {
		s.bound("the requests that an operation sends from several goroutines go in the order in which they arrive")
	}
	s.mu.Lock()
	s.slowestStart = max(s.slowestStart, run.Log.SlowestStart)
	s.mu.Unlock()
	if o, err = l.settle(o); err != nil || slices.Contains(in.absent, true) {
		return schedule{Outcome: o, evidence: run.Evidence}, err
	}
	return schedule{o, run.Evidence, l.brokenBy(o)}, nil
}

// untilKnown calls f again each time that an operation turns out to retry without a bound.
func untilKnown[T any](f func() (T, error)) (T, error) {
	for {
		value, err := f()
		if _, endless := errors.AsType[runlog.Endless](err); !endless {
			return value, err
		}
	}
}
