package explore

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/search"
)

// anomaly is a schedule that ended as none should.
type anomaly struct {
	schedule
	harm *oracle.Harm // nil for one that did not
	near []*serial
}

func (s *raceSearch) searchVariant(v variant) ([]found, error) {
	const mostTries = 8
	before := s.report.Schedules
	all, err := s.searchOnce(v)
	// The search starts again with what it has learnt: of an operation that retries, or of a heartbeat that got into a run.
	for tries := 1; errors.As(err, new(runlog.Endless)) || errors.Is(err, search.ErrNotRepeated) && s.labs[0].ownClient && tries < mostTries; tries++ {
		s.report.Schedules = before
		all, err = s.searchOnce(v)
	}
	if err != nil {
		s.bound("an error stopped the search")
	}
	return all, err
}

func (s *raceSearch) searchOnce(v variant) (all []found, _ error) {
	anomalies, err := s.findAnomalies(v)
	if errors.As(err, new(runlog.Endless)) || errors.Is(err, search.ErrNotRepeated) && s.labs[0].ownClient {
		return nil, err // what such runs show may not be the operations' doing
	}
	for _, id := range sortedKeys(anomalies) {
		slices.SortStableFunc(anomalies[id], func(a, b anomaly) int { return search.Simpler(a.Moves, b.Moves) })
		if known, confirmed := s.confirmed.Load(v.name + id); confirmed { // from another state
			f := s.newFound(v, anomalies[id][0])
			f.ID, f.declaration = known.(found).ID, known.(found).declaration
			all = append(all, f)
			continue
		}
		f, confirmErr := s.confirm(v, anomalies[id])
		if len(f) > 0 {
			s.confirmed.Store(v.name+id, f[0])
		}
		all, err = append(all, f...), errors.Join(err, confirmErr)
	}
	return all, err
}

// findAnomalies runs the schedules of a variant, and sorts those that do harm by its ID.
func (s *raceSearch) findAnomalies(v variant) (map[string][]anomaly, error) {
	anomalies := map[string][]anomaly{}
	note := func(run schedule) error {
		s.report.Schedules++
		a, err := s.judgeSchedule(v, run)
		if a.harm != nil {
			anomalies[a.harm.ID()] = append(anomalies[a.harm.ID()], a)
		}
		return err
	}
	actors := s.orderInFilter()
	if actors == nil {
		return anomalies, s.eachSchedule(search.New(s.race(v), s.preemptions), v, note)
	}
	s.filtered = true
	s.bound("-run names one schedule")
	run, err := s.replay(v, actors)
	if err == nil {
		err = note(run)
	}
	return anomalies, err
}

// eachSchedule gives note each schedule of a variant, in an order that does not depend on timing.
func (s *raceSearch) eachSchedule(tree *search.Tree, v variant, note func(schedule) error) error {
	for walks := tree.Wave(); len(walks) > 0; walks = tree.Wave() {
		if s.report.Schedules+len(walks) > s.budget {
			s.bound("the budget ran out")
			return overBudget(
				fmt.Sprintf("schedules with %d preemptions were still to try (explore.Preemptions sets a bound)", walks[0].Preemptions()),
				s.budget,
			)
		}
		runs, err := s.runWave(v, tree.Race, walks)
		for i := 0; err == nil && i < len(walks); i++ {
			if err = tree.Merge(walks[i], runs[i].Moves); err == nil {
				err = note(runs[i])
			}
		}
		if err != nil {
			return err
		}
	}
	if tree.Limited {
		s.bound("at most %d preemptions", s.preemptions)
	}
	return nil
}

func (s *raceSearch) runWave(v variant, race search.Race, walks []*search.Walk) ([]schedule, error) {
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
				runs[i], errs[i] = s.run(l, setting{variant: v, pace: s.pace}, race, w.Choose)
				failed.CompareAndSwap(false, errs[i] != nil)
			}
		})
	}
	wg.Wait()
	return runs, cmp.Or(errs...)
}

func (s *raceSearch) judgeSchedule(v variant, run schedule) (a anomaly, err error) {
	serials := map[*oracle.Reference]*serial{}
	judge := oracle.Races{Judge: s.judge(), Settles: s.settling != nil, References: func(absent []bool) (references []*oracle.Reference, err error) {
		all, err := s.references(absent, v.expire, v.evict)
		for _, r := range all {
			references, serials[&r.Reference] = append(references, &r.Reference), r
		}
		return references, err
	}}
	harm, near, err := judge.Harm(run.Outcome, run.broken)
	a = anomaly{schedule: run, harm: harm}
	for _, r := range near {
		a.near = append(a.near, serials[r])
	}
	return a, err
}

// confirm shows the simplest of one cause's anomalies that comes again. One that
// does not may have been chance, so it neither hides the others nor goes unsaid.
func (s *raceSearch) confirm(v variant, anomalies []anomaly) ([]found, error) {
	const mostReplays = 16
	var once []anomaly
	for _, a := range anomalies {
		a, err := s.judgeOnMoreRuns(v, a.schedule)
		if err != nil {
			return nil, err
		} else if a.harm == nil {
			continue
		}
		again, err := s.again(v, a.schedule)
		for tries := 1; err == nil && again.harm == nil && tries < 16 && len(once) == 0; tries++ { // the harm may take luck
			again, err = s.again(v, a.schedule)
		}
		if err != nil {
			return nil, err
		} else if again.harm != nil {
			f, err := s.found(v, again)
			return []found{f}, err
		}
		if once = append(once, a); len(once) > mostReplays {
			return nil, fmt.Errorf("many schedules end as no serial order does, and each differently when replayed, "+
				"so the operations cannot be judged: %s", a.harm.Reason)
		}
	}
	if len(once) > 0 {
		first := once[0]
		s.leaveOut("%s in %s/%s, which did not come again on replay and was put down to chance: %s",
			first.harm.ID(), v.name, orderName(first.Moves), cmp.Or(first.harm.Reason, strings.Join(first.Evidence.Doubts, "; ")))
	}
	return nil, nil
}

func (s *raceSearch) newFound(v variant, a anomaly) found {
	f := newFound(*a.harm, v.words, a.evidence, s.labs[0].checkpoint)
	f.leaf = orderName(a.Moves)
	return f
}

// found gives a confirmed anomaly its whole ID and its declaration.
func (s *raceSearch) found(v variant, a anomaly) (found, error) {
	f := s.newFound(v, a)
	if f.harm.Class == oracle.Raced && len(f.harm.Keys) > 0 && a.broken == "" {
		f.declaration = s.excusing(oracle.Excuse{BestEffort: f.harm.Keys}, evidence.Result{})
	}
	if v.name == faultless.name || slices.Contains([]oracle.Class{oracle.Twice, oracle.Misled, oracle.Partial}, f.harm.Class) {
		return f, nil
	}
	// If the same order does harm with no fault, that is the cause.
	run, err := s.replay(faultless, actorsOf(slices.DeleteFunc(slices.Clone(a.Moves), func(m runlog.Move) bool { return m.Event })))
	if err != nil {
		return f, err
	}
	plain, err := s.judgeOnMoreRuns(faultless, run)
	if plain.harm != nil {
		f.ID = plain.harm.ID()
	} else if v.expire != "" && !v.evict && !a.Moves[0].Event {
		f.declaration = assuming(v.name)
	}
	f.ID += "/" + strings.ReplaceAll(v.name, "/", "-") // below the ID of the same harm with no fault, which covers it
	return f, err
}

func actorsOf(moves []runlog.Move) (actors []int) {
	for _, move := range moves {
		actors = append(actors, move.Actor)
	}
	return actors
}

// judgeOnMoreRuns judges a schedule, and if it does harm runs the nearest references again: what
// looks like harm may be drift since they ran, such as a new minute, or chance that they did not show.
func (s *raceSearch) judgeOnMoreRuns(v variant, run schedule) (anomaly, error) {
	a, err := s.judgeSchedule(v, run)
	if err != nil || a.harm == nil || a.harm.Certain {
		return a, err
	}
	_, err = withLab(s.exploration, func(l *lab) (_ bool, err error) {
		for i, r := range a.near {
			if i < 2 && err == nil {
				err = s.sample(l, r, slowly)
				s.varies = s.varies || !r.Exact
			}
			for more := 0; s.varies && more < 3 && err == nil && (more == 0 || len(r.Samples) < 6); more++ {
				err = s.sample(l, r, 0)
			}
		}
		return true, err
	})
	if err != nil {
		return a, err
	}
	return s.judgeSchedule(v, run)
}

// again runs a schedule once more, and judges it.
func (s *raceSearch) again(v variant, first schedule) (anomaly, error) {
	run, err := s.replay(v, actorsOf(first.Moves))
	if err != nil {
		return anomaly{}, err
	}
	if was, is := orderName(first.Moves), orderName(run.Moves); is != was && !slices.Contains(s.race(v).Endless, true) {
		return anomaly{}, fmt.Errorf("an operation %w; %s became %s", search.ErrNotRepeated, was, is)
	}
	if s.varies {
		return s.judgeOnMoreRuns(v, run)
	}
	return s.judgeSchedule(v, run)
}

// replay follows a list of actors as far as they can move.
func (s *raceSearch) replay(v variant, actors []int) (schedule, error) {
	return withLab(s.exploration, func(l *lab) (schedule, error) {
		return untilKnown(func() (schedule, error) {
			race := s.race(v)
			return s.run(l, setting{variant: v, pace: s.pace}, race, race.Follow(actors))
		})
	})
}

// orderName names a schedule by who moves: operations from 1, and x for an expiry.
func orderName(moves []runlog.Move) string {
	name := "order-"
	for _, move := range moves {
		if move.Event {
			name += "x"
		} else {
			name += strconv.Itoa(move.Actor + 1)
		}
	}
	return name
}

var orderPattern = regexp.MustCompile(`/\^?order-([1-9x]+)\$?$`)

// orderInFilter is the schedule that -run names, if it names one.
func (s *raceSearch) orderInFilter() (actors []int) {
	filter := flag.Lookup("test.run")
	if filter == nil || s.t == nil {
		return nil
	}
	if match := orderPattern.FindStringSubmatch(filter.Value.String()); match != nil {
		for _, actor := range strings.ReplaceAll(match[1], "x", strconv.Itoa(len(s.ops)+1)) {
			actors = append(actors, int(actor-'1'))
		}
	}
	return actors
}
