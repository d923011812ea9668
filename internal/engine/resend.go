package engine

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	outcome "github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/probe"
)

// retried matches the errors on which go-redis sends a request, or its whole pipeline, again.
var retried = regexp.MustCompile(`^-(LOADING|READONLY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|NOREPLICAS|ERR max number of clients) `)

// shape is a request without the values that an application's retry may compute anew.
func (st *step) shape() string {
	if st.block == nil {
		return strings.Join(append([]string{strings.Replace(st.req.Name, "SHA", "", 1), st.script}, st.keys...), "\x00")
	}
	var shapes []string
	for _, queued := range st.block {
		shapes = append(shapes, queued.shape())
	}
	return strings.Join(shapes, "\x01")
}

// sameArgs compares two requests of one shape.
func (st *step) sameArgs(other *step) bool {
	from := min(1, len(st.req.Args))
	if st.script != "" {
		from = 2
	}
	return slices.Equal(st.req.Args[from:], other.req.Args[from:]) && slices.EqualFunc(st.block, other.block, (*step).sameArgs)
}

// suspectOf notes a request that its client has reason to send again. The caller holds tap.Mu.
func (r *run) suspectOf(st *step) {
	reply := st.req.Reply
	if !st.req.Blocks {
		st.pipeline.took = max(st.pipeline.took, time.Since(st.req.SentAt))
	}
	switch {
	case isNoScript(reply) && !st.req.Lost && st.first == nil && !r.s.scripts[st.script].cached:
		st.suspect = true // it never ran, so what follows is no resend of it
		r.suspectPipeline(st, false)
	case st.req.Lost, st.pipeline.doomed == st.head, reply.IsError() && retried.MatchString(string(reply)):
		r.suspectPipeline(st, st.req.Lost)
	case st.script != "" && reply.IsError(), st.block != nil && !reply.IsError() && len(reply.Errors()) > 0:
		r.addSuspect(st)
	}
}

func (r *run) addSuspect(st *step) (added bool) {
	if st.suspect || st.handshake || st.inMulti {
		return false
	}
	if r.suspects == nil {
		r.suspects = map[string][]*step{}
	}
	shape := st.shape()
	st.suspect, r.suspects[shape] = true, append(r.suspects[shape], st)
	return true
}

// earlier returns the request that st sends again, if any. After a lost reply
// the same shape is enough; after an error it takes the same arguments.
func (r *run) earlier(st *step) *step {
	r.s.tap.Mu.Lock()
	defer r.s.tap.Mu.Unlock()
	if len(r.suspects) == 0 || st.handshake || st.inMulti {
		return nil
	}
	shape := st.shape()
	queue := r.suspects[shape]
	i := slices.IndexFunc(queue, func(suspect *step) bool {
		return (suspect.follows == nil || suspect.follows.resent) && st.sameArgs(suspect)
	})
	if i < 0 {
		i = slices.IndexFunc(queue, func(suspect *step) bool { return suspect.req.Lost })
	}
	if i < 0 {
		return nil
	}
	found := queue[i]
	found.resent = true
	if i == 0 {
		r.suspects[shape] = queue[1:]
	} else {
		r.suspects[shape] = slices.Delete(queue, i, i+1)
	}
	return found
}

// resends is a run of resent writes, judged together: a pipeline that deletes
// a key and builds it again is idempotent, though each of its commands is not.
type resends struct {
	steps   []*step
	earlier map[string]bool // the keys that the operation had changed before them
	wrote   bool            // it had changed any, or may have changed one and changed it back
	lines   int
	own     int // how many changes of its own the run had seen before them
	lost    bool
}

func (w *wire) noteResend(st *step) {
	r := w.r
	if st.write && len(r.conns) > 1 && len(w.held) == 0 && r.overtakes(st) {
		r.drain()
	}
	previous := r.earlier(st)
	if previous == nil && len(r.conns) > 1 {
		previous = r.slowTwin(st)
		st.presumed = previous != nil
	}
	if previous != nil {
		st.previous, st.first = previous, cmp.Or(previous.first, previous)
	}
	switch {
	case !st.write || st.inMulti:
		return
	case previous == nil:
		w.closeResends()
		return
	case w.resends == nil:
		w.flush()
		w.resends = &resends{}
		_ = r.between(func() error { // between has noted the doubt
			w.resends.earlier = r.ownChanges()
			w.resends.wrote = len(w.resends.earlier) > 0 || r.wroteAKeyTwice()
			return nil
		})
		w.resends.lines, w.resends.own = len(r.lines), len(r.own)
		// A real client waits before it sends again, and a script may read the clock.
		if strings.Contains(strings.ToUpper(r.s.scriptSource(st.script)), "TIME") {
			time.Sleep(2 * time.Millisecond)
		}
	}
	r.s.tap.Mu.Lock()
	w.resends.lost = w.resends.lost || previous.pipeline.lost || st.presumed
	r.s.tap.Mu.Unlock()
	w.resends.steps = append(w.resends.steps, st)
}

// ownChanges lists the keys that the operation has changed so far, even if a
// rival has changed them since. The mirror is current.
func (r *run) ownChanges() map[string]bool {
	own, last := map[string]bool{}, maps.Clone(r.original)
	note := func(name string, now probe.Value) {
		if !last[name].Equal(now) {
			own[name] = true
		}
	}
	for _, intervention := range r.ev.Interventions {
		for _, c := range intervention.Changes {
			note(c.Key, c.Before)
			last[c.Key] = c.After
		}
	}
	for name := range last {
		note(name, r.s.mirror.values[name])
	}
	return own
}

// wroteAKeyTwice reports whether writes may have cancelled out, as INCR and DECR do.
func (r *run) wroteAKeyTwice() bool {
	seen := map[string]bool{}
	again := func(keys []string) bool {
		found := slices.ContainsFunc(keys, func(key string) bool { return seen[key] })
		for _, key := range keys {
			seen[key] = true
		}
		return found
	}
	if r.s.remote != nil {
		return slices.ContainsFunc(r.steps, func(st *step) bool { return st.write && !st.inMulti && again(st.keys) })
	}
	return slices.ContainsFunc(r.lines, func(line executed) bool {
		keys, _ := r.s.names(line.db, line.name, line.args)
		return r.s.tap.Table.Spec(line.name, line.args).Write && again(keys)
	})
}

// closeResends runs the resent writes, and marks them if they applied again.
func (w *wire) closeResends() {
	r, group := w.r, w.resends
	if group == nil {
		return
	}
	w.resends = nil
	w.flush()
	if last := group.steps[len(group.steps)-1].req; last.Blocks { // it may answer at once
		select {
		case <-last.Done:
		case <-time.After(20 * time.Millisecond):
		}
	}
	_ = r.between(func() error {
		again := map[string]bool{}
		readsTTL := slices.ContainsFunc(r.lines[group.lines:], func(line executed) bool { return command.ReadsTTL(line.name) })
		for _, c := range r.own[group.own:] {
			before, after := keyspace.Value(c.Before), keyspace.Value(c.After)
			switch {
			case !group.earlier[c.Key] && (!group.lost || !group.wrote): // after an error, a retry may well be the first to write
			case before.Opaque() && after.Opaque() && !before.SameContent(after):
				r.doubt("a request was sent again and changed the DUMP of key %s, a %s, which does not tell whether its data changed",
					keyspace.Label(c.Key), c.After.Type())
			case !before.SameContent(after), readsTTL && keyspace.Extended(before, after, time.Since(r.start)):
				again[c.Key] = true
			}
		}
		published := slices.ContainsFunc(r.lines[group.lines:], func(line executed) bool { return command.IsPublish(line.name) })
		marked := false
		for _, st := range group.steps {
			if answered(st.req) && outcome.Idle(st.req.Name, st.req.Reply) {
				continue
			}
			st.repeated = slices.ContainsFunc(st.keys, func(key string) bool { return again[key] }) || st.publishes(published)
			marked = marked || st.repeated
		}
		if !marked && len(again) > 0 { // through keys that it does not name
			group.steps[max(slices.IndexFunc(group.steps, func(st *step) bool { return st.script != "" }), 0)].repeated = true
		}
		return nil
	})
}

// publishes reports whether the step sends a message, given whether any script did.
func (st *step) publishes(scriptsDid bool) bool {
	return command.IsPublish(st.req.Name) || st.script != "" && scriptsDid ||
		slices.ContainsFunc(st.block, func(queued *step) bool { return queued.publishes(scriptsDid) })
}
