package explore

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// Races runs the operations, each on its own client, under every order of
// their commands that can make a difference. A script or a MULTI block is one
// step; a pipeline is one step a command.
//
// The results and the final state must be those of some serial order, and keep
// any Invariant or Check. An operation that gave up with no effect, as after a
// WATCH abort, counts as not having run.
func Races(t *testing.T, fx *fixture.Fixture, ops []fixture.Op, opts ...Option) {
	t.Helper()
	report, err := explore(t, fx, opts, (&raceSearch{ops: ops}).search)
	conclude(t, "Races", report, err)
}

// FindRaces is Races that returns its findings. The error says why the search
// proves nothing, or less than it should.
func FindRaces(fx *fixture.Fixture, ops []fixture.Op, opts ...Option) (Report, error) {
	return explore(nil, fx, opts, (&raceSearch{ops: ops}).search)
}

// maxOperations bounds the serial orders, which grow as its factorial.
const maxOperations = 6

type raceSearch struct {
	*exploration
	ops      []fixture.Op
	writers  []bool            // the operations that write in some serial order
	written  []map[string]bool // and the labels of the keys that each does
	jittered map[string]bool   // labels of the keys whose TTL is left to chance
	serials  serials
	bounds   []string
}

// variant is a fault under which all schedules are tried, or none.
type variant struct {
	name, words string
	expire      string // the label of a key
	faults      []inject.Fault
}

var faultless = variant{name: "no-fault", words: "the operations interleave"}

// schedule is one run of some of the operations.
type schedule struct {
	outcome
	moves   []engine.Move
	expired int    // who had last written the key that expired: 1 + an operation, -1 for nobody, 0 for no expiry
	broken  string // how a rule broke
}

func (s *raceSearch) search(x *exploration) error {
	s.exploration = x
	if len(s.ops) < 2 || len(s.ops) > maxOperations {
		return fmt.Errorf("a race takes from 2 to %d operations, not %d", maxOperations, len(s.ops))
	}
	base, err := s.learn(x.labs[0])
	if err == nil {
		err = x.spread()
	}
	if err != nil {
		return err
	}
	var jobs []job
	for _, v := range s.variants(base) {
		jobs = append(jobs, job{v.name, func() ([]found, error) { return s.searchVariant(v) }})
	}
	err = x.execute(jobs, 1)
	x.noteUnstable()
	slices.Sort(s.bounds)
	x.report.Bound = strings.Join(slices.Compact(s.bounds), "; ")
	return err
}

func (s *raceSearch) variants(base []schedule) []variant {
	all := []variant{faultless}
	if s.classes&Expiry == 0 {
		s.leaveOut("keys that expire (see explore.Expiry)")
	} else if all = append(all, s.expiryVariants(base)...); len(all) == 1 {
		s.leaveOut("keys that expire: the operations touch none that has a TTL")
	}
	if s.classes&LostReplies == 0 {
		s.leaveOut("lost replies (see explore.LostReplies)")
		return all
	}
	for op := range s.ops {
		// A request is known by its command and its count, which holds up when a race adds others.
		counts := map[string]int{}
		for _, run := range base {
			seen := map[string]int{}
			for _, move := range run.moves {
				if move.Actor == op {
					name := commandName(run.Evidence.Steps[move.Step])
					seen[name]++
					counts[name] = max(counts[name], seen[name])
				}
			}
		}
		for _, name := range sortedKeys(counts) {
			for n := 1; n <= counts[name]; n++ {
				all = append(all, variant{
					name:   fmt.Sprintf("lost-reply/op%d-%s-%d", op+1, name, n),
					words:  fmt.Sprintf("operation %d loses the reply to its %s number %d", op+1, name, n),
					faults: []inject.Fault{{Kind: inject.CloseReply, Command: name, Nth: n, Op: op + 1}},
				})
			}
		}
	}
	return all
}

func (s *raceSearch) expiryVariants(base []schedule) (all []variant) {
	names := map[string]string{} // by label
	for _, run := range base {
		ev := run.Evidence
		for key := range engine.Named(ev) {
			if ev.Before[key].TTL() > 0 || ev.After[key].TTL() > 0 || givesTTL(ev, key) {
				names[s.masks.Label(key)] = s.nameOf(key)
			}
		}
	}
	taken := unique{}
	for _, label := range sortedKeys(names) {
		all = append(all, variant{name: taken.name("expiry/" + names[label]), words: keyspace.Label(label) + " expires", expire: label})
	}
	return all
}

func givesTTL(ev *probe.Evidence, key string) bool {
	gives := func(args, keys []string) bool {
		name := strings.ToUpper(args[0])
		return slices.Contains(keys, key) && (ttlArgument(name, args) > 0 || strings.HasSuffix(name, "EXPIREAT"))
	}
	return slices.ContainsFunc(ev.Steps, func(step probe.Step) bool {
		return gives(step.Args, step.Keys) || slices.ContainsFunc(step.Calls, func(c probe.Call) bool { return len(c.Args) > 0 && gives(c.Args, c.Keys) })
	})
}

type chooser = func([]engine.Ready, []engine.Move) (int, error)

// run runs one schedule of the operations that present marks, or all for nil.
func (s *raceSearch) run(l *lab, v variant, present []bool, choose chooser) (schedule, error) {
	if err := s.tick(); err != nil {
		return schedule{}, err
	}
	start := time.Now()
	if err := l.prepare(nil); err != nil {
		return schedule{}, err
	}
	race := engine.Race{Plan: engine.Plan{Faults: v.faults, Narrow: true}, Choose: choose, Perishable: l.perishable}
	for i, op := range s.ops {
		if present != nil && !present[i] {
			op = func(context.Context, *redis.Client) (any, error) { return nil, nil }
		}
		race.Ops = append(race.Ops, op)
	}
	if v.expire != "" {
		race.Expire = func(name string) bool { return s.masks.Label(name) == v.expire }
	}
	ev, ended, moves, err := l.session.RunRace(race)
	if err == nil && ev.After == nil {
		err = errors.New(strings.Join(ev.Doubts, "; "))
	}
	if err != nil {
		return schedule{}, fmt.Errorf("the operations cannot be explored: %w", err)
	}
	// In some schedules the request whose reply was to be lost is never sent.
	ev.Doubts = slices.DeleteFunc(ev.Doubts, isUnfired)
	ev.Faults = slices.DeleteFunc(ev.Faults, func(f probe.Fault) bool { return f.Fired == 0 })
	results, values := make([]Result, len(ended)), make([]any, len(ended))
	for i, r := range ended {
		results[i], values[i] = Result(r), r.Value
		ev.Race = append(ev.Race, results[i].short())
	}
	ev.Result = values
	run := schedule{outcome: newOutcome(start, ev, probe.Diff(ev.Before, ev.After), results), moves: moves, expired: s.expiredWriter(moves)}
	if present == nil {
		run.broken = l.broken(l.session.Drift(), results)
	}
	return run, nil
}

// expiredWriter tells one holder's lock from the next one's under the same key.
func (s *raceSearch) expiredWriter(moves []engine.Move) int {
	at := slices.IndexFunc(moves, func(m engine.Move) bool { return m.Actor == len(s.ops) && m.Wrote })
	if at < 0 {
		return 0
	}
	for _, move := range slices.Backward(moves[:at]) {
		if move.Wrote && slices.Contains(move.Writes, moves[at].Writes[0]) {
			return move.Actor + 1
		}
	}
	return -1
}

// dependent reports whether the order of two moves can matter.
func (s *raceSearch) dependent(v variant) func(a, b engine.Move, acrossRuns bool) bool {
	return func(a, b engine.Move, acrossRuns bool) bool {
		if a.Actor == b.Actor {
			return true
		}
		if b.Actor == len(s.ops) {
			a, b = b, a
		}
		same := func(x, y string) bool { return x == y || acrossRuns && s.masks.Label(x) == s.masks.Label(y) }
		if a.Actor == len(s.ops) && !a.Wrote { // it found no key to end, and would have after a write
			return b.Wrote && b.Global || slices.ContainsFunc(b.Writes, func(key string) bool { return s.masks.Label(key) == v.expire })
		}
		disturbs := func(writer, other engine.Move) bool {
			return writer.Wrote && (writer.Global || other.Global) || slices.ContainsFunc(writer.Writes, func(written string) bool {
				meets := func(key string) bool { return same(written, key) }
				return slices.ContainsFunc(other.Reads, meets) || slices.ContainsFunc(other.Writes, meets)
			})
		}
		return disturbs(a, b) || disturbs(b, a)
	}
}

func (s *raceSearch) sameRequest(a, b engine.Ready) bool {
	return strings.Replace(a.Name, "SHA", "", 1) == strings.Replace(b.Name, "SHA", "", 1) &&
		slices.EqualFunc(a.Keys, b.Keys, func(x, y string) bool { return x == y || s.masks.Label(x) == s.masks.Label(y) })
}

func (s *raceSearch) searchVariant(v variant) ([]found, error) {
	anomalies := map[string][]anomaly{}
	note := func(run schedule) error {
		s.report.Schedules++
		a, err := s.judge(v, run)
		if a.id != "" {
			anomalies[a.id] = append(anomalies[a.id], a)
		}
		return err
	}
	var err error
	if order := s.orderInFilter(); order != nil {
		s.bounds, s.filtered = append(s.bounds, "-run names one schedule"), true
		var run schedule
		if run, err = s.replay(v, order); err == nil {
			err = note(run)
		}
	} else {
		err = s.explore(s.newTree(v), v, note)
	}
	var all []found
	for _, id := range sortedKeys(anomalies) {
		f, confirmErr := s.confirm(v, anomalies[id])
		all, err = append(all, f...), errors.Join(err, confirmErr)
	}
	return all, err
}

func (s *raceSearch) newTree(v variant) *tree {
	return &tree{operations: len(s.ops), dependent: s.dependent(v), same: s.sameRequest, limit: s.preemptions}
}

// explore gives note each schedule of a variant, in an order that does not depend on timing.
func (s *raceSearch) explore(t *tree, v variant, note func(schedule) error) error {
	t.start()
	for walks := t.wave(); len(walks) > 0; walks = t.wave() {
		if s.report.Schedules+len(walks) > s.budget {
			s.bounds = append(s.bounds, "the budget ran out")
			return overBudget(fmt.Sprintf("schedules with %d preemptions were still to try (explore.Preemptions sets a bound)", walks[0].task.cost(len(s.ops))), s.budget)
		}
		runs, errs := make([]schedule, len(walks)), make([]error, len(walks))
		var (
			wg     sync.WaitGroup
			failed atomic.Bool
		)
		for i, w := range walks {
			l := <-s.idle
			wg.Go(func() {
				defer func() { s.idle <- l }()
				if !failed.Load() {
					runs[i], errs[i] = s.run(l, v, nil, w.choose)
					failed.CompareAndSwap(false, errs[i] != nil)
				}
			})
		}
		wg.Wait()
		if err := cmp.Or(errs...); err != nil {
			s.bounds = append(s.bounds, "an error stopped the search")
			return err
		}
		for i, w := range walks {
			if len(runs[i].moves) < len(w.path)+len(w.points) || len(w.points) == 0 && w.task.actor >= 0 {
				return fmt.Errorf("an operation %w; it ended early", errNotRepeated)
			}
			t.merge(w, runs[i].moves)
			if err := note(runs[i]); err != nil {
				return err
			}
		}
	}
	if t.limited {
		s.bounds = append(s.bounds, fmt.Sprintf("at most %d preemptions", s.preemptions))
	}
	if t.spun {
		s.bounds = append(s.bounds, fmt.Sprintf("a retry that changes nothing is followed for %d rounds", idleRounds))
	}
	return nil
}

// replay follows a list of actors as far as they can move.
func (s *raceSearch) replay(v variant, order []int) (schedule, error) {
	return withLab(s.exploration, func(l *lab) (schedule, error) {
		return s.run(l, v, nil, func(ready []engine.Ready, moves []engine.Move) (int, error) {
			awake, _ := schedulable(ready, moves, len(s.ops))
			if at := len(moves); at < len(order) && slices.ContainsFunc(ready, func(r engine.Ready) bool { return r.Actor == order[at] }) {
				return order[at], nil
			}
			return awake[0], nil
		})
	})
}

// orderName names a schedule by who moves: operations from 1, and x for an expiry.
func (s *raceSearch) orderName(moves []engine.Move) string {
	name := "order-"
	for _, move := range moves {
		if move.Actor == len(s.ops) {
			name += "x"
		} else {
			name += strconv.Itoa(move.Actor + 1)
		}
	}
	return name
}

var orderPattern = regexp.MustCompile(`/\^?order-([1-9x]+)\$?$`)

// orderInFilter is the schedule that -run names, if it names one.
func (s *raceSearch) orderInFilter() (order []int) {
	filter := flag.Lookup("test.run")
	if filter == nil || s.t == nil {
		return nil
	}
	if match := orderPattern.FindStringSubmatch(filter.Value.String()); match != nil {
		for _, actor := range strings.ReplaceAll(match[1], "x", strconv.Itoa(len(s.ops)+1)) {
			order = append(order, int(actor-'1'))
		}
	}
	return order
}

// confirm shows the simplest of one cause's anomalies that comes again. One that
// does not may have been chance, so it neither hides the others nor goes unsaid.
func (s *raceSearch) confirm(v variant, anomalies []anomaly) ([]found, error) {
	const mostReplays = 16
	slices.SortStableFunc(anomalies, func(a, b anomaly) int { return a.compare(b, len(s.ops)) })
	replays := 0
	for i, a := range anomalies {
		if i > 0 { // what has been learnt since may explain it
			if still, err := s.judge(v, a.schedule); err != nil {
				return nil, err
			} else if still.id == "" {
				continue
			}
		}
		if replays++; replays > mostReplays {
			return nil, fmt.Errorf("many schedules end as no serial order does, and each differently when replayed, so the operations cannot be judged: %s", a.reason)
		}
		confirmed, err := s.again(v, a)
		if err != nil {
			return nil, err
		} else if confirmed.id != "" {
			return []found{{
				Finding: Finding{ID: confirmed.id, Fault: v.words, Evidence: confirmed.Evidence},
				cause:   confirmed.id, leaf: s.orderName(confirmed.moves),
				judge: func() verdict.Verdict { return confirmed.verdict(s.tolerate) },
			}}, nil
		}
	}
	first := anomalies[0]
	s.leaveOut("%s in %s/%s, which did not come again on replay and was put down to chance: %s",
		first.id, v.name, s.orderName(first.moves), cmp.Or(first.reason, strings.Join(first.Evidence.Doubts, "; ")))
	return nil, nil
}

// again runs an anomaly's schedule once more, against serial orders that are run anew.
func (s *raceSearch) again(v variant, a anomaly) (anomaly, error) {
	var order []int
	for _, move := range a.moves {
		order = append(order, move.Actor)
	}
	run, err := s.replay(v, order)
	if err != nil {
		return anomaly{}, err
	}
	if s.orderName(run.moves) != s.orderName(a.moves) {
		return anomaly{}, fmt.Errorf("an operation %w; %s became %s", errNotRepeated, s.orderName(a.moves), s.orderName(run.moves))
	}
	s.learnFrom(run, a.schedule)
	s.serials.forget()
	return s.judge(v, run)
}
