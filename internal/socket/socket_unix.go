//go:build unix

package socket

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

const supported = true

func readable(fd, milliseconds int) bool {
	fds := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	n, _ := unix.Poll(fds[:], milliseconds) // an interrupted wait is only shorter
	return n > 0
}

func readSoon(fd int, p []byte) (int, error) {
	if !readable(fd, 1) {
		return 0, ErrLater
	}
	switch n, err := unix.Read(fd, p); {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return 0, ErrLater
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	default:
		return n, nil
	}
}

func writeNow(fd int, p []byte) int {
	n, _ := unix.Write(fd, p)
	return max(n, 0)
}
