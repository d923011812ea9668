package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// The bounds of one scheduled run.
const (
	MaxMoves = 500
	// MaxStall is how long an operation may stay away from the tap, or all may be blocked.
	MaxStall = 2 * time.Second
)

// Race is several operations whose requests the tap orders.
type Race struct {
	Ops  []Op
	Plan Plan
	// Expire, if set, adds an actor after the operations. Its one move ends the
	// key that Expire picks among those that have a TTL: of Perishable, or
	// written since Restore.
	Expire     func(name string) bool
	Perishable probe.State
	// Choose picks the actor that moves next. An error ends the run.
	Choose func(ready []Ready, moves []Move) (actor int, err error)
}

// Ready is an actor that can move, with the request that it would send.
type Ready struct {
	Actor int
	Name  string
	Keys  []string
}

// Move is one indivisible step: a command, a script, a whole MULTI block, or an expiry.
type Move struct {
	Ready
	Step          int // in the evidence; -1 for an expiry
	Reads, Writes []string
	Global        bool // it may depend on any key
	Wrote         bool // it changed a key or published
	Vain          bool // Wrote is only assumed, and the reply is that of a write that did nothing
	Reply         string
}

// Result is how one operation of a race ended.
type Result struct {
	Value any
	Err   error
}

// schedule holds each request at the tap until it is its turn.
type schedule struct {
	mu      sync.Mutex
	parked  map[int][]*parked // by actor
	stray   error
	changed chan struct{}
	free    chan struct{} // closed when requests are no longer held
	writes  int64         // the server's count after the last move
}

type parked struct {
	req     *tap.Request
	keys    []string
	watched []string
	granted chan struct{}
	sent    chan struct{}
}

// RunRace runs the operations under one schedule. The error says why the
// schedule could not be followed to its end.
func (s *Session) RunRace(race Race) (ev *probe.Evidence, results []Result, moves []Move, err error) {
	sched := &schedule{parked: map[int][]*parked{}, changed: make(chan struct{}, 1), free: make(chan struct{})}
	ev = s.record(race.Plan, sched, func(r *run) {
		sched.writes = r.first.writes
		running := make([]*result, len(race.Ops))
		for i, op := range race.Ops {
			running[i] = r.launch(op, i+1)
			go func() { <-running[i].done; sched.signal() }()
		}
		moves, err = sched.drive(r, race, running)
		if err != nil {
			sched.abandon(r, running)
			return
		}
		close(sched.free)
		for _, res := range running {
			results = append(results, Result{res.value, res.err})
		}
		r.ev.Result = results // so that redact cleans them
	})
	if s.remote != nil {
		orderMessages(ev, moves)
	}
	return ev, results, moves, err
}

// orderMessages puts a URL server's messages, which are known as they were queued, in the order in which they went out.
func orderMessages(ev *probe.Evidence, moves []Move) {
	placed := 0
	for _, move := range moves {
		var steps []probe.Step
		if i := slices.IndexFunc(ev.Transactions, func(tx probe.Transaction) bool { return tx.Exec == move.Step }); i >= 0 {
			steps = ev.Transactions[i].Commands
		} else if move.Step >= 0 && move.Step < len(ev.Steps) {
			steps = ev.Steps[move.Step : move.Step+1]
		}
		for _, step := range steps {
			if !command.IsPublish(step.Name()) || len(step.Args) != 3 || step.Outcome == "" {
				continue
			}
			rest := ev.Published[placed:]
			if i := slices.Index(rest, probe.Message{Channel: step.Args[1], Payload: step.Args[2]}); i >= 0 {
				rest[0], rest[i] = rest[i], rest[0]
				placed++
			}
		}
	}
}

// abandon cuts the operations off, and gives them a moment to end before the state is restored.
func (sc *schedule) abandon(r *run, running []*result) {
	r.stop()
	for _, res := range running {
		res.base.close()
	}
	close(sc.free)
	limit := time.After(MaxStall)
	for _, res := range running {
		select {
		case <-res.done:
		case <-limit:
			return
		}
	}
}

func (sc *schedule) signal() {
	select {
	case sc.changed <- struct{}{}:
	default:
	}
}

// route passes each request that others cannot notice, and parks the rest.
func (sc *schedule) route(r *run, c *tap.Conn, batch []*tap.Request) (lost *loss) {
	for i, req := range batch {
		p := sc.park(r, req)
		if l := r.s.forward(c, batch[i:i+1], batch); l != nil {
			lost = l
		}
		if req.Done != nil && !req.Blocks {
			c.Wait(r.ctx.Done())
		}
		if p != nil {
			close(p.sent)
		}
	}
	return lost
}

func (sc *schedule) park(r *run, req *tap.Request) *parked {
	p := &parked{req: req, granted: make(chan struct{}), sent: make(chan struct{})}
	s, c := r.s, req.Conn
	s.tap.Mu.Lock()
	queued, db := c.Multi != nil && req.Name != "EXEC", c.DB
	cold := strings.HasPrefix(req.Name, "EVALSHA") && !s.scripts[scriptID(req.Name, req.Args)].cached
	for _, watch := range c.Watches {
		names, _ := s.names(watch.DB, watch.Name, watch.Args)
		p.watched = append(p.watched, names...)
	}
	s.tap.Mu.Unlock()
	local := []string{"MULTI", "UNWATCH", "DISCARD", "QUIT", "ECHO", "TIME", "INFO", "SCRIPT", "FUNCTION"}
	if queued || cold || command.IsHandshake(req.Name, req.Args) || slices.Contains(local, req.Name) {
		return nil
	}
	p.keys, _ = s.names(db, req.Name, req.Args)
	sc.mu.Lock()
	if actor := c.Port.Owner - 1; actor >= 0 {
		sc.parked[actor] = append(sc.parked[actor], p)
	} else {
		sc.stray = fmt.Errorf("%s came through fx.Client() or fx.Addr(): in a race each operation must use the client that it is given, or rdb.Options().Addr", req.Name)
	}
	sc.mu.Unlock()
	sc.signal()
	select {
	case <-p.granted:
	case <-sc.free:
	}
	return p
}

func (sc *schedule) drive(r *run, race Race, running []*result) (moves []Move, err error) {
	blocked := map[int]*tap.Request{}
	expiry := race.Expire != nil
	for {
		ready, err := sc.settle(r, running, blocked, expiry)
		if err != nil {
			return moves, err
		}
		if expiry {
			ready = append(ready, Ready{Actor: len(running), Name: "expire"})
		}
		if len(ready) == 0 {
			return moves, nil
		}
		if len(moves) == MaxMoves {
			return moves, fmt.Errorf("a run went past %d steps: an operation retries without a bound", MaxMoves)
		}
		actor, err := race.Choose(ready, moves)
		if err != nil {
			return moves, err
		}
		move := Move{Ready: ready[slices.IndexFunc(ready, func(r Ready) bool { return r.Actor == actor })], Step: -1}
		if actor == len(running) {
			expiry, err = false, sc.expire(r, race, &move)
		} else {
			err = sc.grant(r, &move, blocked)
		}
		if moves = append(moves, move); err != nil {
			return moves, err
		}
	}
}

// settle waits until each operation has ended, is blocked in the server, or has a request parked.
func (sc *schedule) settle(r *run, running []*result, blocked map[int]*tap.Request, canExpire bool) ([]Ready, error) {
	stall := time.NewTimer(MaxStall)
	defer stall.Stop()
	for {
		var ready []Ready
		away, waiting := -1, -1
		sc.mu.Lock()
		for actor, res := range running {
			if req := blocked[actor]; req != nil && answered(req) {
				delete(blocked, actor)
			}
			select {
			case <-res.done:
				if len(sc.parked[actor]) == 0 {
					continue
				}
			default:
			}
			if queue := sc.parked[actor]; len(queue) > 0 {
				ready = append(ready, Ready{actor, queue[0].req.Name, queue[0].keys})
			} else if blocked[actor] != nil {
				waiting = actor
			} else {
				away = actor
			}
		}
		stray := sc.stray
		sc.mu.Unlock()
		if stray != nil || away < 0 && (len(ready) > 0 || waiting < 0 || canExpire) {
			return ready, stray
		}
		select {
		case <-sc.changed:
		case <-r.ctx.Done():
			return nil, fmt.Errorf("a run took more than %v (see fixture.Timeout)", r.s.config.Timeout)
		case <-stall.C:
			if away < 0 {
				return nil, fmt.Errorf("operation %d was blocked in %s for %v, and no other was left to wake it", waiting+1, blocked[waiting].Name, MaxStall)
			}
			return nil, fmt.Errorf("operation %d neither sent a request nor returned for %v: it sleeps, or waits for another operation outside Redis", away+1, MaxStall)
		}
	}
}

// grant lets one request run, and learns from MONITOR what it really touched.
func (sc *schedule) grant(r *run, move *Move, blocked map[int]*tap.Request) error {
	s := r.s
	sc.mu.Lock()
	p := sc.parked[move.Actor][0]
	sc.parked[move.Actor] = sc.parked[move.Actor][1:]
	sc.mu.Unlock()
	s.turn.Lock()
	from := len(r.lines)
	s.turn.Unlock()
	close(p.granted)
	<-p.sent

	s.turn.Lock()
	defer s.turn.Unlock()
	st := r.stepOf(p.req)
	if st == nil || s.broken != nil || r.ctx.Err() != nil {
		return errors.Join(errors.New("a request got no reply in time"), s.broken)
	}
	move.Step = p.req.Index - 1
	var t touched
	if p.req.Blocks {
		blocked[move.Actor] = p.req
		go func() { <-p.req.Done; sc.signal() }()
	}
	if err := sc.awaitBlocked(r, blocked); err != nil {
		return err
	}
	for _, req := range blocked { // it may be this move that serves them
		s.touch(&t, s.home, req.Name, req.Args)
	}
	writes := keyspace.Writes(s.control.Do("INFO", "persistence"))
	r.lines = append(r.lines, s.monitor.take()...)
	counted := writes != sc.writes // loading a script or a function counts too
	sc.writes = writes
	move.Reads = slices.Clone(p.keys)
	if p.req.Name == "EXEC" {
		move.Reads = append(append(move.Reads, st.keys...), p.watched...)
	}
	for _, line := range r.lines[from:] {
		names, complete := s.names(line.db, line.name, line.args)
		move.Reads, move.Global = append(move.Reads, names...), move.Global || !complete
		s.touch(&t, line.db, line.name, line.args)
		if command.IsPublish(line.name) || strings.HasSuffix(line.name, "SUBSCRIBE") {
			t.add("\x00channels")
			move.Wrote = true
		}
	}
	move.Wrote = move.Wrote || counted && (len(t.names) > 0 || t.all)
	if answered(p.req) {
		move.Reply = string(p.req.Reply)
	}
	if s.remote != nil { // with no MONITOR, assume the most
		move.Wrote, move.Vain = st.write, answered(p.req) && (p.req.Reply.IsNil() || move.Reply == ":0\r\n")
		move.Global = slices.ContainsFunc(append([]*step{st}, st.block...), s.mayReachAnyKey)
		t.add(st.keys...)
	}
	if move.Wrote || len(blocked) > 0 { // a write that changed nothing was a read
		move.Writes = slices.Sorted(maps.Keys(t.names))
	}
	return s.checked(nil)
}

// mayReachAnyKey reports whether a request's keys leave open what it uses.
func (s *Session) mayReachAnyKey(st *step) bool {
	if st.req.Name == "EXEC" {
		return false // its block tells
	}
	names, complete := s.names(s.home, st.req.Name, st.req.Args)
	return st.script != "" || !complete || len(names) == 0
}

// awaitBlocked waits until each blocking request is either answered or really blocked.
func (sc *schedule) awaitBlocked(r *run, blocked map[int]*tap.Request) error {
	for len(blocked) > 0 && r.ctx.Err() == nil {
		if r.s.remote != nil {
			return errors.New("a URL server does not show whether a request is blocked")
		}
		waiting := int64(0)
		r.s.tap.Mu.Lock()
		for _, c := range r.s.tap.Conns() {
			if pending := c.Pending(); len(pending) > 0 && pending[0].Blocks {
				waiting++
			}
		}
		r.s.tap.Mu.Unlock()
		if n := r.s.control.Do("INFO", "clients").InfoInt("blocked_clients"); n == waiting || n < 0 {
			break
		}
	}
	return nil
}

func (sc *schedule) expire(r *run, race Race, move *Move) error {
	s := r.s
	s.turn.Lock()
	defer s.turn.Unlock()
	return r.intervene("its TTL ends", func() (changes []probe.Change, err error) {
		names := slices.AppendSeq(slices.Collect(maps.Keys(race.Perishable)), maps.Keys(s.mirror.drift))
		slices.Sort(names)
		for _, name := range names {
			if keyspace.Value(s.mirror.values[name]).Expiry().Set && race.Expire(name) {
				move.Writes, move.Wrote = []string{name}, true
				changes, err = s.expire(name)
				break
			}
		}
		sc.writes = s.mirror.writes
		return changes, err
	})
}
