package runner

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/probe"
)

// resentWrites is writes that are sent again in a row. They are measured together: a pipeline
// that deletes a key and builds it again is idempotent, though each of its commands is not.
type resentWrites struct {
	steps     []*step
	afterLoss bool
	earlier   map[string]bool // the keys that the operation had changed before them
	wrote     bool            // it had changed any, or may have changed one and changed it back
	// How many commands and changes of its own the run had seen before them.
	commands, changes int
}

// noteResend reads the state before the first of some resent writes.
func (w *wire) noteResend(st *step) {
	if st.Write && len(w.held) == 0 && w.resends.Overtakes(st.Request) {
		w.drain()
	}
	again, afterLoss := w.resends.Send(st.Request)
	switch {
	case !st.Write || st.InMulti:
		return
	case !again:
		w.measureResends()
		return
	case w.resent == nil:
		w.flush()
		group := &resentWrites{}
		_ = w.between(func() error { // between has noted the doubt
			group.earlier = w.ownChanges()
			group.wrote = len(group.earlier) > 0 || w.wroteAKeyTwice()
			return nil
		})
		group.commands, group.changes, w.resent = len(w.node.Keys.Commands()), len(w.own), group
		if st.Script != "" { // a real client waits before it sends again, and a script may read the clock
			if source, _ := w.node.Setup.Script(st.Script); strings.Contains(strings.ToUpper(source), "TIME") {
				time.Sleep(2 * time.Millisecond)
			}
		}
	}
	w.resent.afterLoss = w.resent.afterLoss || afterLoss
	w.resent.steps = append(w.resent.steps, st)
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
	for _, intervention := range r.log.Interventions {
		for _, c := range intervention.Changes {
			note(c.Key, c.Before)
			last[c.Key] = c.After
		}
	}
	for name := range last {
		note(name, r.node.Keys.Get(name))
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
	if r.shared {
		return slices.ContainsFunc(r.steps, func(st *step) bool { return st.Write && !st.InMulti && again(st.Keys) })
	}
	return slices.ContainsFunc(r.node.Keys.Commands(), func(c runlog.Command) bool {
		return r.log.Table.Spec(c.Name, c.Args).Write && again(r.log.Keys(c.DB, c.Name, c.Args))
	})
}

// measureResends runs the resent writes, and marks those that changed something.
func (w *wire) measureResends() {
	group := w.resent
	if group == nil {
		return
	}
	w.resent = nil
	w.flush()
	if last := group.steps[len(group.steps)-1]; last.Blocks { // it may answer at once
		select {
		case <-last.Done:
		case <-time.After(20 * time.Millisecond):
		}
	}
	_ = w.between(func() error { // as above
		commands := w.node.Keys.Commands()[group.commands:]
		again := w.changedAgain(group, commands)
		published := slices.ContainsFunc(commands, func(c runlog.Command) bool { return command.IsPublish(c.Name) })
		marked := false
		for _, st := range group.steps {
			if !st.Answered() || !command.Idle(st.Name, st.Args, st.Reply) {
				st.changed = slices.ContainsFunc(st.Keys, func(key string) bool { return again[key] }) || publishes(st, published)
				marked = marked || st.changed
			}
		}
		if !marked && len(again) > 0 { // through keys that it does not name
			group.steps[max(slices.IndexFunc(group.steps, func(st *step) bool { return st.Script != "" }), 0)].changed = true
		}
		return nil
	})
}

// changedAgain lists the keys that the resent writes changed, after their first run had had its effect.
func (r *run) changedAgain(group *resentWrites, commands []runlog.Command) map[string]bool {
	again := map[string]bool{}
	readsTTL := slices.ContainsFunc(commands, func(c runlog.Command) bool { return command.Has(c.Name, command.ReadsTTL) })
	for _, c := range r.own[group.changes:] {
		before, after := keyspace.Of(c.Before), keyspace.Of(c.After)
		switch {
		case !group.earlier[c.Key] && (!group.afterLoss || !group.wrote): // after an error, a retry may well be the first to write
		case before.Opaque() && after.Opaque() && !before.SameContent(after):
			r.doubt("a request was sent again and changed the DUMP of key %s, a %s, which does not tell whether its data changed",
				keyspace.Label(c.Key), c.After.Type())
		case !before.SameContent(after), readsTTL && keyspace.Extended(before, after, time.Since(r.log.Start)):
			again[c.Key] = true
		}
	}
	return again
}

// publishes reports whether a step sends a message, given whether any script did.
func publishes(st *step, scriptsDid bool) bool {
	for _, req := range append(slices.Clip(st.Block), st.Request) {
		if command.IsPublish(req.Name) || req.Script != "" && scriptsDid {
			return true
		}
	}
	return false
}
