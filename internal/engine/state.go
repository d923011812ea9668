package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// exclusive runs a change of state while no request passes. During a run, what
// it changes is put down to cause and not to the operation.
func (s *Session) exclusive(cause string, change func() ([]probe.Change, error)) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.met.Store(true)
	switch {
	case s.tenant.Load() != s:
		return ErrClosed
	case s.run != nil:
		return s.run.intervene(cause, change)
	case s.broken == nil && !s.ready(true):
		_ = s.breakDown(errStuck)
	}
	if err := s.revive(); err != nil {
		return err
	}
	s.retireClients(s.caches)
	_, err := change()
	return s.checked(err)
}

// meet replaces a server that died just before it was handed out. Seed does
// that by itself, so a test that begins with it saves this round trip.
func (s *Session) meet() {
	s.meeting.Do(func() {
		if s.remote == nil && !s.met.Load() {
			_ = s.Reset() // what follows reports a server that is still dead
		}
	})
}

var errStuck = errors.New("the server stopped answering, as under an endless script or CLIENT PAUSE, and was stopped")

// checked stops a server whose control connection has failed.
func (s *Session) checked(err error) error {
	var timeout interface{ Timeout() bool }
	switch failure := s.control.Err(); {
	case failure == nil:
		return err
	case errors.Is(failure, keyspace.ErrTooLarge), errors.Is(failure, errStuck):
		return s.breakDown(failure)
	case errors.As(failure, &timeout) && timeout.Timeout():
		return s.breakDown(errStuck)
	default:
		return s.breakDown(errors.New("the server died, or closed the connection that reads its state"))
	}
}

// Seed makes state the ledger, and all that the server holds.
func (s *Session) Seed(state probe.State) error {
	if len(state) > keyspace.MaxKeys {
		return keyspace.ErrTooLarge
	}
	ledger, size := make(probe.State, len(state)), 0
	for name, value := range state {
		ledger[name] = probe.Value(keyspace.Value(value).Portable())
		size += len(name) + len(keyspace.Value(value).Content().Body)
		if err := s.checkKey(name, value); err != nil {
			return fmt.Errorf("key %s: %w", keyspace.Label(name), err)
		}
	}
	if size > keyspace.MaxBytes {
		return keyspace.ErrTooLarge
	}
	return s.exclusive("Seed", func() ([]probe.Change, error) {
		s.ledger = ledger
		return s.writeLedger()
	})
}

func (s *Session) checkKey(name string, value probe.Value) error {
	if err := s.checkName(name); err != nil {
		return err
	}
	return keyspace.Value(value).Check(s.facts.features)
}

func (s *Session) checkName(name string) error {
	switch db, key := keyspace.Locate(name, s.home); {
	case s.remote != nil && (db != s.home || !strings.HasPrefix(key, s.config.Prefix)):
		return fmt.Errorf("it is outside the fixture's prefix %q: name it with fx.Key", s.config.Prefix)
	case db < 0 || db > 0 && s.source.Cluster:
		return fmt.Errorf("the server has no database %d", db)
	case name != keyspace.Name(db, s.home, key):
		return fmt.Errorf("database %d is the fixture's own: name the key without probe.InDB", db)
	}
	return nil
}

// Reset returns to the ledger.
func (s *Session) Reset() error { return s.exclusive("Reset", s.writeLedger) }

func (s *Session) writeLedger() (changes []probe.Change, err error) {
	// The usual case needs no look and no flush, unless it turns out that somebody else had written.
	if s.run == nil && s.fresh() && len(s.mirror.values) <= 32 {
		if _, err := s.replaceAll(s.mirror.now); err == nil && s.holdsOnlyLedger() {
			return nil, nil
		}
	}
	s.askStatus()
	st := s.readStatus()
	if s.checked(nil) != nil && s.run == nil { // it died since it was last used
		if err := s.revive(); err != nil {
			return nil, err
		}
		s.askStatus()
		st = s.readStatus()
	}
	// A server that holds too much to read can still be flushed.
	if s.remote == nil && s.run == nil && s.mirror.drift == nil && (len(st.counts) > 0 || !s.current(st)) {
		if err := s.removeAll(st); err != nil {
			return nil, err
		}
		s.mirror = newMirror(keyspace.Writes(s.control.Do("INFO", "persistence")), st.now)
		s.strayed.Store(false)
	} else if changes, err = s.refresh(st, touched{}); err != nil {
		return changes, err
	}
	more, err := s.replaceAll(st.now)
	return append(changes, more...), err
}

// removeAll empties the server. FLUSHALL would also drop what the test has set up in a module, such as a search index.
func (s *Session) removeAll(st status) error {
	s.tap.Mu.Lock()
	setUp := s.setup != nil
	s.tap.Mu.Unlock()
	if !setUp {
		return s.control.Run([]string{"FLUSHALL", "SYNC"})
	}
	for db := range st.counts {
		s.selectDB(db)
		if err := keyspace.Unlink(s.control, ""); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) holdsOnlyLedger() bool {
	for name := range s.mirror.values {
		if !s.ledger[name].Exists() {
			return false
		}
	}
	return true
}

// replaceAll writes the ledger, and removes the mirror's other keys.
func (s *Session) replaceAll(now int64) ([]probe.Change, error) {
	s.mirror.since = now
	state := s.ledger
	if len(s.mirror.values) > 0 {
		state = maps.Clone(s.mirror.values)
		for name := range state {
			state[name] = probe.Absent()
		}
		maps.Copy(state, s.ledger)
	}
	changes, err := s.write(state)
	if err != nil {
		return changes, err
	}
	return changes, s.verify(state)
}

// verify checks what was read back against what was written.
func (s *Session) verify(state probe.State) error {
	elapsed := time.Duration(s.mirror.now-s.mirror.since+1) * time.Millisecond
	for name, value := range state {
		want, got := keyspace.Value(value).Declared(), keyspace.Value(s.mirror.values[name])
		lapsed := false
		want.MapExpiries(func(e keyspace.Expiry, _ string, _ bool) keyspace.Expiry {
			lapsed = lapsed || e.TTL <= elapsed+time.Second && !want.SameContent(got)
			return e
		})
		if !want.Equal(got) && !lapsed && (!want.Opaque() || !got.Opaque()) {
			return fmt.Errorf("key %s was written as %v, and reads back as %v", keyspace.Label(name), want, got)
		}
	}
	return nil
}

// write replaces keys, on a server whose mirror is current.
func (s *Session) write(state probe.State) ([]probe.Change, error) {
	return s.changeKeys(slices.Collect(maps.Keys(state)), state, func(name, key string, send func(...string)) {
		if _, exists := s.mirror.values[name]; exists || len(state) <= 1000 { // for so few, the mirror need not be trusted
			send("UNLINK", key)
		}
		value := keyspace.Value(state[name])
		if s.remote != nil { // its user is often denied RESTORE
			value = value.Portable()
		}
		value.Write(key, send)
	})
}

// change sends commands for each named key, and reads those keys back.
func (s *Session) change(names []string, commands func(name, key string, send func(...string))) ([]probe.Change, error) {
	return s.changeKeys(names, nil, commands)
}

func (s *Session) changeKeys(names []string, written probe.State, commands func(name, key string, send func(...string))) ([]probe.Change, error) {
	var (
		sent []string              // the key of each request
		t    = touched{writes: -1} // these writes are ours
	)
	t.add(names...)
	for _, name := range names {
		if err := s.checkName(name); err != nil {
			return nil, fmt.Errorf("key %s: %w", keyspace.Label(name), err)
		}
	}
	s.control.Send("INFO", "persistence")
	for _, name := range names {
		send := func(args ...string) { s.control.Send(args...); sent = append(sent, name) }
		db, key := keyspace.Locate(name, s.home)
		s.use(db, send)
		commands(name, key, send)
	}
	s.askStatus()
	forecast := s.askForecast(typesOf(written))
	var refused error
	t.all = keyspace.Writes(s.control.Receive()) != s.mirror.writes
	for _, name := range sent {
		if err := s.control.Expect(1); err != nil && refused == nil {
			refused, t.all, s.selected = fmt.Errorf("key %s: %w", keyspace.Label(name), err), true, -1
		}
	}
	if s.source.Cluster || s.remote != nil { // neither is ever sent SELECT
		s.selected = s.home
	}
	st := s.readStatus()
	t.seen = s.readForecast(forecast, st)
	changes, err := s.refresh(st, t)
	return changes, errors.Join(refused, err)
}

// Put replaces the given keys, and leaves the others.
func (s *Session) Put(cause string, state probe.State) error {
	return s.exclusive(cause, func() ([]probe.Change, error) {
		if _, err := s.look(touched{}); err != nil {
			return nil, err
		}
		return s.write(state)
	})
}

// Advance ages every TTL by d.
func (s *Session) Advance(d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("time cannot go back, and %v is negative", d)
	}
	s.meet()
	s.turn.Lock()
	broken := s.broken
	s.turn.Unlock()
	if broken != nil { // a new server would have no keys to age
		return fmt.Errorf("%w; Seed or Reset starts another", broken)
	}
	return s.exclusive("Advance", func() ([]probe.Change, error) {
		if _, err := s.look(touched{}); err != nil {
			return nil, err
		}
		var names []string
		for name, value := range s.mirror.values {
			if keyspace.Value(value).Deadline() != 0 {
				names = append(names, name)
			}
		}
		return s.change(names, func(name, key string, send func(...string)) {
			keyspace.Value(s.mirror.values[name]).WriteExpiries(key, "AT", func(e keyspace.Expiry) int64 {
				return max(e.At-d.Milliseconds(), 1)
			}, send)
		})
	})
}

// Checkpoint returns the current state, for Restore.
func (s *Session) Checkpoint() (state probe.State, err error) {
	s.meet()
	err = s.exclusive("", func() ([]probe.Change, error) {
		_, err := s.look(touched{})
		state, s.mirror.drift = s.mirror.state(nil), map[string]bool{}
		return nil, err
	})
	return state, err
}

// Restore returns to a checkpoint by rewriting the keys that have changed. It
// then writes those of overlay, even if they have not.
func (s *Session) Restore(checkpoint, overlay probe.State) error {
	return s.exclusive("", func() ([]probe.Change, error) {
		if !s.fresh() {
			if _, err := s.look(touched{}); err != nil {
				return nil, err
			}
		}
		changes, surprised, err := s.rewind(checkpoint, overlay)
		if err != nil || !surprised {
			return changes, err
		}
		more, _, err := s.rewind(checkpoint, overlay)
		return append(changes, more...), err
	})
}

// rewind rewrites the keys that are known to have drifted, and reports whether it came upon others.
func (s *Session) rewind(checkpoint, overlay probe.State) (changes []probe.Change, surprised bool, err error) {
	state := probe.State{}
	for name := range s.mirror.drift {
		if !checkpoint[name].Equal(s.mirror.values[name]) {
			state[name] = checkpoint[name]
		}
	}
	clear(s.mirror.drift)
	for name, value := range overlay { // it drifts even if the key already holds it
		state[name], s.mirror.drift[name] = value, true
	}
	changes, err = s.write(state)
	return changes, slices.ContainsFunc(changes, func(c probe.Change) bool { _, written := state[c.Key]; return !written }), err
}

// Drift returns the keys that have changed since the last Checkpoint or
// Restore, as they were last read. Those that are gone are in it as absent.
func (s *Session) Drift() probe.State {
	s.turn.Lock()
	defer s.turn.Unlock()
	state := probe.State{}
	for name := range s.mirror.drift {
		state[name] = probe.Value(keyspace.Value(s.mirror.values[name]).At(s.mirror.now))
	}
	return state
}
