package search

import (
	"cmp"
	"iter"
	"slices"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/runlog"
)

// Race is what the choice of schedules needs to know of one.
type Race struct {
	Operations int
	Label      func(key string) string // gives a key the same name in every run
	Expiring   string                  // the label of the key that may expire, if any
	Endless    []bool                  // the operations that are known to retry without a bound
}

// Chooser picks the actor that moves next.
type Chooser = func(ready []runlog.Choice, moves []runlog.Move) (actor int, err error)

// dependent reports whether the order of two moves can matter.
func (r Race) dependent(a, b runlog.Move, acrossRuns bool) bool {
	if a.Actor == b.Actor {
		return true
	}
	if b.Event {
		a, b = b, a
	}
	if a.Event && !a.Changed { // it found no key to end, and would have after a write
		return b.Changed && b.Global || slices.ContainsFunc(b.Writes, func(key string) bool { return r.Label(key) == r.Expiring })
	}
	return r.disturbs(a, b, acrossRuns) || r.disturbs(b, a, acrossRuns)
}

func (r Race) disturbs(writer, other runlog.Move, acrossRuns bool) bool {
	if (writer.Changed || writer.Failover || len(writer.Writes) > 0) && (writer.Global || other.Global) {
		return true
	}
	name := func(key string) string {
		if acrossRuns {
			return r.Label(key)
		}
		return key
	}
	written := make(map[string]bool, len(writer.Writes))
	for _, key := range writer.Writes {
		written[name(key)] = true
	}
	meets := func(key string) bool { return written[name(key)] }
	return len(written) > 0 && (slices.ContainsFunc(other.Reads, meets) || slices.ContainsFunc(other.Writes, meets))
}

// same reports whether a choice is the one that an earlier run took.
func (r Race) same(now, earlier runlog.Choice) bool {
	return now.Name == "" || command.Family(now.Name) == command.Family(earlier.Name) &&
		slices.EqualFunc(now.Keys, earlier.Keys, func(x, y string) bool { return x == y || r.Label(x) == r.Label(y) })
}

// schedulable sets apart the actors that would only retry for ever, unless all would.
func (r Race) schedulable(ready []runlog.Choice, moves []runlog.Move) (awake []int) {
	var spinning []int
	for _, c := range ready {
		if !c.Event && r.Endless != nil && r.Endless[c.Actor] && runlog.Retries(moves, c) {
			spinning = append(spinning, c.Actor)
		} else {
			awake = append(awake, c.Actor)
		}
	}
	if len(awake) == 0 {
		return spinning
	}
	return awake
}

// Serial runs the operations in order, with any expiry before the move at expireAt.
// One gives way to a later one only while it waits on Redis.
func (r Race) Serial(order []int, expireAt int) Chooser {
	return func(ready []runlog.Choice, moves []runlog.Move) (int, error) {
		awake := r.schedulable(ready, moves)
		if slices.Contains(awake, r.Operations) && len(moves) >= expireAt {
			return r.Operations, nil
		}
		if i := slices.IndexFunc(order, func(op int) bool { return slices.Contains(awake, op) }); i >= 0 {
			return order[i], nil
		}
		return awake[0], nil
	}
}

// Follow takes a list of actors as far as they can move.
func (r Race) Follow(actors []int) Chooser {
	return func(ready []runlog.Choice, moves []runlog.Move) (int, error) {
		if at := len(moves); at < len(actors) && slices.ContainsFunc(ready, func(c runlog.Choice) bool { return c.Actor == actors[at] }) {
			return actors[at], nil
		}
		awake := r.schedulable(ready, moves)
		return awake[0], nil
	}
}

// Orders yields each order of items. The slice is its caller's to keep.
func Orders(items []int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		if len(items) == 0 {
			yield(nil)
		}
		for i, first := range items {
			for rest := range Orders(slices.Delete(slices.Clone(items), i, i+1)) {
				if !yield(append([]int{first}, rest...)) {
					return
				}
			}
		}
	}
}

func lastOperation(moves []runlog.Move) int {
	for _, move := range slices.Backward(moves) {
		if !move.Event {
			return move.Actor
		}
	}
	return -1
}

// Preemptions counts the times that an operation had more to do, and another came between.
func Preemptions(moves []runlog.Move) (n int) {
	for i, move := range moves {
		last := lastOperation(moves[:i])
		if !move.Event && last >= 0 && move.Actor != last &&
			slices.ContainsFunc(moves[i:], func(later runlog.Move) bool { return later.Actor == last }) {
			n++
		}
	}
	return n
}

// Simpler orders schedules, the one that is easiest to follow first.
func Simpler(a, b []runlog.Move) int {
	return cmp.Or(cmp.Compare(Preemptions(a), Preemptions(b)), cmp.Compare(len(a), len(b)))
}
