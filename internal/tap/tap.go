// Package tap is the proxy that all traffic of the code under test crosses. It
// pairs each request with its reply, follows each connection's state, and lets
// a Router hold, change or lose what passes.
package tap

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
)

// Router decides what becomes of requests.
type Router interface {
	// Route takes the requests that arrived together, on the connection's own
	// goroutine. It sends them with Conn.Send, or closes the connection.
	Route(c *Conn, batch []*Request)
	// Settled is told of each request as its reply arrives, and again should
	// that reply turn out lost. It runs with the tap locked.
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

	// Mu guards every Conn's State and every Request's results.
	Mu    sync.Mutex
	conns map[*Conn]bool
}

// Role tells the Router whose port a request came through.
type Role struct {
	Owner    int           // the operation of a race, from 1, or 0
	Lent     bool          // only operations are given it, and not the test itself
	Patience time.Duration // the read timeout of its clients, if known
}

// Port is one loopback address of a Tap.
type Port struct {
	Role

	tap      *Tap
	listener net.Listener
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
	go func() {
		for {
			accepted, _ := listener.Accept()
			client, open := accepted.(*net.TCPConn)
			if !open {
				_ = listener.Close() // refuse later clients; do not leave them waiting
				return
			}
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

// Addr is the port's host and number.
func (p *Port) Addr() string { return p.listener.Addr().String() }

// Used reports whether any client has connected.
func (p *Port) Used() bool { return p.used.Load() }

// Closed reports whether Close has been called.
func (p *Port) Closed() bool { return p.closed.Load() }

// Close closes the port's connections, and turns later ones away.
func (p *Port) Close() {
	if p.closed.Store(true); p.Used() {
		p.retire()
	} else {
		_ = p.listener.Close()
	}
	p.tap.CloseIf(func(c *Conn) bool { return c.Port == p })
}

// Conns lists the open connections. The caller holds Mu.
func (t *Tap) Conns() []*Conn { return slices.Collect(maps.Keys(t.conns)) }

// CloseIf closes the connections for which match, called with Mu held, is true.
func (t *Tap) CloseIf(match func(*Conn) bool) {
	t.Mu.Lock()
	doomed := slices.DeleteFunc(t.Conns(), func(c *Conn) bool { return !match(c) })
	t.Mu.Unlock()
	for _, c := range doomed {
		c.abort()
	}
}

// Quiesce waits until every request is answered or blocked, and reports false
// if stop closes first. The caller keeps new requests from being sent.
func (t *Tap) Quiesce(stop <-chan struct{}) bool {
	for {
		var busy *Request
		t.Mu.Lock()
		for c := range t.conns {
			for _, req := range c.pending {
				if req.Blocks {
					break
				}
				busy = req
			}
		}
		t.Mu.Unlock()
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

// Request is one command and what became of it.
type Request struct {
	Conn      *Conn
	Args      []string
	Name      string // in capitals
	Pipelined bool

	// The Router may set these before Send.
	Index      int                         // the Router's own number for it
	Substitute []string                    // is sent in place of Args
	Rewrite    func(resp.Reply) resp.Reply // gives what is delivered in place of the reply
	Lose       func(resp.Reply) bool       // drops this reply, and all behind it
	Then       *Request                    // is sent right behind it

	Refused bool // by Refuse

	// Send sets these.
	Blocks bool
	SentAt time.Time
	Done   chan struct{} // closed when the reply arrives or never will

	// These are set when the reply arrives.
	Reply  resp.Reply
	Lost   bool // the client did not get Reply
	Queued bool // it arrived inside MULTI
	DB     int
	Login  []string // the AUTH that was in force, if any

	confirmations int  // that a subscription still waits for
	silent        bool // under CLIENT REPLY OFF or SKIP
	leavesQuiet   bool // CLIENT REPLY is OFF after it
	hidden        bool // it is ours, and not the client's
	took          time.Duration
}

// Refuse keeps the request from the server, and has an error delivered for it.
// An arity error is sent in its place, which keeps the order of replies and aborts an open MULTI.
func (req *Request) Refuse(message string) {
	req.Substitute, req.Refused = []string{"ECHO"}, true
	req.Rewrite = func(resp.Reply) resp.Reply { return resp.Error(message) }
}
