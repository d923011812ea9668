package mirror

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// touched is what the writes since the last look may have done.
type touched struct {
	names map[string]bool
	all   bool // a write may have reached other keys
	// writes is how far the commands that were seen can have moved the server's count, or -1 for any distance.
	writes int
	known  map[string]prefetched
}

func (t *touched) add(names ...string) {
	if t.names == nil {
		t.names = make(map[string]bool, len(names))
	}
	for _, name := range names {
		t.names[name] = true
	}
}

// touch adds what a command may have written.
func (m *Mirror) touch(t *touched, db int, name string, args []string) {
	if spec := m.Table.Spec(name, args); spec.Write || spec.Foreign {
		names, complete := m.Names(db, name, args)
		t.add(names...)
		t.all = t.all || !complete
	}
	t.writes += m.Table.MostWrites(name, args)
	if name == "EXEC" && !m.Features.Functions { // 6.2 counts the block too
		t.writes++
	}
}

// explains reports whether the commands that were seen account for the writes
// that the server counted. Removing a range counts once for each item.
func (t *touched) explains(counted int64, changes []probe.Change) bool {
	most := t.writes
	for i := 0; t.writes > 0 && i < len(changes); i++ {
		most += max(keyspace.Of(changes[i].Before).Len()-keyspace.Of(changes[i].After).Len(), 0)
	}
	return t.writes < 0 || counted >= 0 && counted <= int64(most)
}

// ErrMoving comes with changes that are whole, but not of one instant.
var ErrMoving = errors.New("another client wrote while the keys were being read")

// Look brings the copy up to date, and returns what changed.
func (m *Mirror) Look() ([]probe.Change, error) { return m.look(touched{}) }

func (m *Mirror) look(t touched) ([]probe.Change, error) {
	return m.refresh(m.status(nil), t)
}

// refresh is look with the status in hand.
func (m *Mirror) refresh(st Status, t touched) (changes []probe.Change, err error) {
	if err := m.conn.Err(); err != nil {
		return nil, err
	}
	m.now, m.looked = st.Now, time.Now()
	if m.current(st) && len(t.names) == 0 && !t.all {
		return nil, nil
	}
	counted, narrow := st.writes-m.writes, !t.all && !m.Shared && m.writes >= 0
	m.writes = -1
	if narrow {
		var enough bool
		if changes, enough, err = m.readTouched(st, t); err != nil {
			return changes, err
		} else if enough && t.explains(counted, changes) {
			m.writes = st.writes
			return changes, nil
		}
	}
	more, err := m.readAll(st)
	switch changes = append(changes, more...); {
	case err != nil || m.Shared:
	case m.Writes() != st.writes:
		err = errors.Join(ErrMoving, m.conn.Err())
	default:
		m.writes = st.writes
	}
	return changes, err
}

// readTouched reads the keys that writes named or that expired. The count of
// keys then catches what no command named, such as an eviction.
func (m *Mirror) readTouched(st Status, t touched) (changes []probe.Change, enough bool, err error) {
	byDB := map[int][]string{}
	for _, name := range slices.AppendSeq(m.expired(t), maps.Keys(t.names)) {
		db, key := keyspace.Locate(name, m.Home)
		if p := t.known[name]; !p.whole {
			byDB[db] = append(byDB[db], key)
		} else if change, changed := m.store(db, name, p.value); changed {
			changes = append(changes, change)
		}
	}
	if len(byDB) == 0 {
		return changes, m.agrees(st.counts), nil
	}
	if m.tooLarge(st) {
		return changes, false, keyspace.ErrTooLarge
	}
	recount := sync.OnceFunc(func() {
		m.conn.Send("INFO", "persistence")
		m.conn.Send("INFO", "keyspace")
	})
	more, err := m.read(st, byDB, t.known, recount)
	recount()
	writes, counts := keyspace.Writes(m.conn.Receive()), keyspace.ParseCounts(m.conn.Receive())
	return append(changes, more...), writes == st.writes && m.agrees(counts), err
}

// tooLarge reports whether the server holds more than is ever read.
func (m *Mirror) tooLarge(st Status) bool {
	total := 0
	for _, counts := range st.counts {
		total += counts.Keys
	}
	return !m.Shared && (total > keyspace.MaxKeys || m.conn.Do("INFO", "memory").InfoInt("used_memory_dataset") > keyspace.MaxBytes)
}

// expired lists the keys outside t that have a TTL that ended.
func (m *Mirror) expired(t touched) (names []string) {
	if m.due == 0 || m.due > m.now {
		return nil
	}
	m.due = 0
	for name, value := range m.values {
		if at := keyspace.Of(value).Deadline(); at > m.now {
			m.noteDeadline(at)
		} else if at != 0 && !t.names[name] {
			names = append(names, name)
		}
	}
	return names
}

func (m *Mirror) readAll(st Status) ([]probe.Change, error) {
	if m.tooLarge(st) {
		return nil, keyspace.ErrTooLarge
	}
	if m.Shared {
		st.counts = map[int]keyspace.Counts{m.Home: keyspace.Uncounted}
	}
	var listed touched
	byDB := map[int][]string{}
	for db := range st.counts {
		m.selectDB(db)
		keys, err := keyspace.Scan(m.conn, m.Prefix)
		if err != nil {
			return nil, err
		}
		byDB[db] = keys
		for i := 0; i < len(keys) && len(m.values) > 0; i++ {
			listed.add(keyspace.Name(db, m.Home, keys[i]))
		}
	}
	for name := range m.values {
		if !listed.names[name] {
			db, key := keyspace.Locate(name, m.Home)
			byDB[db] = append(byDB[db], key)
		}
	}
	m.due = 0
	return m.read(st, byDB, nil, nil)
}

// read stores keys in the copy. It may call last before its final round.
func (m *Mirror) read(st Status, byDB map[int][]string, known map[string]prefetched, last func()) (changes []probe.Change, err error) {
	for db, keys := range byDB {
		values := make([]keyspace.Value, len(keys))
		if counts, holdsKeys := st.counts[db]; holdsKeys {
			m.selectDB(db)
			reader := keyspace.Reader{Conn: m.conn, Features: m.Features, Counts: counts, Now: st.Now, Since: m.since}
			if len(byDB) == 1 && db == m.Home {
				reader.Last, reader.Types = last, knownTypes(known, keys)
			}
			if values, err = reader.Read(keys); err != nil {
				return changes, err
			}
		}
		if len(m.values) == 0 && len(keys) > 8 {
			m.values, changes = make(probe.State, len(keys)), slices.Grow(changes, len(keys))
		}
		for i, key := range keys {
			if change, changed := m.store(db, keyspace.Name(db, m.Home, key), values[i]); changed {
				changes = append(changes, change)
			}
		}
	}
	return changes, nil
}
