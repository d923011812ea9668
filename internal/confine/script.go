package confine

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/resp"
)

// prelude hides each way to the server behind a check. It takes the prefix from
// the last arguments, so a server caches one copy of a script for all tests.
//
//go:embed prelude.lua
var prelude string

// Refused begins the error that a client gets for a request or a call that was not sent.
const Refused = "redisatom did not send this to the URL server: "

// Refusals lists the reasons for which a reply says that something was not sent.
func Refusals(reply resp.Reply) (reasons []string) {
	if !strings.Contains(string(reply), Refused) {
		return nil
	}
	for _, failure := range reply.Errors() {
		if _, reason, found := strings.Cut(failure, Refused); found {
			reason, _, _ = strings.Cut(reason, " script: ") // the server adds where it was raised
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

// Substitute returns what is sent for a request that holds or names a script,
// and nil for any other. A digest whose text this guard has not seen becomes one
// that no script has, so the server answers as a cold cache would.
func (g *Guard) Substitute(name string, args []string) []string {
	textAt := command.ScriptText(name, args)
	from, to := command.ScriptDigests(name, args)
	if textAt == 0 && from == to {
		return nil
	}
	args = slices.Clone(args)
	if textAt > 0 {
		digest := command.SHA(args[textAt])
		args[textAt] = g.confined(args[textAt])
		g.digests[digest] = command.SHA(args[textAt])
	}
	for i := from; i < to; i++ {
		if confined, seen := g.digests[strings.ToLower(args[i])]; seen {
			args[i] = confined
		} else {
			args[i] = command.NoSuchScript
		}
	}
	// More arguments could make up for keys that are missing.
	if command.IsScript(name) && command.CountsItsKeys(args) {
		args = append(args, g.prefix, g.glob, g.database)
	}
	return args
}

func (g *Guard) confined(source string) string {
	if g.prelude == "" {
		g.prelude = strings.NewReplacer("RULES", strconv.Quote(g.rules.forPrelude(g.table)), "REFUSED", strconv.Quote(Refused)).
			Replace(lua.OneLine(prelude))
	}
	return lua.WithPrelude(source, g.prelude)
}

// Restorer returns what gives a reply the digests of the user's own scripts.
func (g *Guard) Restorer() func(resp.Reply) resp.Reply {
	var pairs []string
	for own, confined := range g.digests {
		pairs = append(pairs, confined, own)
	}
	replacer := strings.NewReplacer(pairs...)
	return func(reply resp.Reply) resp.Reply { return resp.Reply(replacer.Replace(string(reply))) }
}
