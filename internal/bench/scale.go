package main

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

// tenfold compares work on an input with the same on a tenth of it, so linear growth gives 10.
func tenfold(work string, n int, prepare func(t *test, n int) func()) row {
	return row{work, "a tenth of it", 0, func() (quantity, quantity) {
		t := &test{}
		defer t.end()
		return race(3, 1, prepare(t, n), prepare(t, n/10))
	}}
}

func elements(n int) []string {
	items := make([]string, n)
	for i := range items {
		items[i] = "element:" + strconv.Itoa(i*7919%n)
	}
	return items
}

func seededWith(t *test, state probe.State) *fixture.Fixture {
	fx := fixture.New(t, local)
	fx.Seed(state)
	return fx
}

// failsLate is a script of n writes and then a failure.
func failsLate(n int) fixture.Op {
	return fixture.Script(`for i = 1, tonumber(ARGV[1]) do redis.call('HSET', KEYS[1], i, i) end redis.call('LPUSH', KEYS[1], 'x')`, []string{"h"}, n)
}

func failureText(ev *probe.Evidence) {
	ev.Explain()
	expect(strings.HasPrefix(verdict.Classify(ev, verdict.Contract{}).String(), "HOLD"), "the failure is held")
}

func scaleRows() []row {
	changeOne := func(build func(...string) probe.Value, push string) func(t *test, n int) func() {
		return func(t *test, n int) func() {
			fx, i := seededWith(t, probe.State{"big": build(elements(n)...)}), 0
			return func() {
				i++
				failureText(fx.Run(fixture.Multi(fixture.Cmd{push, "big", i}, fixture.Cmd{"INCR", "big"})))
			}
		}
	}
	return []row{
		tenfold("Seed of 100,000 keys", 100_000, func(t *test, n int) func() {
			fx, state := fixture.New(t, local), hashes(n)
			return func() { fx.Seed(state) }
		}),
		tenfold("Snapshot of 100,000 keys", 100_000, func(t *test, n int) func() {
			rdb := seededWith(t, hashes(n)).Client()
			return func() { must(probe.Snapshot(ctx, rdb)) }
		}),
		tenfold("Run and verdict among 100,000 keys", 100_000, func(t *test, n int) func() {
			fx := seededWith(t, hashes(n))
			return func() { verdict.Require(t, fx.Run(recordEvent), verdict.Contract{}) }
		}),
		tenfold("Advance over 100,000 keys", 100_000, func(t *test, n int) func() {
			fx := seededWith(t, hashes(n))
			return func() { fx.Advance(1e9) }
		}),
		tenfold("failure text, list of 1,000,000", 1_000_000, changeOne(probe.List, "RPUSH")),
		tenfold("failure text, set of 1,000,000", 1_000_000, changeOne(probe.Set, "SADD")),
		tenfold("traced script of 10,000 calls", 10_000, func(t *test, n int) func() {
			fx := fixture.New(t, local)
			return func() { fx.Reset(); failureText(fx.Run(failsLate(n))) }
		}),
		tenfold("pipeline of 100,000 commands", 100_000, func(t *test, n int) func() {
			fx, cmds := fixture.New(t, local), make([]fixture.Cmd, n)
			for i := range cmds {
				cmds[i] = fixture.Cmd{"INCR", "n:" + strconv.Itoa(i)}
			}
			return func() { verdict.Require(t, fx.Run(fixture.Pipeline(cmds...)), verdict.Contract{}) }
		}),
		tenfold("exploring a push to a list of 100,000", 100_000, func(t *test, n int) func() {
			fx := seededWith(t, probe.State{"ledger": probe.List(elements(n)...)})
			return func() { must(explore.FindFaults(fx, recordEvent)) }
		}),
		{"Snapshot's memory, list of 1,000,000", "its data", 4, func() (quantity, quantity) {
			t, items := &test{}, elements(1_000_000)
			defer t.end()
			rdb := seededWith(t, probe.State{"big": probe.List(items...)}).Client()
			before := heap()
			state := must(probe.Snapshot(ctx, rdb))
			held := heap() - before
			runtime.KeepAlive(state)
			return megabytes(held), megabytes(len(strings.Join(items, "")))
		}},
	}
}

func heap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func megabytes(n int) quantity { return quantity{float64(n), fmt.Sprintf("%.1fMB", float64(n)/1e6)} }
