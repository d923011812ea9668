package node

import (
	"errors"
	"net"
	"sync"

	"github.com/redisatom/redisatom/internal/resp"
)

// tracker is the Outsiders of a URL server. It hears by CLIENT TRACKING, and
// hears nothing where the server does not allow that.
type tracker struct {
	dial   func() (net.Conn, error)
	prefix string

	mu      sync.Mutex
	conn    *resp.Conn
	written []string
	flushed bool // somebody emptied a database; the server does not say which
}

func (t *tracker) connect() {
	nc, err := t.dial()
	if err != nil {
		return
	}
	c := resp.NewConn(nc, patience)
	c.Aside = func(push resp.Reply) {
		t.written, t.flushed = append(t.written, push.Item(1).Strings()...), t.flushed || push.Item(1).IsNil()
	}
	if c.Run([]string{"HELLO", "3"}, []string{"CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", t.prefix}) != nil {
		c.Close()
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conn = c
}

func (t *tracker) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conn != nil {
		t.conn.Close()
	}
}

// Listen also replaces a connection that the server has dropped.
func (t *tracker) Listen() {
	t.Written()
	if errors.Is(t.Missed(), errDeaf) {
		t.close()
		t.connect()
	}
}

func (t *tracker) Written() (keys []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conn != nil {
		t.conn.Do("PING")
	}
	keys, t.written = t.written, nil
	return keys
}

var errDeaf = errors.New("the server closed the connection that hears of other clients' writes")

func (t *tracker) Missed() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	flushed := t.flushed
	t.flushed = false
	switch {
	case t.conn != nil && t.conn.Err() != nil:
		return errDeaf
	case flushed:
		return errors.New("another client flushed a database of the server during the operation")
	}
	return nil
}
