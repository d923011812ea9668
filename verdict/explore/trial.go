package explore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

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
	if s.faults.Occasional(c, s.healthy.latest().Samples) {
		s.note("faults at requests that only some runs make, such as those of a heartbeat")
		return trial{}, nil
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
	class, _, _ := strings.Cut(c.Name, "/")
	t = trial{words: c.Words, evidence: run.Evidence, outcome: o, key: a.Key}
	switch {
	case err != nil:
		return t, false, err
	case o == nil:
		t.harms = []oracle.Harm{oracle.Distrust(class, run.Evidence)}
		return t, true, nil
	case !a.Hit(run.Evidence):
		return t, false, nil
	}
	s.coverage.Cover(run.Evidence, s.labels.Of)
	fault := oracle.Fault{Class: class, Spoils: c.Spoils, Key: a.Key, Expired: c.Expires, Typed: c.Typed}
	brokenBy := func(o *outcome.Outcome) string {
		if !l.hasRules() || s.breaksRulesAlone(l, c, start, a.Late, o) {
			return ""
		}
		return l.brokenBy(o)
	}
	if l.settling != nil {
		err = s.judgeSettled(l, &t, a, fault, brokenBy)
	} else {
		fault.Broken = brokenBy(o)
		err = s.judgeAtOnce(l, &t, a, fault)
	}
	if err == nil && len(t.harms) == 0 && class == "cold-cache" && len(s.oracle(l).NeverHeals(o)) > 0 {
		err = s.judgeHealing(l, &t, a)
	}
	return t, true, err
}

// judgeAtOnce judges a run as it has ended, and with Recovery the caller's second call too.
func (s *faultSearch) judgeAtOnce(l *lab, t *trial, a *mutate.Attempt, fault oracle.Fault) error {
	first := t.outcome
	t.judge = func(o *outcome.Outcome) []oracle.Harm { return s.oracle(l).Harms(o, fault) }
	if fault.Broken == "" {
		t.excuse = func(h oracle.Harm) oracle.Excuse { return s.oracle(l).Excuse(first, fault, h) }
	}
	if s.classes&Recovery == 0 || !s.oracle(l).CanRecover(first, fault) {
		t.harms = t.judge(first)
		return nil
	}
	second, err := s.callAgain(l, a) // before the judge, which may run the operation
	if err != nil {
		return err
	}
	afterwards := fault
	afterwards.Broken = l.brokenBy(second)
	if t.harms = t.judge(first); len(t.harms) > 0 {
		return nil
	}
	*t = trial{words: t.words + ", and the caller tries again once it is over", evidence: second.Evidence, outcome: second, key: t.key}
	t.judge = func(second *outcome.Outcome) []oracle.Harm { return s.oracle(l).Recovered(first, second, afterwards) }
	t.harms = t.judge(second)
	return nil
}

func (s *faultSearch) judgeSettled(l *lab, t *trial, a *mutate.Attempt, fault oracle.Fault, brokenBy func(*outcome.Outcome) string) error {
	o := t.outcome
	rewritten := slices.ContainsFunc(o.Changes, func(c probe.Change) bool { return c.Key == a.Key })
	if a.Key != "" && !fault.Expired && !rewritten { // the fault ends
		if err := l.Put(probe.State{a.Key: a.Original}); err != nil {
			return err
		}
	}
	settled, err := l.settle(o)
	if err != nil {
		return err
	}
	fault.Broken = brokenBy(o)
	t.judge = func(o *outcome.Outcome) []oracle.Harm {
		return s.oracle(l).Settled(o, settled, fault, s.healthy.latestSettling(&s.labels))
	}
	t.harms = t.judge(o)
	return nil
}

// judgeHealing calls an operation several times in one run, after the script cache has gone cold.
func (s *faultSearch) judgeHealing(l *lab, t *trial, a *mutate.Attempt) error {
	if err := l.prepare(nil); err != nil {
		return err
	}
	thrice := func(ctx context.Context, rdb *redis.Client) (value any, err error) {
		for range 3 {
			value, err = s.op(ctx, rdb)
		}
		return value, err
	}
	run, o, err := l.play(runner.Scenario{Ops: []runner.Op{thrice}, Faults: a.Faults})
	if o != nil {
		*t = trial{words: t.words, evidence: run.Evidence, outcome: o, harms: s.oracle(l).NeverHeals(o)}
	}
	return err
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
