// Package confine keeps a test on somebody else's server inside one prefix of
// one database. A request is checked before it is sent. A script is sent behind
// a prelude, which checks each call as it runs.
package confine

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/prelude"
	"github.com/redisatom/redisatom/internal/text"
)

// Guard holds requests to one prefix. It is not safe for concurrent use.
type Guard struct {
	table    command.Table
	rules    rules
	prefix   string
	glob     string // matches the prefix alone
	database string

	scripts func() *prelude.Scripts
}

// New makes a guard for a server with these commands.
func New(table command.Table, prefix string, db int) *Guard {
	g := &Guard{table: table, rules: newRules(table), prefix: prefix, glob: keyspace.Escape(prefix), database: strconv.Itoa(db)}
	g.scripts = sync.OnceValue(func() *prelude.Scripts { return newScripts(g.rules, table) })
	return g
}

// harmless lists the subcommands that touch nobody's data, which no script can call.
var harmless = []string{"SCRIPT LOAD", "SCRIPT EXISTS", "CLIENT REPLY", "ACL WHOAMI"}

// Refuses says why a request must not be sent, or is empty.
func (g *Guard) Refuses(name string, args []string) (reason string) {
	checks, allowed := g.rules[name]
	if !allowed {
		checks, allowed = g.rules[name+"|"+command.Upper(args, 1)]
	}
	switch withSub := name + " " + command.Upper(args, 1); {
	case strings.HasPrefix(name, "FCALL"):
		return "a function's calls cannot be checked: test it on a server of the fixture's own"
	case withSub == "CLIENT TRACKING":
		return g.refusesTracking(args)
	case allowed:
	case command.IsHandshake(name, args) || slices.Contains(harmless, withSub):
		return ""
	case !g.table[name].Known:
		return "the server does not list the command " + text.Word(name)
	default:
		return text.Word(name) + " can reach beyond the fixture's keys"
	}
	for _, c := range checks {
		found := c.Find(args)
		if c.kind == scanPattern && found == nil {
			return text.Word(name) + " needs a pattern under the prefix " + text.Quote(g.prefix)
		}
		if i := slices.IndexFunc(found, func(item string) bool { return !g.inside(c.kind, item) }); i >= 0 {
			return g.outside(name, c.kind, found[i])
		}
	}
	return ""
}

func (g *Guard) inside(k kind, item string) bool {
	switch k {
	case database:
		return item == g.database
	case pattern, scanPattern:
		return strings.HasPrefix(item, g.glob)
	case sortPattern:
		stem, _, replaced := strings.Cut(item, "*")
		return !replaced || strings.HasPrefix(stem, g.prefix)
	}
	return strings.HasPrefix(item, g.prefix)
}

func (g *Guard) outside(name string, k kind, item string) string {
	if k == database {
		return fmt.Sprintf("%s would leave database %s", text.Word(name), g.database)
	}
	return fmt.Sprintf("%s names %s %s, outside the prefix %s (use fx.Key)", text.Word(name), k, text.Word(item), text.Quote(g.prefix))
}

// refusesTracking keeps a client from hearing the names of other people's keys.
func (g *Guard) refusesTracking(args []string) string {
	prefixes := command.Operand{Index: 3, Keyword: "PREFIX"}.Find(args)
	broadcast := slices.ContainsFunc(args, func(arg string) bool { return strings.EqualFold(arg, "BCAST") })
	if broadcast && prefixes == nil || slices.ContainsFunc(prefixes, func(p string) bool { return !g.inside(key, p) }) {
		return "CLIENT TRACKING BCAST needs each PREFIX under the prefix " + text.Quote(g.prefix)
	}
	return ""
}
