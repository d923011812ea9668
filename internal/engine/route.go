package engine

import (
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// step is a request of a run.
type step struct {
	req       *tap.Request
	conn      int
	keys      []string // in the connection's database; for EXEC, those of its block
	script    string
	handshake bool
	write     bool // it can write when it runs; for EXEC, its block can
	inMulti   bool
	block     []*step // of an EXEC
	pipeline  *pipeline
	head      *tap.Request // the first of its batch
	forbidden bool
	debugged  bool
	losses    []*armed // the faults that wait for its reply

	previous *step // the step that this one sends again
	first    *step // and the one that began that chain
	presumed bool  // previous was slow, and not yet known to be lost
	suspect  bool
	follows  *step // it counts as sent again only after this one was
	resent   bool
	repeated bool
}

// connTrack follows what one connection has been sent.
type connTrack struct {
	number  int
	inMulti bool
	block   []*step

	pipeline *pipeline
	batch    []*tap.Request // the latest
}

func (s *Session) route(c *tap.Conn, batch []*tap.Request) {
	s.tap.Mu.Lock()
	r := s.run
	s.tap.Mu.Unlock()
	var loss *loss
	if r != nil && r.schedule != nil {
		loss = r.schedule.route(r, c, batch)
	} else {
		loss = s.forward(c, batch, batch)
	}
	loss.finish(c)
}

// forward sends a part of a batch, with all that a run does around it.
func (s *Session) forward(c *tap.Conn, part, batch []*tap.Request) *loss {
	s.turn.Lock()
	defer s.turn.Unlock()
	if s.tenant.Load() != s {
		c.Close(false)
		return nil
	}
	s.hideLeftovers(c, part)
	for i, inMulti := 0, c.InMulti(); s.locked() && i < len(part); i++ {
		inMulti = part[i].Name == "MULTI" || inMulti && !tap.EndsMulti(part[i].Name)
		s.hideLock(part[i], inMulti)
	}
	r := s.run
	if r == nil {
		for i := 0; s.remote != nil && i < len(part); i++ {
			s.guard(part[i])
		}
		c.Send(part...)
		return nil
	}
	r.noteOutsiders()
	w := &wire{r: r, c: c}
	for _, req := range part {
		w.take(r.newStep(req, batch))
	}
	w.closeResends()
	w.flush()
	return w.loss
}

// wire sends one connection's requests in as few writes as faults allow.
type wire struct {
	r       *run
	c       *tap.Conn
	held    []*tap.Request
	resends *resends
	loss    *loss
}

func (w *wire) flush() {
	w.c.Send(w.held...)
	w.held = nil
}

func (w *wire) cut() bool { return w.loss != nil && w.loss.cut }

func (w *wire) take(st *step) {
	r := w.r
	if r.serverLost && !w.cut() {
		w.loss = &loss{r: r, cut: true}
	}
	if !w.cut() && !st.handshake {
		w.strike(st)
	}
	if !w.cut() {
		st.forbidden = r.s.remote != nil && !r.s.guard(st.req)
		w.noteResend(st)
		w.held = append(w.held, st.req)
		if r.s.tap.Table.Blocks(st.req.Name, st.req.Args) && !st.inMulti {
			r.blocked = append(r.blocked, st.req)
		}
	}
	r.s.tap.Mu.Lock()
	st.debugged = w.c.Debugging
	r.steps = append(r.steps, st)
	st.req.Index = len(r.steps)
	if w.cut() {
		r.suspectPipeline(st, true)
	} else {
		st.pipeline.steps = append(st.pipeline.steps, st)
	}
	r.s.tap.Mu.Unlock()
}

func (r *run) newStep(req *tap.Request, batch []*tap.Request) *step {
	track := r.conns[req.Conn]
	if track == nil {
		track = &connTrack{number: len(r.conns) + 1}
		r.conns[req.Conn] = track
	}
	st := &step{
		req: req, conn: track.number, head: batch[0], pipeline: track.pipelineOf(batch), script: scriptID(req.Name, req.Args),
		inMulti: track.inMulti && !tap.EndsMulti(req.Name), write: r.s.tap.Table.MayWrite(req.Name, req.Args),
	}
	st.handshake = !st.inMulti && command.IsHandshake(req.Name, req.Args)
	st.keys, _ = r.s.tap.Table.Keys(req.Name, req.Args)
	switch {
	case st.inMulti && track.refused():
		track.inMulti, st.inMulti = false, false
	case st.inMulti:
		track.block = append(track.block, st)
	case req.Name == "MULTI":
		track.inMulti, track.block = true, []*step{st}
	case track.inMulti:
		track.inMulti = false
		if req.Name == "EXEC" {
			st.block = track.block[1:]
			for _, queued := range st.block {
				st.keys, st.write = append(st.keys, queued.keys...), st.write || queued.write
			}
		}
	}
	return st
}

// refused reports whether the block's MULTI has been answered with an error.
func (t *connTrack) refused() bool {
	multi := t.block[0].req
	return answered(multi) && multi.Reply.IsError()
}

// answered reports whether a request's results may be read without the tap's lock.
func answered(req *tap.Request) bool {
	select {
	case <-req.Done:
		return true
	default:
		return false
	}
}

// scriptID is the SHA1 or the function that a request calls, or empty.
func scriptID(name string, args []string) string {
	switch {
	case !command.IsScript(name) || len(args) < 2:
		return ""
	case strings.HasPrefix(name, "FCALL"):
		return args[1]
	case strings.HasPrefix(name, "EVALSHA"):
		return strings.ToLower(args[1])
	}
	return command.SHA(args[1])
}

// stepOf finds a request among this run's. The caller holds tap.Mu or the turn.
func (r *run) stepOf(req *tap.Request) *step {
	if i := req.Index - 1; i >= 0 && i < len(r.steps) && r.steps[i].req == req {
		return r.steps[i]
	}
	return nil
}

func (s *Session) settled(req *tap.Request) {
	if s.run != nil {
		if st := s.run.stepOf(req); st != nil {
			s.run.suspectOf(st)
			if s.remote != nil && (st.write || req.Pipelined) && len(req.Conn.Pending()) == 0 {
				s.remote.written() // ours, since the client has no reply yet
			}
		}
	}
	if req.Reply != "" && !req.Refused {
		s.follow(req)
	}
	if s.run == nil && !req.Refused {
		s.noteLate(req)
	}
}

// loss is how a connection ends once its batch is through.
type loss struct {
	r    *run
	cut  bool // no more of the batch is sent
	kind inject.Kind
}

func (l *loss) finish(c *tap.Conn) {
	if l == nil {
		return
	}
	c.Wait(l.r.ctx.Done())
	l.r.s.tap.Mu.Lock()
	muted := c.Muted()
	l.r.s.tap.Mu.Unlock()
	if l.cut || muted && l.kind != inject.Silence {
		c.Close(l.kind == inject.ResetReply)
	}
}

// Point is the moment before a request is sent.
type Point struct {
	Index int // among the requests that faults can be aimed at, from 0
	Args  []string
	Keys  []string

	wire *wire
	step *step
}

// Read returns the keys as they are now.
func (p *Point) Read(names map[string]bool) (state probe.State) {
	p.wire.pauseFor(func(r *run) {
		_ = r.between(func() error { // between has noted the doubt
			state = r.s.mirror.state(names)
			return nil
		})
	})
	return state
}

// Put replaces keys, as a fault and not as the operation.
func (p *Point) Put(cause string, state probe.State) {
	p.wire.pauseFor(func(r *run) {
		if err := r.intervene(cause, func() ([]probe.Change, error) { return r.s.write(state) }); err != nil {
			r.doubt("%s: %v", cause, err)
		}
	})
}

// Rewrite sends other arguments in place of the client's.
func (p *Point) Rewrite(args []string) { p.step.req.Args = args }

// pauseFor lets what is held run first.
func (w *wire) pauseFor(f func(*run)) {
	w.closeResends()
	w.flush()
	f(w.r)
}
