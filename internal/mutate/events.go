package mutate

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Network loses each reply, and the server before each request.
// Inside MULTI nothing has run yet, so one point there stands for all.
func (p *Plan) Network(yield func(Case) bool) {
	points := slices.Concat(p.points, p.extra)
	for _, at := range points {
		lose := Case{
			Name:  "lost-reply/" + at.name(),
			Words: "the reply to " + at.String() + " is lost",
			at:    at,
			fault: inject.Fault{Kind: inject.CloseReply},
		}
		if !at.probe().Queued && at.Name != "MULTI" && !yield(lose) {
			return
		}
	}
	for _, at := range points {
		lose := Case{Name: "server-lost/" + at.name(), Words: "the server is lost before " + at.String(), at: at}
		lose.fault = inject.Fault{Kind: inject.LoseServer, Patient: at.index} // whichever goroutine comes first this time
		if !at.probe().Queued && !yield(lose) {
			return
		}
	}
}

// Crashes kills the caller after each request, and at each call of explore.Step.
func (p *Plan) Crashes(yield func(Case) bool) {
	for _, at := range slices.Concat(p.points, p.extra) {
		crash := Case{Name: "crash/" + at.name(), Words: "the caller crashes after " + at.String(), at: at, fault: inject.Fault{Kind: inject.Crash}}
		if !at.probe().Queued && at.Name != "MULTI" && !yield(crash) {
			return
		}
	}
	seen := map[string]int{}
	for _, mark := range p.healthy.Evidence.Marks {
		label := outcome.Plain(mark.Label, "ID")
		seen[label]++
		fits := func(r inject.Request) bool { return outcome.Plain(r.Keys[0], "ID") == label }
		if !yield(Case{
			Name: "crash/step-" + text.Slug(label), Words: "the caller crashes at step " + text.Quote(label),
			fault: inject.Fault{Kind: inject.Crash, AtStep: true, Key: label, Fits: fits, Nth: seen[label]},
		}) {
			return
		}
	}
}

// Outages makes each request fail with its resends, while the next gets through.
func (p *Plan) Outages(yield func(Case) bool) {
	for _, at := range slices.Concat(p.points, p.extra) {
		words := at.String() + " fails in a short outage"
		c := Case{Name: "outage/" + at.name(), Words: words, at: at, fault: inject.Fault{Kind: inject.Outage}}
		if !at.probe().Queued && at.Name != "EXEC" && !yield(c) {
			return
		}
	}
}

// Delays has each write land after its own resend.
func (p *Plan) Delays(yield func(Case) bool) {
	for _, at := range p.points {
		words := at.String() + " is delayed until the operation has returned"
		c := Case{Name: "delay/" + at.name(), Words: words, at: at, fault: inject.Fault{Kind: inject.Delay}}
		if step := at.probe(); step.Write && !step.Queued && !p.Table.Blocks(at.Name, at.Args) && !yield(c) {
			return
		}
	}
}

// Evictions removes each key before each request at which it may exist.
func (p *Plan) Evictions(yield func(Case) bool) {
	for _, t := range p.targets {
		for _, at := range p.points {
			exists := p.healthy.Evidence.Before[t.key].Exists() ||
				slices.ContainsFunc(t.uses, func(u outcome.Use) bool { return u.Step < at.step && u.Wrote() })
			if exists && at.canFollowAnEvent() && !yield(Case{
				Name: "eviction/" + t.name + "/" + at.name(), Words: p.label(t) + " is evicted before " + at.String(),
				Spoils: true, Expires: true, evicts: true, at: at, target: t, change: remove,
			}) {
				return
			}
		}
	}
}

func remove(probe.Value) probe.Value { return probe.Absent() }

// canFollowAnEvent reports whether something that happens just before a request can differ from the same before a neighbour.
func (p *point) canFollowAnEvent() bool {
	return !p.probe().Queued && (p.index == 0 || p.Name != "MULTI") && p.Name != "UNWATCH"
}

// Expiry ends each TTL before each request. Before the first an expired key is a missing one, unless it is private.
func (p *Plan) Expiry(yield func(Case) bool) {
	for _, t := range p.targets {
		if len(t.uses) == 0 || p.healthy.LongestTTL(t.key) == 0 && !p.healthy.MayHideTTL(t.key) {
			continue
		}
		hasTTL, uses := p.healthy.Evidence.Before[t.key].TTL() > 0, t.uses
		for _, at := range p.points {
			for ; len(uses) > 0 && uses[0].Step < at.step; uses = uses[1:] {
				hasTTL = p.leavesTTL(uses[0], t, hasTTL)
			}
			if !hasTTL || !at.canFollowAnEvent() || at.index == 0 && !p.Private(t.key) {
				continue
			}
			if !yield(Case{
				Name: "expiry/" + t.name + "/" + at.name(), Words: p.label(t) + " expires before " + at.String(),
				Spoils: true, Expires: true, at: at, target: t, change: remove,
			}) {
				return
			}
		}
	}
}

func (p *Plan) leavesTTL(u outcome.Use, t *target, had bool) bool {
	form, gives := command.GivenTTL(u.Name, u.Args)
	switch {
	case !u.Wrote():
		return had
	case command.IsScript(u.Name), gives && !form.Fields:
		return true
	}
	return had && !command.DropsTTL(u.Name, u.Args) || len(u.Keys) > 1 && p.healthy.Evidence.After[t.key].TTL() > 0 // as RENAME can
}

func (p *Plan) label(t *target) string { return keyspace.Label(p.Labels.Of(t.key)) }

// ColdCache empties the script cache.
func (p *Plan) ColdCache(yield func(Case) bool) {
	if slices.ContainsFunc(p.points, func(at *point) bool { return strings.HasPrefix(at.Name, "EVAL") }) {
		yield(Case{Name: "cold-cache", Words: "the script cache is cold", fault: inject.Fault{Kind: inject.FlushScripts}})
	}
}

// Denials has ACL deny each command. No code can clean a connection that may not be cleaned, so those stay allowed.
func (p *Plan) Denials(yield func(Case) bool) {
	var names []string
	for _, u := range p.healthy.Uses {
		names = append(names, command.Family(u.Name))
	}
	for _, at := range p.points {
		names = append(names, command.Family(at.Name))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if p.Table[name].Known && !command.Has(name, command.CleansUp) && !yield(Case{
			Name: "denied/" + text.Slug(name), Words: "ACL denies " + text.Word(name), Denies: true,
			fault: inject.Fault{Kind: inject.DenyCommand, Args: []string{name}},
		}) {
			return
		}
	}
}

// OutOfMemory has memory run out before each write.
func (p *Plan) OutOfMemory(yield func(Case) bool) {
	for _, at := range p.points {
		if at.probe().Write && !yield(Case{
			Name:  "out-of-memory/" + at.name(),
			Words: "memory runs out before " + at.String(),
			at:    at,
			fault: inject.Fault{Kind: inject.OutOfMemory},
		}) {
			return
		}
	}
}
