package lua

import (
	"slices"
	"strconv"
	"strings"
)

// Site is a place where a script calls Redis.
type Site struct {
	Line      int
	Column    int    // 0 unless its line has other calls
	Command   string // in capitals; empty when the script computes it
	Protected bool   // a failure here does not stop the script
	// Literals holds the leading arguments that are plain strings, the command first.
	Literals []string
	// MaxKey and MaxArg are the highest KEYS[n] and ARGV[n] passed as they are.
	MaxKey, MaxArg int
}

func isAPI(name string) bool { return name == "redis" || name == "server" }

// Sites lists a script's calls in source order, those through aliases included.
func Sites(src string) []Site {
	sites, _ := scan(src).sites()
	return sites
}

// callee is the first and the last token of what a Site calls.
type callee struct{ first, last int }

func (ts tokens) sites() (sites []Site, callees []callee) {
	meaning := map[string]string{"redis": "api", "server": "api"}
	for i := 0; i < len(ts); i++ {
		if before := ts.at(i - 1).text; before == "." || before == ":" {
			continue
		}
		what, last := ts.resolve(i, meaning)
		switch next := ts.at(last + 1); {
		case what == "":
		case what == "api" && next.text == "=" && ts.at(i-1).text == "local" && ts.at(i+2).text == "{" && !ts.mentionsAPI(i+2):
			delete(meaning, ts[i].text) // the script's own table
		case what != "api" && (next.text == "(" || next.isString()):
			sites, callees = append(sites, ts.site(next.line, last+1, what == "pcall")), append(callees, callee{i, last})
		case what != "api" && ts.at(i-1).text == "(" && ts.at(i-2).text == "pcall":
			sites, callees = append(sites, ts.site(ts[i-1].line, last+1, true)), append(callees, callee{i - 2, i - 2})
		case next.text != "." && next.text != "[":
			if alias := ts.assignedTo(i); alias != "" {
				meaning[alias] = what
			}
		}
		i = last
	}
	for i := 1; i < len(sites); i++ {
		if sites[i].Line == sites[i-1].Line {
			sites[i-1].Column, sites[i].Column = ts[callees[i-1].first].column, ts[callees[i].first].column
		}
	}
	return sites, callees
}

// mentionsAPI reports whether the API is named between the bracket at open and its match.
func (ts tokens) mentionsAPI(open int) bool {
	return slices.ContainsFunc(ts[open:ts.closing(open)], func(t token) bool { return isAPI(t.text) })
}

// resolve reads the name at i as "api", "call", "pcall" or nothing, and returns its last token.
func (ts tokens) resolve(i int, meaning map[string]string) (what string, last int) {
	what, last = meaning[ts[i].text], i
	member := ""
	if literal, ok := ts.at(i + 2).literal(); ok && ts.at(i+1).text == "[" {
		member, last = literal, i+3
	} else if ts.at(i+1).text == "." {
		member, last = ts.at(i+2).text, i+2
	}
	if what == "api" && (member == "call" || member == "pcall") {
		return member, last
	}
	return what, i
}

// assignedTo names the variable that takes the expression at i, as in
// `local a, b = redis.call, redis.pcall`.
func (ts tokens) assignedTo(i int) string {
	position := 0
	for i--; ts.at(i).text != "="; i-- {
		switch t := ts.at(i); {
		case t.text == ",":
			position++
		case t.text != "." && (!t.isName() || t.text == "local" || t.text == "return"):
			return ""
		}
	}
	names := []string{ts.at(i - 1).text}
	for i--; ts.at(i-1).text == "," && ts.at(i-2).isName(); i -= 2 {
		names = append(names, ts[i-2].text)
	}
	if slices.Reverse(names); position >= len(names) {
		return ""
	}
	return names[position]
}

// site reads the arguments that follow the token at open.
func (ts tokens) site(line, open int, protected bool) Site {
	site := Site{Line: line, Protected: protected}
	for i := open + 1; ts.at(i+1).text == "," || ts.at(i+1).text == ")"; i += 2 {
		literal, ok := ts[i].literal()
		if !ok {
			break
		}
		if site.Literals = append(site.Literals, literal); ts[i+1].text == ")" {
			break
		}
	}
	if literal, ok := ts.at(open).literal(); ok { // redis.call "TIME"
		site.Literals = []string{literal}
	}
	if len(site.Literals) > 0 {
		site.Command = strings.ToUpper(site.Literals[0])
	}
	if ts.at(open).text != "(" {
		return site
	}
	for i, end := open+1, ts.closing(open); i < end; i++ {
		n, err := strconv.Atoi(ts.at(i + 2).text)
		if after := ts.at(i + 4).text; err != nil || ts[i-1].text != "," || after != "," && after != ")" {
			continue
		}
		switch ts[i].text {
		case "KEYS":
			site.MaxKey = max(site.MaxKey, n)
		case "ARGV":
			site.MaxArg = max(site.MaxArg, n)
		}
	}
	return site
}

// MayCatch reports whether a script can go on after a Redis call has failed.
func MayCatch(src string) bool {
	if !slices.ContainsFunc([]string{"pcall", "coroutine", "redis[", "server["}, func(s string) bool { return strings.Contains(src, s) }) {
		return false
	}
	ts := scan(src)
	for i, t := range ts {
		callee := ts.at(i + 2).text
		guardsLibrary := ts.at(i-1).text != "." && (callee == "cjson" || callee == "cmsgpack" || callee == "tonumber")
		if t.text == "pcall" && !guardsLibrary || t.text == "xpcall" || t.text == "coroutine" || isAPI(t.text) && ts.at(i+1).text == "[" {
			return true
		}
	}
	return false
}
