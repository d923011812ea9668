package explore

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/trace"
	"github.com/redisatom/redisatom/verdict"
)

// Faults runs op once for each fault, each in a subtest: a lost reply, a lost server, a crash,
// an outage, an expiry, a cold script cache and bad data. It fails those where
// part of the writes stayed, a write applied twice, the caller was misled, a
// key lost its TTL, a connection was left dirty, or an invariant broke. A clean
// refusal, another legitimate success, and an honest connection error with
// nothing or everything applied all pass.
func Faults(t *testing.T, fx *fixture.Fixture, op fixture.Op, opts ...Option) {
	t.Helper()
	check(t, "Faults", fx, opts, (&faultSearch{op: op}).searchAndGuard)
}

// FindFaults is Faults that returns its findings. The error says why the
// exploration proves nothing, or less than it should.
func FindFaults(fx *fixture.Fixture, op fixture.Op, opts ...Option) (Report, error) {
	return find(fx, opts, (&faultSearch{op: op}).searchAndGuard)
}

type faultSearch struct {
	*exploration
	op       fixture.Op
	faults   mutate.Plan
	coverage *trace.Coverage
	// goodData leaves out the faults that spoil a key or an argument.
	goodData bool
	healthy  healthyRuns

	mu    sync.Mutex
	notes []string // on what was not covered
}

func (s *faultSearch) search(x *exploration) error {
	s.exploration = x
	first, whole := x.labs[0], s.coverage == nil
	if whole {
		s.coverage = &trace.Coverage{}
	}
	if s.op == nil {
		return errors.New("it was given a nil operation")
	}
	if err := x.cannotTry(Denials|OutOfMemory, "that would change a URL server for everybody"); err != nil && first.Shared() {
		return err
	}
	if err := x.cannotTry(Denials, "with a clock the server runs other commands than were sent"); err != nil && first.HasClock() {
		return err
	}
	if err := s.learn(first); err != nil {
		return err
	}
	x.healthy = s.healthy.latest().Sample().Evidence
	jobs, err := x.plan(s.jobs)
	if err != nil {
		return err
	}
	x.execute(jobs, 2*len(x.labs)-1)
	slices.Sort(s.notes)
	for _, note := range s.notes {
		x.leaveOut("%s", note)
	}
	if x.noteIrregular(s.healthy.latest().Pattern); whole {
		x.report.NotCovered = append(x.report.NotCovered, s.coverage.Unreached()...)
	}
	return nil
}

// note is leaveOut for a job.
func (s *faultSearch) note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

func (s *faultSearch) jobs(yield func(job) bool) {
	for _, cases := range s.chooseClasses() {
		for c := range cases {
			if c.BadData && s.goodData {
				continue
			}
			try := func(l *lab) ([]found, error) { return s.try(l, c) }
			if !yield(job{c.Name, func() ([]found, error) { return withLab(s.exploration, try) }}) {
				return
			}
		}
	}
}

func (s *faultSearch) chooseClasses() []iter.Seq[mutate.Case] {
	p, shared := &s.faults, s.labs[0].Shared()
	chosen := []iter.Seq[mutate.Case]{p.Network, p.Crashes, p.Outages, p.Expiry}
	if shared {
		s.leaveOut("on a URL server: what scripts do to undeclared keys or read as numbers, and a cold script cache")
	} else {
		chosen = append(chosen, p.ColdCache)
	}
	if s.labs[0].HasReplica() {
		chosen = append(chosen, p.Failovers, p.Demotions, p.Lags)
	}
	if s.healthy.latest().Sample().Results[0].Failed() {
		chosen = slices.Insert(chosen, 0, slices.Values([]mutate.Case{{Name: oracle.NoFault, Words: "nothing goes wrong"}}))
	}
	chosen = append(chosen, p.Values)
	var unasked []string
	for _, optional := range []struct {
		class Class
		name  string
		cases iter.Seq[mutate.Case]
	}{
		{Eviction, "eviction", p.Evictions},
		{Delays, "delays", p.Delays},
		{Denials, "ACL denials", p.Denials},
		{OutOfMemory, "out of memory", p.OutOfMemory},
		{BadArguments, "bad arguments", p.BadArguments},
		{LargeCollections, "large collections", p.LargeCollections},
		{Recovery, "recovery", func(func(mutate.Case) bool) {}}, // it follows every other case
	} {
		switch {
		case s.classes&optional.class == 0:
			unasked = append(unasked, optional.name)
		case s.labs[0].HasClock() && optional.class == Denials:
			s.leaveOut("ACL denials, since with a clock the server runs other commands than were sent")
		case shared && optional.class&(Denials|OutOfMemory) != 0:
			s.leaveOut("%s, which would change a URL server for everybody", optional.name)
		default:
			chosen = append(chosen, optional.cases)
		}
	}
	if len(unasked) > 0 {
		s.leaveOut("%s (see explore.All)", strings.Join(unasked, ", "))
	}
	return chosen
}

// confirmations is how many more runs a difference has in which to show again. A harm
// that its run accounts for has more, since it may take luck, such as the order of a map.
const confirmations, luckyConfirmations = 3, 48

// try runs a case, and confirms what it shows.
func (s *faultSearch) try(l *lab, c mutate.Case) ([]found, error) {
	if err := s.tick(); err != nil {
		return nil, err
	}
	first, err := s.attempt(l, c)
	if err != nil || len(first.harms) == 0 || s.isKnown(first.harms) {
		return s.found(c, first), err
	}
	// What looks like harm may be drift since the healthy runs, such as a new minute, or chance that they did not show.
	if !first.certain() {
		if err := s.sampleMore(l, s.isUnexplained(first)); err != nil {
			return nil, err
		}
		if first.harms = first.judge(first.outcome); len(first.harms) == 0 {
			return nil, nil
		}
	}
	tries, unexplained := luckyConfirmations, s.isUnexplained(first)
	if unexplained {
		tries = confirmations
	}
	for range tries {
		again, err := s.attempt(l, c)
		if err != nil {
			return nil, err
		} else if len(again.harms) == 0 {
			continue
		}
		if !again.certain() && first.outcome != nil {
			again.harms = again.judge(again.outcome.Beside(first.outcome))
		}
		for _, h := range again.harms {
			s.confirmed.Store(h.ID(), true)
		}
		return s.found(c, again), nil
	}
	if unexplained || s.hasStranger(first) { // a value varies in a way not yet seen, or a heartbeat came
		s.note("%s: one run differed from the healthy one, and %d more did not", c.Name, tries)
		return nil, nil
	}
	if strings.HasPrefix(c.Name, "crash/") { // what it cuts off depends on how far other goroutines have got
		return s.found(c, first), nil
	}
	first.evidence.Explain()
	return nil, fmt.Errorf("one run in %d showed harm, so the operation does not repeat itself:\n%v",
		tries+1, verdictOn(first.harms[0], first.evidence, s.tolerate))
}

// isUnexplained reports whether a trial merely differs from the healthy runs, with nothing failed or repeated.
func (s *faultSearch) isUnexplained(t trial) bool {
	if slices.ContainsFunc(t.harms, func(h oracle.Harm) bool { return h.Unexplained }) {
		return true
	}
	return !t.certain() && verdict.Classify(t.evidence, verdict.Contract{Tolerate: s.tolerate}).Kind == verdict.Accept
}

// hasStranger reports whether a run named a key that no healthy run did.
func (s *faultSearch) hasStranger(t trial) bool {
	known := map[string]bool{}
	for _, key := range s.healthy.latest().Sample().Named() {
		known[s.labels.Of(key)] = true
	}
	return t.outcome != nil && slices.ContainsFunc(t.outcome.Named(), func(key string) bool { return !known[s.labels.Of(key)] })
}

// isKnown reports whether all harms have been confirmed under another fault.
func (s *faultSearch) isKnown(harms []oracle.Harm) bool {
	return !slices.ContainsFunc(harms, func(h oracle.Harm) bool { return !s.isConfirmed(h.ID()) })
}
