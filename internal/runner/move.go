package runner

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resend"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// grant lets an actor's parked request run, and adds to the move what it touched.
func (sc *scheduler) grant(move *runlog.Move) error {
	sc.queue.Lock()
	p := sc.parked[move.Actor][0]
	sc.log.Crowded = sc.log.Crowded || len(sc.parked[move.Actor]) > 1
	sc.parked[move.Actor] = sc.parked[move.Actor][1:]
	sc.queue.Unlock()
	sc.resume(move.Actor)
	if p.req == nil {
		close(p.granted)
		<-p.sent
		move.Reads, move.Writes = append(move.Reads, runlog.Outside), append(move.Writes, runlog.Outside)
		return nil
	}
	if sc.log.Table.Blocks(p.req.Name, p.req.Args) { // its reply may come while another operation runs
		p.req.Conn.Pause(true)
		defer func() {
			if !p.req.Blocks {
				p.req.Conn.Pause(false)
			}
		}()
	}
	sc.turn.Lock()
	from, failovers := len(sc.node.Keys.Commands()), sc.faults.failovers
	sc.turn.Unlock()
	close(p.granted)
	<-p.sent
	sc.awaitReplica(p.req)

	sc.turn.Lock()
	defer sc.turn.Unlock()
	st := sc.stepOf(p.req)
	if st == nil || sc.node.Err() != nil || sc.ctx.Err() != nil {
		return errors.Join(errNoReply, sc.node.Err())
	}
	if move.Failover = sc.faults.failovers > failovers; move.Failover {
		move.Global, sc.writes = true, sc.node.Keys.Writes()
	}
	if p.req.Blocks {
		sc.waiting[move.Actor] = p.req
		go func() { <-p.req.Done; sc.signal() }()
	}
	if err := sc.awaitBlocked(); err != nil {
		return err
	}
	if move.Step = p.req.Index - 1; p.req.Answered() {
		move.Reply = string(p.req.Reply)
	}
	move.Reads = append(move.Reads, p.Keys...)
	if p.req.Name == "EXEC" {
		move.Reads = append(move.Reads, p.watched...)
	}
	if sc.shared {
		sc.assume(move, st)
	} else {
		sc.measure(move, st, from)
	}
	if !move.Changed && runlog.Rounds(sc.log.Moves, move.Choice) > 0 {
		move.Writes = nil // a retry in vain only looks
	}
	for _, req := range sc.waiting { // it may be this move that serves them
		move.Writes = append(move.Writes, sc.log.Keys(database(req), req.Name, req.Args)...)
	}
	if move.Changed {
		sc.awaitPushes()
	}
	move.Reads, move.Writes = sortedSet(move.Reads), sortedSet(move.Writes)
	return sc.node.Checked(nil)
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// measure learns from MONITOR what a move's scripts ran, and from the server's count of writes whether it changed anything.
func (sc *scheduler) measure(move *runlog.Move, st *step, from int) {
	if !st.Sent() {
		return
	}
	var ran []runlog.Command
	calls := st.Write
	for _, req := range append([]*resend.Request{st.Request}, st.Block...) {
		if calls = calls || req.Script != ""; req == st.Request || !st.Reply.IsNil() { // an aborted block runs nothing
			ran = append(ran, runlog.Command{DB: database(req.Request), Name: req.Name, Args: req.Args})
		}
	}
	counted := false
	if calls { // which a plain read is spared
		writes := sc.node.Keys.Writes()
		counted, sc.writes = writes != sc.writes, writes // loading a script or a function counts too
		for _, c := range sc.node.Keys.Commands()[from:] {
			if c.ByScript || c.ByModule {
				ran = append(ran, c)
			}
		}
	}
	for _, c := range ran {
		if wrote := sc.touch(move, c.DB, c.Name, c.Args); wrote {
			move.Changed = move.Changed || counted || command.IsPublish(c.Name)
		}
	}
}

// assume does without MONITOR, and takes the most that a request can have done.
func (sc *scheduler) assume(move *runlog.Move, st *step) {
	for _, req := range append([]*resend.Request{st.Request}, st.Block...) {
		sc.touch(move, sc.log.Home, req.Name, req.Args)
		if req.Script != "" {
			move.Global, move.Writes = true, append(move.Writes, req.Keys...)
		}
	}
	move.Changed = move.Changed || st.Write && (!st.Answered() || !st.Reply.IsNil() && st.Reply != ":0\r\n")
}

// touch adds the keys of a command to a move, and reports whether it is one that writes.
func (sc *scheduler) touch(move *runlog.Move, db int, name string, args []string) (writes bool) {
	names, complete := keyspace.Names(sc.log.Table, db, sc.log.Home, name, args)
	spec := sc.log.Table.Spec(name, args)
	if writes = spec.Write || spec.Foreign; name == "PUBSUB" {
		names = []string{runlog.Channels}
	} else if command.IsPublish(name) || strings.HasSuffix(name, "SUBSCRIBE") {
		names, writes = []string{runlog.Channels}, true
	} else if !complete && !command.IsScript(name) {
		move.Global = true
	}
	if move.Reads = append(move.Reads, names...); writes {
		move.Writes = append(move.Writes, names...)
	}
	return writes
}

// awaitBlocked waits until each blocking request is either answered or really blocked.
func (sc *scheduler) awaitBlocked() error {
	for len(sc.waiting) > 0 && sc.ctx.Err() == nil {
		if sc.shared {
			return errors.New("a URL server does not show whether a request is blocked")
		}
		blocked := slices.DeleteFunc(sc.node.Tap.Conns(), func(c tap.Status) bool { return len(c.Pending) == 0 || !c.Pending[0].Blocks })
		if n := sc.node.Keys.Conn().Do("INFO", "clients").InfoInt("blocked_clients"); n == int64(len(blocked)) || n < 0 {
			break
		}
	}
	return nil
}

func (sc *scheduler) expire(move *runlog.Move) error {
	sc.turn.Lock()
	defer sc.turn.Unlock()
	keys := sc.node.Keys
	cause := "its TTL ends"
	if sc.Schedule.Evict {
		cause = "it is evicted"
	}
	defer sc.awaitPushes()
	return sc.intervene(cause, func() (changes []probe.Change, err error) {
		for _, name := range sortedSet(slices.AppendSeq(slices.Clone(sc.Schedule.Perishable), maps.Keys(keys.Drift()))) {
			if value := keys.Get(name); (value.TTL() > 0 || sc.Schedule.Evict && value.Exists()) && sc.Schedule.Expire(name) {
				move.Writes, move.Changed = []string{name}, true
				changes, err = keys.Expire(name)
				sc.writes = keys.Writes()
				break
			}
		}
		return changes, err
	})
}
