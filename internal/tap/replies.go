package tap

import (
	"errors"
	"io"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/socket"
)

// serverSide is the server's socket, for whoever has it.
type serverSide struct{ *Conn }

func (c serverSide) Read(p []byte) (int, error) {
	if c.briefly {
		return c.server.ReadSoon(p)
	}
	return c.server.Read(p)
}

// readSoon reads replies that are due on the caller's goroutine, and reports whether some came in a moment.
// If none did, they are read in the background.
func (c *Conn) readSoon() bool {
	c.tap.mu.Lock()
	if c.reading || len(c.pending) == 0 {
		c.tap.mu.Unlock()
		return false
	}
	c.reading, c.briefly = true, true
	c.tap.mu.Unlock()
	return c.read()
}

// listen has the next frames read in the background, unless somebody is at that. It needs the tap's lock.
func (c *Conn) listen() {
	if c.wanted = true; !c.reading {
		c.reading, c.briefly = true, false
		go c.read()
	}
}

// read takes what the server has sent. It then gives the server's side up, or leaves it to a reader in the background.
func (c *Conn) read() (came bool) {
	for inline := c.briefly; ; {
		err := c.replies.Fill()
		late := errors.Is(err, socket.ErrLater)
		c.tap.mu.Lock()
		if err == nil {
			err = c.receiveAll()
		}
		ended, replica := err != nil && !late, c.replica
		more := ended || replica || c.awaitsMore(late || !inline)
		if c.briefly, c.reading = false, more; !more {
			c.client.rest()
		}
		c.tap.mu.Unlock()
		c.client.deliver()
		switch {
		case ended:
			c.finish()
		case replica:
			go c.relay()
		case more && inline:
			go c.read()
		case more:
			continue
		}
		return err == nil
	}
}

// awaitsMore reports whether the server's side needs a reader. With slow set, nobody else comes for the replies that are due.
func (c *Conn) awaitsMore(slow bool) bool {
	unasked := c.state.Subscribed || c.state.Tracking || c.state.Debugging || c.state.monitoring
	c.wanted = c.wanted && len(c.pending) > 0
	return unasked || c.gone || c.wanted || slow && len(c.pending) > 0
}

func (c *Conn) receiveAll() (err error) {
	for len(c.replies.Unread()) > 0 && err == nil && !c.becomesReplica(c.replies.Unread()[0]) {
		var reply resp.Reply
		if reply, err = c.replies.Buffered(); reply == "" {
			break
		}
		c.receive(reply)
	}
	c.closeIfDrained()
	return err
}

// finish ends the connection once the server has.
func (c *Conn) finish() {
	c.tap.mu.Lock()
	c.finished = true
	for _, req := range c.pending {
		req.lost.Store(true)
		c.tap.Router.Settled(req)
		close(req.Done)
	}
	c.pending = nil
	delete(c.tap.conns, c)
	c.tap.mu.Unlock()
	c.client.deliver()
	_ = c.server.Close()
}

// becomesReplica recognises the start of a replication stream by its first byte.
// Its data is no RESP frame, and no request is answered from then on.
func (c *Conn) becomesReplica(first byte) bool {
	if len(c.pending) == 0 || first == '-' || first == '>' || c.state.Multi != nil {
		return false
	}
	sync := c.pending[0]
	if sync.Name != "SYNC" && sync.Name != "PSYNC" {
		return false
	}
	c.replica, sync.Reply = true, "+OK\r\n"
	c.tap.Router.Settled(sync)
	for _, req := range c.pending {
		close(req.Done)
	}
	c.pending = nil
	return true
}

func (c *Conn) relay() {
	_, _ = io.Copy(passThrough{c}, c.replies.Rest()) // to the connection's end
	c.finish()
}

// passThrough hands bytes to the client as they are.
type passThrough struct{ *Conn }

func (c passThrough) Write(p []byte) (int, error) {
	c.tap.mu.Lock()
	c.outbox = append(c.outbox, p...)
	c.tap.mu.Unlock()
	c.client.deliver()
	return len(p), nil
}

// receive pairs a frame with its request, if it answers one.
func (c *Conn) receive(reply resp.Reply) {
	if len(c.pending) == 0 {
		c.pushes++
		c.push(reply, c.quiet)
		return
	}
	req := c.pending[0]
	if !c.state.answers(req, reply) {
		c.pushes++
		c.push(reply, c.quiet || req.silent && req.confirmations > 0)
		return
	}
	c.pending, c.quiet = c.pending[1:], req.leavesQuiet
	if !req.hidden {
		c.last = req
	}
	if req.Rewrite != nil {
		reply = req.Rewrite(reply)
	}
	if req.Name == "CLUSTER" && c.tap.Announced != "" {
		reply = c.announce(reply)
	}
	c.muted = c.muted || req.Lose != nil && req.Lose(reply)
	req.Reply, req.Took, req.Last = reply, time.Since(req.SentAt), len(c.pending) == 0
	req.lost.CompareAndSwap(false, c.muted)
	c.state.follow(req, c.tap)
	if confirms := strings.HasSuffix(req.Name, "SUBSCRIBE") && reply.IsAggregate(); confirms || !req.silent {
		c.push(reply, req.silent)
	}
	c.tap.Router.Settled(req)
	close(req.Done)
}

// push queues a frame for the client. quiet says that it has asked for no replies.
func (c *Conn) push(frame resp.Reply, quiet bool) {
	if !c.muted && (!quiet || c.tap.PushesWhenQuiet) {
		c.outbox = append(c.outbox, frame...)
	}
}

// announce puts the port that this client dialled where a cluster node names its own.
func (c *Conn) announce(reply resp.Reply) resp.Reply {
	_, port, _ := strings.Cut(c.Port.Addr(), ":")
	if text := reply.Text(); strings.Contains(text, ":"+c.tap.Announced+"@") {
		return resp.Bulk(strings.ReplaceAll(text, ":"+c.tap.Announced+"@", ":"+port+"@"))
	}
	return resp.Reply(strings.ReplaceAll(string(reply), "\n:"+c.tap.Announced+"\r", "\n:"+port+"\r"))
}
