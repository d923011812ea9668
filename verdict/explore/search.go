package explore

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/redisatom/redisatom/internal/engine"
)

// This file is source-set dynamic partial-order reduction with sleep sets
// (Abdulla, Aronis, Jonsson and Sagonas, 2014). After each run it looks for
// pairs of dependent moves, and queues a run that reverses each. The queue is
// ordered by preemptions, and not depth first, so the tree is kept whole.

// node is a point of a schedule.
type node struct {
	parent      *node
	move        engine.Move // that led here
	depth       int
	preemptions int
	last        int // the operation that moved last, or -1

	ready    []int               // the actors that may move
	spinning []int               // those left out of ready because they only retry
	asleep   map[int]engine.Move // actors whose move here is covered by another branch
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

// tree is the search of one variant.
type tree struct {
	operations int
	dependent  func(a, b engine.Move, acrossRuns bool) bool
	same       func(a, b engine.Ready) bool
	unreduced  bool     // try every interleaving
	limit      int      // of preemptions; -1 for none
	queues     [][]task // by preemptions
	limited    bool     // the limit left a branch out
	spun       bool     // a retry loop did
}

func (t *tree) start() {
	t.push(task{&node{last: -1}, -1})
}

func (t *tree) push(next task) {
	cost := next.cost(t.operations)
	if t.limit >= 0 && cost > t.limit {
		t.limited = true
		return
	}
	for len(t.queues) <= cost {
		t.queues = append(t.queues, nil)
	}
	t.queues[cost] = append(t.queues[cost], next)
}

// waveSize is fixed, so that the search is the same on any number of servers.
const waveSize = 16

// wave takes the cheapest branches, no two from one node: each must know what its siblings cover.
func (t *tree) wave() (walks []*walk) {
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

// walk steers one run: along the path to its task, then on without preempting.
type walk struct {
	tree   *tree
	task   task
	path   []engine.Move
	asleep map[int]engine.Move
	points []*node // as they were met, from the task's node on
	// redundant is set once every actor is asleep: the rest has been seen before.
	redundant bool
}

func (t *tree) newWalk(next task) *walk {
	w := &walk{tree: t, task: next, asleep: map[int]engine.Move{}}
	for n := next.at; n.parent != nil; n = n.parent {
		w.path = append(w.path, n.move)
	}
	slices.Reverse(w.path)
	if !t.unreduced {
		maps.Copy(w.asleep, next.at.asleep)
		for actor, sibling := range next.at.children {
			w.asleep[actor] = sibling.move
		}
	}
	return w
}

var errNotRepeated = errors.New("does not repeat its commands when a schedule is replayed, so it cannot be explored: " +
	"it depends on chance, on time, on the order of a map or of its goroutines, or on state outside Redis (see explore.Setup)")

func (w *walk) choose(ready []engine.Ready, moves []engine.Move) (int, error) {
	depth := len(moves)
	if depth < len(w.path) {
		want := w.path[depth].Ready
		if !slices.ContainsFunc(ready, func(r engine.Ready) bool { return r.Actor == want.Actor && w.tree.same(r, want) }) {
			return 0, fmt.Errorf("operation %d %w; at step %d it was to send %s", want.Actor+1, errNotRepeated, depth+1, want.Name)
		}
		return want.Actor, nil
	}
	if depth > len(w.path) {
		maps.DeleteFunc(w.asleep, func(_ int, sleeper engine.Move) bool { return w.tree.dependent(sleeper, moves[depth-1], true) })
	}
	awake, spinning := schedulable(ready, moves, w.tree.operations)
	if !w.redundant {
		w.points = append(w.points, &node{ready: awake, spinning: spinning, asleep: maps.Clone(w.asleep)})
	}
	if depth == len(w.path) && w.task.actor >= 0 {
		if !slices.Contains(awake, w.task.actor) {
			return 0, fmt.Errorf("operation %d %w; at step %d it had nothing to send", w.task.actor+1, errNotRepeated, depth+1)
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
	if last := lastOperation(moves, w.tree.operations); slices.Contains(candidates, last) {
		return last, nil
	}
	return candidates[0], nil
}

func lastOperation(moves []engine.Move, operations int) int {
	for _, move := range slices.Backward(moves) {
		if move.Actor < operations {
			return move.Actor
		}
	}
	return -1
}

// idleRounds is how often an operation may get the same answer to the same
// request, with no write by anybody between, before it has to let another move.
const idleRounds = 2

// schedulable sets apart the actors that would only retry in vain, unless all would.
func schedulable(ready []engine.Ready, moves []engine.Move, operations int) (awake, spinning []int) {
	for _, r := range ready {
		replies, most := map[string]int{}, 0
		for _, move := range slices.Backward(moves) {
			if move.Wrote && !move.Vain {
				break
			}
			if move.Actor == r.Actor && move.Name == r.Name && slices.Equal(move.Keys, r.Keys) {
				replies[move.Reply]++
				most = max(most, replies[move.Reply])
			}
		}
		if most >= idleRounds && r.Actor < operations {
			spinning = append(spinning, r.Actor)
		} else {
			awake = append(awake, r.Actor)
		}
	}
	if len(awake) == 0 {
		return spinning, nil
	}
	return awake, spinning
}

// merge adds a finished run to the tree, and queues the branches that it calls for.
func (t *tree) merge(w *walk, moves []engine.Move) {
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
		child.preemptions, child.last = task{at, move.Actor}.cost(t.operations), lastOperation(moves[:child.depth], t.operations)
		child.children, child.queued = map[int]*node{}, map[int]bool{}
		at.children[move.Actor], at.queued[move.Actor], at = child, true, child
	}
	nodes := make([]*node, at.depth)
	for n := at.parent; n != nil; n = n.parent {
		nodes[n.depth] = n
	}
	if t.unreduced {
		for _, n := range nodes[min(from, len(nodes)):] {
			t.branch(n, n.ready...)
		}
		return
	}
	t.reverseRaces(nodes, moves[:len(nodes)], from)
}

func (t *tree) branch(n *node, actors ...int) {
	for _, actor := range actors {
		if _, asleep := n.asleep[actor]; !asleep && !n.queued[actor] {
			n.queued[actor] = true
			t.push(task{n, actor})
		}
	}
}

// clock says, for each actor, how far into the run a move has to wait for it.
type clock []int

func (c clock) follows(moves []engine.Move, i int) bool { return c[moves[i].Actor] > i }

func (t *tree) reverseRaces(nodes []*node, moves []engine.Move, from int) {
	clocks := make([]clock, len(moves))
	for j, later := range moves {
		clocks[j] = make(clock, t.operations+1)
		join := func(i int) {
			for actor, n := range clocks[i] {
				clocks[j][actor] = max(clocks[j][actor], n)
			}
		}
		for i := j - 1; i >= 0; i-- {
			if moves[i].Actor == later.Actor {
				join(i)
				break
			}
		}
		var races []int
		for i := j - 1; i >= 0; i-- {
			if !clocks[j].follows(moves, i) && t.dependent(moves[i], later, false) {
				races = append(races, i)
				join(i)
			}
		}
		clocks[j][later.Actor] = j + 1
		for _, i := range races {
			if j >= from {
				t.reverse(nodes[i], moves, clocks, i, j)
			}
		}
	}
}

// reverse makes sure that some branch at move i lets move j come first.
func (t *tree) reverse(n *node, moves []engine.Move, clocks []clock, i, j int) {
	var ahead, initials []int // the moves that can precede i, and the actors that can begin them
	for k := i + 1; k <= j; k++ {
		if k < j && clocks[k].follows(moves, i) {
			continue
		}
		if !slices.ContainsFunc(ahead, func(earlier int) bool { return clocks[k].follows(moves, earlier) }) {
			initials = append(initials, moves[k].Actor)
		}
		ahead = append(ahead, k)
	}
	if slices.ContainsFunc(initials, func(actor int) bool { _, asleep := n.asleep[actor]; return asleep || n.queued[actor] }) {
		return
	}
	for _, actor := range slices.Backward(initials) {
		if slices.Contains(n.ready, actor) {
			t.branch(n, actor)
			return
		}
	}
	// They are blocked or retrying there, and any other move may be what frees them.
	t.spun = t.spun || slices.ContainsFunc(initials, func(actor int) bool { return slices.Contains(n.spinning, actor) })
	t.branch(n, n.ready...)
}
