package mutate

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// Attempt is a Case made ready for one run.
type Attempt struct {
	Overlay probe.State // to write before the run
	Faults  []inject.Fault
	// The rest is known after the run, if the case acts on a key.
	Key      string      // its name in this run
	Original probe.Value // its value before the fault
	Late     probe.State // what the fault wrote during the run

	c       Case
	reached bool
}

// signature is what a request is, alike in every run.
func (p *Plan) signature(r inject.Request) string {
	parts := []string{command.Family(r.Name), r.Script}
	for _, key := range r.Keys {
		parts = append(parts, p.Labels.Of(key))
	}
	slices.Sort(parts[2:]) // they may come from a map
	return strings.Join(parts, "\x00")
}

// aim points a fault at a request by what that is, and by how many like it came before.
func (p *Plan) aim(f inject.Fault, at *point) inject.Fault {
	want := p.signature(at.Request)
	f.Command, f.Fits = at.Name, func(r inject.Request) bool { return p.signature(r) == want }
	points := p.points
	if at.of != p.healthy {
		points = pointsOf(at.of)
	}
	for _, earlier := range points[:at.index+1] {
		if command.Family(earlier.Name) == command.Family(at.Name) && f.Fits(earlier.Request) {
			f.Nth++
		}
	}
	return f
}

// Attempt prepares a case. start is the state that runs begin with. made, if
// the test has a setup, lists the keys that the setup has made for this run.
func (p *Plan) Attempt(c Case, start probe.State, made func() []string) *Attempt {
	a, fault, at := &Attempt{c: c}, c.fault, c.at
	if c.target == nil && fault.Kind == 0 {
		a.reached = true // there is no fault
		return a
	}
	if t := c.target; t != nil && at == nil && made == nil && p.Labels.Of(t.key) == t.key {
		a.Key, a.Original, a.reached = t.key, start[t.key], true
		a.Overlay = probe.State{t.key: c.change(a.Original)}
		return a
	} else if t != nil {
		if at == nil {
			at = t.first
		}
		fault = inject.Fault{
			Kind:  inject.Replace,
			Cause: c.Words,
			Change: func(sent []inject.Request, read func(string) probe.Value) probe.State {
				a.Key = p.locate(t, sent, made)
				a.Original, a.reached = read(a.Key), a.Key != ""
				if a.reached && (!c.Expires || c.evicts || a.Original.TTL() > 0) { // a short TTL may have ended by itself
					a.Late = probe.State{a.Key: c.change(a.Original)}
				}
				return a.Late
			},
		}
	}
	if fault.Optional = true; at != nil {
		fault = p.aim(fault, at)
	}
	a.Faults = append([]inject.Fault{fault}, c.then...)
	return a
}

// Hit reports whether the run proves that the fault met what it was aimed at.
func (a *Attempt) Hit(ev *probe.Evidence) bool {
	if a.c.target != nil {
		return a.reached && (a.c.Expires || status.Named(ev.Steps)[a.Key])
	}
	return a.reached || len(ev.Faults) > len(a.c.then) || a.c.Denies && ev.Error != nil
}

// locate finds the name that a target has in a run, from the requests so far, or is empty.
func (p *Plan) locate(t *target, sent []inject.Request, made func() []string) string {
	label := p.Labels.Of(t.key)
	if label == t.key {
		return t.key
	}
	db, key := keyspace.Locate(t.key, -1)
	fits := func(key string) bool { return p.Labels.Of(keyspace.Name(db, -1, key)) == label }
	for i, r := range sent {
		if at := slices.IndexFunc(r.Keys, fits); at >= 0 {
			return keyspace.Name(db, -1, r.Keys[at])
		}
		// A script may build the name from an argument.
		for j := 0; i < len(p.points) && j < min(len(r.Args), len(p.points[i].Args)); j++ {
			if was := p.points[i].Args[j]; was != "" && was != r.Args[j] {
				key = strings.Replace(key, was, r.Args[j], 1)
			}
		}
	}
	if name := keyspace.Name(db, -1, key); name != t.key && fits(key) {
		return name
	}
	if made != nil {
		names := made()
		if at := slices.IndexFunc(names, func(name string) bool { return p.Labels.Of(name) == label }); at >= 0 {
			return names[at]
		}
	}
	return ""
}
