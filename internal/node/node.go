// Package node holds one server for one test at a time: the server itself, its
// tap, the mirror of its keys, and what the test has set up on it. A server of
// our own comes from a pool. A URL server is somebody else's, and is shared.
package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/clients"
	"github.com/redisatom/redisatom/internal/clock"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/mirror"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/tap"
)

// patience is how long the control connection waits for a silent server.
const patience = 10 * time.Second

// Node is a server with all that is worth keeping between tests. Its holder
// calls it from one goroutine at a time, apart from Tap, Setup, Dial and Busy.
type Node struct {
	Tap   *tap.Tap
	Keys  *mirror.Mirror
	Setup *Setup
	Facts Facts
	Stock clients.Stock
	Clock *clock.Clock // or nil
	host

	sleepers []sleeper
	router   atomic.Pointer[tap.Router] // of the test that has it
	spoilt   bool
	broken   error // why the server was stopped
}

// host is what differs between a server of our own and a URL server.
type host interface {
	// Dial opens a connection as the default user, or as the URL's.
	Dial() (net.Conn, error)
	// Admit prepares requests that are about to be sent. It may refuse some.
	Admit(c *tap.Conn, batch []*tap.Request)
	// Outsiders hears of writes that MONITOR cannot show.
	Outsiders() Outsiders
	// Refuses says why the server must not be sent a request by a fault, or is empty.
	// If it may be, send is what goes in its place.
	Refuses(args []string) (send []string, reason string)
	// Secrets lists the passwords that need not cross the tap.
	Secrets() []string
	// Spare takes another server like this one, which is empty. A URL server has none.
	Spare(cluster bool) (*Node, error)

	connect() (*mirror.Mirror, error) // starts or reaches the server
	settled(req *tap.Request)
	stop(cause error) error // it may know the cause better
	release(fit bool, restock func() error) error
}

// Outsiders hears of the writes under a URL server's prefix, whoever made them.
type Outsiders interface {
	// Listen forgets what was written so far.
	Listen()
	// Written returns the keys that were written since it was last called.
	Written() []string
	// Missed says why Written may have left a write out since Missed was last called.
	Missed() error
}

// Serve hands the tap's requests to a test's router, or for nil turns them away.
func (n *Node) Serve(router tap.Router) {
	if router == nil {
		n.router.Store(nil)
	} else {
		n.router.Store(&router)
	}
}

// Route is for the tap.
func (n *Node) Route(c *tap.Conn, batch []*tap.Request) {
	// A batch that was read just before its test ended is not the next test's.
	if router := n.router.Load(); router != nil && !c.Port.Closed() {
		(*router).Route(c, batch)
	} else {
		c.Close(false)
	}
}

// Settled is for the tap.
func (n *Node) Settled(req *tap.Request) {
	router := n.router.Load()
	if router == nil {
		return
	}
	if req.Reply != "" && !req.Refused {
		n.Setup.follow(req.Name, req.Args, req.Reply, req.Queued)
		n.settled(req)
	}
	(*router).Settled(req)
}

// Quiesce waits for the replies that are due, and reports false if they do not come in time.
func (n *Node) Quiesce(limit time.Duration) bool {
	if n.Tap.Idle() {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return n.Tap.Quiesce(ctx.Done())
}

// Ready waits for the replies that are due, and stops a server that would then
// not serve us within limit. It returns the node's error.
func (n *Node) Ready(limit time.Duration, toWrite bool) error {
	limit = min(max(limit, time.Second), patience)
	if n.broken == nil && (!n.Quiesce(limit) || n.Setup.pausedFor(toWrite) >= limit) {
		return n.Break(ErrStuck)
	}
	return n.broken
}

// Busy reports whether a slow script makes the server answer BUSY. The server
// is silent until its time limit for scripts has passed, so this may wait until ctx ends.
func (n *Node) Busy(ctx context.Context) bool {
	nc, err := n.Dial()
	if err != nil {
		return strings.HasPrefix(err.Error(), "BUSY")
	}
	c := resp.NewConn(nc, time.Hour)
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()
	return strings.HasPrefix(string(c.Do("PING")), "-BUSY")
}

// ErrStuck is the error of a server that no longer answers.
var ErrStuck = errors.New("the server stopped answering, as under an endless script or CLIENT PAUSE, and was stopped")

// Err says why the server was stopped, if it was.
func (n *Node) Err() error { return n.broken }

// Checked returns err, unless the control connection has failed: it then stops the server, and says why.
func (n *Node) Checked(err error) error {
	var timeout interface{ Timeout() bool }
	switch failure := n.Keys.Conn().Err(); {
	case failure == nil:
		return err
	case errors.Is(failure, keyspace.ErrTooLarge):
		return n.Break(failure)
	case errors.Is(failure, mirror.ErrBusy), errors.As(failure, &timeout) && timeout.Timeout():
		return n.Break(ErrStuck)
	default:
		return n.Break(errors.New("the server died, or closed the connection that reads its state"))
	}
}

// Break stops a server that is dead or stuck. Revive starts another.
func (n *Node) Break(cause error) error {
	if n.broken == nil {
		n.broken = n.stop(cause)
		n.hangUp()
	}
	return n.broken
}

func (n *Node) hangUp() {
	n.Keys.Conn().Close()
	n.Tap.CloseIf(func(tap.Status) bool { return true })
}

// Revive replaces a server that was stopped with one that is set up alike, and empty.
func (n *Node) Revive() error {
	keys, err := n.connect()
	if err != nil {
		return err
	}
	keys.Inherit(n.Keys)
	n.Keys, n.broken = keys, nil
	if n.Facts.Server.Shared {
		return nil
	}
	if err := n.windClock(); err != nil {
		return err
	}
	functions, rest := n.Setup.replay()
	_ = keys.Conn().Run(functions...) // one that was queued in MULTI may have failed then too
	return keys.Conn().Run(rest...)
}

// Release ends a test's hold. fit says that it left no request behind, and
// restock makes the clients' stock ready. On a URL server it removes the test's keys.
func (n *Node) Release(fit bool, restock func() error) error {
	n.Serve(nil)
	return n.release(fit && n.broken == nil && !n.spoilt, restock)
}

// Spoil keeps the server from serving another test.
func (n *Node) Spoil() { n.spoilt = true }

// DialAsOwner opens a connection to a server of our own that may do anything.
func (n *Node) DialAsOwner() (net.Conn, error) {
	nc, err := n.Dial()
	if err != nil {
		return nil, err
	}
	return greet(nc, n.Keys.Login)
}

// Adopt runs requests on the control connection as if the test had sent them.
func (n *Node) Adopt(requests ...[]string) error {
	for _, args := range requests {
		n.Setup.Note(args)
	}
	return n.Keys.Conn().Run(requests...)
}

// Libraries maps each function, in lower case, to its library's text.
func (n *Node) Libraries() map[string]string {
	sources := map[string]string{}
	if !n.Facts.Features.Functions || n.Facts.Server.Shared {
		return sources
	}
	libraries := n.Keys.Conn().Do("FUNCTION", "LIST", "WITHCODE")
	if n.Clock != nil {
		libraries = n.Clock.Restorer()(libraries)
	}
	for library := range libraries.All() {
		for function := range library.Field("functions").All() {
			sources[strings.ToLower(function.Field("name").Text())] = library.Field("library_code").Text()
		}
	}
	return sources
}

// Fork takes another server with this one's scripts, functions and settings, and no keys yet.
// setUp gives it those; call it once the keys are written, since the settings may forbid that.
func (n *Node) Fork() (fork *Node, setUp func() error, err error) {
	if fork, err = n.Spare(n.Facts.Server.Cluster); err != nil {
		return nil, nil, fmt.Errorf("start another server: %w", err)
	}
	requests := n.Setup.LoadScripts()
	for _, source := range n.Libraries() {
		requests = append(requests, []string{"FUNCTION", "LOAD", "REPLACE", source})
	}
	requests = append(requests, n.Setup.Settings()...)
	return fork, func() error { return fork.Adopt(requests...) }, nil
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
