package lua

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/resp"
)

// prelude wraps each call in two INFOs, which show whether it wrote, and
// follows it with an ECHO of a Note. MONITOR carries these out, so the copy
// ends as the script would.
//
//go:embed prelude.lua
var prelude string

// Instrument returns a copy of a script or a library that reports each call.
func Instrument(src string) string {
	ts := scan(src)
	before, after := map[int]string{}, map[int]string{}
	sites, callees := ts.sites()
	shareALine := map[int]int{} // the index of each such site, by its first token
	for n, site := range sites {
		if site.Column > 0 {
			shareALine[callees[n].first] = n
		}
	}
	for i, t := range ts {
		if n, shares := shareALine[i]; shares {
			last := callees[n].last
			before[i], after[last] = before[i]+fmt.Sprintf("__ra_at('%d:%d', ", sites[n].Line, sites[n].Column), ")"+after[last]
		}
		if ts.mayReachCall(i) {
			before[i], after[i] = before[i]+"__ra_api(", ")"+after[i]
		}
		// A tail call would leave no line to report.
		if last := ts.callEnd(i + 1); t.text == "return" && last > 0 {
			before[i+1], after[last] = "__ra_pass(", after[last]+")"
		}
	}
	return ts.rewrite(src, OneLine(prelude), before, after)
}

// mayReachCall reports whether the variable at i is used for call or pcall, or
// is the API table handed on as a value. The copy leaves other tables as they are.
func (ts tokens) mayReachCall(i int) bool {
	switch next := ts.at(i + 1).text; {
	case !ts[i].isName() || slices.Contains([]string{".", ":", "function"}, ts.at(i-1).text):
		return false
	case next == ".":
		return ts.at(i+2).text == "call" || ts.at(i+2).text == "pcall"
	case !isAPI(ts[i].text) || slices.Contains([]string{"=", ":", "(", "in"}, next):
		return false
	case next == "[":
		return true
	}
	if slices.Contains([]string{"or", "and", "return"}, ts.at(i-1).text) {
		return true
	}
	// It is assigned, or an argument, unless this list declares parameters.
	open := i - 1
	for ts.at(open).text == "," && ts.at(open-1).isName() {
		open -= 2
	}
	name := open - 1
	for ts.at(name-1).text == "." || ts.at(name-1).text == ":" {
		name -= 2
	}
	return ts.at(open).text == "=" || ts.at(open).text == "(" && ts.at(name).text != "function" && ts.at(name-1).text != "function"
}

// callEnd returns the last token of a call such as a.b[c](d) that starts at i, or 0.
func (ts tokens) callEnd(i int) (last int) {
	switch t := ts.at(i); t.text {
	case "function", "not", "end", "else", "elseif", "until":
		return 0
	case "(":
		i = ts.closing(i)
	default:
		if !t.isName() {
			return 0
		}
	}
	for {
		switch next := ts.at(i + 1); {
		case next.text == "." || next.text == ":":
			i, last = i+2, 0
		case next.text == "[":
			i, last = ts.closing(i+1), 0
		case next.text == "(" || next.text == "{":
			i = ts.closing(i + 1)
			last = i
		case next.isString():
			i++
			last = i
		default:
			return last
		}
	}
}

// Note is what the copy says of one call.
type Note struct {
	Line    int
	Column  int // see Site
	Wrote   bool
	Failure string   // the error's text, if it failed
	Args    []string // only if it failed, since MONITOR may not have shown it
}

// NoteOverhead is how many commands the copy runs around each call, before the Note.
const NoteOverhead = 2

// ParseNote recognises a Note among the commands that the copy ran.
func ParseNote(args []string) (Note, bool) {
	if len(args) != 2 || args[0] != "ECHO" || !strings.HasPrefix(args[1], "redisatom-call*") {
		return Note{}, false
	}
	fields := resp.Reply(strings.TrimPrefix(args[1], "redisatom-call")).Strings()
	if len(fields) < 3 {
		return Note{}, false
	}
	note := Note{Wrote: fields[1] != "", Failure: fields[2], Args: fields[3:]}
	_, _ = fmt.Sscanf(fields[0], "%d:%d", &note.Line, &note.Column) // the column may be left out
	return note, true
}
