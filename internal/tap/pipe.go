package tap

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
)

// Pipe is a connection for a client in this process. It behaves as a socket would, but the
// tap runs on the client's goroutine: Write routes the requests, and Read fetches their replies.
type Pipe struct {
	conn    *Conn
	changed chan struct{}

	sending  sync.Mutex
	unsent   unsent
	requests *resp.Reader

	// These are guarded by the tap's lock.
	taken    int  // how much of the outbox has been read
	closed   bool // by the client
	hungUp   bool // by the tap
	ended    bool
	deadline time.Time
}

// unsent is what is left of one Write.
type unsent []byte

var errNoMore = errors.New("the client has written no more")

func (u *unsent) Read(p []byte) (int, error) {
	n := copy(p, *u)
	if *u = (*u)[n:]; n == 0 {
		return 0, errNoMore
	}
	return n, nil
}

// Pipe connects a client in this process.
func (p *Port) Pipe() (*Pipe, error) {
	if p.Closed() {
		return nil, failure("dial", syscall.ECONNREFUSED)
	}
	pipe := &Pipe{changed: make(chan struct{}, 1)}
	pipe.requests = resp.NewReader(&pipe.unsent)
	if _, err := p.connect(func(c *Conn) client { pipe.conn = c; return pipe }); err != nil {
		return nil, failure("dial", syscall.ECONNREFUSED)
	}
	return pipe, nil
}

func failure(op string, err error) error {
	if errno, is := errors.AsType[syscall.Errno](err); is {
		err = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: "tcp", Err: err}
}

// Write returns when the Router has taken all whole requests. As on a socket, the first write after the peer has closed is lost.
func (p *Pipe) Write(data []byte) (int, error) {
	p.sending.Lock()
	defer p.sending.Unlock()
	c := p.conn
	c.tap.mu.Lock()
	closed, gone := p.closed, c.gone || c.finished
	c.tap.mu.Unlock()
	if closed {
		return 0, failure("write", net.ErrClosed)
	} else if gone {
		return len(data), nil
	}
	p.unsent = data
	batch, err := p.requests.Requests()
	for err == nil && len(p.unsent) > 0 {
		var more [][]string
		more, err = p.requests.Requests()
		batch = append(batch, more...)
	}
	c.route(batch, err)
	return len(data), nil
}

func (p *Pipe) Read(into []byte) (int, error) {
	c := p.conn
	for {
		c.tap.mu.Lock()
		n, err := p.take(into)
		deadline := p.deadline
		c.tap.mu.Unlock()
		switch {
		case n > 0 || err != nil:
			return n, err
		case !deadline.IsZero() && !time.Now().Before(deadline):
			return 0, failure("read", os.ErrDeadlineExceeded)
		case !c.readSoon():
			p.wait(deadline)
		}
	}
}

func (p *Pipe) take(into []byte) (n int, err error) {
	c := p.conn
	switch {
	case p.closed:
		return 0, failure("read", net.ErrClosed)
	case p.taken < len(c.outbox) && (!c.paused || c.finished):
		n = copy(into, c.outbox[p.taken:])
		if p.taken += n; p.taken == len(c.outbox) {
			if p.taken, c.outbox = 0, c.outbox[:0]; cap(c.outbox) > 1<<20 {
				c.outbox = nil
			}
		}
	case c.finished && c.reset:
		err = failure("read", syscall.ECONNRESET)
	case c.finished || p.hungUp:
		err = io.EOF
	}
	return n, err
}

func (p *Pipe) wait(deadline time.Time) {
	p.conn.tap.mu.Lock()
	p.conn.listen()
	p.conn.tap.mu.Unlock()
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-p.changed:
	case <-timeout:
	}
}

func (p *Pipe) wake() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func (p *Pipe) deliver() {
	c := p.conn
	c.tap.mu.Lock()
	if c.finished && !p.ended {
		p.ended = true
		close(c.written)
	}
	c.tap.mu.Unlock()
	p.wake()
}

func (*Pipe) rest() {}

func (p *Pipe) hangUp() {
	p.conn.tap.mu.Lock()
	p.hungUp = true
	p.conn.tap.mu.Unlock()
	p.wake()
}

// Close is the client's.
func (p *Pipe) Close() error {
	c := p.conn
	c.tap.mu.Lock()
	again, unread := p.closed, p.taken < len(c.outbox)
	p.closed = true
	c.tap.mu.Unlock()
	if again {
		return failure("close", net.ErrClosed)
	}
	c.clientLeft(unread)
	p.wake()
	return nil
}

// SetDeadline is SetReadDeadline, since a write has none.
func (p *Pipe) SetDeadline(t time.Time) error { return p.SetReadDeadline(t) }

// SetReadDeadline also applies to a Read that is waiting.
func (p *Pipe) SetReadDeadline(t time.Time) error {
	p.conn.tap.mu.Lock()
	p.deadline = t
	p.conn.tap.mu.Unlock()
	p.wake()
	return nil
}

// SetWriteDeadline does nothing.
func (*Pipe) SetWriteDeadline(time.Time) error { return nil }

var loopback = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}

// LocalAddr is the loopback address, with no port.
func (*Pipe) LocalAddr() net.Addr { return loopback }

// RemoteAddr is LocalAddr.
func (*Pipe) RemoteAddr() net.Addr { return loopback }

// SyscallConn lets go-redis check that an idle connection is alive, and has nothing unread.
func (p *Pipe) SyscallConn() (syscall.RawConn, error) { return idleCheck{p}, nil }

// idleCheck answers such a check without calling it, since there is no descriptor to give it.
type idleCheck struct{ *Pipe }

var errUnread = errors.New("the connection has ended, or has data unread")

func (p idleCheck) Read(func(fd uintptr) bool) error {
	c := p.conn
	c.tap.mu.Lock()
	defer c.tap.mu.Unlock()
	if p.closed || p.hungUp || c.finished || p.taken < len(c.outbox) || !c.reading && len(c.pending) == 0 && !c.server.IsQuiet() {
		return errUnread
	}
	return nil
}

func (idleCheck) Write(func(fd uintptr) bool) error { return errors.ErrUnsupported }
func (idleCheck) Control(func(fd uintptr)) error    { return errors.ErrUnsupported }
