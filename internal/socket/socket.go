// Package socket reads and writes without the scheduler's help. A reply from a server on
// the same machine takes less time than it does to park a goroutine and wake it again.
package socket

import (
	"errors"
	"net"
	"syscall"
)

// ErrLater says that nothing has arrived yet.
var ErrLater = errors.New("nothing to read yet")

// Socket is a connection whose reads wait on the calling thread at first.
type Socket struct {
	net.Conn
	raw syscall.RawConn // nil where that cannot be done, as under TLS

	// One read and one write at a time keep their state here, so that a call allocates nothing.
	read, write transfer
}

type transfer struct {
	do  func(fd uintptr) bool
	buf []byte
	n   int
	err error
}

// New wraps a connection.
func New(conn net.Conn) *Socket {
	s := &Socket{Conn: conn}
	if direct, is := conn.(syscall.Conn); is && supported {
		s.raw, _ = direct.SyscallConn() // without it, the connection works as any other
	}
	s.read.do = func(fd uintptr) bool { s.read.n, s.read.err = readSoon(int(fd), s.read.buf); return true }
	s.write.do = func(fd uintptr) bool { s.write.n = writeNow(int(fd), s.write.buf); return true }
	return s
}

// ReadSoon is Read that gives ErrLater if nothing arrives in a moment.
func (s *Socket) ReadSoon(p []byte) (int, error) {
	if s.raw == nil {
		return 0, ErrLater
	}
	s.read.buf = p
	if err := s.raw.Read(s.read.do); err != nil {
		return 0, err
	}
	return s.read.n, s.read.err
}

// Read waits as ReadSoon does, and then as any connection.
func (s *Socket) Read(p []byte) (int, error) {
	if n, err := s.ReadSoon(p); !errors.Is(err, ErrLater) {
		return n, err
	}
	return s.Conn.Read(p)
}

// WriteNow writes as much as the system takes at once. An error shows at the next Write.
func (s *Socket) WriteNow(p []byte) int {
	if s.write.buf = p; s.raw == nil || s.raw.Write(s.write.do) != nil {
		return 0
	}
	return s.write.n
}

// IsQuiet reports whether the peer has neither sent anything nor closed, as far as can be told without reading.
func (s *Socket) IsQuiet() bool {
	quiet := true
	return s.raw == nil || s.raw.Control(func(fd uintptr) { quiet = !readable(int(fd), 0) }) == nil && quiet
}
