package keyspace

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/text"
)

// Label renders the name of a key, with its database when it is qualified.
func Label(name string) string {
	if db, key := Locate(name, -1); db >= 0 {
		return fmt.Sprintf("%s (db %d)", text.Word(key), db)
	}
	return text.Word(name)
}

// String renders the value on one line, folded when long.
func (v Value) String() string {
	if !v.Exists() {
		return "absent"
	}
	return v.content.Type + " " + v.body() + v.expiry.suffix()
}

func (e Expiry) suffix() string {
	switch {
	case !e.Set:
		return ""
	case e.At != 0 && e.TTL > 2*time.Second:
		return fmt.Sprintf(" (TTL %v)", e.TTL.Round(time.Second))
	}
	return fmt.Sprintf(" (TTL %v)", e.TTL)
}

func (v Value) body() string {
	switch {
	case v.content.Type == String:
		return text.Quote(v.content.Body)
	case v.Opaque():
		return fmt.Sprintf("(opaque, %d bytes)", len(v.content.Body))
	case v.content.Type == List || v.content.Type == Stream:
		return "[" + text.Join(v.parts(), ", ", v.render) + "]"
	}
	return "{" + text.Join(v.parts(), ", ", v.render) + "}"
}

// part is one element of a collection, not yet rendered.
type part struct{ name, value string }

func (v Value) parts() (parts []part) {
	switch v.content.Type {
	case Hash, ZSet:
		for pair := range slices.Chunk(v.Items(), 2) {
			parts = append(parts, part{pair[0], pair[1]})
		}
	case Stream:
		s := v.Stream()
		for _, entry := range s.Entries {
			parts = append(parts, part{entry.ID, text.Join(entry.Fields, " ", text.Word)})
		}
		if len(s.Entries) == 0 || s.Entries[len(s.Entries)-1].ID != s.LastID {
			parts = append(parts, part{"last id", s.LastID})
		}
		for _, g := range s.Groups {
			name := "group " + text.Word(g.Name)
			parts = append(parts, part{name, fmt.Sprintf("at %s (%s)", g.LastID, text.Join(g.Consumers, " ", text.Word))})
			for _, p := range g.Pending {
				parts = append(parts, part{name, fmt.Sprintf("pending %s to %s x%d", p.ID, text.Word(p.Consumer), max(p.Deliveries, 0))})
			}
		}
	default:
		for _, item := range v.Items() {
			parts = append(parts, part{name: item})
		}
	}
	return parts
}

func (v Value) render(p part) string {
	switch v.content.Type {
	case Hash:
		return text.Word(p.name) + ": " + text.Quote(p.value) + v.content.Fields[p.name].suffix()
	case ZSet:
		return text.Quote(p.name) + ": " + p.value
	case Stream:
		return text.Line(p.name) + " " + p.value
	}
	return text.Quote(p.name)
}

// Describe renders a change. Of a long value it shows the part that differs.
func Describe(before, after Value) string {
	if !before.Exists() || before.Content().Type != after.Content().Type {
		return before.String() + " -> " + after.String()
	}
	typ := before.content.Type
	was, now := before.body()+before.expiry.suffix(), after.body()+after.expiry.suffix()
	switch {
	case before.SameContent(after) && was == now:
		return before.String() + ", TTL reset"
	case before.SameContent(after) && before.expiry.Set && !after.expiry.Set:
		return before.String() + ", TTL lost"
	case before.SameContent(after) || before.Opaque() || len(was)+len(now) < 100 && was != now:
		return typ + " " + was + " -> " + now
	case typ == String:
		a, b := before.content.Body, after.content.Body
		from := 0
		for from < min(len(a), len(b)) && a[from] == b[from] {
			from++
		}
		from = max(from-10, 0)
		return fmt.Sprintf("string, from byte %d: %s%s -> %s%s", from,
			text.Quote(a[from:]), before.expiry.suffix(), text.Quote(b[from:]), after.expiry.suffix())
	}
	a, b := before.parts(), after.parts()
	out := []string{fmt.Sprintf("%s of %d%s -> %d%s", typ, len(a), before.expiry.suffix(), len(b), after.expiry.suffix())}
	if gone := without(a, b); len(gone) > 0 {
		out = append(out, "removed "+text.Join(gone, ", ", before.render))
	}
	if added := without(b, a); len(added) > 0 {
		out = append(out, "added "+text.Join(added, ", ", after.render))
	}
	if len(out) == 1 {
		out = append(out, "reordered")
	}
	return strings.Join(out, "; ")
}

// without subtracts the multiset b from a.
func without(a, b []part) (rest []part) {
	counts := make(map[part]int, len(b))
	for _, p := range b {
		counts[p]++
	}
	for _, p := range a {
		if counts[p]--; counts[p] < 0 {
			rest = append(rest, p)
		}
	}
	return rest
}
