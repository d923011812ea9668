package engine

import (
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/server"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// patience is how long the control connection waits for a silent server.
const patience = 10 * time.Second

// node is a server with all that is worth keeping between tests: a control
// connection past the tap, the tap, and a client with open connections.
type node struct {
	source  server.Source
	process atomic.Pointer[server.Process]
	remote  *remote // in place of a process, for a URL server

	control   *resp.Conn
	selected  int // the control connection's database
	facts     facts
	tap       *tap.Tap
	leftovers leftovers
	created   guesses
	warm      *baseClient
	port      *tap.Port // unused, for the next test

	ownPassword atomic.Bool // the test has changed how the default user logs in

	tenant atomic.Pointer[Session]
	dials  atomic.Int64 // connections that we opened since the counters were reset
	writes int64        // the server's count of writes when it was last emptied
	since  int64        // and its clock
	begun  time.Time    // and ours
}

var tables sync.Map // command.Table by server.Source

func newNode(source server.Source) (*node, error) {
	n := &node{source: source, leftovers: leftovers{}}
	n.tap = &tap.Tap{Router: n, Dial: n.dial, User: "default"}
	if source.Cluster {
		n.tap.Announced = server.AnnouncedPort
	}
	if err := n.start(); err != nil {
		return nil, err
	}
	table, found := tables.Load(source)
	if !found {
		table = command.Parse(n.control.Do("COMMAND"))
	}
	if n.facts = describe(n); n.control.Err() != nil {
		n.discard()
		return nil, fmt.Errorf("a new server stopped answering: %w", n.control.Err())
	}
	tables.Store(source, table)
	n.tap.Table, _ = table.(command.Table)
	n.tap.PushesWhenQuiet = n.facts.pushesWhenQuiet
	return n, nil
}

// start gives the node a new process.
func (n *node) start() error {
	process, err := server.Start(n.source)
	if err != nil {
		return err
	}
	n.process.Store(process)
	nc, err := process.Dial()
	if err == nil {
		n.control, n.selected = resp.NewConn(nc, patience), 0
		err = n.control.Run(n.login(), []string{"CONFIG", "RESETSTAT"})
		n.dials.Store(0)
		n.begin()
	}
	if err != nil {
		process.Stop()
	}
	return err
}

func (n *node) login() []string {
	return []string{"AUTH", server.ControlUser, n.process.Load().Password}
}

// begin reports whether the server is alive, empty and has had no visitor.
func (n *node) begin() bool {
	n.control.Send("INFO", "stats")
	n.askClocks()
	visited := n.visited(n.control.Receive())
	n.readClocks()
	return !visited
}

func (n *node) askClocks() {
	n.control.Send("TIME")
	n.control.Send("INFO", "persistence")
}

func (n *node) readClocks() {
	n.since, n.writes, n.begun = keyspace.Millis(n.control.Receive()), keyspace.Writes(n.control.Receive()), time.Now()
}

// visited reports, from INFO stats, whether anybody connected past the tap.
func (n *node) visited(stats resp.Reply) bool {
	return stats.InfoInt("total_connections_received") != n.dials.Load()
}

// clean empties the server, and reports whether it is fit for another test.
func (n *node) clean(keys probe.State, scripts, functions bool) bool {
	c, sent := n.control, 0
	send := func(args ...string) { c.Send(args...); sent++ }
	c.Send("INFO", "stats")
	n.use(0, send)
	if len(keys) <= 32 { // FLUSHALL costs as much as a hundred DELs
		for key := range keys {
			send("UNLINK", key)
		}
	}
	if scripts {
		send("SCRIPT", "FLUSH")
	}
	if functions && n.facts.features.Functions {
		send("FUNCTION", "FLUSH")
	}
	send("CLIENT", "KILL", "TYPE", "pubsub")
	send("ACL", "LOG", "RESET")
	send("CONFIG", "RESETSTAT")
	c.Send("INFO", "keyspace")
	n.askClocks()
	if visited := n.visited(c.Receive()); c.Expect(sent) != nil || visited {
		return false
	}
	n.dials.Store(0)
	counts := keyspace.ParseCounts(c.Receive())
	if n.readClocks(); len(counts) > 0 {
		return c.Run([]string{"FLUSHALL", "SYNC"}) == nil && n.begin()
	}
	return c.Err() == nil
}

// use selects a database on the control connection.
func (n *node) use(db int, send func(args ...string)) {
	if n.selected != db {
		n.selected = db
		send("SELECT", strconv.Itoa(db))
	}
}

// stop ends the server, and leaves the node ready for start.
func (n *node) stop() {
	n.control.Close()
	if process := n.process.Load(); process != nil {
		process.Stop()
	}
	n.tap.CloseIf(func(*tap.Conn) bool { return true })
}

func (n *node) discard() {
	if n.port != nil {
		n.port.Close()
	}
	n.warm.close()
	n.stop()
}

// dial opens a connection as the default user, or as the URL's.
func (n *node) dial() (net.Conn, error) {
	if n.remote != nil {
		return n.remote.dial()
	}
	process := n.process.Load()
	n.dials.Add(1)
	nc, err := process.Dial()
	if err != nil || !n.locked() {
		return nc, err
	}
	c := resp.NewConn(nc, patience)
	c.Do("AUTH", "default", process.Password) // a user that the test has switched off stays logged out
	return greet(nc)
}

// greet runs requests on a new connection before it is handed on.
func greet(nc net.Conn, requests ...[]string) (net.Conn, error) {
	err := resp.NewConn(nc, patience).Run(requests...)
	if err == nil {
		err = nc.SetDeadline(time.Time{})
	}
	if err != nil {
		_ = nc.Close()
		return nil, err
	}
	return nc, nil
}

// Route hands requests to the test that has the server.
func (n *node) Route(c *tap.Conn, batch []*tap.Request) {
	// A batch that was read just before its test ended is not the next test's.
	if s := n.tenant.Load(); s != nil && !c.Port.Closed() {
		s.route(c, batch)
	} else {
		c.Close(false)
	}
}

// Settled hands a reply to the test that has the server.
func (n *node) Settled(req *tap.Request) {
	if s := n.tenant.Load(); s != nil {
		s.settled(req)
	}
}
