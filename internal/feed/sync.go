package feed

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
)

// connect asks for the stream after an offset, and starts to follow it.
func (f *Feed) connect(id string, offset int64) error {
	link, err := f.dial()
	if err != nil {
		return err
	}
	in := bufio.NewReader(link)
	if offset, err = f.synchronise(link, in, id, offset); err != nil {
		_ = link.Close()
		return fmt.Errorf("attach a replica: %w", err)
	}
	f.mu.Lock()
	f.link, f.offset = link, offset
	f.mu.Unlock()
	go f.follow(resp.NewReader(in))
	return nil
}

// synchronise returns the offset at which the stream begins.
func (f *Feed) synchronise(link net.Conn, in *bufio.Reader, id string, offset int64) (int64, error) {
	_ = link.SetDeadline(time.Now().Add(patience)) // a closed connection fails the read too
	defer func() { _ = link.SetDeadline(time.Time{}) }()
	if err := resp.NewConn(link, patience).Run([]string{"REPLCONF", "capa", "eof", "capa", "psync2"}); err != nil {
		return 0, err
	}
	_, _ = link.Write(resp.AppendArray(nil, "PSYNC", id, strconv.FormatInt(offset+1, 10))) // likewise
	answer, err := nextLine(in)
	words := strings.Fields(answer)
	switch {
	case err != nil || words[0] == "+CONTINUE":
		return offset, err
	case words[0] != "+FULLRESYNC" || len(words) != 3:
		return 0, errors.New(answer)
	}
	offset, _ = strconv.ParseInt(words[2], 10, 64)
	if err := skipSnapshot(in); err != nil {
		return 0, err
	}
	return offset, f.awaitStream(link, in, words[2])
}

// nextLine skips the empty lines with which a primary keeps its replica waiting.
func nextLine(in *bufio.Reader) (line string, err error) {
	for line == "" && err == nil {
		line, err = in.ReadString('\n')
		line = strings.TrimSpace(line)
	}
	return line, err
}

// skipSnapshot reads past the RDB, which has its length before it or a mark on both sides.
func skipSnapshot(in *bufio.Reader) error {
	head, err := nextLine(in)
	if err != nil {
		return err
	}
	mark, marked := strings.CutPrefix(head, "$EOF:")
	if !marked {
		size, _ := strconv.ParseInt(head[1:], 10, 64)
		_, err := io.CopyN(io.Discard, in, size)
		return err
	}
	for {
		if ahead, err := in.Peek(len(mark)); err != nil {
			return err
		} else if string(ahead) == mark {
			_, err = in.Discard(len(mark))
			return err
		}
		_, _ = in.Discard(1) // Peek has seen it
	}
}

// awaitStream repeats the acknowledgement that starts the stream, since the first can come too
// early. A WAIT that cannot end puts something into the stream, and changes no key.
func (f *Feed) awaitStream(link net.Conn, in *bufio.Reader, offset string) error {
	waiter, err := f.dial()
	if err != nil {
		return err
	}
	defer waiter.Close()
	_, _ = waiter.Write(resp.AppendArray(nil, "WAIT", "100", "0")) // else nothing comes
	err = os.ErrDeadlineExceeded
	for start := time.Now(); errors.Is(err, os.ErrDeadlineExceeded) && time.Since(start) < patience; {
		_ = link.SetDeadline(time.Now().Add(time.Millisecond))
		_, _ = link.Write(resp.AppendArray(nil, "REPLCONF", "ACK", offset))
		_, err = in.Peek(1)
	}
	return err
}
