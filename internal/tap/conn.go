package tap

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/socket"
)

// Conn is one client's connection, and its own connection to the server.
//
// No goroutine waits on it in the usual case. Whoever needs a reply reads it from
// the server, and a reader in the background takes over only what is slow or unasked for.
type Conn struct {
	Port *Port

	state    State
	tap      *Tap
	client   client
	server   socket.Socket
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
	written  chan struct{} // closed when the client's side is closed

	reading bool // somebody has the server's side, and with it the next two
	replies *resp.Reader
	briefly bool // a read gives up after a moment
	wanted  bool // the next frame is awaited, though nobody may come for it

	// Only Send uses these, and the Router calls it for one batch at a time.
	sending    bool   // inside MULTI, as far as requests tell
	replyMode  string // of CLIENT REPLY
	sendBuffer []byte
}

// client is the side of a Conn that the code under test has: a socket, or a pipe in this process.
type client interface {
	// deliver hands on the outbox, and ends the connection once that is empty and the server has finished.
	deliver()
	// rest is told, under the tap's lock, that nobody reads the server's side.
	rest()
	hangUp()
}

// connect gives a new client its connection to the server.
func (p *Port) connect(attach func(*Conn) client) (*Conn, error) {
	t := p.tap
	server, err := t.Dial()
	if err != nil {
		return nil, err
	}
	c := &Conn{Port: p, tap: t, server: socket.Take(server), state: newState(t), written: make(chan struct{})}
	c.client, c.replies = attach(c), resp.NewReader(serverSide{c})
	t.mu.Lock()
	if t.conns == nil {
		t.conns = map[*Conn]bool{}
	}
	t.conns[c] = true
	c.client.rest()
	t.mu.Unlock()
	if p.Closed() {
		c.abort()
	}
	return c, nil
}

// route hands the Router what has arrived together, and reports whether more may come.
func (c *Conn) route(arrived [][]string, err error) (more bool) {
	if len(arrived) > 0 {
		batch, requests := make([]*Request, len(arrived)), make([]Request, len(arrived))
		for i, args := range arrived {
			req := &requests[i]
			batch[i], req.Conn, req.Args, req.Name, req.Pipelined = req, c, args, command.Name(args), len(arrived) > 1
		}
		c.tap.Router.Route(c, batch)
	}
	if err == nil {
		return true
	}
	if malformed, is := errors.AsType[resp.Malformed](err); is {
		c.sendMalformed(malformed.Sample)
	}
	return false
}

// sendMalformed lets the server word its own protocol error, after its earlier
// replies. It then closes the connection, and must do so too if it sees no error.
func (c *Conn) sendMalformed(sample string) {
	c.Wait(nil)
	_, _ = io.WriteString(c.server, sample) // the next read sees a broken connection
	if c.server.CloseWrite() != nil {
		c.Close(false)
	}
	c.tap.mu.Lock()
	defer c.tap.mu.Unlock()
	c.gone, c.lingers = true, true
	c.listen()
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
	c.listen()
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
		if first := batch[i].First; first != nil {
			batch = slices.Insert(slices.Clone(batch), i, first)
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
	direct := len(c.pending) == 0 && !c.writing && len(out) <= surelyBuffered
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
	if batch[len(batch)-1].Blocks || batch[len(batch)-1].silent { // nobody comes for such a reply soon
		c.listen()
	}
	c.tap.mu.Unlock()
	if direct {
		_, _ = c.server.Write(out) // the next read sees a broken connection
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
	for c.readSoon() {
	}
	c.tap.mu.Lock()
	pending := c.pending
	if len(pending) > 0 {
		c.listen()
	}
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
	c.client.deliver()
}

// HangUp ends the client's side. Until Close, the server's side still takes requests.
func (c *Conn) HangUp() {
	c.tap.mu.Lock()
	c.gone, c.muted, c.lingers = true, true, true
	c.tap.mu.Unlock()
	c.client.hangUp()
}

// Closed is closed once the connection is.
func (c *Conn) Closed() <-chan struct{} { return c.written }

// Close ends the connection once the replies that were delivered are written.
func (c *Conn) Close(reset bool) {
	c.tap.mu.Lock()
	c.gone, c.reset, c.lingers, c.paused = true, reset, false, false
	idle := !c.reading
	c.reading = true
	c.tap.mu.Unlock()
	if _ = c.server.Close(); idle {
		c.finish()
	} else {
		c.tap.mu.Lock()
		c.listen() // in case that reader has left meanwhile
		c.tap.mu.Unlock()
	}
}

// abort ends the connection before it returns, so that a pool sees it closed.
func (c *Conn) abort() {
	c.Close(false)
	c.client.hangUp()
	<-c.written
}
