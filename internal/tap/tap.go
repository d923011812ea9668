// Package tap is the proxy that all traffic of the code under test crosses. It
// pairs each request with its reply, follows each connection's state, and lets
// a Router hold, change or lose what passes.
package tap

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/command"
)

// Router decides what becomes of requests.
type Router interface {
	// Route takes the requests that arrived together, on the connection's own
	// goroutine. It sends them with Conn.Send, or closes the connection.
	Route(c *Conn, batch []*Request)
	// Settled is told of each request before its client gets the reply, and again
	// should that reply turn out lost. It must not call the tap.
	Settled(req *Request)
}

// Tap forwards the connections of any number of ports to one server.
type Tap struct {
	Table  command.Table
	Router Router
	Dial   func() (net.Conn, error)
	DB     int    // of a connection that Dial gives
	User   string // likewise
	// Announced is the port that a cluster node gives as its own, or empty.
	Announced string
	// PushesWhenQuiet says whether the server sends confirmations and messages under CLIENT REPLY OFF.
	PushesWhenQuiet bool

	mu    sync.Mutex // guards each Conn too
	conns map[*Conn]bool
}

// Role tells the Router whose port a request came through.
type Role struct {
	Owner    int           // the operation of a race, from 1, or 0
	Lent     bool          // only operations are given it, and not the test itself
	Patience time.Duration // the read timeout of its clients, if known
	Node     string        // Replica, Sentinel, or empty for the primary
}

// The nodes beside the primary.
const Replica, Sentinel = "replica", "sentinel"

// Port is one loopback address of a Tap.
type Port struct {
	Role

	// Shared is set by the Router once operations other than its Owner have used it.
	Shared atomic.Bool

	tap      *Tap
	listener net.Listener // nil if it is unlisted
	addr     atomic.Pointer[string]
	used     atomic.Bool
	closed   atomic.Bool
}

// retired holds the closed ports that were dialled last, the latest at the end.
// A client that outlives its test keeps dialling its port, so the system must
// not hand that to another test, in this process or another.
var retired struct {
	sync.Mutex
	ports []*Port
}

const maxRetired = 128

func (p *Port) retire() {
	retired.Lock()
	defer retired.Unlock()
	retired.ports = append(slices.DeleteFunc(retired.ports, func(other *Port) bool { return other == p }), p)
	if len(retired.ports) > maxRetired {
		_ = retired.ports[0].listener.Close()
		retired.ports = slices.Delete(retired.ports, 0, 1)
	}
}

// Listen opens a port.
func (t *Tap) Listen(role Role) (*Port, error) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false) // such a socket takes several times as long to open
	listener, err := config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Port{Role: role, tap: t, listener: listener}
	p.SetAddr(listener.Addr().String())
	go func() {
		for {
			accepted, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil { // such as too many open files, which passes
				time.Sleep(10 * time.Millisecond)
				continue
			}
			client := accepted.(*net.TCPConn)
			if p.used.Store(true); !p.Closed() {
				go p.serve(client)
				continue
			}
			p.retire()
			_ = client.SetLinger(0)
			_ = client.Close()
		}
	}()
	return p, nil
}

// Unlisted is a port that only pipes reach. A cluster node gives addr as its own to them.
func (t *Tap) Unlisted(role Role, addr string) *Port {
	p := &Port{Role: role, tap: t}
	p.SetAddr(addr)
	return p
}

// Addr is the port's host and number.
func (p *Port) Addr() string { return *p.addr.Load() }

// SetAddr changes what an unlisted port gives as its address.
func (p *Port) SetAddr(addr string) { p.addr.Store(&addr) }

// Used reports whether any client has connected.
func (p *Port) Used() bool { return p.used.Load() }

// Closed reports whether Close has been called.
func (p *Port) Closed() bool { return p.closed.Load() }

// Close closes the port's connections, and turns later ones away.
func (p *Port) Close() {
	if p.closed.Store(true); p.Used() {
		p.retire()
	} else if p.listener != nil {
		_ = p.listener.Close()
	}
	p.tap.CloseIf(func(c Status) bool { return c.Conn.Port == p })
}

// Conns describes the open connections.
func (t *Tap) Conns() (all []Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.conns {
		all = append(all, c.status())
	}
	return all
}

// CloseIf closes the connections for which match is true.
func (t *Tap) CloseIf(match func(Status) bool) {
	for _, c := range t.Conns() {
		if match(c) {
			c.Conn.abort()
		}
	}
}

// Idle reports whether every request is answered or blocked.
func (t *Tap) Idle() bool { return t.Quiesce(closed) }

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Quiesce waits until every request is answered or blocked, and reports false
// if stop closes first. The caller keeps new requests from being sent.
func (t *Tap) Quiesce(stop <-chan struct{}) bool {
	for {
		var busy *Request
		t.mu.Lock()
		for c := range t.conns {
			for _, req := range c.pending {
				if req.Blocks {
					break
				}
				busy = req
				c.listen()
			}
		}
		t.mu.Unlock()
		if busy == nil {
			return true
		}
		select {
		case <-busy.Done:
		case <-stop:
			return false
		}
	}
}
