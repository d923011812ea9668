package node

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/probe"
)

// Facts is what a server says of itself.
type Facts struct {
	Server   probe.Server
	Features keyspace.Features
	// pushesWhenQuiet says whether a subscription is confirmed under CLIENT REPLY OFF.
	pushesWhenQuiet bool
	acl             map[string]string // rules by user, passwords' hashes included
}

// learn describes a new server to the parts that need to know it.
func (n *Node) learn(table command.Table) {
	n.Describe()
	n.Tap.Table, n.Tap.PushesWhenQuiet = table, n.Facts.pushesWhenQuiet
	n.Keys.Table, n.Keys.Features, n.Keys.Cluster = table, n.Facts.Features, n.Facts.Server.Cluster
	n.Setup.table = table
}

// Rules lists a user's ACL rules, as ACL SETUSER takes them.
func (f Facts) Rules(user string) []string { return strings.Fields(f.acl[user]) }

// Describe brings Facts up to date, and leaves out what the server will not tell.
func (n *Node) Describe() { n.Facts = describe(n.Keys.Conn(), n.Facts.Server) }

// Current is what Describe would find.
func (n *Node) Current() Facts { return describe(n.Keys.Conn(), n.Facts.Server) }

func describe(c *resp.Conn, known probe.Server) Facts {
	settings := []string{"save", "appendonly", "maxmemory", "maxmemory-policy", "lua-time-limit"}
	keyspace.AskFeatures(c)
	features := keyspace.ReadFeatures(c)
	c.Send("CLIENT", "REPLY", "SKIP")
	c.Send("UNSUBSCRIBE")
	c.Send("HELLO", "2")
	c.Send("ACL", "LIST")
	for _, name := range settings {
		c.Send("CONFIG", "GET", name)
	}
	hello, confirmed, refused := c.Receive(), false, false
	for i := 0; i < 2 && hello.Field("server") == ""; i++ { // the first two may have no reply
		hello, confirmed, refused = c.Receive(), confirmed || hello.IsAggregate(), refused || hello.IsError()
	}
	users := c.Receive()
	config := map[string]resp.Reply{}
	for _, name := range settings {
		config[name] = c.Receive().Item(1)
	}
	f := Facts{Features: features, pushesWhenQuiet: confirmed && !refused, acl: map[string]string{}, Server: probe.Server{
		Product: hello.Field("server").Text(), Version: hello.Field("version").Text(),
		Image: known.Image, Cluster: hello.Field("mode").Text() == "cluster", Shared: known.Shared,
		MaxMemory: config["maxmemory"].Int(), MaxMemoryPolicy: config["maxmemory-policy"].Text(),
		ScriptTimeLimit: time.Duration(config["lua-time-limit"].Int()) * time.Millisecond,
	}}
	var persistence []string
	if config["save"].Text() != "" {
		persistence = append(persistence, "rdb")
	}
	if config["appendonly"].Text() == "yes" {
		persistence = append(persistence, "aof")
	}
	if config["save"] != "" {
		f.Server.Persistence = cmp.Or(strings.Join(persistence, "+"), "none")
	}
	for module := range hello.Field("modules").All() {
		f.Server.Modules = append(f.Server.Modules, module.Field("name").Text()+" "+module.Field("ver").Text())
	}
	slices.Sort(f.Server.Modules)
	for _, line := range users.Strings() {
		name, rules, _ := strings.Cut(strings.TrimPrefix(line, "user "), " ")
		f.acl[name] = rules
	}
	return f
}
