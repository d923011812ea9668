package mirror

import (
	"cmp"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// prefetched is what is known of a key without a round trip of its own: its type, and if whole is set its value.
type prefetched struct {
	kind  string
	value keyspace.Value
	whole bool
}

// likelyTypes maps keys to the types that they probably have.
type likelyTypes map[string]string

// statusAndKeys asks for the status, and reads keys in the same round trip on a
// guess of their types. A read whose guess proves wrong is not used, and none is
// if anybody wrote after the status. ahead receives the replies that are due before these.
func (m *Mirror) statusAndKeys(likely likelyTypes, ahead func()) (st Status, known map[string]prefetched) {
	if m.Shared || m.selected != m.Home || len(likely) == 0 {
		return m.status(ahead), nil
	}
	var keys, guesses []string
	reader := keyspace.Reader{Conn: m.conn, Features: m.Features, Counts: keyspace.Uncounted, Since: m.since}
	st = m.status(func() {
		for name, kind := range likely {
			if db, key := keyspace.Locate(name, m.Home); db == m.Home && key == name {
				keys, guesses = append(keys, key), append(guesses, kind)
				m.conn.Send("TYPE", key)
			}
		}
		reader.Ask(keys, guesses)
		m.conn.Send("INFO", "persistence")
		ahead()
	})
	types := make([]string, len(keys))
	for i := range types {
		types[i] = m.conn.Receive().Text()
	}
	reader.Now = st.Now
	values, err := reader.Take(keys, guesses)
	if keyspace.Writes(m.conn.Receive()) != st.writes || values == nil {
		return st, nil
	}
	fieldTTLs := m.Features.FieldTTLs && st.counts[m.Home].ExpiringFields != 0
	known = make(map[string]prefetched, len(keys))
	for i, key := range keys {
		if types[i] == keyspace.None {
			known[key] = prefetched{kind: keyspace.None, whole: true}
		} else {
			known[key] = prefetched{types[i], values[i], err == nil && types[i] == guesses[i] && (!fieldTTLs || types[i] != keyspace.Hash)}
		}
	}
	return st, known
}

// knownTypes lists the keys' types, or nil unless all are known.
func knownTypes(known map[string]prefetched, keys []string) (types []string) {
	for _, key := range keys {
		p, found := known[key]
		if !found {
			return nil
		}
		types = append(types, p.kind)
	}
	return types
}

const mostGuesses = 64

// guess gives the small keys among names their likely types. One that is
// absent is likely to get the type that an earlier run gave it.
func (m *Mirror) guess(names []string) likelyTypes {
	const mostBytes = 4 << 10
	likely := likelyTypes{}
	for _, name := range names[:min(len(names), mostGuesses)] {
		if value := m.values[name]; !value.Exists() {
			likely[name] = cmp.Or(m.likely[name], keyspace.None)
		} else if len(keyspace.Of(value).Content().Body) <= mostBytes {
			likely[name] = value.Type()
		}
	}
	return likely
}

// noteCreated remembers the types of the keys that a run made.
func (m *Mirror) noteCreated(changes []probe.Change) {
	if m.likely == nil || len(m.likely) > 16*mostGuesses {
		m.likely = likelyTypes{}
	}
	for _, c := range changes[:min(len(changes), mostGuesses)] {
		if !c.Before.Exists() {
			m.likely[c.Key] = c.After.Type()
		}
	}
}
