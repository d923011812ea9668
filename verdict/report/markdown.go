package report

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/redisatom/redisatom/internal/text"
)

// mostMarkdown keeps the file within the 65,536 characters of a GitHub comment.
const mostMarkdown = 60_000

func (r *run) markdown() []byte {
	var out bytes.Buffer
	fmt.Fprintf(&out, "# redisatom: %s\n\n%s\n", strings.ToLower(r.Headline()), prose(r.Summary()))
	// Each part leaves the later ones room to say that they are there.
	part := func(heading, head string, entries []string, room int) {
		if len(entries) > 0 {
			fmt.Fprintf(&out, "\n## %s\n\n%s", heading, head)
		}
		for i, entry := range entries {
			if out.Len()+len(entry) > room {
				fmt.Fprintf(&out, "\n`report.html` lists %d more.\n", len(entries)-i)
				return
			}
			out.WriteString(entry)
		}
	}
	part("Needs action", "", each(r.NeedsAction(), r.action), mostMarkdown*7/10)
	part("Accepted", "| test | what happens | why that is accepted |\n| --- | --- | --- |\n", each(r.Accepted(), func(c *testCase) string {
		return fmt.Sprintf("| %s | %s | %s |\n", c.title(), prose(text.Sentence(c.Sentence)), prose(c.Why))
	}), mostMarkdown*8/10)
	part("Passed", "| test | what was seen |\n| --- | --- |\n", each(r.Passed(), func(c *testCase) string {
		return fmt.Sprintf("| %s | %s |\n", c.title(), prose(text.Sentence(c.Sentence)))
	}), mostMarkdown*9/10)
	part("Not covered", "", each(r.NotCovered(), func(g gap) string {
		return fmt.Sprintf("- In %s: %s\n", code(g.Where()), prose(text.Clip(g.What, 300)))
	}), mostMarkdown)
	return out.Bytes()
}

func (c *testCase) title() string {
	if c.Corrects != nil {
		return code(c.Name) + ", which corrects " + code(c.Corrects.Name)
	}
	return code(c.Name)
}

func (r *run) action(c *testCase) string {
	entry := fmt.Sprintf("- **%s** %s: %s\n", c.Kind, c.title(), prose(text.Sentence(c.Sentence)))
	switch {
	case r.FirstWithGuard(c): // indented, so that no line of it can end the block
		return entry + "  - Fix: paste this guard at the beginning of the script.\n\n        " + strings.Join(c.Guard, "\n        ") + "\n\n"
	case c.Guard != nil:
		return entry + "  - Fix: the guard above.\n"
	case c.Fix != "":
		return entry + "  - Fix: " + prose(c.Fix) + "\n"
	}
	return entry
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
