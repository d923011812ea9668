package engine

import (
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

// askForecast follows askStatus. It guesses that each key has the type that it has in likely.
func (s *Session) askForecast(likely probe.State) *forecast {
	if s.remote != nil || s.selected != s.home || len(likely) == 0 {
		return nil
	}
	f := &forecast{reader: keyspace.Reader{Conn: s.control, Features: s.facts.features, Counts: keyspace.Uncounted}}
	for name, value := range likely {
		if db, key := keyspace.Locate(name, s.home); db == s.home && key == name {
			f.keys, f.guesses = append(f.keys, key), append(f.guesses, value.Type())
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
		seen[key] = foreseen{types[i], values[i], whole}
	}
	return seen
}

// likelyWritten lists the small keys that the run's writes named, as they were.
func (r *run) likelyWritten() probe.State {
	const mostKeys, mostBytes = 64, 4 << 10
	likely := probe.State{}
	for _, st := range r.steps {
		for i := 0; st.write && i < len(st.keys) && len(likely) < mostKeys; i++ {
			if value := r.s.mirror.values[st.keys[i]]; len(keyspace.Value(value).Content().Body) <= mostBytes {
				likely[st.keys[i]] = value
			}
		}
	}
	return likely
}
