package mutate_test

import (
	"crypto/rand"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// healthy is a run that takes a lock under a new name, counts twice, and gives the lock back.
func healthy() *outcome.Outcome {
	lock := "lock:" + rand.Text()
	ev := &probe.Evidence{Before: probe.State{"n": probe.String("1")}, After: probe.State{"n": probe.String("3")}}
	for _, request := range []string{"SET " + lock + " 1 EX 60", "INCR n", "INCR n", "DEL " + lock, "GET n"} {
		args := strings.Fields(request)
		ev.Steps = append(ev.Steps, probe.Step{Args: args, Keys: args[1:2], Write: args[0] != "GET", Outcome: ":1\r\n"})
	}
	return outcome.Of(outcome.Run{Evidence: ev, Results: make([]evidence.Result, 1)})
}

func newPlan(t *testing.T) *mutate.Plan {
	labels, samples := &outcome.Labels{}, []*outcome.Outcome{healthy(), healthy()}
	labels.Learn(samples...)
	p := &mutate.Plan{Labels: labels, Name: func(key string) string { return text.Slug(labels.Of(key)) }, LeaveOut: t.Errorf}
	p.Private = func(string) bool { return false }
	p.Learn(samples)
	return p
}

func names(cases iter.Seq[mutate.Case]) (all []string) {
	for c := range cases {
		all = append(all, c.Name)
	}
	return all
}

func find(t *testing.T, cases iter.Seq[mutate.Case], name string) mutate.Case {
	at := slices.Index(names(cases), name)
	require.GreaterOrEqual(t, at, 0, names(cases))
	return slices.Collect(cases)[at]
}

func TestTheCasesFollowFromTheHealthyRun(t *testing.T) {
	p := newPlan(t)
	assert.Equal(t, []string{"expiry/lock:_/2-INCR", "expiry/lock:_/3-INCR", "expiry/lock:_/4-DEL"}, names(p.Expiry))
	assert.Equal(t, []string{"bad-argument/1-SET/zero-ttl"}, names(p.BadArguments))
	assert.Subset(t, names(p.Values), []string{"wrong-type/n/list", "malformed/n/fraction", "overflow/n/max", "missing/n"})
	assert.NotContains(t, names(p.Values), "wrong-type/n/string")
	assert.Len(t, names(p.Network), 10)
	assert.Empty(t, names(p.ColdCache))
}

func TestAFaultIsAimedByWhatARequestIs(t *testing.T) {
	p := newPlan(t)
	second := p.Attempt(find(t, p.Network, "lost-reply/3-INCR"), nil, nil)
	assert.Equal(t, 2, second.Faults[0].Nth)
	assert.False(t, second.Faults[0].Fits(inject.Request{Name: "INCR", Keys: []string{"other"}}))
	assert.False(t, second.Hit(&probe.Evidence{}))

	release := p.Attempt(find(t, p.Network, "lost-reply/4-DEL"), nil, nil).Faults[0]
	assert.True(t, release.Fits(inject.Request{Name: "DEL", Keys: []string{"lock:" + rand.Text()}}))
}

func TestAKeyIsSpoiltUnderTheNameThatTheRunGivesIt(t *testing.T) {
	p := newPlan(t)
	assert.Equal(t, "list", p.Attempt(find(t, p.Values, "wrong-type/n/list"), nil, nil).Overlay["n"].Type())

	late := p.Attempt(find(t, p.Values, "wrong-type/lock:_/list"), nil, nil)
	written := late.Faults[0].Change([]inject.Request{{Name: "SET", Keys: []string{"lock:now"}}}, func(string) probe.Value { return probe.Absent() })
	assert.Equal(t, probe.State{"lock:now": probe.List("x").WithTTL(time.Minute)}, written)
}
