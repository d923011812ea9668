package explore

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/probe"
)

// trial is a run under a fault, and what it showed.
type trial struct {
	words    string
	evidence *probe.Evidence
	outcome  *outcome.Outcome
	harms    []oracle.Harm
	// judge goes by the healthy runs that there are when it is called.
	judge  func(*outcome.Outcome) []oracle.Harm
	excuse func(oracle.Harm) oracle.Excuse
	key    string // that the fault acted on, if any
}

func (t trial) certain() bool {
	return !slices.ContainsFunc(t.harms, func(h oracle.Harm) bool { return !h.Certain })
}

func (s *faultSearch) found(c mutate.Case, t trial) (all []found) {
	for _, h := range t.harms {
		f := newFound(h, t.words, t.evidence, s.labs[0].checkpoint)
		if f.BadData = c.BadData; c.BadData {
			f.spoilt = []spoilt{{t.key, c.Need, t.evidence}}
		}
		if c.BadData && t.key != "" && !strings.HasPrefix(c.Name, "large/") {
			f.declaration = s.privately(t.key)
		} else if t.excuse != nil {
			f.declaration = s.excusing(t.excuse(h), t.outcome.Results[0])
		}
		all = append(all, f)
	}
	return all
}

// attempt runs a case until the fault meets what it is aimed at.
func (s *faultSearch) attempt(l *lab, c mutate.Case) (trial, error) {
	const most = 8
	for range most {
		if t, hit, err := s.run(l, c); hit || err != nil {
			return t, err
		}
		// A key that is named after the clock may have moved on since the healthy runs.
		samples, err := s.runHealthy(l, 0)
		if err != nil {
			return trial{}, err
		}
		s.healthy.add(&s.labels, samples...)
	}
	return trial{}, fmt.Errorf("the fault did not fire in %d runs, because the operation did not repeat its healthy run", most)
}

func (s *faultSearch) run(l *lab, c mutate.Case) (t trial, hit bool, err error) {
	var start probe.State // what differs from the checkpoint
	var bySetup func() []string
	if len(s.setup) > 0 {
		bySetup = func() []string { return made(start) }
	}
	a := s.faults.Attempt(c, l.checkpoint, bySetup)
	if err := l.prepare(a.Overlay); err != nil {
		return t, false, err
	}
	start = l.Drift()
	run, o, err := l.play(runner.Scenario{Ops: []runner.Op{s.op}, Faults: a.Faults})
	if err != nil {
		return t, false, err
	}
	class, _, _ := strings.Cut(c.Name, "/")
	t = trial{words: c.Words, evidence: run.Evidence, outcome: o, key: a.Key}
	if o == nil {
		t.harms = []oracle.Harm{oracle.Distrust(class, run.Evidence)}
		return t, true, nil
	}
	if !a.Hit(run.Evidence) {
		return t, false, nil
	}
	fault := oracle.Fault{Class: class, Spoils: c.Spoils, Key: a.Key, Expired: c.Expires, Typed: c.Typed}
	if l.hasRules() && !s.breaksRulesAlone(l, c, start, a.Late, o) {
		fault.Broken = l.brokenBy(o)
	}
	s.coverage.Cover(run.Evidence, s.labels.Of)
	t.judge = func(o *outcome.Outcome) []oracle.Harm { return s.oracle(l).Harms(o, fault) }
	if fault.Broken == "" {
		t.excuse = func(h oracle.Harm) oracle.Excuse { return s.oracle(l).Excuse(o, fault, h) }
	}
	if s.classes&Recovery == 0 || !s.oracle(l).CanRecover(o, fault) {
		t.harms = t.judge(o)
		return t, true, nil
	}
	second, err := s.callAgain(l, a)
	if t.harms = t.judge(o); len(t.harms) > 0 || err != nil {
		return t, true, err
	}
	t = trial{words: c.Words + ", and the caller tries again once it is over", evidence: second.Evidence, outcome: second, key: a.Key}
	fault.Broken = l.brokenBy(second)
	t.judge = func(second *outcome.Outcome) []oracle.Harm { return s.oracle(l).Recovered(o, second, fault) }
	t.harms = t.judge(second)
	return t, true, nil
}

// callAgain removes the fault, and calls the operation as a caller that got an error would.
func (s *faultSearch) callAgain(l *lab, a *mutate.Attempt) (*outcome.Outcome, error) {
	if a.Key != "" {
		if err := l.Put(probe.State{a.Key: a.Original}); err != nil {
			return nil, err
		}
	}
	run, second, _ := l.play(runner.Scenario{Ops: []runner.Op{s.op}})
	if second == nil {
		return nil, errors.New("the call after the fault cannot be judged: " + strings.Join(run.Evidence.Doubts, "; "))
	}
	return second, nil
}

// breaksRulesAlone reports whether the fault breaks an invariant by itself, so that the operation is not to blame.
func (s *faultSearch) breaksRulesAlone(l *lab, c mutate.Case, start, late probe.State, o *outcome.Outcome) bool {
	if !c.Spoils && !o.Results[0].Failed() {
		return false // it claims success, and success keeps the rules
	}
	maps.Copy(start, late)
	if broken := l.broken(start, nil) != ""; broken || !c.Expires {
		return broken
	}
	end := probe.State{}
	for _, change := range s.healthy.latest().Sample().Changes {
		end[change.Key] = change.After
	}
	maps.Copy(end, late)
	return l.broken(end, nil) != ""
}
