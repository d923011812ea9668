package oracle

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/probe"
)

// Healthy is what one operation does when nothing goes wrong.
type Healthy struct {
	*outcome.Pattern
	keys   map[string]life // by label
	renews []string        // the labels of the keys whose TTL it gives anew, and which may end as they began
	// written names what it changes or publishes on, and where it sends a write, beside any lock, that changes nothing.
	written []string
}

// life is what a healthy run does with one key.
type life struct {
	stays       bool // it is there at the end
	changed     bool // it does not end as it began
	expires     bool // it has a TTL at some point, and does not end without one
	overwritten bool // a later request stores over what an earlier one wrote
}

// NewHealthy learns from fault-free runs, which labels has learnt from too.
func NewHealthy(labels *outcome.Labels, samples []*outcome.Outcome) *Healthy {
	h := &Healthy{Pattern: outcome.Learn(samples...), keys: map[string]life{}}
	o := h.Sample()
	for _, m := range o.Evidence.Published {
		h.written = append(h.written, outcome.ChannelName(m.Channel))
	}
	for _, key := range o.Named() {
		end := o.Evidence.After[key]
		l := life{stays: end.Exists(), overwritten: isOverwritten(o, key), expires: o.LongestTTL(key) > 0 && (end.TTL() > 0 || !end.Exists())}
		isLock := l.expires && !l.stays && !o.Evidence.Before[key].Exists()
		if !isLock && slices.ContainsFunc(o.UsesOf(key), func(u outcome.Use) bool { return u.Write && !u.ByScript }) {
			h.written = append(h.written, key)
		}
		if h.keys[labels.Of(key)] = l; l.stays && givesTTL(o, key) {
			h.renews = append(h.renews, labels.Of(key))
		}
	}
	for _, c := range o.Changes {
		l := h.keys[labels.Of(c.Key)]
		l.changed = true
		h.keys[labels.Of(c.Key)], h.written = l, append(h.written, c.Key)
	}
	return h
}

// isOverwritten reports whether a later request stores another value over what an earlier one wrote.
func isOverwritten(o *outcome.Outcome, name string) bool {
	writes := slices.DeleteFunc(o.UsesOf(name), func(u outcome.Use) bool { return !u.Wrote() })
	_, key := keyspace.Locate(name, -1)
	return slices.ContainsFunc(writes, func(later outcome.Use) bool {
		was, _ := command.Stored(writes[0].Name, writes[0].Args, key, "")
		now, _ := command.Stored(later.Name, later.Args, key, "")
		return later.Step > writes[0].Step && (command.Has(later.Name, command.Replaces) && now != was || command.IsScript(later.Name))
	})
}

func givesTTL(o *outcome.Outcome, key string) bool {
	return slices.ContainsFunc(o.UsesOf(key), func(u outcome.Use) bool { _, gives := outcome.Given(u); return gives })
}

// notRenewed lists the keys that a healthy run gives a TTL, and that a run gave none.
func (h *Healthy) notRenewed(labels *outcome.Labels, o *outcome.Outcome) []string {
	renewed := map[string]bool{}
	for _, key := range o.Named() {
		renewed[labels.Of(key)] = renewed[labels.Of(key)] || givesTTL(o, key)
	}
	return slices.DeleteFunc(slices.Clone(h.renews), func(label string) bool { return renewed[label] })
}

// Sample is the latest of the runs.
func (h *Healthy) Sample() *outcome.Outcome { return h.Samples[len(h.Samples)-1] }

// longestLock is how long a lock that is left behind may take to expire.
const longestLock = time.Hour

// isLock reports whether a change only leaves a lock or a placeholder behind, which heals by itself.
func (h *Healthy) isLock(label string, c probe.Change) bool {
	l, known := h.keys[label]
	return known && !c.Before.Exists() && c.After.TTL() > 0 && c.After.TTL() <= longestLock && (!l.changed || l.overwritten)
}

// isTakenBack reports whether a change only leaves 0 in counters that were absent, as a debit that is undone does.
func isTakenBack(o *outcome.Outcome, c probe.Change) bool {
	counts := 0
	for _, u := range o.UsesOf(c.Key) {
		if u.Wrote() && (command.Has(u.Name, command.Counts) || command.IsScript(u.Name)) {
			counts++
		}
	}
	if counts < 2 || c.TTLOnly() {
		return false
	}
	before, after := c.Before.Fields(), c.After.Fields()
	maps.DeleteFunc(after, func(field, value string) bool { return value == "0" && before[field] == "" })
	return !c.Before.Exists() && c.After.Text() == "0" ||
		after != nil && (before != nil || !c.Before.Exists()) && maps.Equal(before, after)
}

// MayFillCache reports whether the operation only stores under keys that it
// missed, and returns data that is the same each time. Further runs must tell the rest.
func (h *Healthy) MayFillCache() bool {
	o := h.Sample()
	answer := o.Results[0]
	if _, isFlag := answer.Value.(bool); isFlag || answer.Failed() || refuses(result.Of(answer.Value, answer.Err)) || len(o.Evidence.Published) > 0 {
		return false
	}
	for _, c := range o.Changes {
		uses := o.UsesOf(c.Key)
		adds := func(u outcome.Use) bool { return command.Has(u.Name, command.Counts|command.Appends) }
		if c.Before.Exists() || len(uses) == 0 || uses[0].Write && !command.Conditional(uses[0].Name, uses[0].Args) ||
			slices.ContainsFunc(uses, adds) {
			return false
		}
	}
	return !slices.ContainsFunc(h.Samples, func(other *outcome.Outcome) bool { return !outcome.Learn(o).SameResult(other, 0) })
}

// refusing reports whether a result that nothing is declared of is a value that says no.
func refusing(r evidence.Result) bool {
	return r.Answer == evidence.Undeclared && r.Told == nil && refuses(result.Of(r.Value, r.Err))
}

// refuses reports whether a result is one of the values that the manual lists as a refusal.
func refuses(value any) bool {
	if items, isList := value.([]any); isList && len(items) > 0 && items[0] != nil {
		value = items[0] // a script's status, as in {0, "sold out"}
	}
	v := reflect.ValueOf(value)
	return result.Refusing(value) || v.Kind() == reflect.Struct && v.IsZero()
}
