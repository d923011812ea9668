package explore

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// healthy is what an operation does when nothing goes wrong.
type healthy struct {
	outcome
	points []point
	// reference is the latest healthy run, which others are compared with.
	reference atomic.Pointer[outcome]
	// twin is another healthy run, which shows the keys whose names vary.
	twin     *probe.Evidence
	twinArgs [][]string
	// ttls holds, by label, the keys that have a TTL at any point.
	ttls map[string]time.Duration
	// ends holds, by label, how the keys end.
	ends map[string]probe.Value
}

// point is the moment before a request.
type point struct {
	index int
	name  string // in a subtest's name
	step  probe.Step
	state probe.State // of the keys that the operation names
}

// use is a command of the operation or of one of its scripts.
type use struct {
	point    int
	name     string
	args     []string
	keys     []string
	write    bool
	byScript bool
}

func (h *healthy) uses() (all []use) {
	for _, p := range h.points {
		all = append(all, usesOf(p.index, p.step)...)
	}
	return all
}

// usesOf lists what a step's script was seen to run, or else the step itself.
func usesOf(point int, step probe.Step) (all []use) {
	for _, call := range step.Calls {
		if call.Outcome != probe.NotRun && call.Outcome != probe.Unseen {
			all = append(all, use{point, command.Name(call.Args), call.Args, call.Keys, call.Write, true})
		}
	}
	if len(all) == 0 {
		return []use{{point, step.Name(), step.Args, step.Keys, step.Write, step.Script != ""}}
	}
	return all
}

// runHealthy runs the operation with no fault, and fails unless it is accepted.
func (s *faultSearch) runHealthy(l *lab, before func(*engine.Point)) (outcome, error) {
	start := time.Now()
	if err := l.prepare(nil); err != nil {
		return outcome{}, err
	}
	o := s.runOnce(l, start, engine.Plan{Before: before})
	l.keepFresh(o.Evidence)
	contract := verdict.Contract{Tolerate: s.tolerate}
	if verdict.Classify(o.Evidence, contract).Kind != verdict.Accept {
		o.Evidence.Explain()
		return o, fmt.Errorf("the healthy run fails, so no fault can be judged:\n%v", verdict.Classify(o.Evidence, contract))
	}
	if reason := l.broken(l.session.Drift(), o.results); reason != "" {
		return o, fmt.Errorf("the healthy run fails, so no fault can be judged: %s", reason)
	}
	return o, nil
}

func (s *faultSearch) runOnce(l *lab, start time.Time, plan engine.Plan) outcome {
	plan.Narrow = true
	ev := l.session.Run(s.op, plan)
	var changes []probe.Change
	if ev.After != nil {
		changes = ev.Retained()
	}
	return newOutcome(start, ev, changes, []Result{{ev.Result, ev.Err}})
}

// learn runs the operation three times: to warm the script cache, to see what
// it names, and to read those keys before each request.
func (s *faultSearch) learn(l *lab) (*healthy, error) {
	h := &healthy{ttls: map[string]time.Duration{}, ends: map[string]probe.Value{}}
	cold, err := s.runHealthy(l, nil)
	if err != nil {
		return nil, err
	}
	twin, err := s.runHealthy(l, func(p *engine.Point) { h.twinArgs = append(h.twinArgs, p.Args) })
	if err != nil {
		return nil, err
	}
	if len(h.twinArgs) > s.budget {
		return nil, overBudget(fmt.Sprintf("the operation sends %d requests, and each needs a run", len(h.twinArgs)), s.budget)
	}
	h.twin = twin.Evidence
	names := engine.Named(h.twin)
	time.Sleep(time.Until(twin.End.Truncate(time.Millisecond).Add(time.Millisecond))) // so that milliseconds vary
	h.outcome, err = s.runHealthy(l, func(p *engine.Point) {
		for _, key := range p.Keys {
			names[key] = true
		}
		h.points = append(h.points, point{index: p.Index, step: probe.Step{Args: p.Args}, state: p.Read(names)})
	})
	if err != nil {
		return nil, err
	}
	s.masks.Learn(twin.Run, cold.Run, h.Run)
	s.cover(h.Evidence)

	steps := h.Evidence.Steps
	for i := range h.points {
		p := &h.points[i]
		at := slices.IndexFunc(steps, func(step probe.Step) bool {
			return !step.Handshake && step.Name() == p.step.Name() && len(step.Args) == len(p.step.Args)
		})
		if at < 0 {
			return nil, fmt.Errorf("request %d of the healthy run is not in its evidence", i+1)
		}
		p.step, steps = steps[at], steps[at+1:]
		p.name = fmt.Sprintf("%d-%s", i+1, commandName(p.step))
		h.noteTTLs(s, p.state)
	}
	h.noteTTLs(s, h.Evidence.After)
	for _, name := range slices.Sorted(maps.Keys(h.Evidence.After)) {
		h.ends[s.masks.Label(name)] = h.Evidence.After[name]
	}
	h.reference.Store(&twin) // the reads slowed the third run, which would blur the clock
	return h, nil
}

func (h *healthy) noteTTLs(s *faultSearch, state probe.State) {
	for name, value := range state {
		if value.TTL() > 0 {
			label := s.masks.Label(name)
			h.ttls[label] = max(h.ttls[label], value.TTL())
		}
	}
}

// commandName names a request alike whether or not its script is cached.
func commandName(step probe.Step) string {
	if name := step.Name(); name != "EVALSHA" && name != "EVALSHA_RO" {
		return unsafeInName.ReplaceAllString(name, "_")
	}
	return "EVAL"
}
