package lua

import (
	"slices"
	"strings"
)

// Entry is where a script or a function begins to run, and what it calls its keys and arguments.
type Entry struct {
	Offset     int
	Keys, Args string // empty if a function does not take them
}

// EntryOf finds the entry of a script, or with a name that of a function in a library.
func EntryOf(src, function string) (_ Entry, found bool) {
	if function == "" {
		return Entry{Offset: bodyStart(src), Keys: "KEYS", Args: "ARGV"}, true
	}
	ts := scan(src)
	for i, t := range ts {
		if t.text != "register_function" {
			continue
		}
		args := ts[i+1 : ts.closing(i+1)+1]
		name := slices.IndexFunc(args, func(t token) bool { literal, _ := t.literal(); return strings.EqualFold(literal, function) })
		if name < 0 {
			continue
		}
		callback := i + 1 + name + 2
		if named := slices.IndexFunc(args, func(t token) bool { return t.text == "callback" }); named >= 0 && args[0].text == "{" {
			callback = i + 1 + named + 2
		}
		return ts.entry(ts.parameters(callback))
	}
	return Entry{}, false
}

// parameters finds the bracket that opens those of the function that is written or named at i, or is -1.
func (ts tokens) parameters(i int) int {
	name := ts.at(i).text
	if name == "function" {
		return i + 1
	}
	for ; i >= 0; i-- {
		switch {
		case ts.at(i).text != name:
		case ts.at(i-1).text == "function":
			return i + 1
		case ts.at(i+1).text == "=" && ts.at(i+2).text == "function":
			return i + 3
		}
	}
	return -1
}

func (ts tokens) entry(open int) (e Entry, found bool) {
	if ts.at(open).text != "(" {
		return e, false
	}
	if e.Offset = ts[ts.closing(open)].end; ts.at(open + 1).isName() {
		e.Keys = ts[open+1].text
	}
	if ts.at(open+2).text == "," && ts.at(open+3).isName() {
		e.Args = ts[open+3].text
	}
	return e, true
}

// Mentions reports whether a script holds an expression, such as KEYS[2], whatever its spacing and quotes.
func Mentions(src, expression string) bool {
	ts, want := scan(src), scan(expression)
	same := func(a, b token) bool {
		x, xIsString := a.literal()
		y, yIsString := b.literal()
		return a.text == b.text || xIsString && yIsString && x == y
	}
	for i := 0; i+len(want) <= len(ts); i++ {
		if slices.EqualFunc(ts[i:i+len(want)], want, same) && ts.at(i-1).text != ".." && ts.at(i+len(want)).text != ".." {
			return true
		}
	}
	return false
}
