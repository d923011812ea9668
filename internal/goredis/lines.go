package goredis

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Lines is the open connections to one server, which pass from client to
// client. Each test must have a client of its own, since closing one closes its
// whole pool, but connecting anew would cost a third of a short test.
type Lines struct {
	dial func() (Conn, error)

	mu   sync.Mutex
	idle []*line
}

// Conn is a connection whose liveness go-redis can check.
type Conn interface {
	net.Conn
	syscall.Conn
}

// NewLines holds no connection yet.
func NewLines(dial func() (Conn, error)) *Lines { return &Lines{dial: dial} }

// Close closes the connections that no client has.
func (l *Lines) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, idle := range l.idle {
		_ = idle.Close()
	}
	l.idle = nil
}

// line is a connection, with the first request that it was sent and the reply to that.
type line struct {
	Conn
	hello, greeting []byte
}

// closeIfEnded makes the check that go-redis makes of an idle connection, and does not make of a new one.
func (l *line) closeIfEnded() (ended bool) {
	raw, err := l.SyscallConn()
	if ended = err != nil || raw.Read(func(uintptr) bool { return true }) != nil; ended {
		_ = l.Close()
	}
	return ended
}

// Lease is one client's use of the lines.
type Lease struct {
	lines *Lines
	loans []*loan // guarded by lines.mu, as is ended
	ended bool
}

// Lend begins a client's use of the lines. Each client must have the same options.
func (l *Lines) Lend() *Lease { return &Lease{lines: l} }

// Dial gives the client a connection.
func (l *Lease) Dial() (net.Conn, error) {
	l.lines.mu.Lock()
	defer l.lines.mu.Unlock()
	if l.ended {
		return nil, net.ErrClosed
	}
	l.lines.idle = slices.DeleteFunc(l.lines.idle, (*line).closeIfEnded)
	var taken *line
	if last := len(l.lines.idle) - 1; last >= 0 {
		taken, l.lines.idle = l.lines.idle[last], l.lines.idle[:last]
	} else if nc, err := l.lines.dial(); err == nil {
		taken = &line{Conn: nc}
	} else {
		return nil, err
	}
	c := &loan{line: taken}
	l.loans = append(slices.DeleteFunc(l.loans, (*loan).isReleased), c)
	return c, nil
}

// End stops the client from sending. If idle then reports that so many
// connections are open, unused and as new ones would be, they are kept, and End returns true.
func (l *Lease) End(idle func(connections int) bool) (kept bool) {
	l.lines.mu.Lock()
	l.ended, l.loans = true, slices.DeleteFunc(l.loans, (*loan).isReleased)
	connections := len(l.loans) + len(l.lines.idle)
	l.lines.mu.Unlock()
	for _, c := range l.loans {
		c.stopSending()
	}
	if !idle(connections) {
		return false
	}
	l.lines.mu.Lock()
	defer l.lines.mu.Unlock()
	for _, c := range l.loans {
		if c.giveBack() {
			l.lines.idle = append(l.lines.idle, c.line)
		}
	}
	return true
}

// loan is a line as one client sees it. A handshake that the line has been
// through is answered from memory.
type loan struct {
	line *line

	mu       sync.RWMutex
	stopped  bool // it takes no more requests
	released bool // the line is closed, or another client's
	writes   int
	replay   []byte
}

func (c *loan) stopSending() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
}

func (c *loan) isReleased() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.released
}

func (c *loan) giveBack() (open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	open, c.released = !c.released, true
	return open
}

func (c *loan) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.writes++
	stopped, first := c.stopped, c.writes == 1
	c.mu.Unlock()
	switch {
	case stopped:
		return 0, net.ErrClosed
	case first && bytes.Equal(p, c.line.hello):
		c.replay = c.line.greeting
		return len(p), nil
	case first:
		c.line.hello, c.line.greeting = bytes.Clone(p), nil
	}
	return c.line.Write(p)
}

func (c *loan) Read(p []byte) (int, error) {
	if len(c.replay) > 0 {
		n := copy(p, c.replay)
		c.replay = c.replay[n:]
		return n, nil
	}
	c.mu.RLock()
	released, greeting := c.released, c.writes == 1
	c.mu.RUnlock()
	if released {
		return 0, net.ErrClosed
	}
	n, err := c.line.Read(p)
	if greeting {
		c.line.greeting = append(c.line.greeting, p[:n]...)
	}
	return n, err
}

func (c *loan) Close() error {
	if c.giveBack() {
		return c.line.Close()
	}
	return nil
}

// held runs f unless the line has been given back.
func (c *loan) held(f func(time.Time) error, t time.Time) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.released {
		return net.ErrClosed
	}
	return f(t)
}

func (c *loan) SetDeadline(t time.Time) error      { return c.held(c.line.SetDeadline, t) }
func (c *loan) SetReadDeadline(t time.Time) error  { return c.held(c.line.SetReadDeadline, t) }
func (c *loan) SetWriteDeadline(t time.Time) error { return c.held(c.line.SetWriteDeadline, t) }
func (c *loan) LocalAddr() net.Addr                { return c.line.LocalAddr() }
func (c *loan) RemoteAddr() net.Addr               { return c.line.RemoteAddr() }

// SyscallConn lets go-redis check that an idle connection is alive.
func (c *loan) SyscallConn() (syscall.RawConn, error) {
	if c.isReleased() {
		return nil, net.ErrClosed
	}
	return c.line.SyscallConn()
}
