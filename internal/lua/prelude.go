package lua

import "strings"

// OneLine joins Lua into one line, without its comments.
func OneLine(src string) string {
	var out strings.Builder
	end := 0
	for _, t := range scan(src) {
		if t.start > end {
			out.WriteByte(' ')
		}
		out.WriteString(t.text)
		end = t.end
	}
	return strings.TrimSpace(out.String())
}

// WithPrelude puts one line of Lua before a script, and keeps every line where
// it was. The prelude must define __ra_pass, which returns its arguments: a call
// of Redis that a function returns goes through it, and so keeps its line.
func WithPrelude(src, prelude string) string {
	ts := scan(src)
	before, after := map[int]string{}, map[int]string{}
	_, callees := ts.sites()
	for _, c := range callees {
		if last := ts.callEnd(c.first); ts.at(c.first-1).text == "return" && last > 0 {
			before[c.first], after[last] = "__ra_pass(", after[last]+")"
		}
	}
	return ts.rewrite(src, prelude, before, after)
}

// rewrite returns src behind a prelude, with text before and after some of its tokens.
func (ts tokens) rewrite(src, prelude string, before, after map[int]string) string {
	copied := bodyStart(src)
	var out strings.Builder
	out.WriteString(src[:copied] + prelude + " ")
	for i, t := range ts {
		out.WriteString(src[copied:t.start] + before[i] + t.text + after[i])
		copied = t.end
	}
	return out.String() + src[copied:]
}
