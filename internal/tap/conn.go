package tap

import (
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
)

// Conn is one client's connection, and its own connection to the server.
type Conn struct {
	Port *Port

	state    State
	tap      *Tap
	client   *net.TCPConn
	server   net.Conn
	pending  []*Request
	last     *Request // the latest that was answered
	muted    bool     // replies no longer reach the client
	gone     bool     // the client sends no more
	finished bool     // the server answers no more
	reset    bool     // end with RST
	lingers  bool     // the server's side outlasts the client's
	paused   bool     // what is due to the client waits
	pushes   int      // frames that answered no request
	quiet    bool     // CLIENT REPLY is OFF, as far as replies tell
	replica  bool     // the server sends its replication stream, and no more replies
	inbox    []byte   // what waits to be written to the server
	writing  bool     // writeServer is at work
	outbox   []byte
	wake     chan struct{}
	written  chan struct{} // closed when the client's side is closed

	// Only Send uses these, and the Router calls it for one batch at a time.
	sending    bool   // inside MULTI, as far as requests tell
	replyMode  string // of CLIENT REPLY
	sendBuffer []byte
}

func (p *Port) serve(client *net.TCPConn) {
	t := p.tap
	server, err := t.Dial()
	if err != nil {
		_ = client.Close()
		return
	}
	c := &Conn{
		Port: p, tap: t, client: client, server: server, state: newState(t),
		wake: make(chan struct{}, 1), written: make(chan struct{}),
	}
	t.mu.Lock()
	if t.conns == nil {
		t.conns = map[*Conn]bool{}
	}
	t.conns[c] = true
	t.mu.Unlock()
	go c.readServer()
	go c.writeClient()
	if p.Closed() {
		c.abort()
	}
	c.readClient()
}

func (c *Conn) readClient() {
	reader := resp.NewReader(c.client)
	for {
		arrived, err := reader.Requests()
		batch := make([]*Request, len(arrived))
		for i, args := range arrived {
			batch[i] = &Request{Conn: c, Args: args, Name: command.Name(args), Pipelined: len(arrived) > 1}
		}
		if len(batch) > 0 {
			c.tap.Router.Route(c, batch)
		}
		if malformed := (resp.Malformed{}); errors.As(err, &malformed) {
			c.sendMalformed(malformed.Sample)
			return
		}
		if err != nil {
			// A socket that is closed with a reply unread is reset, which each system words in its own way.
			c.clientLeft(!errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed))
			return
		}
	}
}

// sendMalformed lets the server word its own protocol error, after its earlier
// replies. It then closes the connection, and must do so too if it sees no error.
func (c *Conn) sendMalformed(sample string) {
	c.Wait(nil)
	_, _ = io.WriteString(c.server, sample) // readServer sees a broken connection
	if server, canHalfClose := c.server.(interface{ CloseWrite() error }); !canHalfClose || server.CloseWrite() != nil {
		c.Close(false)
	}
}

// clientLeft marks the replies that the client never took. The server still
// runs what it was sent, so its side stays open until it has answered.
func (c *Conn) clientLeft(unread bool) {
	c.tap.mu.Lock()
	ours := c.gone
	c.gone = true
	lost := slices.Clone(c.pending)
	if patience := c.Port.Patience; !ours && c.last != nil &&
		(unread || patience > 0 && c.last.Took > patience*9/10) {
		lost = append(lost, c.last) // it crossed the client's timeout on the way
	}
	for _, req := range lost {
		if !req.lost.Swap(true) {
			c.tap.Router.Settled(req)
		}
	}
	c.closeIfDrained()
	c.tap.mu.Unlock()
}

func (c *Conn) closeIfDrained() {
	if c.gone && !c.lingers && (len(c.pending) == 0 || c.pending[0].Blocks) {
		_ = c.server.Close()
	}
}

// surelyBuffered is how much an idle socket takes without blocking.
const surelyBuffered = 4 << 10

// Send forwards requests. It waits neither for their replies nor for a server
// that has stopped reading.
func (c *Conn) Send(batch ...*Request) {
	if len(batch) == 0 {
		return
	}
	for i := len(batch) - 1; i >= 0; i-- {
		if then := batch[i].Then; then != nil {
			batch = slices.Insert(slices.Clone(batch), i+1, then)
		}
	}
	out, now := c.sendBuffer[:0], time.Now()
	for _, req := range batch {
		args := req.Args
		if req.Substitute != nil {
			args = req.Substitute
		}
		if c.followReplyMode(req) {
			args, req.Rewrite = []string{"PING"}, acknowledge
		}
		req.leavesQuiet = c.replyMode == "OFF"
		req.SentAt, req.Done = now, make(chan struct{})
		req.Blocks = !c.sending && c.tap.Table.Blocks(req.Name, req.Args)
		c.sending = req.Name == "MULTI" || c.sending && !command.EndsMulti(req.Name)
		out = resp.AppendArray(out, args...)
	}
	c.tap.mu.Lock()
	direct := len(c.pending) == 0 && len(out) <= surelyBuffered
	if c.finished || c.replica {
		for _, req := range batch {
			close(req.Done)
		}
	} else if c.pending = append(c.pending, batch...); !direct {
		if c.inbox = append(c.inbox, out...); !c.writing {
			c.writing = true
			go c.writeServer()
		}
	}
	c.tap.mu.Unlock()
	if direct {
		_, _ = c.server.Write(out) // readServer sees a broken connection
	}
	if cap(out) <= 64<<10 {
		c.sendBuffer = out
	}
}

// InMulti reports whether a MULTI block is open, as far as the requests that were sent tell.
func (c *Conn) InMulti() bool { return c.sending }

// Hidden makes a request of ours for Send, whose reply the client does not get.
func (c *Conn) Hidden(args ...string) *Request {
	return &Request{Conn: c, Args: args, Name: command.Name(args), hidden: true}
}

func (c *Conn) writeServer() {
	for {
		c.tap.mu.Lock()
		out := c.inbox
		c.inbox, c.writing = nil, out != nil
		c.tap.mu.Unlock()
		if out == nil {
			return
		}
		_, _ = c.server.Write(out) // as in Send
	}
}

// followReplyMode takes CLIENT REPLY over from the server, so that every
// command still has a reply to judge. It reports whether req is that command.
func (c *Conn) followReplyMode(req *Request) bool {
	if req.hidden {
		req.silent = true
		return false
	}
	req.silent = c.replyMode == "SKIP" || c.replyMode == "OFF" && req.Name != "RESET"
	if c.replyMode == "SKIP" || req.Name == "RESET" {
		c.replyMode = ""
	}
	if req.Name != "CLIENT" || len(req.Args) != 3 || command.Upper(req.Args, 1) != "REPLY" || c.sending {
		return false
	}
	switch mode := command.Upper(req.Args, 2); {
	case mode == "ON":
		c.replyMode, req.silent = "", false
	case mode == "OFF", mode == "SKIP" && c.replyMode == "":
		c.replyMode, req.silent = mode, true
	case mode != "SKIP":
		return false
	}
	return true
}

// acknowledge turns the reply to PING into that to CLIENT REPLY. An error stays, such as NOAUTH.
func acknowledge(reply resp.Reply) resp.Reply {
	if reply.IsError() {
		return reply
	}
	return "+OK\r\n"
}

// Wait waits until all that was sent is answered, and reports false if stop closes first.
func (c *Conn) Wait(stop <-chan struct{}) bool {
	c.tap.mu.Lock()
	pending := c.pending
	c.tap.mu.Unlock()
	if len(pending) == 0 {
		return true
	}
	select {
	case <-pending[len(pending)-1].Done:
		return true
	case <-stop:
		return false
	}
}

// Status is a connection at one moment.
type Status struct {
	Conn *Conn
	State
	Pending []*Request // that await a reply
	Gone    bool       // either side has ended it
	Muted   bool       // a reply was dropped
	Pushes  int        // how many messages and invalidations have come
}

// Status describes the connection, also after its end.
func (c *Conn) Status() Status {
	c.tap.mu.Lock()
	defer c.tap.mu.Unlock()
	return c.status()
}

func (c *Conn) status() Status {
	return Status{c, c.state, c.pending, c.gone || c.finished, c.muted, c.pushes}
}

// Pause keeps replies and pushes from the client, or with false lets them go on.
func (c *Conn) Pause(paused bool) {
	c.tap.mu.Lock()
	c.paused = paused
	c.tap.mu.Unlock()
	c.wakeWriter()
}

// HangUp ends the client's side. Until Close, the server's side still takes requests.
func (c *Conn) HangUp() {
	c.tap.mu.Lock()
	c.gone, c.muted, c.lingers = true, true, true
	c.tap.mu.Unlock()
	_ = c.client.Close()
}

// Closed is closed once the connection is.
func (c *Conn) Closed() <-chan struct{} { return c.written }

// Close ends the connection once the replies that were delivered are written.
func (c *Conn) Close(reset bool) {
	c.tap.mu.Lock()
	c.gone, c.reset, c.lingers, c.paused = true, reset, false, false
	c.tap.mu.Unlock()
	_ = c.server.Close()
}

// abort ends the connection before it returns, so that a pool sees it closed.
func (c *Conn) abort() {
	c.Close(false)
	_ = c.client.Close()
	<-c.written
}
