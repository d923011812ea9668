package explore

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// lab is one server on which runs start from the same state.
type lab struct {
	*config
	*harness.Harness
	checkpoint probe.State
	origin     probe.State // the fixture's own, where the checkpoint is a state of a history
	// perishable holds the keys with a TTL that the operations touch. Each run gets them anew.
	perishable probe.State
	scratch    probe.State                     // the checkpoint, to overlay for a rule
	large      probe.State                     // the first large value that each key ended with
	bases      map[outcome.Store]outcome.Basis // is filled in before there are other labs, which share it
	swap       map[string]string               // see runner.Scenario
	faulted    bool                            // a fault has come since the last run was prepared
	ownClient  bool                            // an operation has used a client that only reaches this server
	started    time.Time                       // when the run in hand was prepared
	table      command.Table                   // of its server, once it has run something
	later      time.Duration                   // than the checkpoint, by the clock, when runs start
}

func newLab(c *config, h *harness.Harness) (*lab, error) {
	checkpoint, err := h.Checkpoint()
	return &lab{
		config:     c,
		Harness:    h,
		checkpoint: checkpoint,
		perishable: probe.State{},
		large:      probe.State{},
		bases:      map[outcome.Store]outcome.Basis{},
	}, err
}

func (l *lab) fork() (*lab, error) {
	other, err := l.Fork(l.checkpoint)
	if err != nil {
		return nil, err
	}
	fork, err := newLab(l.config, &harness.Harness{Runner: other, Test: l.Test})
	if err != nil {
		return nil, errors.Join(err, other.Close())
	}
	fork.perishable, fork.bases = maps.Clone(l.perishable), l.bases
	return fork, nil
}

// prepare returns to the checkpoint with overlay on it, and runs the setup.
func (l *lab) prepare(overlay probe.State) error {
	l.Refresh(l.faulted)
	l.started, l.faulted = time.Now(), len(overlay) > 0
	state := maps.Clone(l.perishable)
	maps.Copy(state, overlay)
	if err := l.RestoreLater(state, l.later); err != nil {
		return fmt.Errorf("restore the state: %w", err)
	}
	for _, setup := range l.setup {
		run, _ := l.Play(runner.Scenario{Ops: []runner.Op{setup}, Narrow: true, Swap: l.swap})
		ev := run.Evidence
		if ev.Error != nil || len(ev.Doubts) > 0 && !isSilent(run) {
			return fmt.Errorf("explore.Setup failed: %v", verdict.Classify(ev, verdict.Contract{}))
		}
		l.keepFresh(ev)
	}
	return nil
}

// undisturbed calls learn again if it turns out that heartbeats or pollers may have got into its runs.
func (l *lab) undisturbed(learn func() error) error {
	for tries := 1; ; tries++ {
		known, began := len(l.Background()), time.Now()
		err := learn()
		if l.ownClient { // one that got in comes again in about as long, and is then recognised
			time.Sleep(min(max(time.Since(began), 20*time.Millisecond), 200*time.Millisecond))
		}
		if len(l.Background()) == known || tries == 3 {
			return err
		}
	}
}

// isSilent reports whether a run is in doubt only because it did not use Redis.
func isSilent(run harness.Run) bool {
	return len(run.Log.Doubts) == 0 && !slices.ContainsFunc(run.Evidence.Steps, func(step probe.Step) bool { return !step.Handshake })
}

// play runs a scenario from the state as it is. The outcome is nil if the state after it is unknown.
func (l *lab) play(scenario runner.Scenario) (harness.Run, *outcome.Outcome, error) {
	run, o, err := l.playUndeclared(scenario)
	if o == nil {
		return run, nil, err
	}
	if l.Unheld(func() { err = l.declare(o.Results, o.Evidence) }); err != nil {
		return run, nil, err
	}
	return run, o, nil
}

// playUndeclared is play for operations that Answers does not speak of.
func (l *lab) playUndeclared(scenario runner.Scenario) (harness.Run, *outcome.Outcome, error) {
	scenario.Narrow, scenario.Swap = true, l.swap
	run, err := l.Play(scenario)
	l.faulted, l.ownClient = l.faulted || len(scenario.Faults) > 0, l.ownClient || run.Log.OwnClient
	ev := run.Evidence
	if err != nil || ev.After == nil {
		return run, nil, err
	}
	l.shareLargeValues(ev)
	return run, outcome.Of(outcome.Run{
		Evidence: ev, Results: run.Results, Moves: run.Log.Moves, Start: l.started, End: time.Now(), Bases: l.bases,
	}), nil
}

// shareLargeValues has runs that end alike hold a large value once, since many runs are kept.
func (l *lab) shareLargeValues(ev *probe.Evidence) {
	for key, value := range ev.After {
		v := keyspace.Of(value)
		if len(v.Content().Body) < 1<<20 || value.Equal(ev.Before[key]) {
			continue
		}
		if first, seen := l.large[key]; seen {
			ev.After[key] = keyspace.As[probe.Value](v.Sharing(keyspace.Of(first)))
		} else {
			l.large[key] = value
		}
	}
}

// keepFresh notes which keys of the checkpoint a run touched.
func (l *lab) keepFresh(ev *probe.Evidence) {
	for name := range status.Named(ev.Steps) {
		if value := l.checkpoint[name]; keyspace.Of(value).Deadline() != 0 {
			l.perishable[name] = value
		}
	}
}

// made lists the keys that the setup has written for the run in hand.
func made(drift probe.State) []string {
	return slices.DeleteFunc(sortedKeys(drift), func(name string) bool { return !drift[name].Exists() })
}

func (l *lab) hasRules() bool { return len(l.invariants)+len(l.checks) > 0 }

// brokenBy says how the rules fail after a run that has just ended, or is empty.
func (l *lab) brokenBy(o *outcome.Outcome) string {
	if !l.hasRules() {
		return ""
	}
	var results []Result
	for _, r := range o.Results {
		results = append(results, Result{r.Value, r.Err})
	}
	return l.broken(l.Drift(), results)
}

// broken says how the rules fail on the checkpoint with changes on it. With no
// results it asks only the invariants.
func (l *lab) broken(changes probe.State, results []Result) (reason string) {
	if l.scratch == nil {
		l.scratch = maps.Clone(l.checkpoint)
	}
	overlay := func(from probe.State) {
		for name := range changes {
			if l.scratch[name] = from[name]; !from[name].Exists() {
				delete(l.scratch, name)
			}
		}
	}
	overlay(changes)
	defer overlay(l.checkpoint)
	defer func() { // a rule may well expect a list where a fault put a string
		if p := recover(); p != nil {
			reason = "the invariant panicked: " + text.Line(fmt.Sprint(p))
		}
	}()
	var err error
	l.Unheld(func() {
		for _, rule := range l.invariants {
			err = errors.Join(err, rule(l.scratch))
		}
		for i := 0; results != nil && i < len(l.checks); i++ {
			err = errors.Join(err, l.checks[i](l.scratch, results))
		}
	})
	if err != nil {
		return "the invariant broke: " + text.Line(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return ""
}

// widened is a copy of narrow evidence, with the keys that its run did not touch.
func widened(narrow *probe.Evidence, start probe.State) *probe.Evidence {
	if narrow.After == nil {
		return narrow
	}
	known := status.Named(narrow.Steps)
	for _, change := range probe.Diff(narrow.Before, narrow.After) {
		known[change.Key] = true
	}
	widen := func(state probe.State) probe.State {
		wide := maps.Clone(start)
		maps.DeleteFunc(wide, func(name string, _ probe.Value) bool { return known[name] })
		maps.Copy(wide, state)
		return wide
	}
	ev := *narrow
	ev.Before, ev.After = widen(narrow.Before), widen(narrow.After)
	return &ev
}
