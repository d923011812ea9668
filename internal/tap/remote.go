package tap

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/socket"
)

// remote is a client at the other end of a socket.
type remote struct {
	*Conn
	socket socket.Socket
	idle   *time.Timer
	// These are guarded by the tap's lock.
	delivering bool
	spare      []byte
}

// idleAfter is when a connection gets a reader, so that its client learns if the server closes it.
const idleAfter = 2 * time.Millisecond

func (p *Port) serve(accepted net.Conn) {
	r := &remote{socket: socket.Take(accepted)}
	c, err := p.connect(func(c *Conn) client { r.Conn = c; return r })
	if err != nil {
		_ = r.socket.Close()
		return
	}
	requests := resp.NewReader(r.socket)
	for {
		arrived, err := requests.Requests()
		if c.route(arrived, err) {
			r.awaitReplies()
			continue
		}
		if !errors.Is(err, resp.ErrProtocol) {
			// A socket that is closed with a reply unread is reset, which each system words in its own way.
			c.clientLeft(!errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed))
		}
		return
	}
}

// awaitReplies reads those that come at once, and leaves the rest to the background, since the client may send more.
func (r *remote) awaitReplies() {
	r.readSoon()
	r.tap.mu.Lock()
	defer r.tap.mu.Unlock()
	if len(r.pending) > 0 {
		r.listen()
	}
}

func (r *remote) rest() {
	if r.idle != nil {
		r.idle.Reset(idleAfter)
		return
	}
	r.idle = time.AfterFunc(idleAfter, func() {
		r.tap.mu.Lock()
		defer r.tap.mu.Unlock()
		r.listen()
	})
}

func (r *remote) hangUp() { _ = r.socket.Close() }

// deliver never waits, because a client may write a whole pipeline before it reads, and the server buffers replies without bound.
func (r *remote) deliver() {
	r.tap.mu.Lock()
	busy := r.delivering
	r.delivering = true
	r.tap.mu.Unlock()
	if !busy {
		r.drain(false)
	}
}

func (r *remote) drain(mayWait bool) {
	for out := r.take(nil); out != nil; out = r.take(out) {
		if mayWait {
			_, _ = r.socket.Write(out) // serve sees a client that left
		} else if n := r.socket.WriteNow(out); n < len(out) {
			go func() {
				_, _ = r.socket.Write(out[n:]) // likewise
				r.drain(true)
			}()
			return
		}
	}
}

// take swaps the outbox for a buffer that has been written. If that gives nil the delivery is over, and perhaps the connection.
func (r *remote) take(written []byte) (out []byte) {
	r.tap.mu.Lock()
	defer r.tap.mu.Unlock()
	if written != nil && cap(written) <= 1<<20 {
		r.spare = written[:0]
	}
	switch {
	case len(r.outbox) > 0 && (!r.paused || r.finished):
		out, r.outbox, r.spare = r.outbox, r.spare, nil
	case r.finished: // and so it stays delivering
		go r.end(r.reset)
	default:
		r.delivering = false
	}
	return out
}

func (r *remote) end(reset bool) {
	if reset {
		r.socket.Reset()
	}
	_ = r.socket.Close()
	close(r.written)
}
