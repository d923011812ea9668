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

// Fold keeps both ends of a long list, and what stands around the items that
// matter. Each gap becomes one item made by gap.
func Fold[T any](items []T, matters func(T) bool, gap func(n int) T) []T {
	const ends, most = 8, 40
	if len(items) <= most {
		return items
	}
	var out []T
	skipped := 0
	for i, item := range items {
		near := len(out) < most && (matters(item) || i+1 < len(items) && matters(items[i+1]))
		if !near && i >= ends && i < len(items)-ends {
			skipped++
			continue
		}
		if skipped > 0 {
			out, skipped = append(out, gap(skipped)), 0
		}
		out = append(out, item)
	}
	return out
}

// Columns aligns rows of cells, each row on a line behind indent.
func Columns(indent string, rows [][]string) string {
	var widths []int
	for _, row := range rows {
		for i, cell := range row[:max(len(row)-1, 0)] {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		line := indent
		for i, cell := range row {
			if line += cell; i < len(row)-1 && widths[i] > 0 {
				line += strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)+2)
			}
		}
		out.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return out.String()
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
