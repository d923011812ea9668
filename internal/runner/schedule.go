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
	// maxStall is how long an operation may stay away from the tap, or all may be blocked.
	maxStall = 2 * time.Second
	// A subscriber that has been quiet this long is taken to wait for a message.
	subscriberQuiet = 100 * time.Millisecond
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
	// Expire, if set, adds an actor after the operations. Its one move ends the first
	// key with a TTL that Expire picks, of Perishable or of those written since Restore.
	Expire     func(name string) bool
	Perishable []string
}

// scheduler holds each request at the tap until it is its turn.
type scheduler struct {
	*run
	actors    []*actor             // nil until started
	waiting   map[int]*tap.Request // each actor's request that is blocked in the server
	listening map[int]bool         // the subscribers that were seen to wait, with no message since
	writes    int64                // the server's count after the last move
	changed   chan struct{}
	free      chan struct{} // closed when requests are no longer held

	queue  sync.Mutex
	parked map[int][]*parked // by actor
	stray  error
}

type parked struct {
	req     *tap.Request
	keys    []string
	watched []string
	granted chan struct{}
	sent    chan struct{}
}

func newScheduler(r *run) *scheduler {
	return &scheduler{
		run: r, actors: make([]*actor, len(r.Ops)), waiting: map[int]*tap.Request{}, parked: map[int][]*parked{},
		listening: map[int]bool{},
		changed:   make(chan struct{}, 1), free: make(chan struct{}),
	}
}

// play runs the operations, and says why the schedule could not be followed to its end.
func (sc *scheduler) play() error {
	sc.writes = sc.first.Writes()
	if err := sc.drive(); err != nil {
		sc.abandon()
		return err
	}
	close(sc.free)
	for i, a := range sc.actors {
		if a != nil {
			sc.log.Results[i] = a.Result
		}
	}
	return nil
}

// abandon cuts the operations off, and gives them a moment to end before the state is restored.
func (sc *scheduler) abandon() {
	sc.stop()
	started := slices.DeleteFunc(sc.actors, func(a *actor) bool { return a == nil })
	for _, a := range started {
		a.pool.Close()
	}
	close(sc.free)
	limit := time.After(maxStall)
	for _, a := range started {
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
	for i, req := range batch {
		p := sc.park(req)
		if l := sc.forward(c, batch[i:i+1], batch); l != nil {
			lost = l
		}
		if req.Sent() && !req.Blocks {
			c.Wait(sc.ctx.Done())
		}
		if p != nil {
			close(p.sent)
		}
	}
	return lost
}

func (sc *scheduler) park(req *tap.Request) *parked {
	c := req.Conn.Status()
	if c.Multi != nil && req.Name != "EXEC" || command.IsHandshake(req.Name, req.Args) || command.Has(req.Name, command.Local) {
		return nil
	}
	if strings.HasPrefix(req.Name, "EVALSHA") {
		if _, cached := sc.node.Setup.Script(command.ScriptID(req.Name, req.Args)); !cached {
			return nil
		}
	}
	p := &parked{req: req, keys: sc.log.Keys(c.DB, req.Name, req.Args), granted: make(chan struct{}), sent: make(chan struct{})}
	for _, watch := range c.Watches {
		p.watched = append(p.watched, sc.log.Keys(watch.DB, watch.Name, watch.Args)...)
	}
	sc.queue.Lock()
	if actor := req.Conn.Port.Owner - 1; actor >= 0 {
		sc.parked[actor] = append(sc.parked[actor], p)
	} else {
		sc.stray = fmt.Errorf("%s came through fx.Client() or fx.Addr(): in a race each operation "+
			"must use the client that it is given, or rdb.Options().Addr", req.Name)
	}
	sc.queue.Unlock()
	sc.signal()
	select {
	case <-p.granted:
	case <-sc.free:
	}
	return p
}

func (sc *scheduler) drive() error {
	canExpire := sc.Schedule.Expire != nil
	for {
		ready, err := sc.settle(canExpire)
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
func (sc *scheduler) advance(move *runlog.Move) error {
	if sc.actors[move.Actor] == nil {
		time.Sleep(sc.Pace)
		a := sc.launch(sc.Ops[move.Actor], move.Actor+1)
		sc.actors[move.Actor] = a
		go func() { <-a.done; sc.signal() }()
		first, err := sc.next(move.Actor)
		if move.Choice = first; first.Name == "" {
			return err
		}
	}
	endless := sc.Schedule.Endless != nil && sc.Schedule.Endless[move.Actor]
	retrying := !endless && runlog.Retries(sc.log.Moves, move.Choice)
	err := sc.grant(move)
	for round, start := 0, time.Now(); retrying && err == nil && !move.Changed; round++ {
		var next runlog.Choice
		if next, err = sc.next(move.Actor); err != nil || !runlog.Retries(sc.log.Moves, next) {
			break
		}
		if round == MaxRetries || time.Since(start) > MaxRetryTime {
			return runlog.Endless{Actor: move.Actor}
		}
		err = sc.grant(move)
	}
	return err
}

// next waits for an operation's next request. It has no name if there is none to make.
func (sc *scheduler) next(actor int) (runlog.Choice, error) {
	ready, err := sc.settle(true)
	if i := slices.IndexFunc(ready, func(c runlog.Choice) bool { return c.Actor == actor }); i >= 0 {
		return ready[i], err
	}
	return runlog.Choice{Actor: actor}, err
}

// settle waits until each operation has ended, waits on the server, or has a
// request parked. Unless mayAllWait is set, one must be able to move or all have ended.
func (sc *scheduler) settle(mayAllWait bool) ([]runlog.Choice, error) {
	var stall <-chan time.Time
	var quiet bool
	for {
		ready, away, waiting, err := sc.survey(quiet)
		if err != nil || away < 0 && (len(ready) > 0 || waiting < 0 || mayAllWait) {
			return ready, err
		}
		if stall == nil {
			stall = time.After(subscriberQuiet)
		}
		select {
		case <-sc.changed:
		case <-sc.ctx.Done():
			return nil, fmt.Errorf("a run took more than %v (see fixture.Timeout)", sc.config.Timeout)
		case <-stall:
			if !quiet {
				quiet, stall = true, time.After(maxStall-subscriberQuiet)
			} else if away >= 0 {
				return nil, fmt.Errorf("operation %d neither sent a request nor returned for %v: "+
					"it sleeps, or waits for another operation outside Redis", away+1, maxStall)
			} else {
				return nil, fmt.Errorf("operation %d was blocked in %s for %v, and no other was left to wake it",
					waiting+1, sc.waitsIn(waiting), maxStall)
			}
		}
	}
}

// survey lists who can move, and names one operation that is busy outside Redis and one that waits on it, or -1.
func (sc *scheduler) survey(quiet bool) (ready []runlog.Choice, away, waiting int, err error) {
	sc.queue.Lock()
	defer sc.queue.Unlock()
	away, waiting = -1, -1
	for i, a := range sc.actors {
		if req := sc.waiting[i]; req != nil && req.Answered() {
			delete(sc.waiting, i)
		}
		switch queue := sc.parked[i]; {
		case len(queue) > 0:
			ready = append(ready, runlog.Choice{Actor: i, Name: queue[0].req.Name, Args: len(queue[0].req.Args), Keys: queue[0].keys})
		case a == nil && (sc.Schedule.Absent == nil || !sc.Schedule.Absent[i]):
			ready = append(ready, runlog.Choice{Actor: i})
		case a == nil || a.ended():
		case sc.waiting[i] != nil:
			waiting = i
		case sc.listening[i] || quiet && sc.subscribes(i):
			waiting, sc.listening[i] = i, true
		default:
			away = i
		}
	}
	return ready, away, waiting, sc.stray
}

func (sc *scheduler) subscribes(actor int) bool {
	return slices.ContainsFunc(
		sc.node.Tap.Conns(),
		func(c tap.Status) bool { return c.Conn.Port.Owner == actor+1 && c.Subscribed && !c.Gone },
	)
}

func (sc *scheduler) waitsIn(actor int) string {
	if req := sc.waiting[actor]; req != nil {
		return req.Name
	}
	return "a subscription"
}
