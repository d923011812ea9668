// Command bench measures redisatom beside its peers, through the public API
// and with default options. An argument picks the rows whose names match it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"testing"
	"text/tabwriter"
	"time"
)

var ctx = context.Background()

// row is one comparison. measure returns ours and the peer's, in one unit.
type row struct {
	work, peer string
	most       float64 // the target for ours / peer; 0 for none
	measure    func() (ours, peer quantity)
}

type quantity struct {
	value float64
	text  string
}

func timed(d time.Duration) quantity {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return quantity{float64(d), d.Round(unit).String()}
}

func main() {
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	child := flag.String("child", "", "run as one of the processes that a row times")
	testing.Init()
	flag.Parse()
	if *child != "" {
		children[*child]()
		return
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	pick := regexp.MustCompile(flag.Arg(0))
	fmt.Printf("%s, %d cores, %s/%s, %s\n\n", localVersion(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "work\tours\tpeer\tpeer's\tratio\ttarget\t")
	for _, r := range slices.Concat(containerRows(), localRows(), exploreRows(), eventRows(), scaleRows()) {
		if !pick.MatchString(r.work) {
			continue
		}
		ours, peer := r.measure()
		ratio, target := ours.value/peer.value, ""
		if r.most > 0 {
			target = fmt.Sprintf("at most %.3g: %s", r.most, map[bool]string{true: "met", false: "MISSED"}[ratio <= r.most])
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.3g\t%s\t\n", r.work, ours.text, r.peer, peer.text, ratio, target)
	}
	check(table.Flush())
}

// race times two functions in alternating batches, so that both meet the same
// noise, and returns each one's median time for a call.
func race(rounds, batch int, ours, peer func()) (quantity, quantity) {
	var samples [2][]time.Duration
	for round := range rounds + 1 {
		for side, f := range []func(){ours, peer} {
			runtime.GC()
			start := time.Now()
			for range batch {
				f()
			}
			if round > 0 { // the first warms up
				samples[side] = append(samples[side], time.Since(start)/time.Duration(batch))
			}
		}
	}
	return timed(median(samples[0])), timed(median(samples[1]))
}

func median(samples []time.Duration) time.Duration {
	slices.Sort(samples)
	return samples[len(samples)/2]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func expect(ok bool, what string) {
	if !ok {
		log.Fatal("a benchmark got a wrong result: " + what)
	}
}

// test is as much of a test as a fixture needs.
type test struct {
	testing.TB
	cleanups []func()
}

func (t *test) Helper()                           {}
func (t *test) Name() string                      { return "bench" }
func (t *test) Failed() bool                      { return false }
func (t *test) Cleanup(f func())                  { t.cleanups = append(t.cleanups, f) }
func (t *test) Logf(string, ...any)               {}
func (t *test) Errorf(format string, args ...any) { log.Fatalf(format, args...) }
func (t *test) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }

func (t *test) end() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}
