// Package guard writes the lines of Lua that make a script refuse bad data before its first write. It needs no server.
package guard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Guard gathers the checks for one script or function.
type Guard struct {
	script probe.Script
	entry  lua.Entry
	forms  map[subject]mutate.Form
	types  map[string]string // by the expression for a key
	args   int               // how many there must be
	gaps   []string
}

// subject is a string key, a field or an argument, in the script's own terms.
type subject struct{ key, field, arg string }

// New begins a guard. It reports false if there is no place for one.
func New(script probe.Script) (*Guard, bool) {
	entry, found := lua.EntryOf(script.Source, script.Function)
	g := &Guard{script: script, entry: entry, forms: map[subject]mutate.Form{}, types: map[string]string{}}
	return g, found && script.Source != ""
}

// Require adds the check that would have refused a request. key is the one that was spoilt, if any.
func (g *Guard) Require(request probe.Step, key string, need mutate.Need) {
	if need.Arg > 0 {
		g.requireArgument(need)
		return
	}
	keyTerm, fieldTerm := g.term(request, key), ""
	if need.Field != "" {
		fieldTerm = g.term(request, need.Field)
	}
	switch {
	case keyTerm == "":
		g.leaveOut("key %s, which the script computes or is not given", keyspace.Label(key))
	case need.Field != "" && fieldTerm == "":
		g.leaveOut("field %s of %s, which the script computes", text.Word(need.Field), keyspace.Label(key))
	default:
		g.types[keyTerm] = need.Type
		if at := (subject{key: keyTerm, field: fieldTerm}); need.Form != 0 {
			g.forms[at] = max(g.forms[at], need.Form)
		}
	}
}

func (g *Guard) requireArgument(need mutate.Need) {
	term := fmt.Sprintf("%s[%d]", g.entry.Args, need.Arg)
	switch at := (subject{arg: term}); {
	case g.entry.Args == "" || !lua.Mentions(g.script.Source, term):
		g.leaveOut("argument %d, which the script does not name by its number", need.Arg)
	case need.Form == mutate.Present:
		g.args = max(g.args, need.Arg)
	default:
		g.forms[at] = max(g.forms[at], need.Form)
	}
}

// term is what the script calls a name: one of its keys, a literal, or one of its arguments. It is empty for none.
func (g *Guard) term(request probe.Step, name string) string {
	if at := slices.Index(request.Keys, name); at >= 0 && g.entry.Keys != "" {
		term := fmt.Sprintf("%s[%d]", g.entry.Keys, at+1)
		if !lua.Mentions(g.script.Source, term) {
			g.leaveOut("calls with another number of keys than %d, since the script does not name each by its number", len(request.Keys))
		}
		return term
	}
	if literal := "'" + name + "'"; text.Word(name) == name && !strings.ContainsAny(name, `'\`) && lua.Mentions(g.script.Source, literal) {
		return literal
	}
	if at := slices.Index(request.Args[min(3+len(request.Keys), len(request.Args)):], name); at >= 0 && g.entry.Args != "" {
		return fmt.Sprintf("%s[%d]", g.entry.Args, at+1)
	}
	return ""
}

func (g *Guard) leaveOut(format string, args ...any) {
	if gap := fmt.Sprintf(format, args...); !slices.Contains(g.gaps, gap) {
		g.gaps = append(g.gaps, gap)
	}
}

// NotCovered says what no line could be written for.
func (g *Guard) NotCovered() []string { return g.gaps }

// The helpers, which a guard has only if it uses them. An integer must leave room for what is added to it.
const (
	wrongType = `local function wrong_type(key, want)
  local has = key and redis.call('TYPE', key).ok or 'none'
  return has ~= want and has ~= 'none'
end`
	notInteger = `local function not_integer(v) return v and v ~= '0' and not (#v < 19 and v:match('^%-?[1-9]%d*$')) end`
)

// Lines is the guard, or is empty if it has no check.
func (g *Guard) Lines() string {
	var lines []string
	refuse := func(condition, code, what string) {
		line := fmt.Sprintf("if %s then return redis.error_reply('%s %s') end", condition, code, strings.ReplaceAll(what, "'", ""))
		if len(line) > text.Width-6 {
			line = strings.TrimSuffix(strings.Replace(line, " then return", " then\n  return", 1), " end") + "\nend"
		}
		lines = append(lines, line)
	}
	if g.args > 0 {
		refuse(fmt.Sprintf("#%s < %d", g.entry.Args, g.args), "ERR", fmt.Sprintf("%s[%d] is missing", g.entry.Args, g.args))
	}
	if len(g.types) > 0 {
		lines = append(lines, wrongType)
	}
	for _, key := range slices.SortedFunc(maps.Keys(g.types), byNumber) {
		refuse(fmt.Sprintf("wrong_type(%s, '%s')", key, g.types[key]), "WRONGTYPE", key+" is not a "+g.types[key])
	}
	if slices.Contains(slices.Collect(maps.Values(g.forms)), mutate.Integer) {
		lines = append(lines, notInteger)
	}
	for _, at := range slices.SortedFunc(maps.Keys(g.forms), func(a, b subject) int { return byNumber(a.String(), b.String()) }) {
		switch g.forms[at] {
		case mutate.Integer:
			refuse(fmt.Sprintf("not_integer(%s)", at.value()), "ERR", at.String()+" is not an integer in range")
		case mutate.Positive:
			refuse(fmt.Sprintf("(tonumber(%s) or 0) <= 0", at.value()), "ERR", at.String()+" is not a positive number")
		default:
			refuse(fmt.Sprintf("not tonumber(%s or 0)", at.value()), "ERR", at.String()+" is not a number")
		}
	}
	return strings.Join(lines, "\n")
}

// byNumber puts KEYS[2] before KEYS[10].
func byNumber(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

func (s subject) String() string {
	if s.field != "" {
		return "field " + s.field + " of " + s.key
	}
	return s.key + s.arg
}

func (s subject) value() string {
	switch {
	case s.arg != "":
		return s.arg
	case s.field != "":
		return fmt.Sprintf("redis.call('HGET', %s, %s)", s.key, s.field)
	}
	return fmt.Sprintf("redis.call('GET', %s)", s.key)
}

// Source is the whole script with its guard, whose lines end as the script's do.
func (g *Guard) Source() string {
	src, lines := g.script.Source, g.Lines()+"\n"
	if g.script.Function != "" {
		lines = "\n" + lines
	}
	if strings.Contains(src, "\r\n") {
		lines = strings.ReplaceAll(lines, "\n", "\r\n")
	}
	return src[:g.entry.Offset] + lines + src[g.entry.Offset:]
}
