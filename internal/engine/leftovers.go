package engine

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
// has. The server then answers as a cold cache would. It is guarded by tap.Mu.
//
// The value is true once this test has sent the script's text, which may yet load it.
type leftovers map[string]bool

const maxLeftovers = 32

// altersLua matches the calls whose effect outlives a script, such as cjson.encode_number_precision.
var altersLua = regexp.MustCompile(`(?:en|de)code_|collectgarbage|[gs]etmetatable|setfenv`)

// keepScripts hides a test's scripts from the next, and reports false if the
// cache must be flushed instead. Before 7.0, scripts can leave globals behind.
func (n *node) keepScripts(scripts map[string]cachedScript) bool {
	n.tap.Mu.Lock()
	defer n.tap.Mu.Unlock()
	for _, script := range scripts {
		if !n.facts.features.Functions || len(n.leftovers)+len(scripts) > maxLeftovers || altersLua.MatchString(script.source) {
			clear(n.leftovers)
			return false
		}
	}
	for sha := range n.leftovers {
		n.leftovers[sha] = false
	}
	for sha := range scripts {
		n.leftovers[sha] = false
	}
	return true
}

// hideLeftovers changes the requests that would find an earlier test's script.
// Where the right answer rests on a request that has yet to run, it flushes the
// cache after all. The caller has the turn.
func (s *Session) hideLeftovers(c *tap.Conn, batch []*tap.Request) {
	s.tap.Mu.Lock()
	hidden := s.leftovers.hide(batch, c.InMulti())
	s.tap.Mu.Unlock()
	if hidden {
		return
	}
	s.quiesce(patience) // so that the test's own scripts are known
	s.tap.Mu.Lock()
	reload := s.loadScripts()
	clear(s.leftovers)
	s.tap.Mu.Unlock()
	for _, req := range batch {
		req.Substitute = nil
	}
	_ = s.checked(s.control.Run(append([][]string{{"SCRIPT", "FLUSH"}}, reload...)...)) // a server that is lost shows as such
}

func (l leftovers) hide(batch []*tap.Request, inMulti bool) (certain bool) {
	for i := 0; len(l) > 0 && i < len(batch); i++ {
		req := batch[i]
		inMulti = inMulti || req.Name == "MULTI"
		if at := command.ScriptText(req.Name, req.Args); at > 0 {
			sha := command.SHA(req.Args[at])
			if _, left := l[sha]; left {
				l[sha] = true
			}
			if inMulti { // a later flush could not tell whether the block had loaded it
				return false
			}
		}
		for j, end := command.ScriptDigests(req.Name, req.Args); j < end; j++ {
			sent, left := l[strings.ToLower(req.Args[j])]
			switch {
			case !left:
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
