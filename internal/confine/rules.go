package confine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
)

// kind is what an operand holds, and so what it must begin with or be.
type kind string

const (
	key         kind = "key"
	channel     kind = "channel"
	pattern     kind = "pattern"      // a glob
	scanPattern kind = "MATCH"        // a glob that must be there
	sortPattern kind = "sort-pattern" // a key's name with a * in it, or a word without
	database    kind = "database"
)

// check is one operand that a command is held to.
type check struct {
	kind kind
	command.Operand
}

// rules holds the checks of each command that may be sent, by its name in the
// table. Requests are held to them by Guard, and a script's calls by the prelude.
type rules map[string][]check

var rest = command.Operand{Index: 1, Last: -1}

// beyondKeys has the checks that COMMAND does not give.
var beyondKeys = rules{
	"PUBLISH": {{channel, command.Operand{Index: 1}}}, "SPUBLISH": {{channel, command.Operand{Index: 1}}},
	"SUBSCRIBE": {{channel, rest}}, "SSUBSCRIBE": {{channel, rest}},
	"PSUBSCRIBE": {{pattern, rest}}, "KEYS": {{pattern, rest}},
	"SCAN":    {{scanPattern, command.Operand{Index: 2, Keyword: "MATCH"}}},
	"SORT":    {{sortPattern, command.SortPatterns[0]}, {sortPattern, command.SortPatterns[1]}},
	"SORT_RO": {{sortPattern, command.SortPatterns[0]}, {sortPattern, command.SortPatterns[1]}},
	"COPY":    {{database, command.CopyDatabase}},
	"MOVE":    {{database, command.Operand{Index: 2}}},
	"SELECT":  {{database, command.Operand{Index: 1}}},

	"PUBSUB|NUMSUB": {{channel, command.Operand{Index: 2, Last: -1}}}, "PUBSUB|CHANNELS": {{scanPattern, command.Operand{Index: 2}}},

	"PING": nil, "ECHO": nil, "TIME": nil, "INFO": nil, "QUIT": nil, "WAIT": nil, "WAITAOF": nil, "ROLE": nil,
	"MULTI": nil, "EXEC": nil, "DISCARD": nil, "UNWATCH": nil, "UNSUBSCRIBE": nil, "PUNSUBSCRIBE": nil, "SUNSUBSCRIBE": nil,
}

func newRules(table command.Table) rules {
	all := rules{"PUBSUB|NUMSUB": beyondKeys["PUBSUB|NUMSUB"], "PUBSUB|CHANNELS": beyondKeys["PUBSUB|CHANNELS"]} // which 6.2 does not list
	for name, spec := range table {
		extra, listed := beyondKeys[name]
		if spec.Partial || !listed && len(spec.Keys) == 0 || command.Reconfigures(name, nil) || strings.HasPrefix(name, "FCALL") {
			continue
		}
		checks := slices.Clone(extra)
		for _, operand := range spec.Keys {
			checks = append(checks, check{key, operand})
		}
		all[name] = checks
	}
	return all
}

// forPrelude is the rules as the prelude reads them: " NAME=", then "refused" or
// for each check "kind,index,keyword,counted,last,limit,step;".
func (r rules) forPrelude(table command.Table) string {
	var out strings.Builder
	for _, name := range slices.Sorted(maps.Keys(table)) {
		if _, allowed := r[name]; !allowed && !strings.Contains(name, "|") {
			out.WriteString(" " + name + "=refused")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		out.WriteString(" " + name + "=")
		for _, c := range r[name] {
			counted := ""
			if c.Counted {
				counted = "n"
			}
			fmt.Fprintf(&out, "%s,%d,%s,%s,%d,%d,%d;", c.kind, c.Index, c.Keyword, counted, c.Last, max(c.Limit, 1), max(c.Step, 1))
		}
	}
	return out.String()
}
