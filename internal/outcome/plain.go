package outcome

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

var randomLooking = regexp.MustCompile(`(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|\d{4}-\d\d-\d\d(?:[T ][\d:.]+Z?)?|\d{9,}\.\d+|[A-Za-z0-9+=]{8,}`)

// Plain replaces whatever looks like a token or a time with mark. It serves where
// there are no runs to learn from, as for the name of a subtest, and never decides a finding.
func Plain(s, mark string) string {
	s = base64Like.ReplaceAllStringFunc(s, func(w string) string {
		if isScrambled(w) {
			return mark
		}
		return w
	})
	return randomLooking.ReplaceAllStringFunc(s, func(w string) string {
		hex := strings.Trim(strings.ToLower(w), "0123456789abcdef") == ""
		if strings.ContainsAny(w, "-.") || hex || len(w) >= 12 && strings.ContainsAny(w, "0123456789") || len(w) >= 20 {
			return mark
		}
		return w
	})
}

var base64Like = regexp.MustCompile(`[A-Za-z0-9+/=_-]{16,}`)

// isScrambled reports whether capitals and digits follow letters more often than they do in any name.
func isScrambled(w string) bool {
	odd := 0
	for i := 1; i < len(w); i++ {
		isCapital := 'A' <= w[i] && w[i] <= 'Z'
		if isWordByte(w[i-1]) && isWordByte(w[i]) && (isCapital || isDigit(w[i]) != isDigit(w[i-1])) {
			odd++
		}
	}
	return odd >= len(w)/4 && strings.ToLower(w) != w && strings.ToUpper(w) != w
}

// Describe renders a value with Plain. Two values that differ otherwise than
// in tokens, times and the length of a TTL are described differently.
func Describe(value probe.Value) string {
	var all []string
	for _, element := range elements(value) {
		all = append(all, fmt.Sprintf("%q", Plain(strings.Join(element, " "), "*")))
	}
	if value.Type() != keyspace.List && value.Type() != keyspace.Stream {
		slices.Sort(all)
	}
	content := strings.Join(all, ", ")
	if value.Opaque() {
		content = "(opaque)"
	} else if len(content) > 100 {
		content = fmt.Sprintf("%s... (digest %.4x)", text.Line(content[:80]), sha256.Sum256([]byte(content)))
	}
	if value.TTL() > 0 {
		content += " with a TTL"
	}
	return strings.TrimSpace(value.Type() + " " + content)
}

// IsPlain reports whether Describe leaves nothing of a value's content out.
func IsPlain(value probe.Value) bool {
	return !value.Opaque() && !slices.ContainsFunc(elements(value), func(element []string) bool {
		joined := strings.Join(element, " ")
		return Plain(joined, "*") != joined
	})
}

func elements(value probe.Value) (all [][]string) {
	v := keyspace.Of(value)
	switch value.Type() {
	case keyspace.None:
		return nil
	case keyspace.List, keyspace.Set:
		return slices.Collect(slices.Chunk(v.Items(), 1))
	case keyspace.Hash, keyspace.ZSet:
		return slices.Collect(slices.Chunk(v.Items(), 2))
	case keyspace.Stream:
		for _, entry := range value.Entries() {
			all = append(all, append([]string{entry.ID}, entry.Fields...))
		}
		for _, row := range groupRows(v.Stream()) {
			all = append(all, []string{row})
		}
		return all
	}
	return [][]string{{v.Comparable()}}
}
