package explore

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/internal/vary"
)

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// cases lists the faults that the healthy run suggests.
func (s *faultSearch) cases() []*faultCase {
	targets, uses := s.targets()
	all := slices.Concat(s.valueCases(targets, uses), s.networkCases(), s.expiryCases(targets, uses))
	shared := s.labs[0].session.Shared()
	if shared {
		s.leaveOut("on a URL server: what scripts do to undeclared keys or read as numbers, and a cold script cache")
	} else if slices.ContainsFunc(s.healthy.points, func(p point) bool { return strings.HasPrefix(p.step.Name(), "EVAL") }) {
		all = append(all, &faultCase{name: "cold-cache", words: "the script cache is cold", faults: []inject.Fault{{Kind: inject.FlushScripts}}})
	}
	var unasked []string
	for _, optional := range []struct {
		class      Class
		name       string
		serverWide bool
		cases      func() []*faultCase
	}{
		{Denials, "ACL denials", true, s.denialCases},
		{OutOfMemory, "out of memory", true, s.memoryCases},
		{BadArguments, "bad arguments", false, s.argumentCases},
		{LargeCollections, "large collections", false, func() []*faultCase { return s.growthCases(targets, uses) }},
		{Recovery, "recovery", false, func() []*faultCase { return nil }}, // it follows every other case
	} {
		switch {
		case s.classes&optional.class == 0:
			unasked = append(unasked, optional.name)
		case shared && optional.serverWide:
			s.leaveOut("%s, which would change a URL server for everybody", optional.name)
		default:
			all = append(all, optional.cases()...)
		}
	}
	if len(unasked) > 0 {
		s.leaveOut("%s (see explore.All)", strings.Join(unasked, ", "))
	}
	names := unique{}
	for _, c := range all {
		c.name = names.name(c.name)
	}
	return all
}

// targets lists the keys that the healthy run touched, with the commands that did.
func (s *faultSearch) targets() (targets []*target, uses map[string][]use) {
	h := s.healthy
	uses = map[string][]use{}
	twinNames, first := engine.Named(h.twin), map[string]int{}
	for _, u := range h.uses() {
		for _, key := range u.keys {
			if _, seen := first[key]; !seen {
				first[key] = u.point
			}
			uses[key] = append(uses[key], u)
		}
	}
	for _, p := range h.points { // a declared key counts, even on a path that does not use it
		for _, key := range p.step.Keys {
			if _, seen := first[key]; !seen {
				first[key] = p.index
			}
		}
	}
	for key, at := range first {
		t := &target{key: key, label: s.masks.Label(key), name: s.nameOf(key), varies: !twinNames[key], point: at}
		// A name with the time in it can change at any moment, though it has not yet.
		t.varies = t.varies || t.label != key && !h.Evidence.Before[key].Exists()
		rebound := key
		for i := 0; t.varies && i <= at && i < len(h.twinArgs) && rebound == key; i++ {
			rebound = vary.Rebind(key, h.points[i].step.Args, h.twinArgs[i])
		}
		if twinNames[rebound] || h.Evidence.Before[key].Exists() {
			targets = append(targets, t)
		} else {
			s.leaveOut("key %s, whose name the server makes up anew in each run", keyspace.Label(t.label))
		}
	}
	slices.SortFunc(targets, func(a, b *target) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.point, b.point), cmp.Compare(a.key, b.key))
	})
	names := unique{}
	for _, t := range targets {
		t.name = names.name(t.name)
	}
	return targets, uses
}

func describe(p point) string { return fmt.Sprintf("request %d (%s)", p.index+1, commandName(p.step)) }

// networkCases loses each reply, and the server before each later request.
// Inside MULTI nothing has run yet, so one point there stands for all.
func (s *faultSearch) networkCases() (all []*faultCase) {
	for _, p := range s.healthy.points {
		if !p.step.Queued && p.step.Name() != "MULTI" {
			all = append(all, &faultCase{
				name: "lost-reply/" + p.name, words: "the reply to " + describe(p) + " is lost",
				faults: []inject.Fault{{Kind: inject.CloseReply, Nth: p.index + 1}},
			})
		}
	}
	for _, p := range s.healthy.points {
		if !p.step.Queued {
			all = append(all, &faultCase{
				name: "server-lost/" + p.name, words: "the server is lost before " + describe(p),
				faults: []inject.Fault{{Kind: inject.LoseServer, Nth: p.index + 1}},
			})
		}
	}
	return all
}

// expiryCases ends each TTL before each request that the key can still matter to.
func (s *faultSearch) expiryCases(targets []*target, uses map[string][]use) (all []*faultCase) {
	for _, t := range targets {
		for _, p := range s.healthy.points[1:] {
			// Before its first use, an expired key is a missing one.
			if p.state[t.key].TTL() == 0 || p.step.Queued || p.step.Name() == "MULTI" || p.step.Name() == "UNWATCH" || len(uses[t.key]) == 0 {
				continue
			}
			all = append(all, &faultCase{
				name: "expiry/" + t.name + "/" + p.name, words: keyspace.Label(t.label) + " expires before " + describe(p),
				state: true, key: t, expire: p.index,
			})
		}
	}
	return all
}

func (s *faultSearch) denialCases() (all []*faultCase) {
	commands := map[string]bool{}
	for _, u := range s.healthy.uses() {
		commands[u.name] = true
	}
	for _, p := range s.healthy.points {
		commands[commandName(p.step)] = true
	}
	for _, name := range sortedKeys(commands) {
		// No code can clean a connection that may not be cleaned.
		cleans := slices.Contains([]string{"QUIT", "RESET", "UNWATCH", "DISCARD"}, name)
		if !s.labs[0].session.Table()[name].Known || strings.HasPrefix(name, "EVALSHA") || cleans {
			continue
		}
		all = append(all, &faultCase{
			name: "denied/" + unsafeInName.ReplaceAllString(name, "_"), words: "ACL denies " + text.Word(name),
			faults: []inject.Fault{{Kind: inject.DenyCommand, Args: []string{name}}},
		})
	}
	return all
}

func (s *faultSearch) memoryCases() (all []*faultCase) {
	for _, p := range s.healthy.points {
		if p.step.Write {
			all = append(all, &faultCase{
				name: "out-of-memory/" + p.name, words: "memory runs out before " + describe(p),
				faults: []inject.Fault{{Kind: inject.OutOfMemory, Nth: p.index + 1}},
			})
		}
	}
	return all
}

// argumentCases spoils what a script is given, and the TTL of any request.
func (s *faultSearch) argumentCases() (all []*faultCase) {
	ttls := map[int]map[string]bool{}
	for _, u := range s.healthy.uses() {
		if at := ttlArgument(u.name, u.args); at > 0 {
			if ttls[u.point] == nil {
				ttls[u.point] = map[string]bool{}
			}
			ttls[u.point][u.args[at]] = true
		}
	}
	for _, p := range s.healthy.points {
		add := func(name, words string, spoil func([]string) []string) {
			all = append(all, &faultCase{
				name: "bad-argument/" + p.name + "/" + name, words: words + " in " + describe(p), state: true,
				hook: func(fired *bool) func(*engine.Point) {
					return func(at *engine.Point) {
						if at.Index == p.index && len(at.Args) == len(p.step.Args) {
							*fired = true
							at.Rewrite(spoil(slices.Clone(at.Args)))
						}
					}
				},
			})
		}
		set := func(i int, value string) func([]string) []string {
			return func(args []string) []string { args[i] = value; return args }
		}
		isTTL := func(arg string) bool { return ttls[p.index][arg] || ttls[p.index][arg+"000"] }
		if at := ttlArgument(p.step.Name(), p.step.Args); at > 0 {
			add("zero-ttl", "the TTL is 0", set(at, "0"))
		}
		for n, i := 1, 3+len(p.step.Keys); p.step.Script != "" && i < len(p.step.Args); n, i = n+1, i+1 {
			name, words := fmt.Sprintf("ARGV%d", n), fmt.Sprintf("ARGV[%d]", n)
			add(name+"-missing", "the arguments from "+words+" on are missing", func(args []string) []string { return args[:i] })
			if _, err := strconv.ParseFloat(p.step.Args[i], 64); err != nil {
				continue
			}
			add(name+"-not-a-number", words+" is not a number", set(i, notANumber))
			if isTTL(p.step.Args[i]) {
				add(name+"-zero-ttl", "the TTL in "+words+" is 0", set(i, "0"))
			} else if len(ttls[p.index]) > 0 && !slices.ContainsFunc(p.step.Args[3:], isTTL) { // the script may compute it
				add(name+"-zero", words+" is 0", set(i, "0"))
			}
		}
	}
	return all
}

// ttlArgument is the index of a command's TTL, or 0.
func ttlArgument(name string, args []string) int {
	switch name {
	case "EXPIRE", "PEXPIRE", "HEXPIRE", "HPEXPIRE", "SETEX", "PSETEX":
		return min(2, len(args)-1)
	case "SET":
		for i := 3; i+1 < len(args); i++ {
			if option := strings.ToUpper(args[i]); option == "EX" || option == "PX" {
				return i + 1
			}
		}
	}
	return 0
}
