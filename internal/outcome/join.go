package outcome

import (
	"maps"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// Then joins the runs that follow this one to it. The results and the moves stay this one's.
func (o *Outcome) Then(later ...*Outcome) *Outcome {
	return o.join(later, func(v probe.Value) probe.Value { return v })
}

// Settled is Then for runs that recover from this one after some time has passed. So a key that would expire
// within that time is left out, whichever run wrote it, and so is which consumers a stream has had.
func (o *Outcome) Settled(after time.Duration, later ...*Outcome) *Outcome {
	return o.join(later, func(v probe.Value) probe.Value {
		if ttl := v.TTL(); ttl > 0 && ttl <= after {
			return probe.Absent()
		} else if v.Type() != keyspace.Stream {
			return v
		}
		stream := keyspace.Of(v).Stream()
		for i := range stream.Groups {
			stream.Groups[i].Consumers = nil
		}
		return keyspace.As[probe.Value](stream.Value().WithExpiry(keyspace.Of(v).Expiry()))
	})
}

func (o *Outcome) join(later []*Outcome, view func(probe.Value) probe.Value) *Outcome {
	ev := *o.Evidence
	ev.Before, ev.After, ev.Steps = maps.Clone(ev.Before), maps.Clone(ev.After), slices.Clone(ev.Steps)
	run, uses := o.Run, slices.Clone(o.Uses)
	run.Evidence = &ev
	before, after := probe.State{}, probe.State{}
	note := func(changes []probe.Change) {
		for _, c := range changes {
			if _, seen := after[c.Key]; !seen {
				before[c.Key] = view(c.Before)
			}
			after[c.Key] = view(c.After)
		}
	}
	note(o.Changes)
	// In a race they are another operation's. After a single one they do its work, and so stand for it.
	op := len(o.Results)
	if o.Moves == nil {
		op = 0
	}
	for _, next := range later {
		note(next.Changes)
		for _, u := range next.Uses {
			u.Op, u.Step, u.Sent = op, u.Step+len(ev.Steps), u.Sent+len(ev.Steps)
			uses = append(uses, u)
		}
		for _, step := range next.Evidence.Steps {
			step.Op, step.Resend, step.Repeated = op, false, false
			ev.Steps = append(ev.Steps, step)
		}
		ev.Published, run.End = slices.Concat(ev.Published, next.Evidence.Published), next.End
	}
	maps.Copy(ev.Before, before)
	maps.Copy(ev.After, after)
	return build(run, probe.Diff(before, after), uses)
}
