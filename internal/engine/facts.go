package engine

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/probe"
)

// facts is what a server says of itself.
type facts struct {
	server   probe.Server
	features keyspace.Features
	// pushesWhenQuiet says whether a subscription is confirmed under CLIENT REPLY OFF.
	pushesWhenQuiet bool
	acl             map[string]string // rules by user, passwords' hashes included
}

// describe asks a server about itself, and leaves out what it will not tell.
func describe(n *node) facts {
	c := n.control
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
	f := facts{features: features, pushesWhenQuiet: confirmed && !refused, acl: map[string]string{}, server: probe.Server{
		Product: hello.Field("server").Text(), Version: hello.Field("version").Text(),
		Image: n.source.Image, Cluster: hello.Field("mode").Text() == "cluster", Shared: n.remote != nil,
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
		f.server.Persistence = cmp.Or(strings.Join(persistence, "+"), "none")
	}
	for module := range hello.Field("modules").All() {
		f.server.Modules = append(f.server.Modules, module.Field("name").Text()+" "+module.Field("ver").Text())
	}
	slices.Sort(f.server.Modules)
	for _, line := range users.Strings() {
		name, rules, _ := strings.Cut(strings.TrimPrefix(line, "user "), " ")
		f.acl[name] = rules
	}
	return f
}
