package text

import (
	"iter"
	"slices"
	"strings"
	"unicode/utf8"
)

// Width is the longest line of a failure text. go test indents it by eight more columns.
const Width = 112

// Columns aligns rows of cells, each row behind indent. Cells are wrapped so that it fits Width.
func Columns(indent string, rows [][]string) string {
	widths := columnWidths(rows, Width-len(indent))
	var out strings.Builder
	for _, row := range rows {
		cells, height, left := make([][]string, len(row)), 1, Width-len(indent)
		for i, cell := range row {
			if i < len(row)-1 {
				cells[i], left = Wrap(cell, widths[i]), left-padded(widths[i])
			} else {
				cells[i] = Wrap(cell, left)
			}
			height = max(height, len(cells[i]))
		}
		for n := range height {
			line := indent
			for i, lines := range cells {
				part := strings.Join(lines[min(n, len(lines)):min(n+1, len(lines))], "")
				if line += part; i < len(row)-1 {
					line += strings.Repeat(" ", padded(widths[i])-utf8.RuneCountInString(part))
				}
			}
			out.WriteString(strings.TrimRight(line, " ") + "\n")
		}
	}
	return out.String()
}

// padded is the width of a column with the gap behind it. An empty one has no gap.
func padded(width int) int { return width + 2*min(width, 1) }

// columnWidths narrows the widest columns until all fit, with a fair share left for the last.
func columnWidths(rows [][]string, room int) (widths []int) {
	last := 0
	for _, row := range rows {
		for i, cell := range row {
			if length := min(utf8.RuneCountInString(cell), room); i == len(row)-1 {
				last = max(last, length)
			} else if i == len(widths) {
				widths = append(widths, length)
			} else {
				widths[i] = max(widths[i], length)
			}
		}
	}
	for len(widths) > 0 {
		widest, total := slices.Max(widths), 0
		for _, width := range widths {
			total += padded(width)
		}
		if total+min(last, widest) <= room || widest <= 1 {
			break
		}
		widths[slices.Index(widths, widest)]--
	}
	return widths
}

// Wrap breaks a line at spaces, and inside a word that is longer than width.
func Wrap(line string, width int) (lines []string) {
	rest, width := []rune(line), max(width, 1)
	for len(rest) > width {
		end := width
		for end > 0 && rest[end] != ' ' {
			end--
		}
		if end == 0 {
			lines, rest = append(lines, string(rest[:width])), rest[width:]
		} else {
			lines, rest = append(lines, string(rest[:end])), rest[end+1:]
		}
	}
	return append(lines, string(rest))
}

// Paragraph wraps a line to Width, with its later lines behind indent.
func Paragraph(line, indent string) string {
	return strings.Join(Wrap(line, Width-len(indent)), "\n"+indent) + "\n"
}

// Rank says which rows of a long list are kept.
type Rank int

// The ranks.
const (
	Dispensable Rank = iota
	Ordinary
	Notable
	Decisive
)

// Choose keeps most of n rows: those of higher rank first, and among equals those nearest to either end.
// In order, it yields each kept index with 0, and for each gap its first index and its length.
func Choose(n, most int, rank func(i int) Rank) iter.Seq2[int, int] {
	return func(yield func(i, skipped int) bool) {
		keep := make([]bool, n)
		for level, room := Decisive, most; level >= Dispensable; level-- {
			var equals []int
			for i := 0; i < n && room > 0; i++ {
				if rank(i) == level {
					equals = append(equals, i)
				}
			}
			for at := 0; at < len(equals) && room > 0; at, room = at+1, room-1 {
				keep[equals[[]int{at / 2, len(equals) - 1 - at/2}[at%2]]] = true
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
