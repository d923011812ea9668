// Package search chooses the schedules of a race. It needs no server.
//
// The search is source-set dynamic partial-order reduction with sleep sets
// (Abdulla, Aronis, Jonsson and Sagonas, 2014). After each run it looks for
// pairs of dependent moves, and queues a run that reverses each. The queue is
// ordered by preemptions, and not depth first, so the tree is kept whole.
package search

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/redisatom/redisatom/internal/runlog"
)

// node is a point of a schedule.
type node struct {
	parent      *node
	move        runlog.Move // that led here
	depth       int
	preemptions int
	last        int // the operation that moved last, or -1

	ready    []int               // the actors that may move
	asleep   map[int]runlog.Move // actors whose move here is covered by another branch
	children map[int]*node
	queued   map[int]bool
}

// task is a branch to run.
type task struct {
	at    *node
	actor int // -1 for the first run
}

// cost is how many times the branch has interrupted an operation.
func (t task) cost(operations int) int {
	if t.actor >= 0 && t.actor < operations && t.actor != t.at.last && slices.Contains(t.at.ready, t.at.last) {
		return t.at.preemptions + 1
	}
	return t.at.preemptions
}

// Tree is one search.
type Tree struct {
	Race
	Unreduced bool // try every interleaving
	Limited   bool // the limit has left a branch out

	limit  int      // of preemptions; -1 for none
	queues [][]task // by preemptions
}

// New starts a search of the schedules with at most so many preemptions, or -1 for any number.
func New(race Race, preemptions int) *Tree {
	t := &Tree{Race: race, limit: preemptions}
	t.push(task{&node{last: -1}, -1})
	return t
}

func (t *Tree) push(next task) {
	cost := next.cost(t.Operations)
	if t.limit >= 0 && cost > t.limit {
		t.Limited = true
		return
	}
	for len(t.queues) <= cost {
		t.queues = append(t.queues, nil)
	}
	t.queues[cost] = append(t.queues[cost], next)
}

// waveSize is fixed, so that the search is the same on any number of servers.
const waveSize = 16

// Wave takes the cheapest branches, no two from one node: each must know what its siblings cover.
func (t *Tree) Wave() (walks []*Walk) {
	for cost, queue := range t.queues {
		taken := map[*node]bool{}
		for len(queue) > 0 && len(walks) < waveSize && !taken[queue[0].at] {
			taken[queue[0].at] = true
			walks, queue = append(walks, t.newWalk(queue[0])), queue[1:]
		}
		if t.queues[cost] = queue; len(walks) > 0 {
			break
		}
	}
	return walks
}

// Walk steers one run: along the path to its task, then on without preempting.
type Walk struct {
	tree   *Tree
	task   task
	path   []runlog.Move
	asleep map[int]runlog.Move
	points []*node // as they were met, from the task's node on
	// redundant is set once every actor is asleep: the rest has been seen before.
	redundant bool
}

func (t *Tree) newWalk(next task) *Walk {
	w := &Walk{tree: t, task: next, asleep: map[int]runlog.Move{}}
	for n := next.at; n.parent != nil; n = n.parent {
		w.path = append(w.path, n.move)
	}
	slices.Reverse(w.path)
	if !t.Unreduced {
		maps.Copy(w.asleep, next.at.asleep)
		for actor, sibling := range next.at.children {
			w.asleep[actor] = sibling.move
		}
	}
	return w
}

// Preemptions is how many times the walk begins by interrupting an operation.
func (w *Walk) Preemptions() int { return w.task.cost(w.tree.Operations) }

// ErrNotRepeated completes a sentence about an operation.
var ErrNotRepeated = errors.New("does not repeat its commands when a schedule is replayed, so it cannot be explored: " +
	"it depends on chance, on time, on the order of a map or of its goroutines, or on state outside Redis (see explore.Setup)")

func notRepeated(want runlog.Choice, depth int) error {
	return fmt.Errorf("operation %d %w; at step %d it was to send %s", want.Actor+1, ErrNotRepeated, depth+1, want.Name)
}

// Choose is the walk's Chooser.
func (w *Walk) Choose(ready []runlog.Choice, moves []runlog.Move) (int, error) {
	depth := len(moves)
	if depth < len(w.path) {
		want := w.path[depth].Choice
		if !slices.ContainsFunc(ready, func(r runlog.Choice) bool { return r.Actor == want.Actor && w.tree.same(r, want) }) {
			return 0, notRepeated(want, depth)
		}
		return want.Actor, nil
	}
	if depth > len(w.path) {
		maps.DeleteFunc(w.asleep, func(_ int, sleeper runlog.Move) bool { return w.tree.dependent(sleeper, moves[depth-1], true) })
	}
	awake := w.tree.schedulable(ready, moves)
	if !w.redundant {
		w.points = append(w.points, &node{ready: awake, asleep: maps.Clone(w.asleep)})
	}
	if depth == len(w.path) && w.task.actor >= 0 {
		if !slices.Contains(awake, w.task.actor) {
			return 0, fmt.Errorf("operation %d %w; at step %d it had nothing to send", w.task.actor+1, ErrNotRepeated, depth+1)
		}
		return w.task.actor, nil
	}
	candidates := slices.DeleteFunc(slices.Clone(awake), func(actor int) bool { _, asleep := w.asleep[actor]; return asleep })
	if len(candidates) == 0 {
		if !w.redundant {
			w.points = w.points[:len(w.points)-1]
		}
		w.redundant, candidates = true, awake
	}
	if last := lastOperation(moves); slices.Contains(candidates, last) {
		return last, nil
	}
	return candidates[0], nil
}

// Merge adds a finished run to the tree, and queues the branches that it calls for.
func (t *Tree) Merge(w *Walk, moves []runlog.Move) error {
	if len(moves) < len(w.path)+len(w.points) || len(w.points) == 0 && w.task.actor >= 0 {
		return fmt.Errorf("an operation %w; it ended early", ErrNotRepeated)
	}
	for i, want := range w.path { // an operation's first request is known only once it has started
		if !t.same(moves[i].Choice, want.Choice) {
			return notRepeated(want.Choice, i)
		}
	}
	at := w.task.at
	if at.children == nil && len(w.points) > 0 { // the root
		at.ready, at.children, at.queued = w.points[0].ready, map[int]*node{}, map[int]bool{}
	}
	from := at.depth
	for i := range w.points {
		move := moves[from+i]
		child := &node{}
		if i+1 < len(w.points) {
			child = w.points[i+1]
		}
		child.parent, child.move, child.depth = at, move, at.depth+1
		child.preemptions, child.last = task{at, move.Actor}.cost(t.Operations), lastOperation(moves[:child.depth])
		child.children, child.queued = map[int]*node{}, map[int]bool{}
		at.children[move.Actor], at.queued[move.Actor], at = child, true, child
	}
	nodes := make([]*node, at.depth)
	for n := at.parent; n != nil; n = n.parent {
		nodes[n.depth] = n
	}
	if t.Unreduced {
		for _, n := range nodes[min(from, len(nodes)):] {
			t.branch(n, n.ready...)
		}
		return nil
	}
	t.reverseRaces(nodes, moves[:len(nodes)], from)
	return nil
}

func (t *Tree) branch(n *node, actors ...int) {
	for _, actor := range actors {
		if _, asleep := n.asleep[actor]; !asleep && !n.queued[actor] {
			n.queued[actor] = true
			t.push(task{n, actor})
		}
	}
}
