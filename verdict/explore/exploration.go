package explore

import (
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/internal/vary"
	"github.com/redisatom/redisatom/verdict"
)

// exploration is what Faults and Races share: servers, subtests, and the
// folding and accepting of findings.
type exploration struct {
	*config
	t     *testing.T // nil when findings are returned, and not reported
	owner testing.TB // the test for names, progress and the deadline
	masks vary.Masks
	labs  []*lab
	idle  chan *lab

	report   Report
	causes   map[string]*Finding // those reported, by cause
	order    []*Finding
	problems []error
	filtered bool // -run left a subtest out

	runs     atomic.Int64
	progress atomic.Int64 // when it was last shown, in Unix seconds
}

// found is a finding before it is folded.
type found struct {
	Finding
	cause string // the ID, and whatever else tells two causes apart
	// judge gives the Verdict. It replays scripts, so it is called only for what is shown.
	judge func() verdict.Verdict
	leaf  string // the subtest below the job's that shows it, if any
}

// job is one subtest.
type job struct {
	name string
	run  func() ([]found, error)
}

// explore runs search, and then puts the fixture's state back.
func explore(t *testing.T, fx *fixture.Fixture, opts []Option, search func(*exploration) error) (Report, error) {
	c, err := newConfig(opts)
	if err != nil {
		return Report{}, err
	}
	session, owner := (*engine.Handle)(fx).Open()
	if t != nil {
		owner = t
	}
	first, err := newLab(c, session)
	if err != nil {
		return Report{}, err
	}
	x := &exploration{config: c, t: t, owner: owner, labs: []*lab{first}, causes: map[string]*Finding{}}
	x.idle = make(chan *lab, runtime.GOMAXPROCS(0))
	x.idle <- first
	x.progress.Store(time.Now().Unix())
	if err = search(x); err == nil {
		err = x.staleWaivers()
	}
	err = errors.Join(append(x.problems, err, session.Restore(first.checkpoint, first.perishable))...)
	for _, fork := range x.labs[1:] {
		err = errors.Join(err, fork.session.Close())
	}
	for _, f := range x.order {
		x.report.Findings = append(x.report.Findings, *f)
	}
	return x.report, err
}

// conclude reports an exploration to its test.
func conclude(t *testing.T, name string, report Report, err error) {
	t.Helper()
	if len(report.Tried) > 0 || err == nil {
		t.Log(report)
	}
	if err != nil {
		t.Errorf("explore.%s: %v", name, err)
	}
}

// spread opens a server for each further core.
func (x *exploration) spread() error {
	first := x.labs[0]
	if x.parallel && (len(x.setup) > 0 || first.session.Shared()) {
		x.leaveOut("Parallel: runs went one at a time, since they share the Setup's state or the URL server")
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

// noteUnstable says what comparisons had to leave aside.
func (x *exploration) noteUnstable() {
	keys, results := x.masks.Unstable()
	if len(keys) > 0 {
		x.leaveOut("the content of %s, which differs between healthy runs: only type, size and TTL were compared", text.Join(keys, ", ", keyspace.Label))
	}
	if results {
		x.leaveOut("a result that differs between healthy runs: only whether it is an error or empty was compared")
	}
}

var errDeadline = errors.New("the test's deadline came before the exploration was through: raise -timeout, or split its subtests with -run")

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

// execute runs jobs on workers goroutines, and reports them in their order.
func (x *exploration) execute(jobs []job, workers int) error {
	jobs = slices.DeleteFunc(jobs, func(j job) bool {
		w := waive(x.assumed, j.name)
		if w != nil {
			x.leaveOut("%s, by assumption: %s", text.Line(w.name), text.Line(w.reason))
		}
		return w != nil
	})
	if len(jobs) == 0 {
		return errors.New("the assumptions leave nothing to try")
	}
	if len(jobs) > x.budget {
		return overBudget(fmt.Sprintf("there are %d faults to try", len(jobs)), x.budget)
	}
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
					x.settle(t, jobs[i].name, all, err)
				})
				<-turns[i]
				x.filtered = x.filtered || !ran
				close(turns[i+1])
			}
		})
	}
	wg.Wait()
	return nil
}

func overBudget(what string, budget int) error {
	return fmt.Errorf("the budget of %d runs ran out, which is no pass: %s. Raise explore.Budget, or explore less at a time", budget, what)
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

// settle folds, accepts or reports what a job found.
func (x *exploration) settle(t *testing.T, name string, all []found, err error) {
	x.report.Tried = append(x.report.Tried, name)
	if err != nil && t != nil {
		t.Error(err)
	} else if err != nil {
		x.problems = append(x.problems, fmt.Errorf("%s: %w", name, err))
	}
	for _, f := range all {
		if f.Name = name; f.leaf == "" {
			x.settleOne(t, f)
			continue
		}
		f.Name += "/" + f.leaf
		x.subtest(t, f.leaf, func(t *testing.T) { x.settleOne(t, f) })
	}
}

func (x *exploration) settleOne(t *testing.T, f found) {
	log := func(format string, args ...any) {
		if t != nil {
			t.Logf(format, args...)
		}
	}
	judge := func() {
		f.Verdict = f.judge()
		if f.Verdict.Replay = replayCommand(x.owner.Name() + "/" + f.Name); t != nil {
			f.Verdict.Replay = replayCommand(t.Name())
		}
	}
	if w := waive(x.accepted, f.ID, f.Name); w != nil {
		log("accepted %s: %s", f.ID, text.Line(w.reason))
		if !slices.ContainsFunc(x.report.Accepted, func(other Finding) bool { return other.ID == f.ID }) {
			judge()
			f.Verdict.Notes = append(f.Verdict.Notes, "Accepted: "+w.reason)
			x.report.Accepted = append(x.report.Accepted, f.Finding)
			x.record(t, f.Finding)
		}
		return
	}
	if first := x.causes[f.cause]; first != nil {
		log("the same cause as %s: %s", first.Name, f.ID)
		first.Also = append(first.Also, f.Name)
		return
	}
	judge()
	x.causes[f.cause], x.order = &f.Finding, append(x.order, &f.Finding)
	x.labs[0].widen(f.Evidence)
	if t != nil {
		t.Errorf("\n%v", f.Finding)
	}
	x.record(t, f.Finding)
}

func (x *exploration) record(t *testing.T, f Finding) {
	if t != nil {
		f.Verdict.Record(t)
	}
}

// replayCommand runs one subtest and no other.
func replayCommand(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	return "go test -run '" + strings.ReplaceAll(strings.Join(parts, "/"), "'", `'\''`) + "'"
}

func (x *exploration) staleWaivers() (err error) {
	for _, w := range slices.Concat(x.assumed, x.accepted) {
		if !w.used && !x.filtered {
			err = errors.Join(err, fmt.Errorf("explore.%s(%q) no longer matches anything: remove it", w.option, w.name))
		}
	}
	return err
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_:.{}@-]+`)

// nameOf turns a key or a field into a part of a subtest's name that is the
// same in every run of the test.
func (x *exploration) nameOf(key string) string {
	db, label := keyspace.Locate(x.masks.Label(strings.TrimPrefix(key, x.labs[0].session.Prefix())), -1)
	name := unsafeInName.ReplaceAllString(vary.Plain(strings.ReplaceAll(label, "*", "ID"), "ID"), "_")
	if db >= 0 {
		name = fmt.Sprintf("db%d:%s", db, name)
	}
	if name == "" {
		return "_"
	}
	return name[:min(len(name), 60)]
}

// unique numbers the names that come more than once.
type unique map[string]int

func (u unique) name(name string) string {
	if u[name]++; u[name] > 1 {
		return fmt.Sprintf("%s~%d", name, u[name])
	}
	return name
}
