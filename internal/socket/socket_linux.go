package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// descriptor is a socket that Go's poller does not know of, since that would wake a thread
// for each reply. Only for a long wait is a duplicate handed to the poller.
type descriptor struct {
	fd            int
	local, remote net.Addr
	in, out       direction

	open   sync.RWMutex // is held while fd is in use
	closed atomic.Bool
}

// direction is reading or writing.
type direction struct {
	event    int16
	mu       sync.Mutex
	deadline time.Time
	waiter   *os.File
}

func takeDescriptor(conn net.Conn) Socket {
	direct, is := conn.(syscall.Conn)
	if !is {
		return nil
	}
	d := &descriptor{local: conn.LocalAddr(), remote: conn.RemoteAddr(), in: direction{event: unix.POLLIN}, out: direction{event: unix.POLLOUT}}
	raw, err := direct.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { d.fd, err = duplicate(int(fd)) }) != nil || err != nil {
		return nil
	}
	_ = conn.Close() // the duplicate keeps it open
	return d
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

func ready(fd int, event int16) bool {
	fds := [1]unix.PollFd{{Fd: int32(fd), Events: event}}
	n, err := unix.Poll(fds[:], 0)
	return n > 0 || errors.Is(err, unix.EINTR) && ready(fd, event)
}

// spin is how long a read tries again and again.
const spin = 150 * time.Microsecond

func (d *descriptor) ReadSoon(p []byte) (int, error) {
	d.open.RLock()
	defer d.open.RUnlock()
	for began := time.Now(); !d.closed.Load(); {
		switch n, err := unix.Read(d.fd, p); {
		case n > 0:
			return n, nil
		case err == nil:
			return 0, io.EOF
		case !isTemporary(err):
			return 0, failure("read", err)
		case time.Since(began) > spin:
			return 0, ErrLater
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // the peer may need this core
	}
	return 0, failure("read", net.ErrClosed)
}

func isTemporary(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

func failure(op string, err error) error { return &net.OpError{Op: op, Net: "tcp", Err: err} }

func (d *descriptor) Read(p []byte) (int, error) {
	for {
		if n, err := d.ReadSoon(p); !errors.Is(err, ErrLater) {
			return n, err
		}
		if err := d.wait(&d.in); err != nil {
			return 0, failure("read", err)
		}
	}
}

func (d *descriptor) write(p []byte) (int, error) {
	d.open.RLock()
	defer d.open.RUnlock()
	if d.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := unix.SendmsgN(d.fd, p, nil, nil, unix.MSG_NOSIGNAL)
	if isTemporary(err) {
		err = nil
	}
	return max(n, 0), err
}

func (d *descriptor) WriteNow(p []byte) int {
	n, _ := d.write(p)
	return n
}

func (d *descriptor) Write(p []byte) (written int, _ error) {
	for {
		n, err := d.write(p[written:])
		if written += n; err == nil && written == len(p) {
			return written, nil
		} else if err == nil {
			err = d.wait(&d.out)
		}
		if err != nil {
			return written, failure("write", err)
		}
	}
}

// wait parks the goroutine until the socket is ready, its deadline has passed, or it is closed.
func (d *descriptor) wait(dir *direction) error {
	waiter, err := d.newWaiter(dir)
	if err != nil {
		return err
	}
	defer waiter.Close()
	raw, err := waiter.SyscallConn()
	if err == nil && dir.event == unix.POLLIN {
		err = raw.Read(func(fd uintptr) bool { return ready(int(fd), dir.event) })
	} else if err == nil {
		err = raw.Write(func(fd uintptr) bool { return ready(int(fd), dir.event) })
	}
	if d.closed.Load() {
		return net.ErrClosed
	}
	return err
}

func (d *descriptor) newWaiter(dir *direction) (*os.File, error) {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	var fd int
	if err := d.control(func() (err error) { fd, err = duplicate(d.fd); return err }); err != nil {
		return nil, err
	}
	dir.waiter = os.NewFile(uintptr(fd), "socket")
	_ = dir.waiter.SetDeadline(dir.deadline) // any socket takes one
	return dir.waiter, nil
}

func (d *descriptor) control(f func() error) error {
	d.open.RLock()
	defer d.open.RUnlock()
	if d.closed.Load() {
		return net.ErrClosed
	}
	return f()
}

func (d *descriptor) IsQuiet() bool {
	quiet := false
	_ = d.control(func() error { quiet = !ready(d.fd, unix.POLLIN); return nil }) // a closed one is not
	return quiet
}

func (d *descriptor) CloseWrite() error {
	return d.control(func() error { return unix.Shutdown(d.fd, unix.SHUT_WR) })
}

func (d *descriptor) Reset() {
	_ = d.control(func() error {
		return unix.SetsockoptLinger(d.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	_ = d.Close()
}

func (d *descriptor) Close() error {
	if d.closed.Swap(true) {
		return failure("close", net.ErrClosed)
	}
	for _, dir := range []*direction{&d.in, &d.out} {
		dir.mu.Lock()
		_ = dir.waiter.Close() // there may be none, or it may have ended
		dir.mu.Unlock()
	}
	d.open.Lock()
	defer d.open.Unlock()
	return unix.Close(d.fd)
}

func (dir *direction) setDeadline(t time.Time) error {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	if dir.deadline = t; dir.waiter != nil && dir.waiter.SetDeadline(t) != nil {
		dir.waiter = nil // it has ended
	}
	return nil
}

func (d *descriptor) SetDeadline(t time.Time) error {
	return errors.Join(d.in.setDeadline(t), d.out.setDeadline(t))
}

func (d *descriptor) SetReadDeadline(t time.Time) error  { return d.in.setDeadline(t) }
func (d *descriptor) SetWriteDeadline(t time.Time) error { return d.out.setDeadline(t) }
func (d *descriptor) LocalAddr() net.Addr                { return d.local }
func (d *descriptor) RemoteAddr() net.Addr               { return d.remote }
