package explore

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// serial is a run in which the operations came one after another.
type serial struct {
	schedule
	order []int
	// forced is set when an operation had to let a later one go first, being
	// blocked or retrying in vain.
	forced bool
}

// serials holds the serial runs of each subset of the operations, under each expiry.
type serials map[string][]serial

func (s *serials) forget() { *s = nil }

// permutations yields each order of items. The slice is its caller's to keep.
func permutations(items []int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		if len(items) == 0 {
			yield(nil)
		}
		for i, first := range items {
			for rest := range permutations(slices.Delete(slices.Clone(items), i, i+1)) {
				if !yield(append([]int{first}, rest...)) {
					return
				}
			}
		}
	}
}

func indexes(present []bool) (all []int) {
	for i, is := range present {
		if is {
			all = append(all, i)
		}
	}
	return all
}

func (s *raceSearch) everybody() []bool { return slices.Repeat([]bool{true}, len(s.ops)) }

// runSerial runs the operations in order, with any expiry before the move at expireAt.
func (s *raceSearch) runSerial(l *lab, v variant, order []int, expireAt int) (serial, error) {
	run := serial{order: order}
	var present []bool
	if len(order) < len(s.ops) {
		present = make([]bool, len(s.ops))
		for _, op := range order {
			present[op] = true
		}
	}
	var err error
	run.schedule, err = s.run(l, v, present, func(ready []engine.Ready, moves []engine.Move) (int, error) {
		awake, _ := schedulable(ready, moves, len(s.ops))
		if slices.Contains(awake, len(s.ops)) && len(moves) >= expireAt {
			return len(s.ops), nil
		}
		for _, op := range order {
			if slices.Contains(awake, op) {
				return op, nil
			}
		}
		return awake[0], nil
	})
	rank := -1
	for _, move := range run.moves {
		if at := slices.Index(order, move.Actor); at >= 0 {
			run.forced, rank = run.forced || at < rank, at
		}
	}
	return run, err
}

// learn runs each serial order twice, to see what varies. The first run also warms the script cache.
func (s *raceSearch) learn(l *lab) (base []schedule, err error) {
	s.writers = make([]bool, len(s.ops))
	for range s.ops {
		s.written = append(s.written, map[string]bool{})
	}
	sends := make([]bool, len(s.ops))
	var runs []serial
	for order := range permutations(indexes(s.everybody())) {
		var pair [2]serial
		for i := range pair {
			if pair[i], err = s.runSerial(l, faultless, order, 0); err != nil {
				return nil, err
			}
			if err := s.checkSerial(pair[i]); err != nil {
				return nil, err
			}
			l.keepFresh(pair[i].Evidence)
		}
		s.learnFrom(pair[1].schedule, pair[0].schedule)
		for _, move := range pair[1].moves {
			sends[move.Actor], s.writers[move.Actor] = true, s.writers[move.Actor] || move.Wrote
			for _, key := range move.Writes {
				s.written[move.Actor][s.masks.Label(key)] = true
			}
		}
		runs, base = append(runs, pair[1]), append(base, pair[1].schedule)
	}
	if silent := slices.Index(sends, false); silent >= 0 {
		return nil, fmt.Errorf("operation %d sends no request: it must use the client that it is given, or rdb.Options().Addr", silent+1)
	}
	s.serials = serials{fmt.Sprint(s.everybody(), ""): unforced(runs)}
	return base, nil
}

// checkSerial fails on a run in which the server had to refuse a command with no race at all.
// A refusal that a script words itself, or an application's own error, is an outcome like any other.
func (s *raceSearch) checkSerial(run serial) error {
	ev := run.Evidence
	failed := slices.ContainsFunc(ev.Steps, func(step probe.Step) bool {
		return !step.Handshake && slices.ContainsFunc(step.Errors, func(err probe.Error) bool {
			own := step.Script != "" && err.Line == 0 && !strings.HasPrefix(err.Message, "script does not compile") && err.Code != "WRONGTYPE"
			return !own && err.Code != "NOSCRIPT" && !slices.Contains(s.tolerate, err.Code) && (step.Script == "" || err.Code == "ERR" || err.Code == "WRONGTYPE")
		})
	})
	switch {
	case failed || len(ev.Doubts) > 0:
		ev.Explain()
		return fmt.Errorf("the operations fail even one after another (see explore.Tolerate):\n%v", verdict.Classify(ev, verdict.Contract{Tolerate: s.tolerate}))
	case run.broken != "" && !run.forced:
		return fmt.Errorf("the operations fail even one after another, in the order %s: %s", orderWords(run.order), run.broken)
	}
	return nil
}

func orderWords(order []int) string {
	words := make([]string, len(order))
	for i, op := range order {
		words[i] = fmt.Sprint(op + 1)
	}
	return strings.Join(words, ", ")
}

// unforced keeps the truly serial runs, unless the operations cannot do without each other.
func unforced(runs []serial) []serial {
	if pure := slices.DeleteFunc(slices.Clone(runs), func(run serial) bool { return run.forced }); len(pure) > 0 {
		return pure
	}
	return runs
}

// references returns what the operations that present marks may end in. An
// expiry may come anywhere in them, since that is no race; a lost reply must
// make no difference.
func (s *raceSearch) references(v variant, present []bool) ([]serial, error) {
	id := fmt.Sprint(present, v.expire)
	if runs, known := s.serials[id]; known {
		return runs, nil
	}
	v.faults = nil
	runs, err := withLab(s.exploration, func(l *lab) (runs []serial, err error) {
		for order := range permutations(indexes(present)) {
			for at, more := 0, true; more; at++ {
				run, err := s.runSerial(l, v, order, at)
				if err != nil && len(order) < len(s.ops) && !errors.Is(err, errDeadline) {
					break // it waits for one that is absent
				} else if err != nil {
					return nil, err
				}
				runs, more = append(runs, run), v.expire != "" && at < len(run.moves)-1
			}
		}
		return runs, nil
	})
	if s.serials == nil {
		s.serials = serials{}
	}
	s.serials[id] = unforced(runs)
	return s.serials[id], err
}
