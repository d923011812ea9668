package verdict

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// facts is what the table's rows ask about.
type facts struct {
	ev       *probe.Evidence
	contract Contract

	told       *probe.Error // nil for success
	retained   []probe.Change
	failures   []failure // that nothing handled
	tolerated  []string  // the codes that Tolerate took out of failures
	repeated   *probe.Step
	unresolved *probe.Step // a write whose reply was lost, and which other writes followed in place of a resend
	misled     string      // how a resend's reply differed, if the caller may have acted on it
	offAfter   []string    // how the state differs from the contract's After
	offKeys    []string    // and in which keys
	invariant  string
	loss       *status.Loss // in a failover
}

func gather(ev *probe.Evidence, c Contract) *facts {
	f := &facts{ev: ev, contract: c, told: cmp.Or(ev.Error, probe.ErrorOf(ev.Err))}
	if ev.After == nil {
		return f
	}
	f.retained, f.loss = ev.Retained(), status.LossOf(ev)
	f.compareAfter()
	f.hearCaller()
	f.findFailures()
	f.findResends()
	if c.Invariant != nil {
		f.invariant = "held"
		if err := c.Invariant(ev.After); err != nil {
			f.invariant = "the invariant broke: " + err.Error()
		}
	}
	return f
}

// hearCaller settles a wrapped redis.Nil, which is a miss, or a failure half-way.
// Where writes stayed, the contract must say which.
func (f *facts) hearCaller() {
	err, c := f.ev.Err, f.contract
	if err == nil || f.told != nil || err.Error() == redis.Nil.Error() {
		return
	}
	if c.Error != "" && strings.Contains(err.Error(), c.Error) || f.stayed() && c.Result == nil && c.After == nil {
		f.told = &probe.Error{Message: err.Error()}
	}
}

func (f *facts) compareAfter() {
	want := f.contract.After
	if want == nil {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if got := f.ev.After[key]; !want[key].Equal(got) {
			f.offAfter = append(f.offAfter, fmt.Sprintf("%s is %v, not %v", keyspace.Label(key), got, want[key]))
			f.offKeys = append(f.offKeys, key)
		}
	}
	for _, c := range f.retained {
		if _, declared := want[c.Key]; !declared && !keyspace.MatchesAny(f.contract.Ignore, c.Key, f.ev.Prefix) {
			f.offAfter, f.offKeys = append(f.offAfter, "After leaves out "+c.String()), append(f.offKeys, c.Key)
		}
	}
}

func (f *facts) doubts() []string {
	doubts := slices.Clone(f.ev.Doubts)
	switch {
	case len(doubts) > 0:
	case len(f.ev.Steps) == 0:
		doubts = append(doubts, "no request crossed the proxy")
	case f.ev.After == nil:
		doubts = append(doubts, "it has no state after the operation")
	}
	for _, failed := range f.failures {
		if failed.swallowed && f.ev.Server.Shared {
			doubts = append(doubts, fmt.Sprintf("the server counted a %s error that no client of the test was sent: "+
				"a pcall swallowed it, or it was another client's", failed.err.Code))
		}
	}
	return doubts
}

// stayed counts a repeat that undid the first run, as a toggle's does.
func (f *facts) stayed() bool {
	return len(f.retained) > 0 || len(f.ev.Published) > 0 || f.repeated != nil
}

func (f *facts) uncertain() bool { return f.told != nil && f.told.Connection }
func (f *facts) troubled() bool  { return len(f.failures) > 0 || f.told != nil || f.repeated != nil }

func (f *facts) matchesAfter() bool { return f.contract.After != nil && len(f.offAfter) == 0 }

// excusedByAfter reports whether the contract allows all that stayed. It says nothing of messages.
func (f *facts) excusedByAfter() bool {
	return f.matchesAfter() && len(f.ev.Published) == 0 && !f.uncertain()
}

func (f *facts) effect() Effect {
	cutRead := slices.ContainsFunc(f.ev.Steps, func(s probe.Step) bool {
		return s.Delivery == probe.NotSent && !s.Handshake && s.Name() != "UNWATCH"
	})
	switch {
	case !f.stayed():
		return None
	case f.repeated != nil:
		return Repeated
	case len(f.failures) > 0, len(f.lostForGood()) > 0:
		return Partial
	case f.told != nil && f.told.Crash && f.contract.After == nil: // more writes may have been meant to follow
		return Unknown
	case f.told == nil, f.misled != "", f.uncertain() && f.matchesAfter():
		return Complete
	case !f.uncertain(), f.contract.After != nil:
		return Partial
	case cutRead: // more writes may have been meant to follow
		return Unknown
	}
	return Complete
}
