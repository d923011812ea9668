package probe

import "github.com/redisatom/redisatom/internal/keyspace"

// Entry is one entry of a stream.
type Entry struct {
	ID     string   // such as "1-0"
	Fields []string // name, value, name, value, ...
}

// Group is a consumer group of a stream.
type Group struct {
	Name      string
	LastID    string   // the last entry delivered; empty for none
	Consumers []string // those named by Pending need not be listed
	Pending   []Pending
}

// Pending is an entry that was delivered and not acknowledged.
type Pending struct {
	ID         string
	Consumer   string
	Deliveries int // zero counts as one; -1 is a count that was set back to none
}

// Stream is a stream, which may be empty. Its last ID is that of its last entry.
func Stream(entries ...Entry) Value {
	return valueOf(keyspace.StreamData{Entries: convert(entries, func(e Entry) keyspace.Entry { return keyspace.Entry(e) })}.Value())
}

// WithLastID sets the last ID that a stream gave out, as after a deletion.
// It panics on any other type.
func (v Value) WithLastID(id string) Value {
	return v.withStream("WithLastID", func(s *keyspace.StreamData) { s.LastID = id })
}

// WithGroups sets the consumer groups of a stream. It panics on any other type.
func (v Value) WithGroups(groups ...Group) Value {
	return v.withStream("WithGroups", func(s *keyspace.StreamData) {
		s.Groups = convert(groups, func(g Group) keyspace.Group {
			pending := convert(g.Pending, func(p Pending) keyspace.Pending { return keyspace.Pending(p) })
			return keyspace.Group{Name: g.Name, LastID: g.LastID, Consumers: g.Consumers, Pending: pending}
		})
	})
}

func (v Value) withStream(method string, change func(*keyspace.StreamData)) Value {
	if v.Type() != keyspace.Stream {
		panic("probe: " + method + " needs a stream, and was called on " + v.String())
	}
	s := v.inner().Stream()
	change(&s)
	return valueOf(s.Value().WithExpiry(v.inner().Expiry()))
}

// Entries is the entries of a stream.
func (v Value) Entries() []Entry {
	return convert(v.inner().Stream().Entries, func(e keyspace.Entry) Entry { return Entry(e) })
}

// LastID is the last ID that a stream gave out.
func (v Value) LastID() string { return v.inner().Stream().LastID }

// Groups is the consumer groups of a stream, by name.
func (v Value) Groups() []Group {
	return convert(v.inner().Stream().Groups, func(g keyspace.Group) Group {
		pending := convert(g.Pending, func(p keyspace.Pending) Pending { return Pending(p) })
		return Group{Name: g.Name, LastID: g.LastID, Consumers: g.Consumers, Pending: pending}
	})
}

func convert[From, To any](items []From, one func(From) To) (all []To) {
	for _, item := range items {
		all = append(all, one(item))
	}
	return all
}
