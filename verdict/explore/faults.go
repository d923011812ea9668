package explore

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/vary"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// Faults runs op once for each fault, each in a subtest, and fails those where
// part of the writes stayed, a write applied twice, the caller was misled, a
// key lost its TTL, a connection was left dirty, or an invariant broke. A clean
// refusal, another legitimate success, and an honest connection error with
// nothing or everything applied all pass.
func Faults(t *testing.T, fx *fixture.Fixture, op fixture.Op, opts ...Option) {
	t.Helper()
	report, err := explore(t, fx, opts, searchFaults(op))
	conclude(t, "Faults", report, err)
}

// FindFaults is Faults that returns its findings. The error says why the
// exploration proves nothing, or less than it should.
func FindFaults(fx *fixture.Fixture, op fixture.Op, opts ...Option) (Report, error) {
	return explore(nil, fx, opts, searchFaults(op))
}

type faultSearch struct {
	*exploration
	op      fixture.Op
	healthy *healthy
	coverage
	unconfirmed sync.Map // the faults that differed once only
	confirmed   sync.Map // the causes that a second run has shown
}

// faultCase is one fault to try.
type faultCase struct {
	name, words string
	// state is set when the fault changes what the right outcome is, so that
	// the healthy run is no longer the only one.
	state bool

	faults []inject.Fault
	hook   func(fired *bool) func(*engine.Point)

	// The fault may act on one key: from the start, or by expiry before a request.
	key    *target
	change func(probe.Value) probe.Value
	typed  bool // the key has the wrong type for a command that cares
	expire int  // the index of that request
}

// target is a key of the healthy run.
type target struct {
	key, label, name string
	varies           bool
	point            int // where it is first named
}

func searchFaults(op fixture.Op) func(*exploration) error {
	return func(x *exploration) (err error) {
		if op == nil {
			return errors.New("it was given a nil operation")
		}
		s := &faultSearch{exploration: x, op: op}
		if s.healthy, err = s.learn(x.labs[0]); err != nil {
			return err
		}
		if x.t != nil {
			verdict.Classify(s.healthy.Evidence, verdict.Contract{Tolerate: x.tolerate}).Record(x.t)
		}
		var jobs []job
		for _, c := range s.cases() {
			jobs = append(jobs, job{c.name, func() ([]found, error) {
				return withLab(x, func(l *lab) ([]found, error) { return s.try(l, c) })
			}})
		}
		if err := x.spread(); err != nil {
			return err
		}
		err = x.execute(jobs, 2*len(x.labs)-1)
		for _, j := range jobs {
			if _, once := s.unconfirmed.Load(j.name); once {
				x.leaveOut("%s: one run differed from the healthy one, and three more did not", j.name)
			}
		}
		x.noteUnstable()
		s.noteUnreached()
		return err
	}
}

// trial is a run under a fault.
type trial struct {
	outcome
	*faultCase
	key      string      // the target's name in this run
	original probe.Value // and its value before the fault
	broken   string      // how the invariant broke through the operation
}

// try runs a case, and confirms what it shows.
func (s *faultSearch) try(l *lab, c *faultCase) ([]found, error) {
	if err := s.tick(); err != nil {
		return nil, err
	}
	first, harms, err := s.attempt(l, c)
	if err != nil || len(harms) == 0 {
		return nil, err
	}
	_, known := s.confirmed.Load(harms[0].cause())
	if known && len(harms) == 1 && harms[0].certain {
		return s.findings(first, harms), nil
	}
	// What looks like harm may be drift since the healthy run, such as a new
	// minute, or chance that the first runs did not show.
	samples := 1
	if !known && !harms[0].certain {
		samples = 5
	}
	for range samples {
		fresh, err := s.runHealthy(l, nil)
		if err != nil {
			return nil, err
		}
		if previous := s.healthy.reference.Swap(&fresh); !harms[0].certain {
			s.masks.Learn(fresh.Run, previous.Run)
			if harms[0].class != recovery && len(s.judge(first)) == 0 {
				return nil, nil
			}
		}
	}
	for range 3 {
		again, confirmed, err := s.attempt(l, c)
		if err != nil {
			return nil, err
		}
		if len(confirmed) > 0 {
			s.confirmed.Store(confirmed[0].cause(), true)
			return s.findings(again, confirmed), nil
		}
	}
	// A bare difference from the healthy run, with nothing failed or repeated, is a value that varies in a way not yet seen.
	if plain := verdict.Classify(first.Evidence, verdict.Contract{Tolerate: s.tolerate}); !harms[0].certain && plain.Kind == verdict.Accept {
		s.unconfirmed.Store(c.name, true)
		return nil, nil
	}
	return nil, fmt.Errorf("one run in four showed harm, so the operation does not repeat itself:\n%v", s.findings(first, harms)[0].judge())
}

func (s *faultSearch) attempt(l *lab, c *faultCase) (*trial, []harm, error) {
	t, err := s.run(l, c)
	// A key that is named after the clock may have moved on since the healthy run.
	for tries := 0; err == nil && tries < 3 && c.key != nil && !c.key.varies; tries++ {
		moved := s.successor(t)
		if moved == "" {
			break
		}
		again, key := *c, *c.key
		again.key, key.key = &key, moved
		c = &again
		t, err = s.run(l, c)
	}
	if err != nil {
		return nil, nil, err
	}
	s.cover(t.Evidence)
	harms := s.judge(t)
	if len(harms) == 0 && s.classes&Recovery != 0 {
		return s.recover(l, t)
	}
	return t, harms, nil
}

// successor names the key that a run used where the healthy run used the
// fault's target, if the run passed the target by.
func (s *faultSearch) successor(t *trial) string {
	if engine.Named(t.Evidence)[t.key] {
		return ""
	}
	known, digits := engine.Named(s.healthy.Evidence), func(key string) string { return numeral.ReplaceAllString(key, "0") }
	for _, key := range sortedKeys(engine.Named(t.Evidence)) {
		if !known[key] && digits(key) == digits(t.key) {
			return key
		}
	}
	return ""
}

var numeral = regexp.MustCompile(`\d+`)

func (s *faultSearch) run(l *lab, c *faultCase) (*trial, error) {
	t, start := &trial{faultCase: c}, time.Now()
	plan, fired := engine.Plan{Faults: c.faults}, c.hook == nil
	if c.hook != nil {
		plan.Before = c.hook(&fired)
	}
	var overlay probe.State
	if c.change != nil && !c.key.varies && len(s.setup) == 0 {
		t.key, t.original = c.key.key, l.checkpoint[c.key.key]
		overlay = probe.State{t.key: c.change(t.original)}
	}
	if err := l.prepare(overlay); err != nil {
		return nil, err
	}
	late := probe.State{} // what the fault changes during the run
	if c.key != nil && overlay == nil {
		if placed, err := s.place(l, t); err != nil {
			return nil, err
		} else if !placed {
			fired = false
			plan.Before = s.placeLate(t, late, &fired)
		}
	}
	before := l.session.Drift()
	t.outcome = s.runOnce(l, start, plan)
	for _, fault := range t.Evidence.Faults {
		fired = fired && (fault.Fired > 0 || c.faults[0].Kind == inject.DenyCommand && t.Evidence.Error != nil)
	}
	if !fired && t.Evidence.After != nil {
		return nil, errors.New("the fault did not fire, because the operation did not repeat its healthy run: " + strings.Join(t.Evidence.Doubts, "; "))
	}
	if t.Evidence.After != nil {
		s.checkRules(l, t, before, late)
	}
	return t, nil
}

// place changes the target before the run, if its name is known by then.
func (s *faultSearch) place(l *lab, t *trial) (bool, error) {
	if t.change == nil {
		return false, nil
	}
	drift := l.session.Drift()
	t.key = t.faultCase.key.key
	if t.faultCase.key.varies {
		names := slices.DeleteFunc(sortedKeys(drift), func(name string) bool {
			return !drift[name].Exists() || s.masks.Label(name) != t.faultCase.key.label
		})
		if len(names) != 1 {
			return false, nil
		}
		t.key = names[0]
	}
	var changed bool
	if t.original, changed = drift[t.key]; !changed {
		t.original = l.checkpoint[t.key]
	}
	return true, l.session.Put("", probe.State{t.key: t.change(t.original)})
}

// placeLate changes the target during the run, under the name that this run's requests give it.
func (s *faultSearch) placeLate(t *trial, late probe.State, fired *bool) func(*engine.Point) {
	target, at := t.faultCase.key, t.expire
	if t.key = target.key; t.change != nil {
		at = target.point
	}
	return func(p *engine.Point) {
		if target.varies && p.Index <= at && t.key == target.key {
			t.key = vary.Rebind(t.key, s.healthy.points[p.Index].step.Args, p.Args)
		}
		if p.Index != at {
			return
		}
		t.original = p.Read(map[string]bool{t.key: true})[t.key]
		if late[t.key] = probe.Absent(); t.change != nil {
			late[t.key] = t.change(t.original)
		}
		// A short TTL may have ended by itself.
		*fired = true
		p.Put(t.words, late)
	}
}

// checkRules blames the operation for a broken rule unless the fault alone breaks it.
func (s *faultSearch) checkRules(l *lab, t *trial, before, late probe.State) {
	if len(s.invariants)+len(s.checks) == 0 {
		return
	}
	healthyEnd := probe.State{}
	for _, c := range s.healthy.Changes {
		healthyEnd[c.Key] = c.After
	}
	for name, value := range late {
		before[name], healthyEnd[name] = value, value
	}
	byFault := l.broken(before, nil) != "" || len(late) > 0 && t.change == nil && l.broken(healthyEnd, nil) != ""
	if !byFault || !t.state && t.Evidence.Error == nil {
		t.broken = l.broken(l.session.Drift(), t.results)
	}
}
