package resp

import (
	"errors"
	"net"
	"slices"
	"time"
)

// Conn is a pipelining client. After its first I/O error every call does
// nothing, so a caller sends and receives a whole round and checks Err once.
type Conn struct {
	// Aside receives the frames that answer no request: pushes and MONITOR lines.
	Aside func(Reply)
	// Substitute, if set, gives what is sent for each request.
	Substitute func(args []string) []string

	net    patientConn
	reader *Reader
	out    []byte
	err    error
}

// patientConn bounds each silence, and not the length of a transfer.
type patientConn struct {
	net.Conn
	patience time.Duration
}

func (c patientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.patience)) // a closed connection fails the read too
	return c.Conn.Read(p)
}

func (c patientConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.patience))
	return c.Conn.Write(p)
}

// NewConn wraps nc, and gives up on a server that is silent for patience.
func NewConn(nc net.Conn, patience time.Duration) *Conn {
	c := &Conn{net: patientConn{nc, patience}}
	c.reader = NewReader(c.net)
	return c
}

// Send queues a request.
func (c *Conn) Send(args ...string) {
	if c.Substitute != nil {
		args = c.Substitute(slices.Clone(args)) // so that they need not escape in the usual case
	}
	c.out = appendHead(c.out, '*', len(args))
	for _, arg := range args {
		c.out = appendHead(c.out, '$', len(arg))
		for ; len(arg) > large; arg = arg[large:] { // in pieces, so that it is not held twice
			c.out = append(c.out, arg[:large]...)
			c.Flush()
		}
		c.out = append(append(c.out, arg...), "\r\n"...)
	}
	if len(c.out) >= 16<<10 {
		c.Flush()
	}
}

// Flush writes the queued requests.
func (c *Conn) Flush() {
	if c.err == nil && len(c.out) > 0 {
		_, c.err = c.net.Write(c.out)
	}
	if c.out = c.out[:0]; cap(c.out) > 1<<20 {
		c.out = nil
	}
}

// Receive flushes and returns the next reply, or no reply after an I/O error.
func (c *Conn) Receive() Reply {
	c.Flush()
	for c.err == nil {
		var reply Reply
		if reply, c.err = c.reader.nextTrusted(); c.err != nil {
			break
		}
		if c.Aside == nil || reply[0] != '>' && !reply.IsMonitorLine() {
			return reply
		}
		c.Aside(reply)
	}
	return ""
}

// Do sends one request and returns its reply.
func (c *Conn) Do(args ...string) Reply {
	c.Send(args...)
	return c.Receive()
}

// Expect receives n replies and returns the first error among them.
func (c *Conn) Expect(n int) (err error) {
	for range n {
		if reply := c.Receive(); err == nil {
			err = c.Check(reply)
		}
	}
	return err
}

// Run pipelines requests and returns the first error among their replies.
func (c *Conn) Run(requests ...[]string) error {
	for _, args := range requests {
		c.Send(args...)
	}
	return c.Expect(len(requests))
}

// Check returns the connection's error, or the reply's.
func (c *Conn) Check(reply Reply) error {
	if c.err == nil && reply.IsError() {
		return errors.New(reply.Text())
	}
	return c.err
}

// Err returns the first I/O error.
func (c *Conn) Err() error { return c.err }

// Abandon closes the connection, with replies still unread, and makes err its error.
func (c *Conn) Abandon(err error) {
	c.err = err
	c.Close()
}

// Close closes the connection.
func (c *Conn) Close() { _ = c.net.Close() }

// IsMonitorLine reports whether the frame is a line of MONITOR output.
func (r Reply) IsMonitorLine() bool { return len(r) > 1 && r[0] == '+' && r[1]-'0' <= 9 }
