package tap

import (
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
)

// Conn is one client's connection, and its own connection to the server.
type Conn struct {
	Port *Port
	State

	tap      *Tap
	client   *net.TCPConn
	server   net.Conn
	pending  []*Request
	last     *Request // the latest that was answered
	muted    bool     // replies no longer reach the client
	gone     bool     // the client sends no more
	finished bool     // the server answers no more
	reset    bool     // end with RST
	inbox    []byte   // what waits to be written to the server
	writing  bool     // writeServer is at work
	outbox   []byte
	wake     chan struct{}
	written  chan struct{} // closed when the client's side is closed

	// Only the goroutine that reads the client uses these.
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
		Port: p, tap: t, client: client, server: server, State: newState(t),
		wake: make(chan struct{}, 1), written: make(chan struct{}),
	}
	t.Mu.Lock()
	if t.conns == nil {
		t.conns = map[*Conn]bool{}
	}
	t.conns[c] = true
	t.Mu.Unlock()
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
		if errors.Is(err, resp.ErrProtocol) {
			// The server closes such a connection, after its earlier replies.
			c.Wait(nil)
			c.deliver(resp.Error("ERR Protocol error: malformed request"))
			c.Close(false)
		}
		if err != nil {
			c.clientLeft(errors.Is(err, syscall.ECONNRESET))
			return
		}
	}
}

// clientLeft marks the replies that the client never took. The server still
// runs what it was sent, so its side stays open until it has answered.
func (c *Conn) clientLeft(unread bool) {
	c.tap.Mu.Lock()
	ours := c.gone
	c.gone = true
	lost := slices.Clone(c.pending)
	if patience := c.Port.Patience; !ours && c.last != nil &&
		(unread || patience > 0 && c.last.took > patience*9/10) {
		lost = append(lost, c.last) // it crossed the client's timeout on the way
	}
	for _, req := range lost {
		if !req.Lost {
			req.Lost = true
			c.tap.Router.Settled(req)
		}
	}
	c.closeIfDrained()
	c.tap.Mu.Unlock()
}

func (c *Conn) closeIfDrained() {
	if c.gone && (len(c.pending) == 0 || c.pending[0].Blocks) {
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
	out, now := c.sendBuffer[:0], time.Now()
	for _, req := range batch {
		args := req.Args
		if req.Substitute != nil {
			args = req.Substitute
		}
		if c.followReplyMode(req) {
			args, req.Override = []string{"PING"}, "+OK\r\n"
		}
		req.SentAt, req.Done = now, make(chan struct{})
		req.Blocks = !c.sending && c.tap.Table.Blocks(req.Name, req.Args)
		c.sending = req.Name == "MULTI" || c.sending && !EndsMulti(req.Name)
		out = resp.AppendArray(out, args...)
	}
	c.tap.Mu.Lock()
	direct := len(c.pending) == 0 && len(out) <= surelyBuffered
	if c.finished {
		for _, req := range batch {
			close(req.Done)
		}
	} else if c.pending = append(c.pending, batch...); !direct {
		if c.inbox = append(c.inbox, out...); !c.writing {
			c.writing = true
			go c.writeServer()
		}
	}
	c.tap.Mu.Unlock()
	if direct {
		_, _ = c.server.Write(out) // readServer sees a broken connection
	}
	if cap(out) <= 64<<10 {
		c.sendBuffer = out
	}
}

func (c *Conn) writeServer() {
	for {
		c.tap.Mu.Lock()
		out := c.inbox
		c.inbox, c.writing = nil, out != nil
		c.tap.Mu.Unlock()
		if out == nil {
			return
		}
		_, _ = c.server.Write(out) // as in Send
	}
}

// followReplyMode takes CLIENT REPLY over from the server, so that every
// command still has a reply to judge. It reports whether req is that command.
func (c *Conn) followReplyMode(req *Request) bool {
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

// Wait waits until all that was sent is answered, and reports false if stop closes first.
func (c *Conn) Wait(stop <-chan struct{}) bool {
	c.tap.Mu.Lock()
	pending := c.pending
	c.tap.Mu.Unlock()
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

// Pending lists the requests that await a reply. The caller holds Mu.
func (c *Conn) Pending() []*Request { return c.pending }

// Gone reports whether either side has ended the connection. The caller holds Mu.
func (c *Conn) Gone() bool { return c.gone || c.finished }

// Muted reports whether a reply was dropped. The caller holds Mu.
func (c *Conn) Muted() bool { return c.muted }

// Closed is closed once the connection is.
func (c *Conn) Closed() <-chan struct{} { return c.written }

// Close ends the connection once the replies that were delivered are written.
func (c *Conn) Close(reset bool) {
	c.tap.Mu.Lock()
	c.gone, c.reset = true, reset
	c.tap.Mu.Unlock()
	_ = c.server.Close()
}

// abort ends the connection before it returns, so that a pool sees it closed.
func (c *Conn) abort() {
	c.Close(false)
	_ = c.client.Close()
	<-c.written
}

func (c *Conn) readServer() {
	reader := resp.NewReader(c.server)
	for {
		reply, err := reader.Next()
		c.tap.Mu.Lock()
		for ; reply != ""; reply, err = reader.Buffered() {
			c.receive(reply)
		}
		if c.closeIfDrained(); err != nil {
			c.finished = true
			for _, req := range c.pending {
				req.Lost = true
				c.tap.Router.Settled(req)
				close(req.Done)
			}
			c.pending = nil
			delete(c.tap.conns, c)
		}
		c.tap.Mu.Unlock()
		c.deliver("")
		if err != nil {
			_ = c.server.Close()
			return
		}
	}
}

// receive pairs a frame with its request, if it answers one.
func (c *Conn) receive(reply resp.Reply) {
	if len(c.pending) == 0 || !c.answers(c.pending[0], reply) {
		if !c.muted {
			c.outbox = append(c.outbox, reply...)
		}
		return
	}
	req := c.pending[0]
	c.pending, c.last = c.pending[1:], req
	if req.Override != "" && (reply.IsError() || !req.Override.IsError()) {
		reply = req.Override
	}
	if req.Name == "CLUSTER" && c.tap.Announced != "" {
		reply = c.announce(reply)
	}
	c.muted = c.muted || req.Lose != nil && req.Lose(reply)
	req.Reply, req.Lost, req.took = reply, req.Lost || c.muted, time.Since(req.SentAt)
	c.follow(req, c.tap)
	if !c.muted && !req.silent {
		c.outbox = append(c.outbox, reply...)
	}
	c.tap.Router.Settled(req)
	close(req.Done)
}

// announce puts the port that this client dialled where a cluster node names its own.
func (c *Conn) announce(reply resp.Reply) resp.Reply {
	port := strconv.Itoa(c.client.LocalAddr().(*net.TCPAddr).Port)
	if text := reply.Text(); strings.Contains(text, ":"+c.tap.Announced+"@") {
		return resp.Bulk(strings.ReplaceAll(text, ":"+c.tap.Announced+"@", ":"+port+"@"))
	}
	return resp.Reply(strings.ReplaceAll(string(reply), "\n:"+c.tap.Announced+"\r", "\n:"+port+"\r"))
}

func (c *Conn) deliver(extra resp.Reply) {
	if extra != "" {
		c.tap.Mu.Lock()
		c.outbox = append(c.outbox, extra...)
		c.tap.Mu.Unlock()
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// writeClient has its own goroutine because a client may write a whole
// pipeline before it reads, and the server buffers replies without bound.
func (c *Conn) writeClient() {
	defer close(c.written)
	var out []byte
	for range c.wake {
		c.tap.Mu.Lock()
		out, c.outbox = c.outbox, out[:0]
		finished, reset := c.finished, c.reset
		c.tap.Mu.Unlock()
		if len(out) > 0 {
			_, _ = c.client.Write(out) // readClient sees a client that left
		}
		if cap(out) > 1<<20 {
			out = nil
		}
		if finished {
			if reset {
				_ = c.client.SetLinger(0)
			}
			_ = c.client.Close()
			return
		}
	}
}
