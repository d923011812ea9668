package explore

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/search"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// serial is a reference, and how to run it again.
type serial struct {
	oracle.Reference
	setting
	expireAt int // the move before which the key expires
	// forced is set when an operation had to let a later one go first, since it waited on Redis.
	forced bool
	broken string
	latest *probe.Evidence
}

// sample adds a run at each pace to a reference.
func (s *raceSearch) sample(l *lab, r *serial, paces ...time.Duration) error {
	var samples []*outcome.Outcome
	if r.Pattern != nil {
		samples = r.Samples
	}
	for _, pace := range paces {
		run, err := untilKnown(func() (schedule, error) {
			race := s.race(r.variant)
			return s.run(l, setting{r.variant, r.absent, pace}, race, race.Serial(r.Order, r.expireAt))
		})
		if err != nil {
			return err
		}
		l.keepFresh(run.Evidence)
		r.latest = run.evidence
		samples, r.broken, r.Broken = keepSamples(samples, run.Outcome), run.broken, run.broken != ""
		r.forced = !slices.IsSortedFunc(slices.DeleteFunc(slices.Clone(run.Moves), func(m runlog.Move) bool { return m.Event }),
			func(a, b runlog.Move) int { return slices.Index(r.Order, a.Actor) - slices.Index(r.Order, b.Actor) })
	}
	if r.Pattern = outcome.Learn(samples...); len(samples) > 1 {
		s.labels.Learn(samples...)
	}
	if r.Blurred {
		return s.sample(l, r, 0)
	}
	return nil
}

func present(absent []bool) (ops []int) {
	for op, isAbsent := range absent {
		if !isAbsent {
			ops = append(ops, op)
		}
	}
	return ops
}

// learn runs each serial order twice, to see what varies. The first run also warms the script cache.
func (s *raceSearch) learn(l *lab) (base []*serial, err error) {
	nobody, sends := make([]bool, len(s.ops)), make([]bool, len(s.ops))
	for order := range search.Orders(present(nobody)) {
		r := &serial{Reference: oracle.Reference{Order: order}, setting: setting{variant: faultless, absent: nobody}}
		if err := s.sample(l, r, 0, 0); err != nil {
			return nil, err
		}
		if err := s.checkSerial(r); err != nil {
			return nil, err
		}
		if r.Coarse { // so that no two readings of the clock are the same by chance
			s.pace = slowly
			if err := s.sample(l, r, slowly); err != nil {
				return nil, err
			}
		}
		for _, move := range r.Samples[1].Moves {
			sends[move.Actor] = sends[move.Actor] || move.Step >= 0
		}
		base, s.varies = append(base, r), s.varies || !r.Exact
	}
	if silent := slices.Index(sends, false); silent >= 0 {
		return nil, fmt.Errorf("operation %d sends no request: it must use the client that it is given, or one at the fixture's address", silent+1)
	}
	s.findBases(l, base)
	s.serials[fmt.Sprint(nobody, "")] = unforced(base)
	return base, nil
}

// checkSerial fails on a run in which the server had to refuse a command with no race at all.
// A refusal that a script words itself, or an application's own error, is an outcome like any other.
func (s *raceSearch) checkSerial(r *serial) error {
	for _, o := range r.Samples {
		ev := o.Evidence
		if len(ev.Doubts) > 0 || !s.anyRefusal && slices.ContainsFunc(ev.Steps, s.serverRefused) {
			r.latest.Explain()
			v := verdict.Classify(r.latest, verdict.Contract{Tolerate: s.tolerate})
			return fmt.Errorf("the operations fail even one after another (see explore.Tolerate):\n%v", v)
		}
	}
	if r.Broken && !r.forced {
		return brokenInTurn{r}
	}
	return nil
}

// brokenInTurn is the error of a serial order that breaks a rule.
type brokenInTurn struct{ *serial }

func (e brokenInTurn) Error() string {
	return fmt.Sprintf("the operations fail even one after another, in the order %s: %s", oracle.OrderInWords(e.Order), e.broken)
}

func (x *exploration) serverRefused(step probe.Step) bool {
	return !step.Handshake && !status.Uncached(step) && slices.ContainsFunc(step.Errors, func(err probe.Error) bool {
		byServer := step.Script == "" || err.Compile || err.Code == "WRONGTYPE" || err.Code == "ERR" && err.Line > 0
		return byServer && !slices.Contains(x.tolerate, err.Code)
	})
}

// unforced keeps the truly serial runs, unless the operations cannot do without each other.
func unforced(all []*serial) []*serial {
	if pure := slices.DeleteFunc(slices.Clone(all), func(r *serial) bool { return r.forced }); len(pure) > 0 {
		return pure
	}
	return all
}

// references returns what the operations that are not absent may end in. The key
// of that label may expire anywhere in them, since that is no race.
func (s *raceSearch) references(absent []bool, expire string, evict bool) (all []*serial, err error) {
	id := fmt.Sprint(absent, expire)
	if known, has := s.serials[id]; has {
		return known, nil
	}
	var plain []*serial
	if expire == "" {
		for order := range search.Orders(present(absent)) {
			all = append(all, &serial{Reference: oracle.Reference{Order: order}, setting: setting{variant: faultless, absent: absent}})
		}
	} else {
		plain, err = s.references(absent, "", false)
		all = s.withExpiry(plain, expire, evict)
	}
	if err == nil {
		all, err = s.runReferences(all)
	}
	if err != nil {
		return nil, err
	}
	s.serials[id] = slices.Concat(plain, all)
	return s.serials[id], nil
}

// withExpiry puts an expiry into references at each place where it can matter: first, and after each use of the key.
func (s *raceSearch) withExpiry(plain []*serial, label string, evict bool) (all []*serial) {
	isKey := func(key string) bool { return s.labels.Of(key) == label }
	for _, r := range plain {
		in := setting{variant: variant{expire: label, evict: evict}, absent: r.absent}
		all = append(all, &serial{Reference: oracle.Reference{Order: r.Order}, setting: in})
		for i, move := range r.Samples[0].Moves {
			if move.Global || slices.ContainsFunc(move.Reads, isKey) {
				all = append(all, &serial{Reference: oracle.Reference{Order: r.Order}, setting: in, expireAt: i + 1})
			}
		}
	}
	return all
}

func (s *raceSearch) runReferences(all []*serial) (ran []*serial, err error) {
	paces := []time.Duration{s.pace}
	if s.varies {
		paces = append(paces, 0)
	}
	for _, r := range all {
		_, err := withLab(s.exploration, func(l *lab) (bool, error) { return true, s.sample(l, r, paces...) })
		if err == nil {
			ran = append(ran, r)
		} else if !slices.Contains(r.absent, true) || errors.Is(err, errDeadline) { // else it waits for one that is absent
			return nil, err
		}
	}
	return unforced(ran), nil
}
