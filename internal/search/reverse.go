package search

import (
	"slices"

	"github.com/redisatom/redisatom/internal/runlog"
)

// clock says, for each actor, how far into the run a move has to wait for it.
type clock []int

func (c clock) follows(moves []runlog.Move, i int) bool { return c[moves[i].Actor] > i }

func (t *Tree) reverseRaces(nodes []*node, moves []runlog.Move, from int) {
	clocks := make([]clock, len(moves))
	for j, later := range moves {
		clocks[j] = make(clock, t.Operations+1)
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
func (t *Tree) reverse(n *node, moves []runlog.Move, clocks []clock, i, j int) {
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
	t.branch(n, n.ready...)
}
