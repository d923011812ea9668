package runner

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/tap"
)

// The bounds of one scheduled run.
const (
	maxMoves = 500
	// MaxStall is how long an operation may stay away from the tap, or all may be blocked.
	MaxStall = 2 * time.Second
	// MaxRetries and MaxRetryTime bound an operation's retries in vain.
	MaxRetries   = 50
	MaxRetryTime = time.Second
)

// Schedule has the tap order the requests of several operations. Each starts only when it is first chosen.
type Schedule struct {
	// Choose picks the actor that moves next. An error ends the run.
	Choose func(ready []runlog.Choice, moves []runlog.Move) (actor int, err error)
	// Absent marks the operations that are left out.
	Absent []bool
	// Endless marks the operations whose retries go one at a time. Those of the
	// others are followed to their end in one move, or to a runlog.Endless.
	Endless []bool
	// Expire, if set, adds an actor after the operations. Its one move ends the first key that
	// Expire picks, of Perishable or of those written since Restore. Unless Evict is set, that key must have a TTL.
	Expire     func(name string) bool
	Evict      bool
	Perishable []string
	// StartsWithin is how long an operation may take to make its first request, if that is more than MaxStall.
	StartsWithin time.Duration
}

// scheduler holds each request at the tap until it is its turn.
type scheduler struct {
	*run
	waiting   map[int]*tap.Request // each actor's request that is blocked in the server
	listening map[int]int          // the actors that were seen to wait for a push, and how many they had had
	writes    int64                // the server's count after the last move
	changed   chan struct{}
	free      chan struct{} // closed when requests are no longer held

	queue   sync.Mutex
	parked  map[int][]*parked   // by actor
	conns   map[int][]*tap.Conn // that each actor has used
	running int                 // the operation that was let go last
}

// parked is a request, or with none a call of Step.
type parked struct {
	runlog.Choice
	req     *tap.Request
	watched []string
	granted chan struct{}
	sent    chan struct{}
}

func newScheduler(r *run) *scheduler {
	return &scheduler{
		run: r, waiting: map[int]*tap.Request{}, listening: map[int]int{}, parked: map[int][]*parked{}, conns: map[int][]*tap.Conn{},
		changed: make(chan struct{}, 1), free: make(chan struct{}),
	}
}

// play runs the operations, and says why the schedule could not be followed to its end.
func (sc *scheduler) play() error {
	sc.writes = sc.first.Writes()
	err := sc.drive()
	for op := range sc.Ops {
		sc.pauseConns(op, false)
	}
	if err != nil {
		sc.abandon()
		return err
	}
	close(sc.free)
	for _, a := range sc.started() {
		sc.log.Results[a.op] = a.result()
	}
	return nil
}

func (sc *scheduler) started() (all []*actor) {
	for i := range sc.actors {
		if a := sc.actors[i].Load(); a != nil {
			all = append(all, a)
		}
	}
	return all
}

// abandon cuts the operations off, and gives them a moment to end before the state is restored.
func (sc *scheduler) abandon() {
	sc.stop()
	for _, a := range sc.started() {
		a.pool.Close()
	}
	for _, req := range sc.waiting { // on a client that is not ours
		req.Conn.Close(false)
	}
	close(sc.free)
	limit := time.After(MaxStall)
	for _, a := range sc.started() {
		select {
		case <-a.done:
		case <-limit:
			return
		}
	}
}

func (sc *scheduler) signal() {
	select {
	case sc.changed <- struct{}{}:
	default:
	}
}

// route passes each request that others cannot notice, and parks the rest.
func (sc *scheduler) route(c *tap.Conn, batch []*tap.Request) (lost *loss) {
	op, inProgress := sc.sender(c)
	for i, req := range batch {
		var p *parked
		if inProgress && !lost.cuts() && !sc.hasCrashed(op) {
			p = sc.parkRequest(op, req)
		}
		lost = sc.forward(&wire{conn: c, batch: batch, loss: lost}, batch[i:i+1], op)
		if req.Sent() && !req.Blocks {
			c.Wait(sc.ctx.Done())
		}
		if p != nil {
			close(p.sent)
		}
	}
	return lost
}

// sender finds the operation that a connection's next requests belong to. Only one
// runs at a time, so those of a client that they share are that one's.
func (sc *scheduler) sender(c *tap.Conn) (op int, inProgress bool) {
	sc.queue.Lock()
	defer sc.queue.Unlock()
	op = sc.running
	if owner := c.Port.Owner - 1; owner >= 0 && owner < len(sc.Ops) && !c.Port.Shared.Load() {
		if a := sc.actors[owner].Load(); a == nil {
			c.Port.Shared.Store(true)
		} else if !a.ended() {
			op = owner
		}
	}
	if !slices.Contains(sc.conns[op], c) {
		sc.conns[op] = append(sc.conns[op], c)
	}
	a := sc.actors[op].Load()
	return op, a != nil && !a.ended()
}

func (sc *scheduler) parkRequest(op int, req *tap.Request) *parked {
	c := req.Conn.Status()
	if c.Multi != nil && req.Name != "EXEC" || command.IsHandshake(req.Name, req.Args) || command.Has(req.Name, command.Local) {
		return nil
	}
	if strings.HasPrefix(req.Name, "EVALSHA") {
		if _, cached := sc.node.Setup.Script(command.ScriptID(req.Name, req.Args)); !cached {
			return nil
		}
	}
	p := &parked{req: req, Choice: runlog.Choice{Actor: op, Name: req.Name, Args: len(req.Args), Keys: sc.log.Keys(c.DB, req.Name, req.Args)}}
	for _, watch := range c.Watches {
		p.watched = append(p.watched, sc.log.Keys(watch.DB, watch.Name, watch.Args)...)
	}
	sc.park(p)
	return p
}

// parkStep waits for the turn of a call of Step, and returns what ends the move.
func (sc *scheduler) parkStep(op int) (done func()) {
	p := &parked{Choice: runlog.Choice{Actor: op, Name: runlog.StepName}}
	sc.park(p)
	return func() { close(p.sent) }
}

func (sc *scheduler) park(p *parked) {
	p.granted, p.sent = make(chan struct{}), make(chan struct{})
	sc.queue.Lock()
	sc.parked[p.Actor] = append(sc.parked[p.Actor], p)
	sc.queue.Unlock()
	sc.signal()
	select {
	case <-p.granted:
	case <-sc.free:
	}
}

func (sc *scheduler) drive() error {
	canExpire := sc.Schedule.Expire != nil
	for {
		ready, err := sc.settle(canExpire, MaxStall)
		if canExpire {
			ready = append(ready, runlog.Choice{Actor: len(sc.Ops), Event: true})
		}
		if err != nil || len(ready) == 0 {
			return err
		}
		if len(sc.log.Moves) == maxMoves {
			return fmt.Errorf("a run went past %d steps: an operation retries without a bound", maxMoves)
		}
		chosen, err := sc.Schedule.Choose(ready, sc.log.Moves)
		if err != nil {
			return err
		}
		move := runlog.Move{Choice: ready[slices.IndexFunc(ready, func(c runlog.Choice) bool { return c.Actor == chosen })], Step: -1}
		if move.Event {
			canExpire, err = false, sc.expire(&move)
		} else {
			err = sc.advance(&move)
		}
		if sc.log.Moves = append(sc.log.Moves, move); err != nil {
			return err
		}
	}
}

// advance lets an operation make one move, and starts it if need be.
func (sc *scheduler) advance(move *runlog.Move) (err error) {
	if sc.actors[move.Actor].Load() == nil {
		if move.Choice, err = sc.start(move.Actor); move.Name == "" {
			return err
		}
	}
	endless := sc.Schedule.Endless != nil && sc.Schedule.Endless[move.Actor]
	retrying := !endless && runlog.Retries(sc.log.Moves, move.Choice)
	err = sc.grant(move)
	for round, start := 0, time.Now(); retrying && err == nil && !move.Changed; round++ {
		var next runlog.Choice
		if next, err = sc.next(move.Actor, MaxStall); err != nil || !runlog.Retries(sc.log.Moves, next) {
			break
		}
		if round == MaxRetries || time.Since(start) > MaxRetryTime {
			return runlog.Endless{Actor: move.Actor}
		}
		err = sc.grant(move)
	}
	return err
}

// start launches an operation, and waits for its first request.
func (sc *scheduler) start(op int) (runlog.Choice, error) {
	time.Sleep(sc.Pace)
	sc.letRun(op)
	began, a := time.Now(), sc.launch(op)
	go func() { <-a.done; sc.signal() }()
	first, err := sc.next(op, max(MaxStall, sc.Schedule.StartsWithin))
	took := time.Since(began)
	sc.log.SlowestStart = max(sc.log.SlowestStart, took)
	sc.grace.Add(int64(took))
	return first, err
}

func (sc *scheduler) letRun(op int) {
	sc.queue.Lock()
	defer sc.queue.Unlock()
	sc.running = op
}

// next waits for an operation's next request. It has no name if there is none to make.
func (sc *scheduler) next(actor int, patience time.Duration) (runlog.Choice, error) {
	ready, err := sc.settle(true, patience)
	if i := slices.IndexFunc(ready, func(c runlog.Choice) bool { return c.Actor == actor }); i >= 0 {
		return ready[i], err
	}
	return runlog.Choice{Actor: actor}, err
}
