package engine

import (
	"cmp"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// forecast reads keys in the same round trip as a status, on a guess of their
// types. A read whose guess proves wrong is not used.
type forecast struct {
	keys, guesses []string
	reader        keyspace.Reader
}

// foreseen is what a forecast learnt of a key: its type, and if read is set its value.
type foreseen struct {
	kind  string
	value keyspace.Value
	read  bool
}

// guesses maps keys to their likely types.
type guesses map[string]string

func typesOf(state probe.State) guesses {
	types := make(guesses, len(state))
	for name, value := range state {
		types[name] = value.Type()
	}
	return types
}

// askForecast follows askStatus.
func (s *Session) askForecast(likely guesses) *forecast {
	if s.remote != nil || s.selected != s.home || len(likely) == 0 {
		return nil
	}
	f := &forecast{reader: keyspace.Reader{Conn: s.control, Features: s.facts.features, Counts: keyspace.Uncounted}}
	for name, kind := range likely {
		if db, key := keyspace.Locate(name, s.home); db == s.home && key == name {
			f.keys, f.guesses = append(f.keys, key), append(f.guesses, kind)
			s.control.Send("TYPE", key)
		}
	}
	f.reader.Ask(f.keys, f.guesses)
	s.control.Send("INFO", "persistence")
	return f
}

// readForecast follows readStatus. It gives nothing if anybody wrote after the status.
func (s *Session) readForecast(f *forecast, st status) map[string]foreseen {
	if f == nil {
		return nil
	}
	types := make([]string, len(f.keys))
	for i := range types {
		types[i] = s.control.Receive().Text()
	}
	f.reader.Now, f.reader.Since = st.now, s.mirror.since
	values, err := f.reader.Take(f.keys, f.guesses)
	if keyspace.Writes(s.control.Receive()) != st.writes || values == nil {
		return nil
	}
	fieldTTLs := s.facts.features.FieldTTLs && st.counts[s.home].ExpiringFields != 0
	seen := make(map[string]foreseen, len(f.keys))
	for i, key := range f.keys {
		whole := err == nil && types[i] == f.guesses[i] && (!fieldTTLs || types[i] != keyspace.Hash)
		if seen[key] = (foreseen{types[i], values[i], whole}); types[i] == keyspace.None {
			seen[key] = foreseen{kind: keyspace.None, read: true}
		}
	}
	return seen
}

const mostGuesses = 64

// likelyWritten lists the small keys that the run's writes named. One that was
// absent is likely to have the type that an earlier run gave it.
func (r *run) likelyWritten() guesses {
	const mostBytes = 4 << 10
	likely := guesses{}
	for _, st := range r.steps {
		for i := 0; st.write && i < len(st.keys) && len(likely) < mostGuesses; i++ {
			key := st.keys[i]
			if value := r.s.mirror.values[key]; !value.Exists() {
				likely[key] = cmp.Or(r.s.created[key], keyspace.None)
			} else if len(keyspace.Value(value).Content().Body) <= mostBytes {
				likely[key] = value.Type()
			}
		}
	}
	return likely
}

// noteCreated remembers the types of the small keys that a run made.
func (n *node) noteCreated(changes []probe.Change) {
	if n.created == nil || len(n.created) > 16*mostGuesses {
		n.created = guesses{}
	}
	for _, c := range changes[:min(len(changes), mostGuesses)] {
		if !c.Before.Exists() {
			n.created[c.Key] = c.After.Type()
		}
	}
}
