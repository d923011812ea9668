package runner

import (
	"fmt"
	"time"

	"github.com/redisatom/redisatom/internal/clients"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/mirror"
	"github.com/redisatom/redisatom/probe"
)

// exclusive runs a change of state while no request passes. During a run, what
// it changes is put down to cause and not to the operation.
func (s *Runner) exclusive(cause string, change func() ([]probe.Change, error)) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.met.Store(true)
	if s.closed {
		return clients.ErrClosed
	}
	if r := s.run.Load(); r != nil {
		return r.intervene(cause, change)
	}
	if s.node.Ready(s.config.Timeout, true) != nil {
		if err := s.revive(); err != nil {
			return err
		}
	}
	s.clients.RetireCaching()
	_, err := change()
	return s.node.Checked(err)
}

func (s *Runner) revive() error {
	s.clients.RetireAll()
	if err := s.node.Revive(); err != nil {
		return err
	}
	return s.addReplica()
}

// meet replaces a server that died just before it was handed out. Seed does
// that by itself, so a test that begins with it saves this round trip.
func (s *Runner) meet() {
	s.meeting.Do(func() {
		if !s.shared && !s.met.Load() {
			_ = s.Reset() // what follows reports a server that is still dead
		}
	})
}

// Seed makes state the ledger, and all that the server holds.
func (s *Runner) Seed(state probe.State) error {
	ledger, size := make(probe.State, min(len(state), keyspace.MaxKeys)), 0
	for name, value := range state {
		size += len(name) + len(keyspace.Of(value).Content().Body)
		if len(state) > keyspace.MaxKeys || size > keyspace.MaxBytes {
			return keyspace.ErrTooLarge
		}
		ledger[name] = keyspace.As[probe.Value](keyspace.Of(value).Portable())
	}
	return s.exclusive("Seed", func() ([]probe.Change, error) {
		for name, value := range state {
			if err := s.node.Keys.Check(name, value); err != nil {
				return nil, err
			}
		}
		s.ledger = ledger
		return s.writeLedger()
	})
}

// Reset returns to the ledger.
func (s *Runner) Reset() error { return s.exclusive("Reset", s.writeLedger) }

func (s *Runner) writeLedger() ([]probe.Change, error) {
	if s.run.Load() != nil {
		return s.node.Keys.Seed(s.ledger, mirror.NoFlush)
	}
	flush := mirror.FlushAll
	if s.node.Setup.Settings() != nil {
		flush = mirror.FlushKeys
	}
	changes, err := s.node.Keys.Seed(s.ledger, flush)
	if s.node.Checked(nil) == nil {
		return changes, err
	}
	if err := s.revive(); err != nil { // it died since it was last used
		return nil, err
	}
	return s.node.Keys.Seed(s.ledger, flush)
}

// current is exclusive for a change that needs the mirror to be current.
func (s *Runner) current(cause string, change func() ([]probe.Change, error)) error {
	s.meet()
	return s.exclusive(cause, func() ([]probe.Change, error) {
		if _, err := s.node.Keys.Look(); err != nil {
			return nil, err
		}
		return change()
	})
}

// Put replaces the given keys, and leaves the others.
func (s *Runner) Put(state probe.State) error {
	return s.current("Put", func() ([]probe.Change, error) { return s.node.Keys.Put(state) })
}

// Advance ages every TTL by d.
func (s *Runner) Advance(d time.Duration) error {
	s.meet()
	s.turn.Lock()
	var broken error
	if !s.closed {
		broken = s.node.Err()
	}
	s.turn.Unlock()
	if broken != nil { // a new server would have no keys to age
		return stopped(broken)
	}
	return s.current("Advance", func() ([]probe.Change, error) { return s.topology.Advance(d) })
}

func stopped(why error) error { return fmt.Errorf("%w; Seed or Reset starts another", why) }

// Checkpoint returns the current state, and keeps it for Restore.
func (s *Runner) Checkpoint() (state probe.State, err error) {
	err = s.current("", func() ([]probe.Change, error) {
		state, s.checkpointed = s.node.Keys.Checkpoint(), s.Now()
		return nil, nil
	})
	return state, err
}

// Restore returns to the checkpoint, with overlay on it.
func (s *Runner) Restore(overlay probe.State) error { return s.RestoreLater(overlay, 0) }

// RestoreLater is Restore with any clock set later than it was. overlay must hold each key that has a TTL.
func (s *Runner) RestoreLater(overlay probe.State, d time.Duration) error {
	return s.exclusive("", func() ([]probe.Change, error) {
		if at := s.checkpointed.Add(d); s.clock != nil && !s.clock.Now().Equal(at) {
			s.clock.Set(at)
			s.node.Keys.Invalidate()
		}
		return nil, s.node.Keys.Restore(overlay)
	})
}

// DropCheckpoint ends what Checkpoint began.
func (s *Runner) DropCheckpoint() {
	s.turn.Lock()
	defer s.turn.Unlock()
	if !s.closed {
		s.node.Keys.DropCheckpoint()
	}
}

// Drift returns the keys that have changed since the last Checkpoint or
// Restore, as they were last read. Those that are gone are in it as absent.
func (s *Runner) Drift() probe.State {
	s.turn.Lock()
	defer s.turn.Unlock()
	return s.node.Keys.Drift()
}
