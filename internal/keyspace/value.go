// Package keyspace reads and writes whole Redis values. Each value is held in
// one canonical form, so equal contents are equal bytes.
package keyspace

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
)

// The names that TYPE gives.
const (
	None   = "none"
	String = "string"
	List   = "list"
	Set    = "set"
	Hash   = "hash"
	ZSet   = "zset"
	Stream = "stream"
)

// Value is the content of a key and its expiry. It is immutable.
type Value struct {
	content *Content
	expiry  Expiry
}

// Content is what a key holds.
type Content struct {
	Type string
	// Body is a string's bytes, a collection as a RESP array (sorted, unless a
	// list), or the DUMP of a type that has no reader here.
	Body string
	// Fields holds the expiry of each hash field that has one.
	Fields map[string]Expiry
	// Dump restores a stream with the counters that Body leaves out.
	Dump string
	// Delivered is that of a stream's StreamData.
	Delivered map[[2]string]string
}

// Expiry is a declared TTL, or an observed one with its deadline.
type Expiry struct {
	Set bool
	TTL time.Duration // as declared, or what was left when it was read
	// The rest is in the server's Unix milliseconds, and zero when declared.
	At    int64
	Since int64 // the TTL was given no earlier than this
	Slack int64 // how far At may be off; 6.2 tells no deadlines
}

// New joins a content, nil when absent, and an expiry.
func New(content *Content, expiry Expiry) Value { return Value{content, expiry} }

// Content returns what the key holds.
func (v Value) Content() Content {
	if v.content == nil {
		return Content{Type: None}
	}
	return *v.content
}

// Expiry returns the key's own expiry.
func (v Value) Expiry() Expiry { return v.expiry }

// WithExpiry returns v with another expiry.
func (v Value) WithExpiry(expiry Expiry) Value { return Value{v.content, expiry} }

// Sharing returns v with w's copy of the content if they are equal, so that a large value is held once.
func (v Value) Sharing(w Value) Value {
	if v.Exists() && w.Exists() && v.content.Type == w.content.Type && v.content.Body == w.content.Body {
		content := *v.content
		content.Body = w.content.Body
		v.content = &content
	}
	return v
}

// Exists reports whether there is a key.
func (v Value) Exists() bool { return v.content != nil }

// Opaque reports whether the value is known only by its DUMP.
func (v Value) Opaque() bool { return v.Exists() && readers[v.content.Type] == nil }

// Items lists a collection: a hash as field, value, ... and a sorted set as member, score, ...
func (v Value) Items() []string { return resp.Reply(v.Content().Body).Strings() }

// Len counts the elements of a collection, or the entries of a stream with those that are pending.
func (v Value) Len() int {
	switch content := v.Content(); content.Type {
	case List, Set, Stream:
		return resp.Reply(content.Body).Len()
	case Hash, ZSet:
		return resp.Reply(content.Body).Len() / 2
	}
	return 0
}

// Collection builds a list, set, hash or sorted set from items in the order of
// Items. It sorts items in place.
func Collection(typ string, items []string) Value {
	switch typ {
	case Set:
		slices.Sort(items)
		items = slices.Compact(items)
	case ZSet:
		for i := 1; i < len(items); i += 2 {
			score, _ := strconv.ParseFloat(items[i], 64)
			items[i] = FormatScore(score)
		}
		sortPairs(items)
	case Hash:
		sortPairs(items)
	}
	return Value{content: &Content{Type: typ, Body: string(resp.Array(items...))}}
}

// FormatScore prints a score in the one form that values hold.
func FormatScore(score float64) string {
	if score == 0 { // servers disagree on -0
		return "0"
	}
	return strings.TrimPrefix(strings.ToLower(strconv.FormatFloat(score, 'g', -1, 64)), "+")
}

func sortPairs(items []string) {
	pairs := make([][2]string, 0, 8)
	for pair := range slices.Chunk(items, 2) {
		pairs = append(pairs, [2]string(pair))
	}
	slices.SortFunc(pairs, func(a, b [2]string) int { return cmp.Compare(a[0], b[0]) })
	for i, pair := range pairs {
		items[2*i], items[2*i+1] = pair[0], pair[1]
	}
}

// SameContent compares two values and ignores every TTL.
func (v Value) SameContent(w Value) bool {
	if v.content == w.content {
		return true
	}
	a, b := v.Content(), w.Content()
	if a.Type == String && b.Type == String && len(a.Body) == len(b.Body) && isHyperLogLog(a.Body) {
		// Bytes 8 to 15 cache the count, and PFCOUNT rewrites them.
		return a.Body[:8] == b.Body[:8] && a.Body[16:] == b.Body[16:]
	}
	return a.Type == b.Type && a.Body == b.Body
}

// Comparable is the body without what SameContent passes over.
func (v Value) Comparable() string {
	content := v.Content()
	if content.Type == String && isHyperLogLog(content.Body) {
		return content.Body[:8] + content.Body[16:]
	}
	return content.Body
}

func isHyperLogLog(s string) bool {
	return len(s) > 16 && s[:4] == "HYLL" && s[4] <= 1 && s[5:8] == "\x00\x00\x00"
}

// Equal compares contents and TTLs.
func (v Value) Equal(w Value) bool {
	return v.SameContent(w) && v.expiry.Equal(w.expiry) &&
		(v.content == w.content || maps.EqualFunc(v.Content().Fields, w.Content().Fields, Expiry.Equal))
}

// Equal reports whether two expiries differ only by the time that has passed.
func (e Expiry) Equal(f Expiry) bool {
	switch {
	case !e.Set || !f.Set:
		return e.Set == f.Set
	case e.At == 0 && f.At == 0:
		return e.TTL == f.TTL
	case e.At == 0:
		return f.Equal(e)
	case f.At != 0:
		return max(e.At-f.At, f.At-e.At) <= e.Slack+f.Slack
	}
	const rounding = 2 // the server's clock is cached, and counts whole milliseconds
	given, read := e.At-f.TTL.Milliseconds(), e.At-e.TTL.Milliseconds()
	return given >= e.Since-e.Slack-rounding && given <= read+e.Slack+rounding
}

// Deadline is the earliest observed deadline of the key or a field, or 0.
func (v Value) Deadline() int64 {
	at := v.expiry.At
	if v.content != nil {
		for _, field := range v.content.Fields {
			if at == 0 || field.At < at {
				at = field.At
			}
		}
	}
	return at
}

// MapExpiries returns v with each of its TTLs passed through f. The key's own
// TTL has isField false.
func (v Value) MapExpiries(f func(e Expiry, field string, isField bool) Expiry) Value {
	if v.expiry.Set {
		v.expiry = f(v.expiry, "", false)
	}
	if v.content != nil && len(v.content.Fields) > 0 {
		content := *v.content
		content.Fields = make(map[string]Expiry, len(content.Fields))
		for name, expiry := range v.content.Fields {
			content.Fields[name] = f(expiry, name, true)
		}
		v.content = &content
	}
	return v
}

// At returns an observed value as it would be read at the server time now.
func (v Value) At(now int64) Value {
	return v.MapExpiries(func(e Expiry, _ string, _ bool) Expiry {
		e.TTL = time.Duration(min(max(e.At-now, 1), maxMillis)) * time.Millisecond
		return e
	})
}

// Lapse returns an observed value without what has expired by the server time now.
func (v Value) Lapse(now int64) Value {
	if at := v.Deadline(); at == 0 || at > now {
		return v
	}
	if v.expiry.Set && v.expiry.At <= now {
		return Value{}
	}
	fields := maps.Clone(v.content.Fields)
	var items []string
	for pair := range slices.Chunk(v.Items(), 2) {
		if e := fields[pair[0]]; e.Set && e.At <= now {
			delete(fields, pair[0])
		} else {
			items = append(items, pair...)
		}
	}
	if items == nil {
		return Value{}
	}
	rest := Collection(Hash, items)
	rest.content.Fields = fields
	return rest.WithExpiry(v.expiry)
}

// Portable returns a stream without its DUMP, which only a like server takes.
func (v Value) Portable() Value {
	if content := v.Content(); content.Dump != "" {
		content.Dump = ""
		v.content = &content
	}
	return v
}

const maxMillis = int64(1<<63-1) / int64(time.Millisecond)

// Declared returns v with its TTLs as durations that start when it is written.
func (v Value) Declared() Value {
	return v.MapExpiries(func(e Expiry, _ string, _ bool) Expiry { return Expiry{Set: true, TTL: e.TTL} })
}

// Extended reports whether a key has more time left than a refresh could give
// it, where its TTL was last given at most age ago.
func Extended(before, after Value, age time.Duration) bool {
	return before.expiry.Set && after.expiry.Set && after.expiry.TTL-before.expiry.TTL > age+1500*time.Millisecond
}
