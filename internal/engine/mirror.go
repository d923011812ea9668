package engine

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/probe"
)

// mirror is a copy of the server's keys. The server's count of writes says
// whether it is current, and MONITOR says which keys to read again, so a run
// costs what it touches and not what the server holds.
type mirror struct {
	values probe.State
	counts map[int]int     // keys by database
	writes int64           // the server's count when values were true; -1 for never
	due    int64           // no TTL ends before this; 0 when none has been seen
	now    int64           // the server's clock at the last look
	since  int64           // and when the ledger was last written
	looked time.Time       // our clock at the last look
	drift  map[string]bool // keys that have changed since a Checkpoint
}

func newMirror(writes, now int64) mirror {
	return mirror{values: probe.State{}, counts: map[int]int{}, writes: writes, now: now, since: now}
}

// forget makes the next look read every key.
func (m *mirror) forget() { m.writes = -1 }

// state copies the named keys, or all for nil, with the time that their TTLs have left.
func (m *mirror) state(names map[string]bool) probe.State {
	var state probe.State
	if names == nil {
		state = maps.Clone(m.values)
	} else {
		state = make(probe.State, len(names))
		for name := range names {
			if value, found := m.values[name]; found {
				state[name] = value
			}
		}
	}
	if m.due != 0 {
		for name, value := range state {
			if v := keyspace.Value(value); v.Deadline() != 0 {
				state[name] = probe.Value(v.At(m.now))
			}
		}
	}
	return state
}

// status is the server's counters at one moment.
type status struct {
	now, writes int64
	counts      map[int]keyspace.Counts
	errors      resp.Reply
}

func (s *Session) askStatus() {
	s.control.Send("TIME")
	for _, section := range []string{"persistence", "keyspace", "errorstats"} {
		s.control.Send("INFO", section)
	}
}

func (s *Session) readStatus() status {
	c := s.control
	now, persistence, counts, errorStats := c.Receive(), c.Receive(), c.Receive(), c.Receive()
	// A refusal must not read as an empty server.
	if refusal := c.Check(counts); refusal != nil && c.Err() == nil && s.remote == nil {
		if strings.HasPrefix(refusal.Error(), "BUSY") {
			refusal = errStuck
		}
		c.Abandon(refusal)
	}
	return status{
		now: keyspace.Millis(now), writes: keyspace.Writes(persistence), counts: keyspace.ParseCounts(counts),
		errors: errorStats,
	}
}

// current reports whether the mirror needs no reading.
func (s *Session) current(st status) bool {
	m := &s.mirror
	if s.strayed.Swap(false) {
		m.forget()
	}
	return s.remote == nil && m.writes >= 0 && st.writes == m.writes && (m.due == 0 || m.due > st.now) && m.agrees(st.counts)
}

// fresh reports whether the mirror was current a moment ago, with no write through the tap since.
func (s *Session) fresh() bool {
	m := &s.mirror
	return s.remote == nil && m.writes >= 0 && !s.strayed.Load() && time.Since(m.looked) < recent &&
		(m.due == 0 || m.due > m.now+10*recent.Milliseconds())
}

func (m *mirror) agrees(counts map[int]keyspace.Counts) bool {
	return maps.EqualFunc(m.counts, counts, func(n int, c keyspace.Counts) bool { return n == c.Keys })
}

// touched is the keys that writes have named since the last look.
type touched struct {
	names map[string]bool
	all   bool // a write may have reached other keys
	// writes is how far the commands that were seen can have moved the server's count of writes, or -1 for any.
	writes int
	seen   map[string]foreseen // with the status
}

func (t *touched) add(names ...string) {
	if t.names == nil {
		t.names = make(map[string]bool, len(names))
	}
	for _, name := range names {
		t.names[name] = true
	}
}

// explains reports whether the commands that were seen account for the writes
// that the server counted. Removing a range counts once for each item.
func (t *touched) explains(counted int64, changes []probe.Change) bool {
	most := t.writes
	for i := 0; t.writes > 0 && i < len(changes); i++ {
		most += max(keyspace.Value(changes[i].Before).Len()-keyspace.Value(changes[i].After).Len(), 0)
	}
	return t.writes < 0 || counted >= 0 && counted <= int64(most)
}

var errMoving = errors.New("another client wrote while the keys were being read")

// look brings the mirror up to date, and returns what changed.
func (s *Session) look(t touched) ([]probe.Change, error) {
	s.askStatus()
	return s.refresh(s.readStatus(), t)
}

// refresh is look with the status in hand. It returns errMoving with changes
// that are whole, but not of one instant.
func (s *Session) refresh(st status, t touched) (changes []probe.Change, err error) {
	m := &s.mirror
	if err := s.control.Err(); err != nil {
		return nil, err
	}
	if m.now, m.looked = st.now, time.Now(); s.current(st) && len(t.names) == 0 && !t.all {
		return nil, nil
	}
	counted := st.writes - m.writes
	all := t.all || s.remote != nil || m.writes < 0
	m.forget()
	if !all {
		byDB := map[int][]string{}
		for _, name := range append(m.expired(t), slices.Collect(maps.Keys(t.names))...) {
			if f := t.seen[name]; !f.read {
				db, key := keyspace.Locate(name, s.home)
				byDB[db] = append(byDB[db], key)
			} else if change, changed := m.store(s.home, name, f.value); changed {
				changes = append(changes, change)
			}
		}
		if len(byDB) == 0 && m.agrees(st.counts) && t.explains(counted, changes) {
			m.writes = st.writes
			return changes, nil
		}
		if s.tooLarge(st) {
			return changes, keyspace.ErrTooLarge
		}
		// The count of keys catches what no command named, such as an eviction.
		recount := sync.OnceFunc(func() {
			s.control.Send("INFO", "persistence")
			s.control.Send("INFO", "keyspace")
		})
		more, err := s.read(st, byDB, t.seen, recount)
		changes = append(changes, more...)
		recount()
		writes, counts := keyspace.Writes(s.control.Receive()), keyspace.ParseCounts(s.control.Receive())
		if err != nil {
			return changes, err
		} else if writes == st.writes && m.agrees(counts) && t.explains(counted, changes) {
			m.writes = writes
			return changes, nil
		}
	}
	if s.tooLarge(st) {
		return changes, keyspace.ErrTooLarge
	}
	more, err := s.readAll(st)
	changes = append(changes, more...)
	switch {
	case err != nil || s.remote != nil:
	case keyspace.Writes(s.control.Do("INFO", "persistence")) != st.writes:
		err = errors.Join(errMoving, s.control.Err())
	default:
		m.writes = st.writes
	}
	return changes, err
}

// tooLarge reports whether the server holds more than is ever read.
func (s *Session) tooLarge(st status) bool {
	total := 0
	for _, counts := range st.counts {
		total += counts.Keys
	}
	return s.remote == nil && (total > keyspace.MaxKeys || s.control.Do("INFO", "memory").InfoInt("used_memory_dataset") > keyspace.MaxBytes)
}

// expired lists the keys outside t that have a TTL that ended.
func (m *mirror) expired(t touched) (names []string) {
	if m.due == 0 || m.due > m.now {
		return nil
	}
	m.due = 0
	for name, value := range m.values {
		if at := keyspace.Value(value).Deadline(); at > m.now {
			m.noteDeadline(at)
		} else if at != 0 && !t.names[name] {
			names = append(names, name)
		}
	}
	return names
}

func (m *mirror) noteDeadline(at int64) {
	if at != 0 && (m.due == 0 || at < m.due) {
		m.due = at
	}
}

func (s *Session) readAll(st status) ([]probe.Change, error) {
	byDB, prefix := map[int][]string{}, ""
	databases := slices.Collect(maps.Keys(st.counts))
	if s.remote != nil {
		databases, prefix = []int{s.home}, s.config.Prefix
	}
	var listed touched
	for _, db := range databases {
		s.selectDB(db)
		keys, err := keyspace.Scan(s.control, prefix)
		if err != nil {
			return nil, err
		}
		byDB[db] = keys
		for i := 0; i < len(keys) && len(s.mirror.values) > 0; i++ {
			listed.add(keyspace.Name(db, s.home, keys[i]))
		}
	}
	for name := range s.mirror.values {
		if !listed.names[name] {
			db, key := keyspace.Locate(name, s.home)
			byDB[db] = append(byDB[db], key)
		}
	}
	s.mirror.due = 0
	return s.read(st, byDB, nil, nil)
}

func (s *Session) selectDB(db int) {
	if s.selected != db {
		s.selected = db
		s.control.Do("SELECT", strconv.Itoa(db))
	}
}

// read stores keys in the mirror. It may call last before its final round.
func (s *Session) read(st status, byDB map[int][]string, seen map[string]foreseen, last func()) (changes []probe.Change, err error) {
	m := &s.mirror
	for db, keys := range byDB {
		counts, counted := st.counts[db]
		if s.remote != nil {
			counts = keyspace.Uncounted
		}
		values := make([]keyspace.Value, len(keys))
		if counted || s.remote != nil {
			s.selectDB(db)
			reader := keyspace.Reader{Conn: s.control, Features: s.facts.features, Counts: counts, Now: st.now, Since: m.since}
			if len(byDB) == 1 && db == s.home {
				reader.Last, reader.Types = last, foreseenTypes(seen, keys)
			}
			if values, err = reader.Read(keys); err != nil {
				return changes, err
			}
		}
		if len(m.values) == 0 && len(keys) > 8 {
			m.values, changes = make(probe.State, len(keys)), slices.Grow(changes, len(keys))
		}
		for i, key := range keys {
			if change, changed := m.store(db, keyspace.Name(db, s.home, key), values[i]); changed {
				changes = append(changes, change)
			}
		}
	}
	return changes, nil
}

// foreseenTypes lists the keys' types, or nil unless a forecast saw them all.
func foreseenTypes(seen map[string]foreseen, keys []string) (types []string) {
	for _, key := range keys {
		f, known := seen[key]
		if !known {
			return nil
		}
		types = append(types, f.kind)
	}
	return types
}

func (m *mirror) store(db int, name string, value keyspace.Value) (probe.Change, bool) {
	m.noteDeadline(value.Deadline())
	was, now := m.values[name], probe.Value(value)
	if was.Equal(now) {
		return probe.Change{}, false
	}
	if m.values[name] = now; !was.Exists() {
		m.counts[db]++
	} else if !now.Exists() {
		delete(m.values, name)
		if m.counts[db]--; m.counts[db] == 0 {
			delete(m.counts, db)
		}
	}
	if m.drift != nil {
		m.drift[name] = true
	}
	return probe.Change{Key: name, Before: was, After: now}, true
}
