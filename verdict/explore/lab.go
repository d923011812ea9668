package explore

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/internal/vary"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// lab is one server on which runs start from the same state.
type lab struct {
	*config
	session    *engine.Session
	checkpoint probe.State
	// perishable holds the keys with a TTL that the operations touch. Each run gets them anew.
	perishable probe.State
	scratch    probe.State // the checkpoint, to overlay for a rule
}

func newLab(c *config, session *engine.Session) (*lab, error) {
	checkpoint, err := session.Checkpoint()
	return &lab{config: c, session: session, checkpoint: checkpoint, perishable: probe.State{}}, err
}

func (l *lab) fork() (*lab, error) {
	session, err := l.session.Fork(l.checkpoint)
	if err != nil {
		return nil, err
	}
	fork, err := newLab(l.config, session)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	fork.perishable = maps.Clone(l.perishable)
	return fork, nil
}

// keepFresh notes which keys of the checkpoint a run touched.
func (l *lab) keepFresh(ev *probe.Evidence) {
	for name := range engine.Named(ev) {
		if value := l.checkpoint[name]; keyspace.Value(value).Deadline() != 0 {
			// A little older, so that an operation's refresh shows even within the same millisecond.
			l.perishable[name] = probe.Value(keyspace.Value(value).MapExpiries(func(e keyspace.Expiry, _ string, _ bool) keyspace.Expiry {
				e.TTL -= min(e.TTL/10, 20*time.Millisecond)
				return e
			}))
		}
	}
}

// prepare returns to the checkpoint with overlay on it, and runs the setup.
func (l *lab) prepare(overlay probe.State) error {
	state := maps.Clone(l.perishable)
	maps.Copy(state, overlay)
	if err := l.session.Restore(l.checkpoint, state); err != nil {
		return fmt.Errorf("restore the state: %w", err)
	}
	for _, setup := range l.setup {
		ev := l.session.Run(setup, engine.Plan{Narrow: true})
		silent := len(ev.Steps) == 0 && ev.After != nil && ev.Err == nil // it need not use Redis
		if ev.Error != nil || len(ev.Doubts) > 0 && (!silent || len(ev.Doubts) > 1) {
			return fmt.Errorf("Setup failed: %v", verdict.Classify(ev, verdict.Contract{})) //nolint:staticcheck // the option's name
		}
		l.keepFresh(ev)
	}
	return nil
}

// broken says how the rules fail on the checkpoint with changes on it. With no
// results it asks only the invariants.
func (l *lab) broken(changes probe.State, results []Result) (reason string) {
	if len(l.invariants)+len(l.checks) == 0 {
		return ""
	}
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
	for _, rule := range l.invariants {
		err = errors.Join(err, rule(l.scratch))
	}
	for i := 0; results != nil && i < len(l.checks); i++ {
		err = errors.Join(err, l.checks[i](l.scratch, results))
	}
	if err != nil {
		return "the invariant broke: " + text.Line(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return ""
}

// widen gives narrow evidence the keys that no run touched.
func (l *lab) widen(ev *probe.Evidence) {
	if ev.After == nil {
		return
	}
	known := engine.Named(ev)
	for _, change := range probe.Diff(ev.Before, ev.After) {
		known[change.Key] = true
	}
	for _, narrow := range []*probe.State{&ev.Before, &ev.After} {
		wide := maps.Clone(l.checkpoint)
		maps.Copy(wide, *narrow)
		for name := range known {
			if !(*narrow)[name].Exists() {
				delete(wide, name)
			}
		}
		*narrow = wide
	}
}

// outcome is a run with its results.
type outcome struct {
	vary.Run
	results []Result
}

func newOutcome(start time.Time, ev *probe.Evidence, changes []probe.Change, results []Result) outcome {
	o := outcome{vary.Run{Start: start, End: time.Now(), Evidence: ev, Changes: changes}, results}
	for _, r := range results {
		o.Results = append(o.Results, r.render(result.Render))
	}
	return o
}

func (r Result) failure() *probe.Error { return probe.ErrorOf(r.Err) }

// value is the result, with nil for redis.Nil.
func (r Result) value() any { return result.Of(r.Value, r.Err) }

func (r Result) render(render func(any) string) string {
	if err := r.failure(); err != nil {
		return "error " + err.String()
	}
	return render(r.value())
}

func (r Result) short() string { return r.render(result.Short) }
