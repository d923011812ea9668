package node

import (
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/tap"
)

// leftovers is the scripts that earlier tests left in a server's cache. SCRIPT
// FLUSH rebuilds the Lua interpreter, which costs as much as a whole test, so
// they stay, and a request that names one is sent with a digest that no script
// has. The server then answers as a cold cache would.
type leftovers struct {
	// sent has each by its SHA1, and says whether this test has sent its text, which may yet load it.
	sent map[string]bool
}

const maxLeftovers = 32

// altersLua matches the calls whose effect outlives a script, such as cjson.encode_number_precision.
var altersLua = regexp.MustCompile(`(?:en|de)code_|collectgarbage|[gs]etmetatable|setfenv`)

// keep hides a test's scripts from the next, and reports false if the cache
// must be flushed instead. Without a strict Lua, scripts can leave globals behind.
func (l leftovers) keep(scripts map[string]script, strictLua bool) bool {
	for _, s := range scripts {
		if !strictLua || len(l.sent)+len(scripts) > maxLeftovers || altersLua.MatchString(s.source) {
			clear(l.sent)
			return false
		}
	}
	for sha := range l.sent {
		l.sent[sha] = false
	}
	for sha := range scripts {
		l.sent[sha] = false
	}
	return true
}

// hideLeftovers changes the requests that would find an earlier test's script.
// Where the right answer rests on a request that has yet to run, it flushes the cache after all.
func (o *owned) hideLeftovers(c *tap.Conn, batch []*tap.Request) {
	n := o.node
	if o.leftovers.hide(batch, c.InMulti(), n.Setup) {
		return
	}
	n.Quiesce(patience) // so that the test's own scripts are known
	clear(o.leftovers.sent)
	for _, req := range batch {
		req.Substitute = nil
	}
	// A server that is lost shows as such.
	_ = n.Checked(n.Keys.Conn().Run(append([][]string{{"SCRIPT", "FLUSH"}}, n.Setup.LoadScripts()...)...))
}

func (l leftovers) hide(batch []*tap.Request, inMulti bool, own *Setup) (certain bool) {
	for i := 0; len(l.sent) > 0 && i < len(batch); i++ {
		req := batch[i]
		inMulti = inMulti || req.Name == "MULTI"
		if at := command.ScriptText(req.Name, req.Args); at > 0 && inMulti {
			return false // a later flush could not tell whether the block had loaded it
		} else if at > 0 {
			sha := command.SHA(req.Args[at])
			if _, left := l.sent[sha]; left {
				l.sent[sha] = true
			}
		}
		for j, end := command.ScriptDigests(req.Name, req.Args); j < end; j++ {
			sha := strings.ToLower(req.Args[j])
			sent, left := l.sent[sha]
			switch _, loaded := own.Script(sha); {
			case !left || loaded:
				continue
			case sent || inMulti:
				return false
			case req.Substitute == nil:
				req.Substitute = slices.Clone(req.Args)
			}
			req.Substitute[j] = command.NoSuchScript
		}
	}
	return true
}
