package explore

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// slowly is the pace of a run that is to show what depends on the time.
const slowly = 1100 * time.Microsecond

// healthyRuns is what is known of an operation without a fault. It grows as faults are confirmed.
type healthyRuns struct {
	mu      sync.Mutex
	samples []*outcome.Outcome
	learnt  *oracle.Healthy

	// With Settle, how those runs settle, and how the state does with none.
	settled, unrun []*outcome.Outcome
	settling       oracle.Settling

	cacheOnce, downOnce, coldOnce sync.Once
	fillsCache                    bool
	down, cold                    *outcome.Pattern
}

func (h *healthyRuns) latest() *oracle.Healthy {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.learnt
}

func (h *healthyRuns) add(labels *outcome.Labels, more ...*outcome.Outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = keepSamples(h.samples, more...)
	labels.Learn(h.samples...)
	h.learnt = oracle.NewHealthy(labels, h.samples)
}

func (h *healthyRuns) addSettled(settled, unrun *outcome.Outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.settled, h.unrun = keepSamples(h.settled, settled), keepSamples(h.unrun, unrun)
	h.settling = oracle.Settling{}
}

func (h *healthyRuns) latestSettling(labels *outcome.Labels) oracle.Settling {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.settling.With == nil {
		labels.Learn(h.settled...)
		h.settling = oracle.Settling{With: oracle.NewHealthy(labels, h.settled), Without: outcome.Learn(h.unrun...)}
	}
	return h.settling
}

// keepSamples bounds a list of runs. The first ones stay, since they show what has drifted since.
func keepSamples(samples []*outcome.Outcome, more ...*outcome.Outcome) []*outcome.Outcome {
	const most = 48
	samples = slices.Concat(samples, more)
	if over := len(samples) - most; over > 0 {
		return slices.Delete(samples, most/2, most/2+over)
	}
	return samples
}

// learn runs the operation with no fault, to see what it does and what varies. The first run also warms the script cache.
func (s *faultSearch) learn(l *lab) error {
	var samples []*outcome.Outcome
	err := l.undisturbed(func() (err error) {
		samples, err = s.runHealthy(l, 0, 0, 0)
		return err
	})
	if err != nil {
		return err
	}
	s.healthy.add(&s.labels, samples...)
	if s.healthy.latest().Coarse {
		err = s.sampleMore(l, false)
	}
	s.coverage.Cover(samples[2].Evidence, s.labels.Of)
	s.faults = mutate.Plan{Labels: &s.labels, Name: s.nameOf, Table: l.table, Private: s.isPrivate, LeaveOut: s.leaveOut}
	s.faults.Learn(samples[1:])
	return err
}

// sampleMore adds healthy runs: several the first time, and then one for what has drifted since.
// A difference that nothing in its run accounts for gets many, since it may be a rare form of the healthy outcome.
func (s *faultSearch) sampleMore(l *lab, unexplained bool) error {
	paces, h := []time.Duration{0}, s.healthy.latest()
	if len(h.Samples) <= 3 || !h.Exact {
		paces = []time.Duration{slowly, 0, 0, 0}
	}
	if unexplained {
		paces = append(paces, make([]time.Duration, max(32-len(h.Samples), 0))...)
	}
	samples, err := s.runHealthy(l, paces...)
	if err == nil {
		s.healthy.add(&s.labels, samples...)
	}
	return err
}

// runHealthy runs the operation once at each pace, and fails unless each run is accepted.
func (s *faultSearch) runHealthy(l *lab, paces ...time.Duration) (samples []*outcome.Outcome, err error) {
	const fails = "the healthy run fails, so no fault can be judged"
	for _, pace := range paces {
		if err := l.prepare(nil); err != nil {
			return nil, err
		}
		run, o, err := l.play(runner.Scenario{Ops: []runner.Op{s.op}, Pace: pace})
		if l.keepFresh(run.Evidence); err != nil {
			return nil, err
		}
		if !s.isHealthy(run) {
			run.Evidence.Explain()
			v := verdict.Classify(run.Evidence, verdict.Contract{Tolerate: s.tolerate})
			if run.Results[0].Failed() && len(run.Evidence.Doubts) == 0 && !slices.ContainsFunc(run.Evidence.Steps, s.serverRefused) {
				v.Fix = "If this error is a refusal that you mean to explore, say so with explore.Answers."
			}
			return nil, fmt.Errorf("%s:\n%v", fails, v)
		}
		settled, err := l.settle(o)
		if err != nil {
			return nil, err
		} else if reason := l.brokenBy(o); reason != "" {
			return nil, fmt.Errorf("%s: %s", fails, reason)
		} else if err := s.learnSettling(l, settled); err != nil {
			return nil, err
		}
		samples, l.table = append(samples, o), run.Log.Table
	}
	return samples, nil
}

// learnSettling takes a healthy run that has settled, and adds how the state settles with no run.
func (s *faultSearch) learnSettling(l *lab, settled *outcome.Outcome) error {
	if l.settling == nil {
		return nil
	}
	if err := l.prepare(nil); err != nil {
		return err
	}
	nothing := &probe.Evidence{Before: probe.State{}, After: probe.State{}}
	unrun, err := l.settle(outcome.Of(outcome.Run{Evidence: nothing, Results: make([]evidence.Result, 1), Start: l.started, End: time.Now()}))
	if err == nil {
		s.healthy.addSettled(settled, unrun)
	}
	return err
}

// isHealthy reports whether a run with no fault is accepted, or returns an error that the test has declared an answer.
func (x *exploration) isHealthy(run harness.Run) bool {
	ev, r := run.Evidence, run.Results[0]
	if r.Told != nil && (r.Answer != evidence.Undeclared || x.anyRefusal) {
		return !r.Uncertain() && len(ev.Doubts)+len(ev.Dirty) == 0 && (x.anyRefusal || !slices.ContainsFunc(ev.Steps, x.serverRefused))
	}
	return verdict.Classify(ev, verdict.Contract{Tolerate: x.tolerate}).Kind == verdict.Accept
}

func (x *exploration) isBestEffort(key string) bool {
	return keyspace.MatchesAny(x.bestEffort, key, x.prefix)
}

func (x *exploration) isPrivate(key string) bool {
	return keyspace.MatchesAny(x.private, key, x.prefix)
}

// oracle judges by the healthy runs so far. What it has to ask is run on l.
func (s *faultSearch) oracle(l *lab) oracle.Faults {
	h := &s.healthy
	return oracle.Faults{
		Judge: s.judge(), Healthy: h.latest(), Table: s.faults.Table,
		FillsCache: func() bool {
			h.cacheOnce.Do(func() { h.fillsCache = h.latest().MayFillCache() && s.servesFromCache(l) })
			return h.fillsCache
		},
		Down: func() *outcome.Pattern {
			h.downOnce.Do(func() { h.down = s.runWithoutServer(l) })
			return h.down
		},
		Cold: func() *outcome.Pattern {
			h.coldOnce.Do(func() { h.cold = s.runWithout(l, s.isBestEffort, 3) })
			return h.cold
		},
	}
}

// servesFromCache reports whether the operation, from the state that it leaves,
// returns the same and writes nothing, and whether that rests on what it had stored.
func (s *faultSearch) servesFromCache(l *lab) bool {
	samples, err := s.runHealthy(l, 0)
	if err != nil {
		return false
	}
	cold, again := outcome.Learn(samples...), runner.Scenario{Ops: []runner.Op{s.op}}
	if l.settling != nil && l.prepare(nil) == nil { // the state is not yet the one that the operation leaves
		_, _, _ = l.play(again) // the next run shows a failure
	}
	_, warm, _ := l.play(again)
	if warm == nil || !cold.SameResult(warm, 0) || slices.ContainsFunc(warm.Changes, func(c probe.Change) bool { return !c.TTLOnly() }) {
		return false
	}
	stores := func(u outcome.Use) bool {
		return u.Write && !command.Has(u.Name, command.SetsTTL) && !command.IsScript(u.Name)
	}
	garbled := probe.State{}
	for _, c := range samples[0].Changes {
		if slices.ContainsFunc(warm.UsesOf(c.Key), stores) {
			return false
		}
		garbled[c.Key] = mutate.Garble(c.After)
	}
	if l.Put(garbled) != nil {
		return false
	}
	_, misinformed, _ := l.play(again)
	return misinformed != nil && (!cold.SameResult(misinformed, 0) || misinformed.HasEffect())
}

// runWithoutServer learns what the operation answers when nothing gets through, if that answer is kept for it.
func (s *faultSearch) runWithoutServer(l *lab) *outcome.Pattern {
	var samples []*outcome.Outcome
	for len(samples) < 2 && l.prepare(nil) == nil {
		_, o, _ := l.play(runner.Scenario{Ops: []runner.Op{s.op}, Faults: []inject.Fault{{Kind: inject.Cut, Every: true}}})
		if o == nil {
			return nil
		}
		samples = append(samples, o)
	}
	empty := s.runWithout(l, func(string) bool { return true }, 1)
	if len(samples) == 0 || empty == nil {
		return nil
	}
	if down := outcome.Learn(samples...); !down.SameResult(empty.Samples[0], 0) {
		return down
	}
	return nil // it takes a failed read for a missing key
}

// runWithout learns from so many runs what the operation does when some of its keys are missing. It gives nil if they fail.
func (s *faultSearch) runWithout(l *lab, missing func(key string) bool, runs int) *outcome.Pattern {
	absent := probe.State{}
	for _, key := range s.healthy.latest().Sample().Named() {
		if missing(key) {
			absent[key] = probe.Absent()
		}
	}
	samples := make([]*outcome.Outcome, runs)
	for i := range samples {
		if l.prepare(absent) != nil {
			return nil
		}
		if _, samples[i], _ = l.play(runner.Scenario{Ops: []runner.Op{s.op}}); samples[i] == nil {
			return nil
		}
	}
	return outcome.Learn(samples...)
}
