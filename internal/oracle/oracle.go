// Package oracle decides whether an outcome is allowed, and if not, says why. It needs no server.
//
// There is one rule. The references are the fault-free serial runs of the
// operations, where one that was refused, or told nothing certain, may also be
// left out. A run must end as one of them. Where a fault has spoilt the state
// there is no reference, and what is left of the rule is that an operation that
// failed or was refused has no effect.
//
// The site, the words and the advice of a Harm explain it, and never decide it.
package oracle

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Class is a kind of harm. A finding's ID begins with it.
type Class string

// The classes.
const (
	Partial   Class = "partial"
	Twice     Class = "applied-twice"
	Misled    Class = "misled"
	NoTTL     Class = "no-ttl"
	Raced     Class = "race"
	Dirty     Class = "dirty-connection"
	Invariant Class = "invariant"
	Recovery  Class = "recovery"
	Unproven  Class = "unproven"
	Untrusted Class = "untrusted"
)

// Effect is how much of an operation's work stayed, in the order of verdict.Effect.
type Effect int

// The effects.
const (
	Unsaid Effect = iota
	Nothing
	Everything
	Part
	Repeat
)

// Harm is one way in which an outcome is not allowed.
type Harm struct {
	Class Class
	Site
	// Details narrow the ID: the cause, and then the damage.
	Details []string
	// Keys names the damaged keys and channels.
	Keys []string
	// Certain is set when it does not rest on a comparison with fault-free runs, and
	// Unexplained when the run made the same writes as those did, and still ended otherwise.
	Certain, Unexplained bool
	Effect               Effect
	Reason, Fix          string
}

// Site is where in the operation a harm arose.
type Site struct {
	Name   string
	Script string
	Line   int
	// Failure is set where a command or a script failed.
	Failure *probe.Error

	details []string // which script, call and error
	write   bool     // what failed there could have written
}

// Root is the beginning of the ID, which harms with one remedy share.
func (h Harm) Root() string { return strings.TrimSuffix(string(h.Class)+"/"+h.Name, "/") }

// ID names the harm alike in every run of a test.
func (h Harm) ID() string {
	return strings.Join(slices.Concat([]string{h.Root()}, h.details, h.Details), "/")
}

// Distrust is the harm of a run whose evidence shows nothing for certain.
func Distrust(site string, ev *probe.Evidence) Harm {
	return Harm{Class: Untrusted, Site: Site{Name: site}, Details: []string{gist(strings.Join(ev.Doubts, " "))}, Certain: true}
}

// Judge is what every judgement needs.
type Judge struct {
	Labels   *outcome.Labels
	Name     func(key string) string // a key as a part of an ID
	Tolerate []string
	// BestEffort holds the patterns of the keys and channels whose writes may be lost or repeated.
	BestEffort []string
	Prefix     string // of a URL server's keys
}

func (j Judge) isBestEffort(name string) bool {
	name, _ = outcome.Channel(name)
	return keyspace.MatchesAny(j.BestEffort, name, j.Prefix)
}

// onlyBestEffort reports whether a request names keys or a channel, and only such as are best-effort.
func (j Judge) onlyBestEffort(o *outcome.Outcome, step int) bool {
	var names []string
	for _, u := range o.Uses {
		if (u.Step == step || u.Sent == step) && u.Write {
			names = append(names, written(u)...)
		}
	}
	if names == nil {
		names = o.Evidence.Steps[step].Keys
	}
	return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return !j.isBestEffort(name) })
}

// written names the keys of a write, or its channel.
func written(u outcome.Use) []string {
	if command.IsPublish(u.Name) && len(u.Args) > 1 {
		return []string{outcome.ChannelName(u.Args[1])}
	}
	return u.Keys
}

func dirty(o *outcome.Outcome) []Harm {
	if len(o.Evidence.Dirty) == 0 {
		return nil
	}
	reason := strings.Join(o.Evidence.Dirty, "; ")
	return []Harm{{Class: Dirty, Details: []string{gist(reason)}, Certain: true, Reason: reason, Fix: advice.Dirty}}
}

// inWords names a key or a channel of a Difference.
func (j Judge) inWords(name string) string {
	if channel, isChannel := outcome.Channel(name); isChannel {
		return "the messages on " + text.Word(channel)
	}
	return keyspace.Label(j.Labels.Of(name))
}

// unproven is the harm for keys that neither their content nor its origin can be compared by.
func (j Judge) unproven(keys []string) *Harm {
	return &Harm{
		Class: Unproven, Site: Site{Name: j.Name(keys[0])}, Keys: keys, Details: []string{j.damage(keys)},
		Reason: text.Join(keys, ", ", j.inWords) + " cannot be compared: " +
			"it ends in several forms without any fault, or is known only by its DUMP",
		Fix: "Make the operation repeatable in the test, or check the key with explore.Invariant and accept this finding.",
	}
}

// incomparable reports whether all that differs is keys whose difference proves nothing.
func incomparable(o *outcome.Outcome, d outcome.Difference) bool {
	irregular := map[string]bool{}
	for _, key := range d.Irregular {
		irregular[key] = true
	}
	for _, key := range d.Keys {
		if !irregular[key] && (!o.Evidence.After[key].Opaque() || o.Evidence.After[key].Equal(o.Evidence.Before[key])) {
			return false
		}
	}
	return len(d.Keys) > 0
}
