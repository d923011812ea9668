// Package resend recognises the requests of a run that a client sends again,
// after a lost reply, a timeout or an error.
package resend

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/tap"
)

// Request is a request, and what its place on its connection says of it.
type Request struct {
	*tap.Request
	Op        int      // the operation that sent it
	Number    int      // of its connection, from 1
	Keys      []string // in the connection's database; for EXEC, those of its block
	Script    string
	Handshake bool
	Write     bool // it can write when it runs; for EXEC, its block can
	InMulti   bool
	Block     []*Request // of an EXEC

	// First is the request that it repeats, if any. That is certain only after Finish.
	First *Request
	// GivenUp is set by Finish on a request whose reply came after its client's timeout.
	GivenUp bool

	pipeline *pipeline
	head     *tap.Request // the first of its batch
	previous *Request     // the attempt just before it
	presumed bool         // previous was slow, and not yet known to be lost
	suspect  bool         // its client has reason to send it again
	follows  *Request     // it counts as sent again only after this one was
	resent   bool
	original *Request // that it is the late arrival of
}

// Tracker follows the connections of one run. It is safe for concurrent use.
type Tracker struct {
	Table command.Table

	mu       sync.Mutex
	conns    map[*tap.Conn]*connection
	suspects map[string][]*Request // by shape
	resends  []*Request
}

type connection struct {
	number   int
	block    []*Request // from its MULTI on; nil outside one
	pipeline *pipeline
	batch    []*tap.Request // the latest
}

// Number is that of a connection, or 0 if it has sent nothing in this run.
func (t *Tracker) Number(c *tap.Conn) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.conns[c]; known != nil {
		return known.number
	}
	return 0
}

// Describe takes the next request of a connection, which arrived in batch.
func (t *Tracker) Describe(raw *tap.Request, batch []*tap.Request, op int) *Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.conns[raw.Conn]
	if c == nil {
		if t.conns == nil {
			t.conns = map[*tap.Conn]*connection{}
		}
		c = &connection{number: len(t.conns) + 1}
		t.conns[raw.Conn] = c
	}
	if c.block != nil && c.block[0].Answered() && c.block[0].Reply.IsError() {
		c.block = nil // MULTI was refused
	}
	req := &Request{
		Request: raw, Op: op, Number: c.number, Script: command.ScriptID(raw.Name, raw.Args),
		Write: t.Table.MayWrite(raw.Name, raw.Args), InMulti: c.block != nil && !command.EndsMulti(raw.Name),
		head: batch[0], pipeline: c.pipelineOf(batch),
	}
	req.Handshake = !req.InMulti && command.IsHandshake(raw.Name, raw.Args)
	req.Keys, _ = t.Table.Keys(raw.Name, raw.Args)
	if req.InMulti || raw.Name == "MULTI" {
		c.block = append(c.block, req)
		return req
	}
	if c.block != nil && raw.Name == "EXEC" {
		req.Block = c.block[1:]
		for _, queued := range req.Block {
			req.Keys, req.Write = append(req.Keys, queued.Keys...), req.Write || queued.Write
		}
	}
	c.block = nil
	return req
}

// Cut takes a request that will not be sent, because its connection ends.
func (t *Tracker) Cut(req *Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.suspectPipeline(req, true)
}

// Hold takes a request that is kept back, and will reach the server later. Its client may send it again meanwhile.
func (t *Tracker) Hold(req *Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addSuspect(req)
}

// Arrive gives the requests by which some that were cut reach the server after all.
func (t *Tracker) Arrive(cut []*Request) (late []*Request) {
	for _, original := range cut {
		req := *original
		req.Request = &tap.Request{Conn: original.Conn, Args: original.Args, Name: original.Name, Pipelined: original.Pipelined}
		req.original, req.pipeline, req.Block = original, &pipeline{}, nil
		for _, queued := range original.Block {
			if at := slices.Index(cut, queued); at >= 0 {
				queued = late[at]
			}
			req.Block = append(req.Block, queued)
		}
		late = append(late, &req)
	}
	return late
}

// Send takes a request that is about to be sent. It reports whether that
// repeats an earlier one, and if so whether a loss was the cause.
func (t *Tracker) Send(req *Request) (again, afterLoss bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	req.pipeline.requests = append(req.pipeline.requests, req)
	if req.Handshake || req.InMulti {
		return false, false
	}
	previous := req.original
	if previous == nil {
		previous = t.takeSuspect(req)
	}
	if previous == nil {
		if previous = t.slowTwin(req); previous == nil {
			return false, false
		}
		req.presumed = true
	}
	req.previous, req.First = previous, cmp.Or(previous.First, previous)
	t.resends = append(t.resends, req)
	return true, previous.pipeline.lost || req.presumed
}

// Settled takes a request's reply, or the news that it was lost. cached says whether the server has its script.
func (t *Tracker) Settled(req *Request, cached bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	reply, lost := req.Reply, req.Lost()
	if !req.Blocks {
		req.pipeline.took = max(req.pipeline.took, time.Since(req.SentAt))
	}
	switch {
	case status.NoScript(reply) && !lost && req.First == nil && !cached:
		req.suspect = true // it never ran, so what follows is no resend of it
		t.suspectPipeline(req, false)
	case lost, req.pipeline.doomed == req.head, status.Retried(reply):
		t.suspectPipeline(req, lost)
	case req.Script != "" && reply.IsError(), req.Block != nil && !reply.IsError() && len(reply.Errors()) > 0:
		t.addSuspect(req)
	}
}

func (t *Tracker) addSuspect(req *Request) (added bool) {
	if req.suspect || req.Handshake || req.InMulti {
		return false
	}
	if t.suspects == nil {
		t.suspects = map[string][]*Request{}
	}
	shape := req.shape()
	req.suspect, t.suspects[shape] = true, append(t.suspects[shape], req)
	return true
}

// takeSuspect finds the request that req sends again. After a lost reply the
// same shape is enough; after an error it takes the same arguments.
func (t *Tracker) takeSuspect(req *Request) *Request {
	if len(t.suspects) == 0 {
		return nil
	}
	shape := req.shape()
	queue := t.suspects[shape]
	i := slices.IndexFunc(queue, func(suspect *Request) bool {
		return (suspect.follows == nil || suspect.follows.resent) && req.sameArgs(suspect)
	})
	if i < 0 {
		i = slices.IndexFunc(queue, (*Request).Lost)
	}
	if i < 0 {
		return nil
	}
	found := queue[i]
	found.resent = true
	if i == 0 {
		t.suspects[shape] = queue[1:]
	} else {
		t.suspects[shape] = slices.Delete(queue, i, i+1)
	}
	return found
}

// shape is a request without the values that an application's retry may compute anew.
func (req *Request) shape() string {
	if req.Block == nil {
		return strings.Join(append([]string{strconv.Itoa(req.Op), command.Family(req.Name), req.Script}, req.Keys...), "\x00")
	}
	var shapes []string
	for _, queued := range req.Block {
		shapes = append(shapes, queued.shape())
	}
	return strings.Join(shapes, "\x01")
}

// sameArgs compares two requests of one shape.
func (req *Request) sameArgs(other *Request) bool {
	from := min(1, len(req.Args))
	if req.Script != "" {
		from = 2
	}
	return slices.Equal(req.Args[from:], other.Args[from:]) && slices.EqualFunc(req.Block, other.Block, (*Request).sameArgs)
}
