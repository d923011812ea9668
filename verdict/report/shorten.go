package report

import (
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/redisatom/redisatom/internal/text"
)

const mostInCell = 100

// clip makes s one printable line, from at most so many of its bytes.
func clip(s string, most int) string {
	if len(s) <= most {
		return text.Line(s)
	}
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(s[most]); back++ {
		most--
	}
	return text.Line(s[:most]) + "..."
}

// few renders the first items for a cell of the matrix, and counts the rest.
func few[T any](items []T, render func(T) string) []string {
	const most = 4
	out := each(items[:min(len(items), most)], func(item T) string { return clip(render(item), mostInCell) })
	if len(items) > most {
		out = append(out, fmt.Sprintf("... %d more", len(items)-most))
	}
	return out
}

// Ranks say which rows of a long list are kept.
const (
	ordinary = iota
	notable
	decisive
)

func rankIf(isNotable bool) int {
	if isNotable {
		return notable
	}
	return ordinary
}

// choose keeps most of n rows, those of higher rank first. In order, it yields
// each kept index with 0, and for each gap how many rows it skips.
func choose(n, most int, rank func(i int) int) iter.Seq2[int, int] {
	return func(yield func(i, skipped int) bool) {
		keep := make([]bool, n)
		for level := decisive; level >= ordinary; level-- {
			for i := 0; i < n && most > 0; i++ {
				if !keep[i] && rank(i) >= level {
					keep[i], most = true, most-1
				}
			}
		}
		for i := 0; i < n; {
			start, skipped := i, 0
			for ; i < n && !keep[i]; i++ {
				skipped++
			}
			if skipped == 0 {
				i++
			}
			if !yield(start, skipped) {
				return
			}
		}
	}
}
