package node

import (
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/mirror"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/server"
	"github.com/redisatom/redisatom/internal/tap"
)

// owned is a server process of our own.
type owned struct {
	node      *Node
	source    server.Source
	process   atomic.Pointer[server.Process]
	dials     atomic.Int64 // connections that we opened since the counters were reset
	leftovers leftovers
	valkey    bool
}

// Own takes an empty server. Plain key names refer to database home.
func Own(source server.Source, home int) (*Node, error) {
	o, err := acquire(source)
	if err != nil {
		return nil, err
	}
	if home != 0 && o.node.Keys.Conn().Run([]string{"SELECT", strconv.Itoa(home)}, []string{"SELECT", "0"}) != nil {
		o.discard()
		return nil, fmt.Errorf("the server has no database %d, which ClientOptions selects", home)
	}
	o.node.Keys.Home = home
	return o.node, nil
}

var tables sync.Map // command.Table by server.Source

func newOwned(source server.Source) (_ *owned, err error) {
	n := &Node{Setup: &Setup{}}
	o := &owned{node: n, source: source, leftovers: leftovers{sent: map[string]bool{}}}
	n.host, n.Tap = o, &tap.Tap{Router: n, Dial: o.Dial, User: "default"}
	if source.Cluster {
		n.Tap.Announced = server.AnnouncedPort
	}
	if n.Keys, err = o.connect(); err != nil {
		return nil, err
	}
	table, found := tables.Load(source)
	if !found {
		table = command.Parse(n.Keys.Conn().Do("COMMAND"))
	}
	n.Facts.Server.Image = source.Image
	n.learn(table.(command.Table))
	o.valkey = n.Facts.Server.Product == "valkey"
	if _, err := n.Keys.Empty(); err != nil {
		o.discard()
		return nil, fmt.Errorf("a new server stopped answering: %w", err)
	}
	tables.Store(source, table)
	return o, nil
}

func (o *owned) connect() (*mirror.Mirror, error) {
	process, err := server.Start(o.source)
	if err != nil {
		return nil, err
	}
	o.process.Store(process)
	nc, err := process.Dial()
	if err == nil {
		keys := mirror.New(resp.NewConn(nc, patience), 0)
		keys.Login = []string{"AUTH", server.ControlUser, process.Password}
		o.dials.Store(0)
		if err = keys.Conn().Run(keys.Login, []string{"CONFIG", "RESETSTAT"}); err == nil {
			return keys, nil
		}
	}
	process.Stop()
	return nil, err
}

func (o *owned) Dial() (net.Conn, error) {
	process := o.process.Load()
	o.dials.Add(1)
	nc, err := process.Dial()
	if err != nil || !o.locked() {
		return nc, err
	}
	resp.NewConn(nc, patience).Do("AUTH", "default", process.Password) // a user that the test has switched off stays logged out
	return greet(nc)
}

func (o *owned) Admit(c *tap.Conn, batch []*tap.Request) {
	if o.node.Clock != nil { // which sends no digest that it has not seen
		o.node.followClock(c, batch)
	} else {
		o.hideLeftovers(c, batch)
	}
	if o.locked() {
		o.hideLock(c, batch)
	}
}

func (o *owned) settled(req *tap.Request) {
	// Valkey's scripts stay broken after a cross-slot failure in one of them.
	if o.source.Cluster && o.valkey && command.IsScript(req.Name) {
		o.node.Setup.requireRestart()
	}
}

func (o *owned) Spare(cluster bool) (*Node, error) {
	source := o.source
	source.Cluster = cluster
	return Own(source, o.node.Keys.Home)
}

func (*owned) Refuses(args []string) ([]string, string) { return args, "" }
func (*owned) Secrets() []string                        { return nil }
func (*owned) Outsiders() Outsiders                     { return monitored{} }

// monitored is the Outsiders of a server on which MONITOR shows them.
type monitored struct{}

func (monitored) Listen()           {}
func (monitored) Written() []string { return nil }
func (monitored) Missed() error     { return nil }

func (o *owned) stop(cause error) error {
	o.process.Load().Stop()
	return cause
}

func (o *owned) discard() {
	o.node.Stock.Close()
	o.process.Load().Stop()
	o.node.hangUp()
}

func (o *owned) release(fit bool, restock func() error) error {
	if did := o.node.Setup.take(); fit && !did.needsRestart {
		recycle(o, func() bool { return o.clean(did) && restock() == nil })
	} else {
		o.discard()
	}
	return nil
}

// clean empties the server, and reports whether it is fit for another test:
// alive, and with no visitor that came past the tap.
func (o *owned) clean(did setup) bool {
	requests := [][]string{{"CLIENT", "KILL", "TYPE", "pubsub"}, {"ACL", "LOG", "RESET"}}
	if o.node.dropClock() {
		clear(o.leftovers.sent)
		requests = append(requests, []string{"SCRIPT", "FLUSH"})
	} else if !o.leftovers.keep(did.scripts, o.node.Facts.Features.Functions) {
		requests = append(requests, []string{"SCRIPT", "FLUSH"})
	}
	if did.functions != nil && o.node.Facts.Features.Functions {
		requests = append(requests, []string{"FUNCTION", "FLUSH"})
	}
	connections, err := o.node.Keys.Empty(requests...)
	return err == nil && connections == o.dials.Swap(0)
}
