package probe

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/redisatom/redisatom/internal/keyspace"
)

// Value is what one key holds, with its TTL. It is immutable, and the zero
// Value is an absent key. An accessor for another type returns its zero value.
type Value struct{ holder }

type holder = keyspace.Holder

func valueOf(v keyspace.Value) Value { return Value{keyspace.Hold(v)} }

func (v Value) inner() keyspace.Value { return keyspace.Of(v) }

// Absent is a key that does not exist.
func Absent() Value { return Value{} }

// String is a string of any bytes.
func String(s string) Value {
	return valueOf(keyspace.New(&keyspace.Content{Type: keyspace.String, Body: s}, keyspace.Expiry{}))
}

// List is a list, from its head to its tail.
func List(items ...string) Value { return valueOf(keyspace.Collection(keyspace.List, items)) }

// Set is a set.
func Set(members ...string) Value {
	return valueOf(keyspace.Collection(keyspace.Set, slices.Clone(members)))
}

// Hash is a hash.
func Hash(fields map[string]string) Value {
	items := make([]string, 0, 2*len(fields))
	for field, value := range fields {
		items = append(items, field, value)
	}
	return valueOf(keyspace.Collection(keyspace.Hash, items))
}

// ZSet is a sorted set.
func ZSet(scores map[string]float64) Value {
	items := make([]string, 0, 2*len(scores))
	for member, score := range scores {
		items = append(items, member, keyspace.FormatScore(score))
	}
	return valueOf(keyspace.Collection(keyspace.ZSet, items))
}

// WithTTL gives the key a TTL. Such a value equals one read from a server
// that has d left, less the time that has passed since its TTL was given.
func (v Value) WithTTL(d time.Duration) Value {
	return valueOf(v.inner().WithExpiry(keyspace.Expiry{Set: true, TTL: d}))
}

// WithFieldTTL gives a field of a hash a TTL (Redis 7.4, Valkey 9).
func (v Value) WithFieldTTL(field string, d time.Duration) Value {
	content := v.inner().Content()
	fields := map[string]keyspace.Expiry{}
	maps.Copy(fields, content.Fields)
	fields[field] = keyspace.Expiry{Set: true, TTL: d}
	content.Fields = fields
	return valueOf(keyspace.New(&content, v.inner().Expiry()))
}

// Equal compares logically: not by encoding, nor by the order of a set or a
// hash. A TTL that merely ran down is equal; one gained, lost or reset is not.
func (v Value) Equal(w Value) bool { return v.inner().Equal(w.inner()) }

// Type is the key's type as TYPE names it: "none" when absent.
func (v Value) Type() string { return v.inner().Content().Type }

// Exists reports whether there is a key.
func (v Value) Exists() bool { return v.inner().Exists() }

// Opaque reports a type with no reader here, such as a module's. It is compared
// by its DUMP, so two opaque values that differ may still hold the same data.
func (v Value) Opaque() bool { return v.inner().Opaque() }

// TTL is the time that the key had left, or 0 when it does not expire.
func (v Value) TTL() time.Duration { return v.inner().Expiry().TTL }

// FieldTTL is the time that a field of a hash had left, or 0.
func (v Value) FieldTTL(field string) time.Duration { return v.inner().Content().Fields[field].TTL }

// Text is the bytes of a string.
func (v Value) Text() string {
	if v.Type() != keyspace.String {
		return ""
	}
	return v.inner().Content().Body
}

// Int is a string as an integer, or 0 when it is none.
func (v Value) Int() int64 {
	n, err := strconv.ParseInt(v.Text(), 10, 64)
	if err != nil {
		return 0
	}
	return n
}

// Items is a list from its head, or the sorted members of a set.
func (v Value) Items() []string {
	if v.Type() != keyspace.List && v.Type() != keyspace.Set {
		return nil
	}
	return v.inner().Items()
}

// Fields is the fields of a hash.
func (v Value) Fields() map[string]string {
	return pairs(v, keyspace.Hash, func(s string) string { return s })
}

// Scores is the members of a sorted set.
func (v Value) Scores() map[string]float64 {
	return pairs(v, keyspace.ZSet, func(s string) float64 {
		score, _ := strconv.ParseFloat(s, 64)
		return score
	})
}

func pairs[T any](v Value, typ string, parse func(string) T) map[string]T {
	if v.Type() != typ {
		return nil
	}
	items := v.inner().Items()
	out := make(map[string]T, len(items)/2)
	for pair := range slices.Chunk(items, 2) {
		out[pair[0]] = parse(pair[1])
	}
	return out
}

// String renders the value on one line, escaped, and folded when long.
func (v Value) String() string { return v.inner().String() }

// GoString is String, so that testify prints values readably.
func (v Value) GoString() string { return v.String() }

// MarshalJSON encodes the value whole, whatever bytes it holds.
func (v Value) MarshalJSON() ([]byte, error) { return v.inner().Encode() }

// UnmarshalJSON decodes what MarshalJSON wrote.
func (v *Value) UnmarshalJSON(data []byte) error {
	decoded, err := keyspace.Decode(data)
	*v = valueOf(decoded)
	return err
}
