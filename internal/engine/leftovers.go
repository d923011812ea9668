package engine

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/tap"
)

// leftovers is the scripts that earlier tests left in a server's cache. SCRIPT
// FLUSH rebuilds the Lua interpreter, which costs as much as a whole test, so
// they stay, and a request that names one is sent with a digest that no script
// has. The server then answers as a cold cache would. It is guarded by tap.Mu.
type leftovers struct {
	hidden  map[string]bool
	loading map[*tap.Conn][]string // those that a connection's unfinished requests will load
}

const (
	noSuchScript = "0000000000000000000000000000000000000000"
	maxLeftovers = 32
	blockStart   = "MULTI" // in loading, comes before those that an open block has queued
)

// altersLua matches the calls whose effect outlives a script, such as cjson.encode_number_precision.
var altersLua = regexp.MustCompile(`(?:en|de)code_|collectgarbage|[gs]etmetatable|setfenv`)

// keepScripts hides a test's scripts from the next, and reports false if the
// cache must be flushed instead. Before 7.0, scripts can leave globals behind.
func (n *node) keepScripts(scripts map[string]cachedScript) bool {
	n.tap.Mu.Lock()
	defer n.tap.Mu.Unlock()
	l := &n.leftovers
	for _, script := range scripts {
		if !n.facts.features.Deadlines || len(l.hidden)+len(scripts) > maxLeftovers || altersLua.MatchString(script.source) {
			*l = leftovers{}
			return false
		}
	}
	if l.hidden == nil {
		l.hidden, l.loading = map[string]bool{}, map[*tap.Conn][]string{}
	}
	clear(l.loading)
	for sha := range scripts {
		l.hidden[sha] = true
	}
	return true
}

// hideLeftovers changes the requests that would find an earlier test's script.
func (n *node) hideLeftovers(c *tap.Conn, batch []*tap.Request) {
	n.tap.Mu.Lock()
	defer n.tap.Mu.Unlock()
	l := &n.leftovers
	for i := 0; len(l.hidden) > 0 && i < len(batch); i++ {
		req, from, digests, sub := batch[i], 1, 0, ""
		if req.Name == "SCRIPT" {
			sub = command.Upper(req.Args, 1)
		}
		switch {
		case req.Name == "MULTI":
			l.loading[c] = append(l.loading[c], blockStart)
		case req.Name == "EXEC":
			l.loading[c] = slices.DeleteFunc(l.loading[c], func(sha string) bool { return sha == blockStart })
		case req.Name == "DISCARD" || req.Name == "RESET":
			if at := slices.Index(l.loading[c], blockStart); at >= 0 {
				l.loading[c] = l.loading[c][:at]
			}
		case len(req.Args) < 2:
		case strings.HasPrefix(req.Name, "EVALSHA"):
			digests = 1
		case sub == "EXISTS" || sub == "SHOW":
			from, digests = 2, len(req.Args)-2
		case strings.HasPrefix(req.Name, "EVAL") && countsItsKeys(req.Args):
			l.loading[c] = append(l.loading[c], command.SHA(req.Args[1]))
		case sub == "LOAD":
			l.loading[c] = append(l.loading[c], command.SHA(req.Args[len(req.Args)-1]))
		}
		for j := from; j < from+digests; j++ {
			if sha := strings.ToLower(req.Args[j]); l.hidden[sha] && !slices.Contains(l.loading[c], sha) {
				if req.Substitute == nil {
					req.Substitute = slices.Clone(req.Args)
				}
				req.Substitute[j] = noSuchScript
			}
		}
	}
}

// countsItsKeys reports whether an EVAL is well formed. One that is not loads no script.
func countsItsKeys(args []string) bool {
	n, err := strconv.Atoi(args[min(2, len(args)-1)])
	return err == nil && n >= 0 && n <= len(args)-3
}

// settle shows the scripts that a MULTI block has loaded, once it has run.
func (l *leftovers) settle(req *tap.Request) {
	if req.Name == "EXEC" && req.Reply.IsAggregate() {
		for _, sha := range l.loading[req.Conn] {
			delete(l.hidden, sha)
		}
	}
	if c := req.Conn; c != nil && c.Multi == nil && len(c.Pending()) == 0 {
		delete(l.loading, c)
	}
}
