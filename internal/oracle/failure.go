package oracle

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// firstFailure finds the first command that failed, and was neither tolerated
// nor made up for. A failed write comes before a failed read.
func (j Judge) firstFailure(ev *probe.Evidence) *Site {
	var sites []Site
	counts := func(err probe.Error) bool { return !slices.Contains(j.Tolerate, err.Code) }
	traced := false
	for at, step := range ev.Steps {
		for i, call := range step.Calls {
			if call.Outcome != probe.Swallowed {
				continue
			}
			mends := func(later probe.Call) bool {
				return later.Outcome == probe.Stayed && slices.Equal(later.Args, call.Args)
			}
			if traced = true; counts(*call.Error) && !slices.ContainsFunc(step.Calls[i+1:], mends) {
				site := j.failureSite(ev, step, &call, *call.Error)
				site.write = call.Write
				sites = append(sites, site)
			}
		}
		carriesOn := func(later probe.Step) bool { return !later.Handshake && later.Name() != "UNWATCH" }
		if step.Name() == "EXEC" && resp.Reply(step.Outcome).IsNil() && !slices.ContainsFunc(ev.Steps[at+1:], carriesOn) {
			sites = append(sites, Site{Name: "aborted-EXEC", write: true})
		}
		i := slices.IndexFunc(step.Errors, counts)
		mends := func(later probe.Step) bool {
			return later.Outcome != "" && len(later.Errors) == 0 && slices.Equal(later.Args, step.Args)
		}
		if i < 0 || step.Handshake || status.Uncached(step) && !step.Pipelined && !step.Queued ||
			slices.ContainsFunc(ev.Steps[at+1:], mends) {
			continue
		}
		if sites = append(sites, j.failureSite(ev, step, failedCall(step), step.Errors[i])); step.Write {
			break
		}
	}
	if len(sites) > 0 {
		return &sites[max(slices.IndexFunc(sites, func(at Site) bool { return at.write }), 0)]
	} else if !traced && slices.ContainsFunc(ev.Swallowed, counts) {
		return &Site{Name: "swallowed", write: true}
	}
	return nil
}

func failedCall(step probe.Step) *probe.Call {
	if i := slices.IndexFunc(step.Calls, func(c probe.Call) bool { return c.Outcome == probe.Failed }); i >= 0 {
		return &step.Calls[i]
	}
	return nil
}

// answeredAnew finds a write whose resend was answered otherwise than its first run, or is -1.
func answeredAnew(steps []probe.Step) int {
	return slices.IndexFunc(steps, func(step probe.Step) bool {
		return step.Resend && step.Write && step.Outcome != "" && step.Outcome != steps[step.First].Outcome
	})
}

// repeated finds a resend that changed something again, or else a write whose
// reply was lost in a run that went on to write more than a healthy one. It is -1 for none.
func (t trial) repeated() int {
	steps := t.Evidence.Steps
	if at := slices.IndexFunc(steps, func(step probe.Step) bool { return step.Repeated }); at >= 0 {
		return at
	}
	healthy, surplus, more := t.writes(t.Healthy.Sample(), 0, outcome.Use.Wrote), map[string]bool{}, 0
	for w, n := range t.writes(t.Outcome, 0, outcome.Use.Wrote) {
		surplus[w.label], more = surplus[w.label] || n > healthy[w], more+n
	}
	for _, n := range healthy {
		more -= n
	}
	return slices.IndexFunc(steps, func(step probe.Step) bool {
		rewritten := slices.ContainsFunc(step.Keys, func(key string) bool { return surplus[t.Labels.Of(key)] && slices.Contains(t.stayed, key) })
		return step.Write && !step.Queued && step.Delivery == probe.ReplyLost && (rewritten || more > 0 && step.Runs == 1)
	})
}

// troubled lists the requests that failed, were lost or were sent again.
func troubled(steps []probe.Step) (all []int) {
	for i, step := range steps {
		failed := len(step.Errors) > 0 && !status.Uncached(step)
		if !step.Handshake && (failed || step.Resend || step.Delivery != probe.Answered) {
			all = append(all, i)
		}
	}
	return all
}

func (t trial) repeatsIrregularKey() bool {
	return slices.ContainsFunc(t.difference.Irregular, func(key string) bool {
		return slices.ContainsFunc(t.UsesOf(key), func(u outcome.Use) bool { return u.Wrote() && t.Evidence.Steps[u.Step].Repeated })
	})
}

// overdrew reports whether the operation took from a counter that the fault had removed.
func (t trial) overdrew() bool {
	negative := func(before, after string) bool { return before == "" && strings.HasPrefix(after, "-") }
	return slices.ContainsFunc(t.effects, func(c probe.Change) bool {
		if c.Key != t.fault.Key {
			return false
		}
		before, overdrawn := c.Before.Fields(), negative(c.Before.Text(), c.After.Text())
		for field, value := range c.After.Fields() {
			overdrawn = overdrawn || negative(before[field], value)
		}
		return overdrawn
	})
}

// write is a writing command, and the label of a key that it names.
type write struct{ command, label string }

// writes counts an operation's writing commands.
func (j Judge) writes(o *outcome.Outcome, op int, counts func(outcome.Use) bool) map[write]int {
	all := map[write]int{}
	for _, u := range o.Uses {
		if u.Op != op || !counts(u) {
			continue
		}
		for _, key := range u.Keys {
			all[write{command.Family(u.Name), j.Labels.Of(key)}]++
		}
		if len(u.Keys) == 0 {
			all[write{command: u.Name}]++
		}
	}
	return all
}

// stoppedShort reports whether a run sent some of the healthy run's writes and
// no others, where that is no outcome in its own right: it answered with a
// refusal, or it left out the write to a key of the wrong type. A run that only
// clears away, or that finds nothing, has not stopped short.
func (t trial) stoppedShort(refused bool) bool {
	healthy := t.Healthy.Sample()
	isWrite := func(u outcome.Use) bool { return u.Write && !command.IsScript(u.Name) }
	omitted := t.writes(healthy, 0, isWrite)
	for w, n := range t.writes(t.Outcome, 0, isWrite) {
		if omitted[w] -= n; omitted[w] < 0 {
			return false
		} else if omitted[w] == 0 {
			delete(omitted, w)
		}
	}
	if t.fault.Typed {
		for w := range omitted {
			if w.label == t.Labels.Of(t.fault.Key) {
				return true
			}
		}
		return false
	}
	builds := func(c probe.Change) bool {
		return !c.TTLOnly() && c.After.Exists() && keyspace.Of(c.After).Len() >= keyspace.Of(c.Before).Len()
	}
	return refused && len(omitted) > 0 && t.value() != nil && !refusing(healthy.Results[0]) && slices.ContainsFunc(t.effects, builds)
}
