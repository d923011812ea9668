package main

import (
	"fmt"
	"strconv"
	"time"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

// ledgerBeside is the ledger's healthy keys beside n others.
func ledgerBeside(t *test, n int) *fixture.Fixture {
	fx, state := fixture.New(t, local), hashes(n)
	state["counter"] = probe.String("0")
	fx.Seed(state)
	return fx
}

// exploring runs a whole exploration, its healthy runs and confirmations included, and counts its faults.
func exploring(fx *fixture.Fixture, faults *int) func() {
	return func() {
		report := must(explore.FindFaults(fx, recordEvent))
		expect(len(report.Findings) == 2 && len(report.Guards) == 1, "the partial write and the double count are found")
		*faults = 2 * len(report.Tried) // the guard is proved on the same faults
	}
}

func each(total quantity, n int) quantity {
	return timed(time.Duration(total.value) / time.Duration(n))
}

func count(n int) quantity { return quantity{float64(n), strconv.Itoa(n) + " runs"} }

// contending is operations that each send four commands, one of them to the same key.
func contending(n int) (ops []fixture.Op) {
	for op := range n {
		cmds := make([]fixture.Cmd, 4)
		for i := range cmds {
			cmds[i] = fixture.Cmd{"INCR", fmt.Sprint("own:", op)}
		}
		cmds[op%4] = fixture.Cmd{"INCR", "shared"}
		ops = append(ops, fixture.Pipeline(cmds...))
	}
	return ops
}

func exploreRows() []row {
	return []row{
		{"one explored fault", "a new process a fault", 0.1, func() (quantity, quantity) {
			t, faults := &test{}, 0
			defer t.end()
			ours, peer := race(15, 5, exploring(ledgerBeside(t, 0), &faults), func() {
				addr, stop := startProcess()
				defer stop()
				checkByHand(addr)
			})
			return each(ours, faults), peer
		}},
		{"one explored fault, 10,000 untouched keys", "the same with none", 2, func() (quantity, quantity) {
			t, faults := &test{}, 0
			defer t.end()
			ours, peer := race(15, 5, exploring(ledgerBeside(t, 10_000), &faults), exploring(ledgerBeside(t, 0), &faults))
			return each(ours, faults), each(peer, faults)
		}},
		{"races of 3 operations of 4 commands", "every interleaving", 0.01, func() (quantity, quantity) {
			t := &test{}
			defer t.end()
			report := must(explore.FindRaces(fixture.New(t, local), contending(3)))
			expect(len(report.Findings) == 0 && report.Bound == "", "the search is exhaustive")
			const serialRuns = 2 * 6 // each order twice, to learn what varies
			return count(report.Schedules + serialRuns), count(factorial(12) / (factorial(4) * factorial(4) * factorial(4)))
		}},
		{"Histories of 5 operations of 5 commands to depth 3, Parallel", "the goal", 1, func() (quantity, quantity) {
			t := &test{}
			defer t.end()
			start := time.Now()
			report := must(explore.FindHistories(fixture.New(t, local), orderDesk(), explore.Parallel(), explore.Invariant(everyOrderIsSomewhere)))
			expect(report.States > 20 && len(report.Findings) > 0, "the search reaches many states")
			took := timed(time.Since(start))
			took.text += fmt.Sprintf(" (%d states, %d faults, %d schedules)", report.States, report.Faults, report.Schedules)
			return took, timed(30 * time.Second)
		}},
		{"a search of 924 schedules, Parallel", "the same, one at a time", 0, func() (quantity, quantity) {
			t := &test{}
			defer t.end()
			fx, set := fixture.New(t, local), fixture.Cmd{"SET", "k", "v"}
			op := fixture.Pipeline(set, set, set, set, set, set)
			search := func(opts ...explore.Option) func() {
				return func() {
					expect(must(explore.FindRaces(fx, []fixture.Op{op, op}, opts...)).Schedules == 924, "every schedule runs")
				}
			}
			return race(3, 1, search(explore.Parallel()), search())
		}},
	}
}

func factorial(n int) int {
	if n == 0 {
		return 1
	}
	return n * factorial(n-1)
}
