package report

import (
	"bytes"
	_ "embed" // the page's template
	"html/template"
	"strings"

	"github.com/redisatom/redisatom/internal/text"
)

// mostDetailed is how many cases get a section of their own. The opening parts list them all.
const mostDetailed = 500

//go:embed page.html
var pageSource string

func (r *run) html() ([]byte, error) {
	for _, c := range r.Cases[:min(len(r.Cases), mostDetailed)] {
		if c.Detailed = c.standing != unlisted; c.Corrects != nil {
			c.Corrects.Detailed = true
		}
	}
	page, err := template.New("page").Funcs(template.FuncMap{
		"class":    func(mark string) string { return strings.ToLower(strings.ReplaceAll(mark, " ", "-")) },
		"sentence": text.Sentence,
		"next":     func(i int) int { return i + 1 },
	}).Parse(pageSource)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = page.Execute(&out, r)
	return out.Bytes(), err
}
