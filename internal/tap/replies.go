package tap

import (
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
)

func (c *Conn) readServer() {
	defer c.finish()
	reader := resp.NewReader(c.server)
	for {
		err := reader.Fill()
		if err != nil {
			return
		}
		c.tap.mu.Lock()
		for len(reader.Unread()) > 0 && err == nil && !c.becomesReplica(reader.Unread()[0]) {
			var reply resp.Reply
			if reply, err = reader.Buffered(); reply == "" {
				break
			}
			c.receive(reply)
		}
		c.closeIfDrained()
		replica := c.replica
		c.tap.mu.Unlock()
		c.wakeWriter()
		if replica {
			_, _ = io.Copy(passThrough{c}, reader.Rest()) // to the connection's end
		}
		if replica || err != nil {
			return
		}
	}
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
	c.wakeWriter()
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

// passThrough hands bytes to the client as they are.
type passThrough struct{ *Conn }

func (c passThrough) Write(p []byte) (int, error) {
	c.tap.mu.Lock()
	c.outbox = append(c.outbox, p...)
	c.tap.mu.Unlock()
	c.wakeWriter()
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
	port := strconv.Itoa(c.client.LocalAddr().(*net.TCPAddr).Port)
	if text := reply.Text(); strings.Contains(text, ":"+c.tap.Announced+"@") {
		return resp.Bulk(strings.ReplaceAll(text, ":"+c.tap.Announced+"@", ":"+port+"@"))
	}
	return resp.Reply(strings.ReplaceAll(string(reply), "\n:"+c.tap.Announced+"\r", "\n:"+port+"\r"))
}

func (c *Conn) wakeWriter() {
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
		c.tap.mu.Lock()
		if c.paused && !c.finished {
			c.tap.mu.Unlock()
			continue
		}
		out, c.outbox = c.outbox, out[:0]
		finished, reset := c.finished, c.reset
		c.tap.mu.Unlock()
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
