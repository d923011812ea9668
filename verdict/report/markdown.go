package report

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/redisatom/redisatom/internal/text"
)

// mostMarkdown keeps the matrix within the 65,536 characters of a GitHub comment.
const mostMarkdown = 60_000

func (r *run) markdown() []byte {
	var out bytes.Buffer
	counts := each(r.Tallies(), func(t tally) string { return fmt.Sprintf("%d %s", t.N, t.Kind) })
	fmt.Fprintf(&out, "# Acceptance matrix\n\n%s: %s.\n\n", prose(r.Summary()), strings.Join(counts, ", "))
	out.WriteString("| case | start | reply | end | verdict | owner | next action |\n| --- | --- | --- | --- | --- | --- | --- |\n")
	for i, c := range r.Cases {
		row := "| " + strings.Join(c.cells(), " | ") + " |\n"
		if out.Len()+len(row) > mostMarkdown {
			rest := &run{Cases: r.Cases[i:]}
			counts = each(rest.Tallies(), func(t tally) string { return fmt.Sprintf("%d %s", t.N, t.Kind) })
			fmt.Fprintf(&out, "\n`report.html` lists %s more: %s.\n", text.Count(len(rest.Cases), "case"), strings.Join(counts, ", "))
			break
		}
		out.WriteString(row)
	}
	return out.Bytes()
}

func (c *testCase) cells() []string {
	name := []string{code(c.Name), code(c.Package)}
	if c.Corrects != nil {
		name = append(name, "corrects "+code(c.Corrects.Name))
	}
	start, end := each(c.Start, code), each(c.End, code)
	start = append(start, each(c.Faults, func(fault string) string { return "fault: " + code(fault) })...)
	if len(end) == 0 {
		end = []string{"unchanged"}
	}
	kind := []string{"**" + c.Kind + "**", "effect: " + prose(c.Effect)}
	if note := c.Note(); note != "" {
		kind = append(kind, prose(note))
	}
	return each([][]string{name, start, each(c.Reply, code), end, kind, {prose(c.Owner)}, {prose(c.Next)}},
		func(lines []string) string { return strings.Join(lines, "<br>") })
}

var (
	backticks = regexp.MustCompile("`+")
	// Parsers disagree on whether a bar after two backslashes ends a cell.
	bars = strings.NewReplacer(`\|`, `\\x7c`, `|`, `\|`)
)

// code puts a printable line in a code span, the one place where no renderer
// finds markup, links, mentions or emoji.
func code(s string) string {
	if strings.TrimSpace(s) == "" {
		return ""
	}
	fence, pad := "`", ""
	for _, run := range backticks.FindAllString(s, -1) {
		fence, pad = max(fence, run+"`"), " "
	}
	if s[0] == ' ' {
		pad = " "
	}
	return fence + pad + bars.Replace(s) + pad + fence
}

var plainWord = regexp.MustCompile(`^[("]*[A-Za-z0-9]+(?:['-][A-Za-z]+|\.[0-9]+)*[)",;.:]*$`)

// prose keeps a sentence readable, with each word that could be markup in a code span.
func prose(s string) string {
	return strings.Join(each(strings.Fields(s), func(word string) string {
		if plainWord.MatchString(word) {
			return word
		}
		return code(word)
	}), " ")
}
