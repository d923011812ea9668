package runner

import (
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/tap"
)

// router is the Runner as the tap sees it.
type router struct{ *Runner }

func (s router) Route(c *tap.Conn, batch []*tap.Request) {
	if c.Port.Node == tap.Sentinel {
		s.answerAsSentinel(c, batch)
		return
	}
	s.holdIfBackground(c, batch)
	if r := s.run.Load(); r != nil && r.scheduler != nil {
		r.scheduler.route(c, batch).finish(c)
	} else {
		s.forward(&wire{conn: c, batch: batch}, batch, 0).finish(c)
	}
}

func (s router) Settled(req *tap.Request) {
	r := s.run.Load()
	if r == nil {
		s.settledLate(req)
		return
	}
	st := r.stepOf(req)
	if st == nil {
		return
	}
	_, cached := s.node.Setup.Script(st.Script)
	r.resends.Settled(st.Request, cached)
	if (st.Write || req.Pipelined) && req.Last {
		s.node.Outsiders().Written() // ours, since the client has no reply yet
	}
}

// forward sends a part of an operation's batch, with all that a run does around it.
func (s *Runner) forward(w *wire, part []*tap.Request, op int) *loss {
	c := w.conn
	s.turn.Lock()
	defer s.turn.Unlock()
	if s.closed {
		c.Close(false)
		return nil
	}
	r := s.run.Load()
	if r == nil && c.Port.Node == tap.Replica {
		s.sendToReplica(c, part)
		return nil
	} else if r == nil {
		s.sendBetweenRuns(c, part)
		return nil
	}
	time.Sleep(r.Pace)
	r.noteOutsiders()
	w.run, w.debugged = r, c.Status().Debugging
	op = min(op, len(r.Ops)-1) // it may have been parked in an earlier run
	for _, req := range part {
		if r.Swap != nil {
			r.swap(req)
		}
		w.take(&step{Request: r.resends.Describe(req, w.batch, op)})
	}
	w.settle()
	return w.loss
}

// swap makes a request run or load another text. SCRIPT LOAD stays, since its caller keeps the digest.
func (r *run) swap(req *tap.Request) {
	last := len(req.Args) - 1
	if other := r.Swap[command.ScriptID(req.Name, req.Args)]; other != "" && strings.HasPrefix(req.Name, "EVAL") {
		req.Name = command.Family(req.Name)
		req.Args = append([]string{req.Name, other}, req.Args[2:]...)
	} else if other := r.Swap[command.SHA(req.Args[last])]; other != "" && req.Name == "FUNCTION" {
		req.Args = append(req.Args[:last:last], other)
	}
}

// wire sends one connection's requests in as few writes as faults allow.
type wire struct {
	*run
	conn     *tap.Conn
	batch    []*tap.Request
	landing  bool // the batch was delayed, and meets no more faults
	held     []*step
	resent   *resentWrites
	loss     *loss
	debugged bool
}

func (w *wire) take(st *step) {
	st.Write = st.Write && w.conn.Port.Node != tap.Replica
	if !w.landing && !w.loss.cuts() && (w.faults.serverLost || w.loss == nil && w.hasCrashed(st.Op) || w.inOutage(st)) {
		w.loss = &loss{run: w.run, cut: true}
	}
	if !w.landing && !w.loss.cuts() && !st.Handshake {
		w.strike(st)
	}
	if !w.loss.cuts() && w.isOrphan(w.conn) {
		w.loss = &loss{run: w.run, cut: true}
	}
	if w.loss.cuts() {
		if w.resends.Cut(st.Request); w.loss.delayed != nil {
			w.resends.Hold(st.Request)
			w.loss.delayed.requests = append(w.loss.delayed.requests, st.Request)
		}
	} else {
		w.noteResend(st)
		w.held = append(w.held, st)
		if w.log.Table.Blocks(st.Name, st.Args) && !st.InMulti {
			w.blocked = append(w.blocked, st.Request.Request)
		}
	}
	st.debugged = w.debugged
	w.mu.Lock()
	defer w.mu.Unlock()
	w.steps = append(w.steps, st)
	st.Index = len(w.steps)
}

// flush sends what is held.
func (w *wire) flush() {
	batch := make([]*tap.Request, len(w.held))
	for i, st := range w.held {
		batch[i] = st.Request.Request
	}
	if w.conn.Port.Node == tap.Replica && len(batch) > 0 {
		w.held = nil
		w.sendToReplica(w.conn, batch)
		return
	}
	w.node.Admit(w.conn, batch)
	for _, st := range w.held {
		st.forbidden = st.Refused && w.shared
	}
	w.held = nil
	w.conn.Send(batch...)
}

// settle sends what is held, and ends any measuring of it.
func (w *wire) settle() {
	w.measureResends()
	w.flush()
}

// loss is how a connection ends once its batch is through. A nil one does not end it.
type loss struct {
	run  *run
	cut  bool // no more of the batch is sent
	kind inject.Kind
	// delayed is set if the rest of the batch is to arrive later.
	delayed *delayed
}

func (l *loss) cuts() bool { return l != nil && l.cut }

func (l *loss) finish(c *tap.Conn) {
	if l == nil {
		return
	}
	c.Wait(l.run.ctx.Done())
	if l.delayed != nil {
		c.HangUp()
	} else if l.cut || c.Status().Muted && l.kind != inject.Silence {
		c.Close(l.kind == inject.ResetReply)
	}
}
