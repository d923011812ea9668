package confine

import (
	_ "embed"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/prelude"
	"github.com/redisatom/redisatom/internal/resp"
)

// checks is the prelude that hides each way to the server behind a check.
//
//go:embed prelude.lua
var checks string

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

// Substitute returns what is sent for a request that holds or names a script, and nil for any other.
func (g *Guard) Substitute(name string, args []string) []string {
	return g.scripts().Substitute(name, args, g.prefix, g.glob, g.database)
}

// Restorer returns what gives a reply the digests of the user's own scripts.
func (g *Guard) Restorer() func(resp.Reply) resp.Reply { return g.scripts().Restorer() }

func newScripts(r rules, table command.Table) *prelude.Scripts {
	return prelude.New(prelude.Line(checks, "RULES", strconv.Quote(r.forPrelude(table)), "REFUSED", strconv.Quote(Refused)))
}
