// Package socket reads and writes without the Go scheduler's help. A reply from a server on
// the same machine takes less time than it does to park a goroutine and wake it again.
package socket

import (
	"errors"
	"net"
)

// ErrLater says that nothing has arrived yet.
var ErrLater = errors.New("nothing to read yet")

// Socket is a connection that can be asked without waiting.
type Socket interface {
	net.Conn
	// ReadSoon is Read that gives ErrLater if nothing arrives in a moment.
	ReadSoon(p []byte) (int, error)
	// WriteNow writes as much as the system takes at once. An error shows at the next Write.
	WriteNow(p []byte) int
	// IsQuiet reports whether the peer has neither sent anything nor closed, as far as can be told without reading.
	IsQuiet() bool
	// CloseWrite tells the peer that nothing more comes.
	CloseWrite() error
	// Reset is Close with a TCP reset.
	Reset()
}

// Take turns a connection into a Socket. The connection must not be used afterwards.
func Take(conn net.Conn) Socket {
	if s, is := conn.(Socket); is {
		return s
	}
	if s := takeDescriptor(conn); s != nil {
		return s
	}
	return plain{conn}
}

// plain is any other connection, such as one under TLS. It can only wait.
type plain struct{ net.Conn }

func (plain) ReadSoon([]byte) (int, error) { return 0, ErrLater }
func (plain) WriteNow([]byte) int          { return 0 }
func (plain) IsQuiet() bool                { return true }

func (p plain) CloseWrite() error {
	if conn, can := p.Conn.(interface{ CloseWrite() error }); can {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (p plain) Reset() {
	conn := p.Conn
	if wrapper, wraps := conn.(interface{ NetConn() net.Conn }); wraps {
		conn = wrapper.NetConn()
	}
	if tcp, is := conn.(*net.TCPConn); is {
		_ = tcp.SetLinger(0) // else it ends in the usual way
	}
	_ = conn.Close()
}
