package explore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// This file finds the states that a service's operations can reach.

// state is where a history leads.
type state struct {
	history []event
	changes probe.State // from the fixture's state
	// authors holds, for each changed key, the operations that have changed it since it was last absent.
	authors map[string]string
	later   time.Duration // by the fixture's clock, if it has one
	unruled bool          // a rule broke on the way here, and that is accepted
	taken   time.Time
	marks   []string // the calls of Step on the way, which stand for what changed outside Redis
	novel   bool     // its last operation took a path that none had before
	calls   []call   // each operation, from here
}

// event is an operation, or with none a time that passes.
type event struct {
	name string
	op   fixture.Op
	wait time.Duration
}

// call is what an operation does from a state, with no fault.
type call struct {
	name     string
	evidence *probe.Evidence
	broken   string // how a rule broke
	accepted bool   // that it did
	path     string // its commands and their keys
	moves    int
	// These hold keys by their plain names. The empty name stands for all.
	uses, writes map[string]bool
	reach        map[string]bool // all that the operation uses, from any state
}

// mostStates bounds those of one depth.
const mostStates = 400

// reach lists the distinct states, those with shorter histories first.
func (s *historySearch) reach(l *lab) (all []*state, err error) {
	seen, reaches := map[string]bool{}, map[string]map[string]bool{}
	for name := range s.ops {
		reaches[name] = map[string]bool{}
	}
	level := []*state{{changes: probe.State{}, taken: time.Now()}}
	for depth := 0; depth <= s.depth && len(level) > 0; depth++ {
		if level, err = s.distinct(l, level, seen); err != nil {
			return nil, err
		}
		var next []*state
		for _, st := range level {
			for _, name := range sortedKeys(s.ops) {
				after, err := s.follow(l.at(st), st, name, reaches[name])
				if err != nil {
					return nil, fmt.Errorf("%s: %w", st.story([]string{name}), err)
				} else if after != nil {
					next = append(next, after)
				}
			}
		}
		all, level = append(all, level...), next
	}
	for _, name := range sortedKeys(s.ops) {
		if !slices.ContainsFunc(all, func(st *state) bool {
			return slices.ContainsFunc(st.calls, func(c call) bool { return c.name == name })
		}) {
			return nil, fmt.Errorf("operation %q sends no request: it must use the client that it is given, or one at the fixture's address", name)
		}
	}
	return all, nil
}

// distinct keeps the states that are new, and adds those that time leads to from them.
func (s *historySearch) distinct(l *lab, level []*state, seen map[string]bool) (kept []*state, _ error) {
	keep := func(st *state) bool {
		id := st.describe(func(string) bool { return true }) + strings.Join(st.marks, "\x00")
		if seen[id] {
			return false
		}
		seen[id], kept = true, append(kept, st)
		return true
	}
	for _, st := range slices.DeleteFunc(level, func(st *state) bool { return !keep(st) }) {
		for _, d := range s.waits(st, l.checkpoint) {
			there := l.at(st)
			if err := errors.Join(there.prepare(nil), there.Advance(d)); err != nil {
				return nil, err
			}
			later := st.then(event{name: "wait-" + shortDuration(d), wait: d}, there)
			later.novel = st.novel
			keep(later)
		}
	}
	if len(kept) > mostStates {
		s.bounds = append(s.bounds, fmt.Sprintf("%d of the %d states of one depth, those that reached new calls first", mostStates, len(kept)))
		novel := slices.DeleteFunc(slices.Clone(kept), func(st *state) bool { return !st.novel })
		kept = append(novel, slices.DeleteFunc(kept, func(st *state) bool { return st.novel })...)[:mostStates]
	}
	return kept, nil
}

// waits lists the times after which a state may be another: its first TTL has ended, or all that can has run out.
func (s *historySearch) waits(st *state, start probe.State) (all []time.Duration) {
	var ttls []time.Duration
	ages, now := false, maps.Clone(start)
	maps.Copy(now, st.changes)
	for _, value := range now {
		if ages = ages || len(keyspace.Of(value).Content().Delivered) > 0; value.TTL() > 0 {
			ttls = append(ttls, (value.TTL() + time.Second - 1).Truncate(time.Second))
		}
	}
	if len(ttls) > 0 {
		all = append(all, slices.Min(ttls), slices.Max(ttls))
	}
	if ages {
		all = append(all, slices.Max(append(ttls, 24*time.Hour)))
	}
	return slices.Compact(all)
}

func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// follow runs an operation from a state, and gives the state that it leads to, if that is one to go on from.
func (s *historySearch) follow(l *lab, st *state, name string, reach map[string]bool) (*state, error) {
	if err := errors.Join(s.tick(), l.prepare(nil)); err != nil {
		return nil, err
	}
	run, o, err := l.play(runner.Scenario{Ops: []runner.Op{s.ops[name]}})
	ev := run.Evidence
	if err != nil || o != nil && isSilent(run) {
		return nil, err
	} else if len(ev.Doubts) > 0 {
		return nil, errors.New(strings.Join(ev.Doubts, "; "))
	}
	s.healthy = cmp.Or(s.healthy, ev)
	s.labs[0].ownClient = s.labs[0].ownClient || l.ownClient
	c := newCall(name, o, run.Log.Table.Keys)
	maps.Copy(reach, c.uses)
	s.coverage.Cover(ev, plainName)
	after := st.then(event{name: name, op: s.ops[name]}, l)
	for _, mark := range ev.Marks {
		after.marks = append(after.marks, plainName(mark.Label))
	}
	slices.Sort(after.marks)
	after.novel = s.firstOf("path " + name + c.path)
	if l.hasRules() {
		if _, err := l.settle(o); err != nil {
			return nil, err
		}
		c.broken = l.brokenBy(o)
	}
	if c.reach = reach; c.broken != "" {
		c.evidence = ev
		c.accepted = waive(s.accepted, c.finding(l).ID, st.name()+"/"+text.Slug(name)+"/"+oracle.NoFault) != nil
		after.unruled = true
	}
	if st.calls = append(st.calls, c); c.broken != "" && !c.accepted {
		return nil, nil // the test fails already, and what follows may come from that
	}
	return after, nil
}

func plainName(key string) string { return outcome.Plain(key, "*") }

func newCall(name string, o *outcome.Outcome, keysOf func(name string, args []string) ([]string, bool)) call {
	c := call{name: name, uses: map[string]bool{}, writes: map[string]bool{}, moves: len(o.Evidence.Marks)}
	if c.moves > 0 {
		c.uses[""], c.writes[""] = true, true
	}
	for i, u := range o.Uses {
		if i == 0 || u.Step != o.Uses[i-1].Step {
			c.moves++
		}
		keys := u.Keys
		if _, complete := keysOf(u.Name, u.Args); !complete || len(keys) == 0 && u.Write {
			keys = []string{""}
		}
		c.path += " " + u.Name
		for _, key := range keys {
			key = plainName(key)
			c.path, c.uses[key], c.writes[key] = c.path+" "+key, true, c.writes[key] || u.Write
		}
	}
	maps.DeleteFunc(c.writes, func(_ string, writes bool) bool { return !writes })
	return c
}

// canRace reports whether one of two calls can come between the other's requests, and make a difference there.
func (c call) canRace(other call) bool {
	disturbs := func(a, b call) bool {
		return len(a.writes) > 0 && (a.writes[""] || b.uses[""]) ||
			slices.ContainsFunc(slices.Collect(maps.Keys(a.writes)), func(key string) bool { return b.uses[key] })
	}
	return max(c.moves, other.moves) > 1 && (disturbs(c, other) || disturbs(other, c))
}

func (c call) finding(l *lab) found {
	f := newFound(oracle.BreaksRule(c.broken), "nothing goes wrong", c.evidence, l.checkpoint)
	f.leaf = oracle.NoFault
	return f
}

// then is the state that a lab is in, one event after this one.
func (st *state) then(e event, l *lab) *state {
	next := &state{
		history: append(slices.Clip(st.history), e), changes: probe.State{}, authors: map[string]string{},
		unruled: st.unruled, taken: time.Now(), marks: slices.Clone(st.marks),
	}
	if next.later = st.later; l.HasClock() {
		next.later += e.wait
	}
	for key, value := range l.Drift() {
		if start := l.origin[key]; value.Equal(start) && len(keyspace.Of(value).Content().Delivered) == 0 {
			continue
		}
		if was := keyspace.Of(st.changes[key]); value.Exists() && e.op != nil && !was.SameContent(keyspace.Of(value)) {
			next.authors[key] = st.authors[key] + "\x00" + e.name
		} else if value.Exists() {
			next.authors[key] = st.authors[key]
		}
		// A TTL that was given a moment ago is whole again in each run.
		next.changes[key] = keyspace.As[probe.Value](keyspace.Of(value).Declared().MapExpiries(func(e keyspace.Expiry, _ string, _ bool) keyspace.Expiry {
			if whole := e.TTL.Round(time.Second); whole > e.TTL {
				e.TTL = whole
			}
			return e
		}))
	}
	return next
}

// describe gives some of a state's changes as a text that is the same in every run. Tokens and
// times cannot be compared, so a key that may hold any is also known by the operations that wrote it.
func (st *state) describe(wanted func(key string) bool) string {
	all := []string{st.later.String()}
	for key, value := range st.changes {
		if !wanted(key) {
			continue
		}
		var idle []string
		for _, at := range keyspace.Of(value).Content().Delivered {
			millis, _ := strconv.ParseInt(at, 10, 64)
			idle = append(idle, st.taken.Sub(time.UnixMilli(millis)).Round(10*time.Second).String())
		}
		slices.Sort(idle)
		line := fmt.Sprintf("%q %s %v %s", plainName(key), outcome.Describe(value), value.TTL().Round(time.Second), idle)
		if plainName(key) != key || !outcome.IsPlain(value) {
			line += st.authors[key]
		}
		all = append(all, line)
	}
	slices.Sort(all)
	return strings.Join(all, "\n")
}

func (st *state) names() (names []string) {
	for _, e := range st.history {
		names = append(names, e.name)
	}
	return names
}

// name is that of the state's subtest.
func (st *state) name() string {
	if len(st.history) == 0 {
		return "start"
	}
	return "after-" + text.Join(st.names(), "+", text.Slug)
}

// story says in words which operations are under test, and after what.
func (st *state) story(ops []string) string {
	story := text.Line(ops[0]) + " runs"
	if len(ops) > 1 {
		story = text.Line(ops[0]) + " races with " + text.Line(ops[1])
	}
	if len(st.history) == 0 {
		return story + " first"
	}
	return story + " after " + text.Join(st.names(), ", ", text.Line)
}

// at gives a lab on the same server whose runs start from a state.
func (l *lab) at(st *state) *lab {
	c := *l.config
	there := &lab{
		config: &c, Harness: l.Harness, origin: l.checkpoint, checkpoint: l.checkpoint, perishable: maps.Clone(l.perishable),
		large: l.large, bases: map[outcome.Store]outcome.Basis{}, faulted: true,
	}
	if st.unruled {
		there.dropRules()
	}
	if len(l.setup) > 0 {
		for _, e := range st.history {
			c.setup = append(slices.Clip(c.setup), e.replay(l))
		}
		return there
	}
	there.checkpoint, there.later = maps.Clone(l.checkpoint), st.later
	for key, value := range st.changes {
		value = keyspace.As[probe.Value](keyspace.Of(value).Delivering(time.Since(st.taken)))
		if there.checkpoint[key], there.perishable[key] = value, value; !value.Exists() {
			delete(there.checkpoint, key)
		}
	}
	return there
}

func (l *lab) dropRules() { l.invariants, l.checks = nil, nil }

// replay is the event as an operation of Setup.
func (e event) replay(l *lab) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		if e.op == nil {
			return nil, l.Advance(e.wait)
		}
		_, _ = e.op(ctx, rdb) // a refusal is a normal step
		return nil, nil
	}
}
