package explore

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// exploration is what Faults and Races share: servers, subtests, and the
// folding and accepting of findings.
type exploration struct {
	*config
	t      *testing.T // nil when findings are returned, and not reported
	owner  testing.TB // the test for names, progress and the deadline
	labels outcome.Labels
	labs   []*lab
	idle   chan *lab
	prefix string // of a URL server's keys

	report   Report
	healthy  *probe.Evidence // a fault-free run, for the record
	findings []*found
	passed   []*found // those that Accept covers
	problems []error
	filtered bool // -run left a subtest out

	// confirmed holds the IDs of the harms that a second run has shown.
	confirmed *sync.Map

	runs     *atomic.Int64
	progress *atomic.Int64 // when it was last shown, in Unix seconds
}

// job is one subtest.
type job struct {
	name string
	run  func() ([]found, error)
}

// check explores, and reports to a test.
func check(t *testing.T, name string, fx *fixture.Fixture, opts []Option, search func(*exploration) error) {
	t.Helper()
	x := &exploration{t: t}
	x.conclude(name, x.explore(fx, opts, search))
}

// find explores, and returns what it finds.
func find(fx *fixture.Fixture, opts []Option, search func(*exploration) error) (Report, error) {
	x := &exploration{}
	err := x.explore(fx, opts, search)
	return x.report, err
}

// explore runs search, and then puts the fixture's state back.
func (x *exploration) explore(fx *fixture.Fixture, opts []Option, search func(*exploration) error) (err error) {
	if x.config, err = newConfig(opts); err != nil {
		return err
	}
	if fx == nil {
		return errors.New("it was given a nil fixture")
	}
	h := harness.Of(fx)
	if x.owner, x.prefix = h.Test, h.Prefix(); x.t != nil {
		x.owner = x.t
	}
	defer h.HoldBackground()()
	first, err := newLab(x.config, h)
	if err != nil {
		return err
	}
	defer h.DropCheckpoint()
	x.labs, x.idle = []*lab{first}, make(chan *lab, runtime.GOMAXPROCS(0))
	x.idle <- first
	x.confirmed, x.runs, x.progress = &sync.Map{}, new(atomic.Int64), new(atomic.Int64)
	x.progress.Store(time.Now().Unix())
	if err = search(x); err == nil {
		err = x.staleWaivers()
	}
	if held := h.Background(); len(held) > 0 {
		x.leaveOut("requests that came while no operation ran, and were held back: %s", text.Join(held, ", ", text.Line))
	}
	err = errors.Join(append(x.problems, err, h.Restore(first.perishable))...)
	for _, fork := range x.labs[1:] {
		err = errors.Join(err, fork.Close())
	}
	x.finish()
	return err
}

// within begins an exploration inside this one, on one server. It has no subtests, and accepts nothing.
func (x *exploration) within(l *lab) *exploration {
	c := *l.config
	c.parallel, c.accepted = false, nil
	inner := &exploration{config: &c, owner: x.owner, prefix: x.prefix, labs: []*lab{l}, runs: x.runs, progress: x.progress}
	inner.confirmed, inner.idle = &sync.Map{}, make(chan *lab, 1)
	inner.idle <- l
	return inner
}

func (x *exploration) isConfirmed(id string) bool {
	_, known := x.confirmed.Load(id)
	return known
}

// spread opens a server for each further core.
func (x *exploration) spread() error {
	first := x.labs[0]
	if x.parallel && (len(x.setup) > 0 || first.Shared() || first.ownClient) {
		x.leaveOut("Parallel: runs went one at a time, since they share the Setup's state, a client or the URL server")
		return nil
	}
	for x.parallel && len(x.labs) < cap(x.idle) {
		fork, err := first.fork()
		if err != nil {
			return fmt.Errorf("start another server: %w", err)
		}
		x.labs = append(x.labs, fork)
		x.idle <- fork
	}
	return nil
}

// withLab lends f a server.
func withLab[T any](x *exploration, f func(*lab) (T, error)) (T, error) {
	l := <-x.idle
	defer func() { x.idle <- l }()
	return f(l)
}

func (x *exploration) leaveOut(format string, args ...any) {
	if gap := fmt.Sprintf(format, args...); !slices.Contains(x.report.NotCovered, gap) {
		x.report.NotCovered = append(x.report.NotCovered, gap)
	}
}

var errDeadline = errors.New(
	"the test's deadline came before the exploration was through: raise -timeout, or split its subtests with -run",
)

// tick counts a run, shows progress, and stops short of the test's deadline.
func (x *exploration) tick() error {
	runs, now := x.runs.Add(1), time.Now()
	if last := x.progress.Load(); now.Unix()-last >= 3 && x.progress.CompareAndSwap(last, now.Unix()) && testing.Verbose() {
		x.owner.Logf("explore: %d runs so far", runs)
	}
	if t, timed := x.owner.(interface{ Deadline() (time.Time, bool) }); timed && x.owner.Name() != "" { // an Example has no running test
		if deadline, set := t.Deadline(); set && deadline.Sub(now) < min(deadline.Sub(processStart)/5, 15*time.Second) {
			return errDeadline
		}
	}
	return nil
}

var processStart = time.Now()

// plan takes the jobs that no assumption leaves out. It stops as soon as they are past the budget.
func (x *exploration) plan(all iter.Seq[job]) (jobs []job, err error) {
	names := text.Unique{}
	for j := range all {
		j.name = names.Name(j.name)
		if w := waive(x.assumed, j.name); w != nil {
			x.leaveOut("%s, by assumption: %s", text.Line(w.name), text.Line(w.reason))
		} else if jobs = append(jobs, j); len(jobs) > x.budget {
			return nil, overBudget("there are more faults than that to try", x.budget)
		}
	}
	if len(jobs) == 0 {
		return nil, errors.New("the assumptions leave nothing to try")
	}
	return jobs, x.spread()
}

// execute runs jobs on workers goroutines, and reports them in their order.
func (x *exploration) execute(jobs []job, workers int) {
	var (
		next    atomic.Int64
		stopped atomic.Bool
		wg      sync.WaitGroup
	)
	turns := make([]chan struct{}, len(jobs)+1)
	for i := range turns {
		turns[i] = make(chan struct{})
	}
	close(turns[0])
	for range workers {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(jobs)); i = next.Add(1) - 1 {
				ran := !stopped.Load() && x.subtest(x.t, jobs[i].name, func(t *testing.T) {
					all, err := jobs[i].run()
					<-turns[i]
					if errors.Is(err, errDeadline) && stopped.Swap(true) {
						return
					}
					x.gather(t, jobs[i].name, all, err)
				})
				<-turns[i]
				x.filtered = x.filtered || !ran
				close(turns[i+1])
			}
		})
	}
	wg.Wait()
}

func overBudget(what string, budget int) error {
	return fmt.Errorf(
		"the budget of %d runs ran out, which is no pass: %s. Raise explore.Budget, or explore less at a time",
		budget,
		what,
	)
}

// subtest runs body under a name, and reports false if -run left it out.
func (x *exploration) subtest(t *testing.T, name string, body func(*testing.T)) (ran bool) {
	if t == nil {
		body(nil)
		return true
	}
	t.Run(name, func(t *testing.T) { ran = true; body(t) })
	return ran
}

func (x *exploration) staleWaivers() (err error) {
	for _, w := range slices.Concat(x.assumed, x.accepted) {
		if !w.used.Load() && !x.filtered {
			err = errors.Join(err, fmt.Errorf("explore.%s(%q) no longer matches anything: remove it", w.option, w.name))
		}
	}
	return err
}

// nameOf turns a key or a field into a part of a subtest's name that is the
// same in every run of the test.
func (x *exploration) nameOf(key string) string {
	if channel, isChannel := outcome.Channel(key); isChannel {
		key = channel
	}
	db, label := keyspace.Locate(x.labels.Of(key), -1)
	name := text.Slug(outcome.Plain(varyingPart.ReplaceAllString(strings.TrimPrefix(label, x.prefix), "ID"), "ID"))
	if db >= 0 {
		name = fmt.Sprintf("db%d:%s", db, name)
	}
	return cmp.Or(name[:min(len(name), 60)], "_")
}

// varyingPart matches the holes of a label that belong together, as those of a UUID do.
var varyingPart = regexp.MustCompile(`\*([^A-Za-z:]*\*)*`)

func (x *exploration) judge() oracle.Judge {
	return oracle.Judge{Labels: &x.labels, Name: x.nameOf, Tolerate: x.tolerate, BestEffort: x.bestEffort, Prefix: x.prefix}
}

// noteIrregular says which keys could be compared only with the forms that were seen.
func (x *exploration) noteIrregular(p *outcome.Pattern) {
	for _, o := range p.Samples {
		for _, key := range p.Compare(o, nil).Irregular {
			x.leaveOut("%s ends in several forms without any fault, and any of those passes", x.nameOf(key))
		}
	}
}
