package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/clients"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/mirror"
	"github.com/redisatom/redisatom/internal/resend"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Op is the code under test.
type Op = func(ctx context.Context, rdb *redis.Client) (any, error)

// Scenario is what happens in one run, from the current state.
type Scenario struct {
	// Ops holds one operation, or with a Schedule several.
	Ops      []Op
	Schedule *Schedule
	Faults   []inject.Fault
	// Narrow leaves the keys that nothing named or changed out of the states.
	Narrow bool
	// Pace is a wait before each request, and in a race before each start, so that clock readings differ.
	Pace time.Duration
	// Swap holds the texts that run in place of scripts and libraries, by the SHA1 of each.
	Swap map[string]string
}

// run gathers what happens between two reads of the state.
type run struct {
	*Runner
	Scenario
	log *runlog.Log

	ctx       context.Context // ends when the watchdog stops the operation
	stop      func()
	grace     atomic.Int64 // time that faults have added to the watchdog's
	busy      atomic.Int32 // how many BUSY errors drain has caused
	resends   resend.Tracker
	scheduler *scheduler
	actors    []atomic.Pointer[actor] // by operation, once started
	abandoned *clients.Pool           // of an operation that the watchdog stopped

	// These are guarded by the turn.
	faults      faults
	blocked     []*tap.Request // blocking requests, which write after MONITOR shows them
	original    probe.State    // each key that has changed, as it was at the start
	own         []probe.Change // the operation's changes, pause by pause
	first, last mirror.Status  // at the start, and at the latest pause
	yielding    int            // how many goroutines have given the turn up, and will want it back
	resumed     sync.Cond      // is signalled as each takes it again

	// mu guards the log's doubts, and with the turn steps. The tap may hold its own lock when it takes it.
	mu    sync.Mutex
	steps []*step
}

// step is a request of a run.
type step struct {
	*resend.Request
	forbidden bool
	debugged  bool
	changed   bool     // it is a resend, around which a value changed
	losses    []*armed // the faults that wait for its reply
}

// Run runs a scenario. What goes wrong in it is in the log; the error only says
// why a schedule could not be followed to its end.
func (s *Runner) Run(scenario Scenario) (_ *runlog.Log, err error) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	r := &run{Runner: s, Scenario: scenario, ctx: ctx, stop: stop, original: probe.State{}}
	r.log, r.resumed.L = &runlog.Log{Results: make([]runlog.Result, len(scenario.Ops))}, &s.turn
	r.actors = make([]atomic.Pointer[actor], len(scenario.Ops))
	if !s.running.TryLock() {
		r.doubt("another operation is running on this fixture: give each parallel test its own, and use explore.Races for a race")
		return r.log, nil
	}
	defer s.running.Unlock()
	s.meet()
	if scenario.Schedule != nil {
		r.scheduler = newScheduler(r)
	}
	if err := r.begin(); err != nil {
		r.doubtQuoting("the run could not start: ", err.Error())
		return r.log, nil
	}
	defer r.watch().Stop()
	defer s.background.watch(r)()
	if r.scheduler != nil {
		err = r.scheduler.play()
	} else if a := r.launch(0); r.await(a) {
		r.log.Results[0] = a.result()
	}
	r.end()
	return r.log, err
}

// watch starts the watchdog.
func (r *run) watch() (watchdog *time.Timer) {
	started := make(chan struct{})
	defer close(started)
	var timer *time.Timer
	timer = time.AfterFunc(r.config.Timeout, func() {
		<-started
		if grace := r.grace.Swap(0); grace > 0 {
			timer.Reset(time.Duration(grace))
		} else {
			r.stop()
		}
	})
	return timer
}

func (r *run) doubt(format string, args ...any) { r.doubtQuoting(fmt.Sprintf(format, args...), "") }

func (r *run) doubtQuoting(ours, quoted string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.Doubts = append(r.log.Doubts, runlog.Doubt{Text: ours, Quoted: quoted})
}

func (r *run) begin() (err error) {
	r.turn.Lock()
	defer r.turn.Unlock()
	n := r.node
	switch {
	case r.closed:
		return clients.ErrClosed
	case n.Err() != nil:
		return stopped(n.Err())
	case n.Ready(r.config.Timeout, false) != nil:
		return n.Err()
	}
	if err := r.arm(); err != nil {
		return err
	}
	if err := r.topology.BeginRun(); err != nil {
		return n.Break(err)
	}
	for _, c := range n.Tap.Conns() {
		for _, req := range c.Pending {
			r.blocked, r.log.Waiting = append(r.blocked, req), append(r.log.Waiting, req.Args)
		}
	}
	if n.Setup.Reconfigured() {
		n.Describe()
	}
	r.resends.Table = n.Tap.Table
	r.log.Server, r.log.Features, r.log.Table, r.log.Home = n.Facts.Server, n.Facts.Features, n.Tap.Table, n.Keys.Home
	if r.log.Server.Clock = r.HasClock(); r.HasClock() {
		r.log.Clock = r.Now()
	}
	r.log.Server.Replica, r.log.Server.Sentinel = r.config.Replica, r.config.Sentinel != ""
	r.log.Prefix, r.log.Setup, r.log.Secrets = n.Keys.Prefix, n.Setup.Settings(), n.Secrets()
	n.Outsiders().Listen()
	if r.first, err = n.Keys.Watch(); err != nil {
		return n.Checked(err)
	}
	r.last, r.log.Start = r.first, time.Now()
	r.run.Store(r)
	return nil
}

func (r *run) end() {
	r.log.End = time.Now()
	r.letClientsFinish()
	r.turn.Lock()
	defer r.turn.Unlock()
	r.land()
	r.node.Tap.CloseIf(func(c tap.Status) bool { // a debugger can hold the whole server
		return c.Debugging && r.resends.Number(c.Conn) > 0
	})
	for r.drain(); r.yielding > 0; r.drain() {
		r.resumed.Wait()
	}
	r.failOverAtEnd()
	err := r.pause(r.likelyWritten())
	if err != nil {
		r.doubt("the state after the operation is unknown: %v%s", err, r.lastWords())
	}
	if err := r.disarm(); err != nil {
		r.doubt("a fault could not be undone: %v", r.node.Break(err))
	}
	r.collect(err == nil)
	r.abandoned.Close()
	r.run.Store(nil)
	r.cleanConnections()
}

// likelyWritten lists the first keys that the run's writes named.
func (r *run) likelyWritten() (keys []string) {
	for _, st := range r.steps {
		if st.Write && len(keys) < 100 {
			keys = append(keys, st.Keys...)
		}
	}
	return keys
}

// lastWords names a request that explains why the server stopped.
func (r *run) lastWords() string {
	for _, st := range slices.Backward(r.steps) {
		if command.Reconfigures(st.Name, st.Args) {
			return "; the operation sent " + text.Command(st.Args[:min(2, len(st.Args))])
		}
	}
	return ""
}

// stepOf finds a request among this run's.
func (r *run) stepOf(req *tap.Request) *step {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := req.Index - 1; i >= 0 && i < len(r.steps) && r.steps[i].Request.Request == req {
		return r.steps[i]
	}
	return nil
}

var errNoReply = errors.New("a request got no reply in time")
