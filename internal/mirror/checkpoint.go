package mirror

import (
	"slices"
	"time"

	"github.com/redisatom/redisatom/probe"
)

// checkpoint is a state to return to.
type checkpoint struct {
	state probe.State
	age   int64           // how long before it a TTL may have been given
	drift map[string]bool // the keys that have changed since; nil with no checkpoint
}

// Checkpoint returns the current state, and keeps it for Restore. The copy must be current.
func (m *Mirror) Checkpoint() probe.State {
	m.checkpoint = checkpoint{m.State(nil, m.now), m.now - m.since, map[string]bool{}}
	return m.checkpoint.state
}

// DropCheckpoint stops following what changes.
func (m *Mirror) DropCheckpoint() { m.checkpoint = checkpoint{} }

// Restore returns to the checkpoint by rewriting the keys that have changed. It
// then writes those of overlay, even if they have not.
func (m *Mirror) Restore(overlay probe.State) error {
	if !m.Fresh() {
		if _, err := m.Look(); err != nil {
			return err
		}
	}
	// The TTLs that are written again are as old as they were.
	m.since = m.now + time.Since(m.looked).Milliseconds() - m.checkpoint.age - 1
	surprised, err := m.rewind(overlay)
	if err == nil && surprised {
		_, err = m.rewind(overlay)
	}
	return err
}

// rewind rewrites the keys that are known to have drifted, and reports whether it came upon others.
func (m *Mirror) rewind(overlay probe.State) (surprised bool, err error) {
	state, c := probe.State{}, m.checkpoint
	for name := range c.drift {
		if !c.state[name].Equal(m.values[name]) || !sameDeliveries(c.state[name], m.values[name]) {
			state[name] = c.state[name]
		}
	}
	clear(c.drift)
	for name, value := range overlay { // it drifts even if the key already holds it
		state[name], c.drift[name] = value, true
	}
	changes, err := m.Put(state)
	return slices.ContainsFunc(changes, func(c probe.Change) bool { _, written := state[c.Key]; return !written }), err
}

// Drift returns the keys that have changed since the last Checkpoint or
// Restore, as they were last read. Those that are gone are in it as absent.
func (m *Mirror) Drift() probe.State {
	state := make(probe.State, len(m.checkpoint.drift))
	for name := range m.checkpoint.drift {
		state[name] = m.Get(name)
	}
	return state
}
