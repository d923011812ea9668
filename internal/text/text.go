// Package text renders users' bytes so that they stay text: on one line, with
// no control characters, and folded when long.
package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const maxQuoted = 80

// MaxItems is how many items of a list are shown.
const MaxItems = 12

// Quote puts s in quotes and folds it when long.
func Quote(s string) string {
	if len(s) <= maxQuoted {
		return strconv.Quote(s)
	}
	return fmt.Sprintf("%q... (%d bytes)", s[:maxQuoted-20], len(s))
}

// Word is s when it reads as a single word, and Quote(s) otherwise.
func Word(s string) string {
	if s == "" || len(s) > maxQuoted || strings.ContainsAny(s, " \"") || Line(s) != s {
		return Quote(s)
	}
	return s
}

// Line escapes whatever in s is not printable, line breaks included.
func Line(s string) string {
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return out.String()
}

// Join renders the first few items and counts the rest.
func Join[T any](items []T, sep string, render func(T) string) string {
	return JoinFirst(items, len(items), sep, render)
}

// JoinFirst is Join given only the first MaxItems of count items, or more.
func JoinFirst[T any](first []T, count int, sep string, render func(T) string) string {
	var parts []string
	for _, item := range first[:min(len(first), MaxItems)] {
		parts = append(parts, render(item))
	}
	if count > MaxItems {
		parts = append(parts, fmt.Sprintf("... %d more", count-MaxItems))
	}
	return strings.Join(parts, sep)
}

// Command renders a request, with its name in capitals.
func Command(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return strings.TrimSpace(Word(strings.ToUpper(args[0])) + " " + Join(args[1:], " ", Word))
}

// Count renders "1 write" or "2 writes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Place names a line of a script, and any column.
func Place(line, column int) string {
	if column > 0 {
		return fmt.Sprintf("line %d:%d", line, column)
	}
	return fmt.Sprintf("line %d", line)
}

// Clip makes s one printable line, from at most so many of its bytes.
func Clip(s string, most int) string {
	if len(s) <= most {
		return Line(s)
	}
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(s[most]); back++ {
		most--
	}
	return Line(s[:most]) + "..."
}

// Sentence begins s with a capital, and ends it with a full stop.
func Sentence(s string) string {
	if s != "" && 'a' <= s[0] && s[0] <= 'z' {
		s = string(s[0]-'a'+'A') + s[1:]
	}
	return strings.TrimSuffix(s, ".") + "."
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_:.{}@-]+`)

// Slug makes s fit for a part of a subtest's name.
func Slug(s string) string { return unsafeInName.ReplaceAllString(s, "_") }

// Unique numbers the names that come more than once.
type Unique map[string]int

// Name is name the first time, and then name~2 and so on.
func (u Unique) Name(name string) string {
	if u[name]++; u[name] > 1 {
		return fmt.Sprintf("%s~%d", name, u[name])
	}
	return name
}
