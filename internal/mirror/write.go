package mirror

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/probe"
)

// Check says why a key cannot be written.
func (m *Mirror) Check(name string, value probe.Value) (err error) {
	switch db, key := keyspace.Locate(name, m.Home); {
	case m.Shared && (db != m.Home || !strings.HasPrefix(key, m.Prefix)):
		err = fmt.Errorf("it is outside the fixture's prefix %q: name it with fx.Key", m.Prefix)
	case db < 0 || db > 0 && m.Cluster:
		err = fmt.Errorf("the server has no database %d", db)
	case name != keyspace.Name(db, m.Home, key):
		err = fmt.Errorf("database %d is the fixture's own: name the key without probe.InDB", db)
	default:
		err = keyspace.Of(value).Check(m.Features)
	}
	if err != nil {
		return fmt.Errorf("key %s: %w", keyspace.Label(name), err)
	}
	return nil
}

// Flush says how Seed may remove keys that it has not read.
type Flush int

// The ways to flush.
const (
	NoFlush   Flush = iota // every change is to be returned
	FlushAll               // by FLUSHALL
	FlushKeys              // one by one, since FLUSHALL would also drop a module's indexes
)

// Seed makes seed all that the server holds, and checks it by reading it back.
func (m *Mirror) Seed(seed probe.State, flush Flush) (changes []probe.Change, err error) {
	// The usual case needs no look and no flush, unless it turns out that somebody else had written.
	if flush != NoFlush && m.Fresh() && len(m.values) <= fewKeys {
		if _, err := m.replaceAll(seed, m.now); err == nil && m.holdsOnly(seed) {
			return nil, nil
		}
	}
	st := m.status(nil)
	// A server that holds too much to read can still be flushed.
	if flush != NoFlush && !m.Shared && m.checkpoint.drift == nil && (len(st.counts) > 0 || !m.current(st)) {
		err = m.flush(st, flush)
	} else {
		changes, err = m.refresh(st, touched{})
	}
	if err != nil {
		return changes, err
	}
	more, err := m.replaceAll(seed, st.Now)
	return append(changes, more...), err
}

func (m *Mirror) flush(st Status, how Flush) (err error) {
	if how == FlushAll {
		m.conn.Send("FLUSHALL", "SYNC")
		m.conn.Send("INFO", "persistence")
		err = m.conn.Expect(1)
		m.restart(keyspace.Writes(m.conn.Receive()), st.Now)
		return err
	}
	for db := range st.counts {
		m.selectDB(db)
		err = errors.Join(err, keyspace.Unlink(m.conn, ""))
	}
	m.restart(m.Writes(), st.Now)
	return errors.Join(err, m.conn.Err())
}

func (m *Mirror) holdsOnly(seed probe.State) bool {
	for name := range m.values {
		if !seed[name].Exists() {
			return false
		}
	}
	return true
}

// replaceAll writes seed, removes the copy's other keys, and checks what it reads back.
func (m *Mirror) replaceAll(seed probe.State, now int64) ([]probe.Change, error) {
	m.since = now
	state := seed
	if len(m.values) > 0 {
		state = make(probe.State, len(m.values)+len(seed))
		for name := range m.values {
			state[name] = probe.Absent()
		}
		maps.Copy(state, seed)
	}
	changes, err := m.write(state, false)
	if err != nil {
		return changes, err
	}
	elapsed := time.Duration(m.now-m.since+1) * time.Millisecond
	for name, value := range state {
		want, got := keyspace.Of(value).Declared(), keyspace.Of(m.values[name])
		lapsed := false
		want.MapExpiries(func(e keyspace.Expiry, _ string, _ bool) keyspace.Expiry {
			lapsed = lapsed || e.TTL <= elapsed+time.Second && !want.SameContent(got)
			return e
		})
		if !want.Equal(got) && !lapsed && (!want.Opaque() || !got.Opaque()) {
			return changes, fmt.Errorf("key %s was written as %v, and reads back as %v", keyspace.Label(name), want, got)
		}
		if len(got.Content().Body) > 1<<16 {
			m.values[name] = keyspace.As[probe.Value](got.Sharing(want))
		}
	}
	return changes, nil
}

// Put replaces the given keys, and leaves the others. The copy must be current.
func (m *Mirror) Put(state probe.State) ([]probe.Change, error) { return m.write(state, true) }

// write replaces keys. With trust, it does not read back those whose value it can foresee.
func (m *Mirror) write(state probe.State, trust bool) ([]probe.Change, error) {
	likely, known := make(likelyTypes, len(state)), map[string]prefetched{}
	for name, value := range state {
		if err := m.Check(name, probe.Absent()); err != nil {
			return nil, err
		}
		v := keyspace.Of(value)
		if trust && !v.Expiry().Set && len(v.Content().Fields) == 0 && !v.Opaque() && value.Type() != keyspace.Stream {
			known[name] = prefetched{value.Type(), v, true}
		} else {
			likely[name] = value.Type()
		}
	}
	return m.change(slices.Collect(maps.Keys(state)), likely, known, func(name, key string, send func(...string)) {
		if _, exists := m.values[name]; exists || len(state) <= 1000 { // for so few, the copy need not be trusted
			send("UNLINK", key)
		}
		value := keyspace.Of(state[name])
		if m.Shared { // its user is often denied RESTORE
			value = value.Portable()
		}
		value.Write(key, send)
	})
}

// change sends commands for each named key, and brings the copy up to date.
func (m *Mirror) change(names []string, likely likelyTypes, known map[string]prefetched,
	commands func(name, key string, send func(...string)),
) ([]probe.Change, error) {
	var sent []string        // the key of each request
	t := touched{writes: -1} // these writes are ours
	t.add(names...)
	m.conn.Send("INFO", "persistence")
	for _, name := range names {
		send := func(args ...string) { m.conn.Send(args...); sent = append(sent, name) }
		db, key := keyspace.Locate(name, m.Home)
		m.use(db, send)
		commands(name, key, send)
	}
	var refused error
	st, fetched := m.statusAndKeys(likely, func() {
		t.all = keyspace.Writes(m.conn.Receive()) != m.writes
		for _, name := range sent {
			if err := m.conn.Expect(1); err != nil && refused == nil {
				refused, t.all = fmt.Errorf("key %s: %w", keyspace.Label(name), err), true
			}
		}
	})
	if refused != nil && !m.Cluster && !m.Shared { // it may have been a SELECT; those two are never sent one
		m.selected = -1
	}
	if t.known = fetched; len(known) > 0 {
		maps.Copy(known, fetched)
		t.known = known
	}
	changes, err := m.refresh(st, t)
	return changes, errors.Join(refused, err)
}

// Expire ends a key as its TTL would: it is gone, and a WATCH on it aborts.
func (m *Mirror) Expire(name string) ([]probe.Change, error) {
	if !m.values[name].Exists() {
		return nil, fmt.Errorf("key %s was absent", keyspace.Label(name))
	}
	return m.change([]string{name}, nil, nil, func(_, key string, send func(...string)) { send("PEXPIREAT", key, "1") })
}

// Age brings every deadline nearer by d, and has pending entries idle for that much longer. The copy must be current.
func (m *Mirror) Age(d time.Duration) ([]probe.Change, error) { return m.age(d, d, math.MaxInt64) }

// Reach ends the TTLs that a clock has just reached, and has pending entries idle for longer. The copy must have been current.
func (m *Mirror) Reach(now time.Time, idle time.Duration) ([]probe.Change, error) {
	return m.age(0, idle, now.UnixMilli())
}

func (m *Mirror) age(ttls, idle time.Duration, until int64) ([]probe.Change, error) {
	var names []string
	for name, value := range m.values {
		if v := keyspace.Of(value); v.Deadline() != 0 && v.Deadline() <= until || len(v.Content().Delivered) > 0 {
			names = append(names, name)
		}
	}
	earlier := func(e keyspace.Expiry) int64 { return max(e.At-ttls.Milliseconds(), 1) }
	return m.change(names, nil, nil, func(name, key string, send func(...string)) {
		keyspace.Of(m.values[name]).Delivering(-idle).WriteDeliveries(key, send)
		keyspace.Of(m.values[name]).WriteExpiries(key, "AT", earlier, send)
	})
}

// Run sends a request as another client would, and returns what it changed.
func (m *Mirror) Run(args []string) ([]probe.Change, error) {
	name := command.Name(args)
	t := touched{all: command.IsScript(name)}
	m.touch(&t, m.Home, name, args)
	m.selectDB(m.Home)
	refused := m.conn.Run(args)
	changes, err := m.look(t)
	return changes, errors.Join(refused, err)
}

// Send runs commands, each in its database, and leaves the copy as it is.
func (m *Mirror) Send(commands []runlog.Command) error {
	sent := 0
	send := func(args ...string) { m.conn.Send(args...); sent++ }
	for _, c := range commands {
		m.use(c.DB, send)
		send(c.Args...)
	}
	return m.conn.Expect(sent)
}

// Replay runs a part of a replication stream, and returns what it changed.
func (m *Mirror) Replay(commands []runlog.Command) ([]probe.Change, error) {
	var t touched
	for _, c := range commands {
		m.touch(&t, c.DB, c.Name, c.Args)
	}
	refused := m.Send(commands)
	changes, err := m.look(t)
	return changes, errors.Join(refused, err)
}
