package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Op is the code under test.
type Op = func(ctx context.Context, rdb *redis.Client) (any, error)

// Plan is what happens to an operation while it runs.
type Plan struct {
	Faults []inject.Fault
	// Before is called ahead of each request that a fault could be aimed at.
	Before func(*Point)
	// Narrow leaves the keys that nothing named or changed out of the evidence.
	Narrow bool
}

// run gathers what happens between two reads of the state.
type run struct {
	s     *Session
	plan  Plan
	start time.Time
	ev    *probe.Evidence

	ctx      context.Context // ends when the watchdog stops the operation
	stop     func()
	grace    atomic.Int64 // time that faults have added to the watchdog's
	schedule *schedule
	// busyReplies counts the BUSY errors that drain has caused.
	busyReplies atomic.Int32
	abandoned   *baseClient // of an operation that the watchdog stopped

	// These are guarded by the session's turn.
	faults     []*armed
	undo       [][]string
	serverLost bool
	conns      map[*tap.Conn]*connTrack
	requests   int              // that faults can be aimed at
	evalSHAs   map[string]*step // the latest by SHA1, whose fallback is the same request
	lines      []executed       // from MONITOR
	seen       int              // how many of lines the mirror has followed
	blocked    []*tap.Request   // blocking requests, which write after MONITOR shows them
	original   probe.State      // each key that has changed, as it was at the start
	outsiders  []string         // keys that another client wrote on a URL server
	first      status           // at the start
	last       status           // at the latest pause
	setup      [][]string       // the session's, at the start
	conditions []condition      // for a replay
	sent       []sent           // likewise, one a step
	client     *tap.Conn        // that sent the last request
	blocks     []*block
	own        []probe.Change // the operation's changes, pause by pause
	yielding   int            // how many calls of drain have given the turn up
	resumed    sync.Cond      // is signalled as each takes it again

	// These are guarded by tap.Mu; steps also by the turn.
	steps    []*step
	suspects map[string][]*step
}

// Run runs one operation from the current state.
func (s *Session) Run(op Op, plan Plan) *probe.Evidence {
	return s.record(plan, nil, func(r *run) {
		result := r.launch(op, 0)
		if r.await(result) {
			r.ev.Result, r.ev.Err = result.value, result.err
		}
	})
}

func (s *Session) record(plan Plan, schedule *schedule, operate func(*run)) *probe.Evidence {
	if !s.running.TryLock() {
		return &probe.Evidence{Doubts: []string{"another operation is running on this fixture: give each parallel test its own, and use explore.Races for a race"}}
	}
	defer s.running.Unlock()
	s.meet()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	r := &run{
		s: s, plan: plan, ctx: ctx, stop: stop, schedule: schedule, ev: &probe.Evidence{ID: rand.Text()[:16]},
		conns: map[*tap.Conn]*connTrack{}, original: probe.State{}, evalSHAs: map[string]*step{},
	}
	r.resumed.L = &s.turn
	if err := r.begin(); err != nil {
		r.doubt("the run could not start: %v", err)
		return r.ev
	}
	var watchdog *time.Timer
	armed := make(chan struct{})
	watchdog = time.AfterFunc(s.config.Timeout, func() {
		<-armed
		if grace := r.grace.Swap(0); grace > 0 {
			watchdog.Reset(time.Duration(grace))
		} else {
			stop()
		}
	})
	close(armed)
	defer watchdog.Stop()
	operate(r)
	r.end()
	r.assemble()
	if s.Observe != nil {
		s.Observe(r.ev)
	}
	return r.ev
}

func (r *run) doubt(format string, args ...any) {
	r.s.tap.Mu.Lock()
	defer r.s.tap.Mu.Unlock()
	r.addDoubt(format, args...)
}

// doubtInTime is for the operation's goroutine, which may outlive the run and must then leave the evidence alone.
func (r *run) doubtInTime(format string, args ...any) {
	r.s.tap.Mu.Lock()
	defer r.s.tap.Mu.Unlock()
	if r.ctx.Err() == nil {
		r.addDoubt(format, args...)
	}
}

func (r *run) addDoubt(format string, args ...any) {
	if doubt := fmt.Sprintf(format, args...); !slices.Contains(r.ev.Doubts, doubt) && len(r.ev.Doubts) < 20 {
		r.ev.Doubts = append(r.ev.Doubts, doubt)
	}
}

func (r *run) begin() error {
	s := r.s
	s.turn.Lock()
	defer s.turn.Unlock()
	switch {
	case s.tenant.Load() != s:
		return ErrClosed
	case s.broken != nil:
		return fmt.Errorf("%w; Seed or Reset starts another", s.broken)
	case !s.ready(false):
		return s.breakDown(errStuck)
	}
	if err := r.arm(); err != nil {
		return err
	}
	s.tap.Mu.Lock()
	tainted := s.tainted
	r.setup = slices.Clone(s.setup)
	for _, c := range s.tap.Conns() {
		r.blocked = append(r.blocked, c.Pending()...)
	}
	s.tap.Mu.Unlock()
	if tainted {
		s.facts = describe(s.node)
	}
	if r.ev.Server = s.facts.server; s.remote != nil {
		r.ev.Prefix = s.config.Prefix
	}
	s.remote.listen(s.config.Prefix)
	for attempt := 1; ; attempt++ {
		if r.first = s.watch(); s.current(r.first) {
			break
		}
		if _, err := s.refresh(s.unwatch(), touched{}); err != nil && (!errors.Is(err, errMoving) || attempt > 2) {
			return s.checked(err)
		}
		// Keys may keep expiring; that is no reason to read again.
		if r.first = s.watch(); s.remote != nil || r.first.writes == s.mirror.writes {
			break
		} else if s.unwatch(); attempt > 2 {
			return s.checked(errMoving)
		}
	}
	s.monitor.take()
	r.start, r.last = time.Now(), r.first
	s.tap.Mu.Lock()
	s.run = r
	s.tap.Mu.Unlock()
	return nil
}

// result is how an operation ended.
type result struct {
	done  chan struct{}
	value any
	err   error
	base  *baseClient
}

func (r *run) launch(op Op, owner int) *result {
	res := &result{done: make(chan struct{})}
	rdb, pool, err := r.s.lend(owner)
	if err == nil && op == nil {
		err = errors.New("the operation is nil")
	}
	if err != nil {
		r.doubt("the run could not start: %v", err)
		close(res.done)
		return res
	}
	res.base = pool
	go func() {
		defer close(res.done)
		returned := false
		defer func() {
			if p := recover(); p != nil {
				r.doubtInTime("the operation panicked: %s, at %s", text.Line(fmt.Sprint(p)), panicSite(debug.Stack()))
			} else if !returned {
				r.doubtInTime("the operation never returned: it called t.FailNow, t.Skip or runtime.Goexit")
			}
		}()
		res.value, res.err = op(r.ctx, rdb)
		returned = true
	}()
	return res
}

// panicSite finds the first file and line of a stack that is below the panic and outside the runtime.
func panicSite(stack []byte) string {
	_, below, _ := strings.Cut(string(stack), "\npanic(")
	for _, line := range strings.Split(below, "\n")[1:] {
		if file, isFile := strings.CutPrefix(line, "\t"); isFile && !strings.Contains(file, "/runtime/") {
			file, _, _ = strings.Cut(file, " +0x")
			return file[strings.LastIndexByte(file, '/')+1:]
		}
	}
	return "an unknown place"
}

// await waits for an operation, and reports false if the watchdog stopped it.
func (r *run) await(res *result) bool {
	select {
	case <-res.done:
		if r.ctx.Err() == nil {
			return true
		}
	case <-r.ctx.Done():
	}
	r.doubt("the watchdog stopped the operation after %v (see fixture.Timeout)", r.s.config.Timeout)
	// The operation may still hold its client. The tap stays, to show whether the server answers.
	if r.abandoned = res.base; res.base != nil {
		_ = res.base.rdb.Close()
	}
	return false
}

func (r *run) end() {
	s := r.s
	r.letClientsFinish()
	s.turn.Lock()
	defer s.turn.Unlock()
	s.tap.CloseIf(func(c *tap.Conn) bool { // a debugger can hold the whole server
		return c.Debugging && r.conns[c] != nil
	})
	for r.drain(); r.yielding > 0; r.drain() {
		r.resumed.Wait()
	}
	if err := r.pause(r.likelyWritten()); err != nil {
		r.doubt("the state after the operation is unknown: %v%s", err, r.lastWords())
	} else {
		r.ev.After = probe.State{}
	}
	if s.broken == nil {
		if err := r.disarm(); err != nil {
			r.doubt("a fault could not be undone: %v", s.breakDown(err))
		}
	}
	r.findScripts()
	r.collect()
	r.abandoned.close()
	s.tap.Mu.Lock()
	s.run = nil
	s.tap.Mu.Unlock()
	r.cleanPools()
	s.tap.CloseIf(func(c *tap.Conn) bool { return c.Muted() || r.dirt(c) != "" })
}

// cleanPools takes the connections of our own clients out of MULTI and WATCH.
// Closing them would not do, since on Windows go-redis hands a closed connection out again.
func (r *run) cleanPools() {
	for c := range r.conns {
		r.s.tap.Mu.Lock()
		dirt := r.dirt(c)
		r.s.tap.Mu.Unlock()
		if dirt == "" || r.s.poolAt(c.Port) == nil {
			continue
		}
		if dirt == "MULTI" {
			c.Send(c.Hidden("DISCARD"))
		} else {
			c.Send(c.Hidden("UNWATCH"))
		}
		r.s.quiesce(time.Second)
	}
}

// lastWords names a request that explains why the server stopped.
func (r *run) lastWords() string {
	for _, st := range slices.Backward(r.steps) {
		if command.Reconfigures(st.req.Name, st.req.Args) {
			return "; the operation sent " + text.Command(st.req.Args[:min(2, len(st.req.Args))])
		}
	}
	return ""
}

// letClientsFinish gives the tap time to see what a client wrote or closed
// just before the operation returned. go-redis leaves nothing unread, so the
// fixture's own client waits only when a connection looks dirty.
func (r *run) letClientsFinish() {
	s := r.s
	s.clients.Lock()
	foreign := false
	for _, port := range s.ports {
		foreign = foreign || port.Used()
	}
	s.clients.Unlock()
	if foreign {
		time.Sleep(time.Millisecond)
	}
	s.tap.Mu.Lock()
	dirty := slices.DeleteFunc(s.tap.Conns(), func(c *tap.Conn) bool { return r.dirt(c) == "" })
	s.tap.Mu.Unlock()
	if len(dirty) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	defer cancel()
	for _, c := range dirty {
		select {
		case <-c.Closed():
		case <-ctx.Done():
		}
	}
}

// dirt says what this run left open on a connection. The caller holds tap.Mu.
func (r *run) dirt(c *tap.Conn) string {
	switch {
	case c.Gone() || c.Muted():
	case c.Multi != nil && r.stepOf(c.Multi) != nil:
		return "MULTI"
	case len(c.Watches) > 0 && r.stepOf(c.Watches[0]) != nil:
		return text.Command(c.Watches[0].Args)
	}
	return ""
}
