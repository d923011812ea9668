package keyspace

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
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
	}
	first, count := v.parts(text.MaxItems)
	items := text.JoinFirst(first, count, ", ", v.render)
	if v.content.Type == List || v.content.Type == Stream {
		return "[" + items + "]"
	}
	return "{" + items + "}"
}

// part is one element of a collection, not yet rendered.
type part struct{ name, value string }

// parts lists at least the first most elements, and counts them all.
func (v Value) parts(most int) (parts []part, count int) {
	if v.content.Type == Stream {
		parts = v.Stream().parts()
		return parts, len(parts)
	}
	body, width := resp.Reply(v.content.Body), 1
	if v.content.Type == Hash || v.content.Type == ZSet {
		width = 2
	}
	count = body.Len() / width
	parts = make([]part, min(most, count))
	i := 0
	for item := range body.All() {
		if i/width == len(parts) {
			break
		} else if i%width == 0 {
			parts[i/width].name = item.Text()
		} else {
			parts[i/width].value = item.Text()
		}
		i++
	}
	return parts, count
}

func (s StreamData) parts() (parts []part) {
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
	return parts
}

func (v Value) render(p part) string {
	switch v.content.Type {
	case Hash:
		return text.Word(p.name) + ": " + text.Quote(p.value) + v.content.Fields[p.name].suffix()
	case ZSet:
		return text.Quote(p.name) + ": " + WrittenScore(p.value)
	case Stream:
		return text.Line(p.name) + " " + p.value
	}
	return text.Quote(p.name)
}

// WrittenScore gives a score as people write one: a time or a count has no exponent.
func WrittenScore(stored string) string {
	score, _ := strconv.ParseFloat(stored, 64)
	if size := math.Abs(score); size < 1e-6 || size >= 1e21 {
		return stored
	}
	return strconv.FormatFloat(score, 'f', -1, 64)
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
	a, had := before.parts(math.MaxInt)
	b, has := after.parts(math.MaxInt)
	if typ == Stream { // its groups are parts too
		had, has = len(before.Stream().Entries), len(after.Stream().Entries)
	}
	out := []string{fmt.Sprintf("%s of %d%s -> %d%s", typ, had, before.expiry.suffix(), has, after.expiry.suffix())}
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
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
