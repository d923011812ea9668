package explore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// This file lists the faults under which a race is searched.

// removals has a variant for each key that has a TTL in a serial run, and with Eviction for each other key too.
func (s *raceSearch) removals(base []*serial) (all []variant) {
	names, expires, matters := map[string]string{}, map[string]bool{}, map[string]bool{} // by label
	for _, reference := range base {
		o := reference.Samples[0]
		for _, key := range o.Named() {
			label := s.labels.Of(key)
			names[label], expires[label] = s.nameOf(key), expires[label] || o.LongestTTL(key) > 0 || o.MayHideTTL(key)
			matters[label] = matters[label] || slices.ContainsFunc(o.UsesOf(key), dependsOnItsKey)
		}
	}
	some := false
	for _, label := range sortedKeys(names) {
		if some = some || expires[label]; !matters[label] && !s.isAssumed("expiry/"+names[label]) {
			continue
		}
		if expires[label] {
			all = append(all, variant{name: "expiry/" + names[label], words: keyspace.Label(label) + " expires", expire: label})
		} else if s.classes&Eviction != 0 {
			all = append(all, variant{name: "eviction/" + names[label], words: keyspace.Label(label) + " is evicted", expire: label, evict: true})
		}
	}
	if !some && s.named&Expiry != 0 {
		s.leaveOut("keys that expire: the operations touch none that has a TTL")
	}
	return all
}

// dependsOnItsKey reports whether a command does or answers anything else once its key is gone.
func dependsOnItsKey(u outcome.Use) bool {
	return !command.Has(u.Name, command.Replaces) || command.Conditional(u.Name, u.Args) || command.Has(u.Name, command.GivesContent) ||
		slices.ContainsFunc(u.Args[1:], func(arg string) bool { return strings.EqualFold(arg, "GET") || strings.EqualFold(arg, "KEEPTTL") })
}

func (x *exploration) isAssumed(subtest string) bool {
	return slices.ContainsFunc(x.assumed, func(w *waiver) bool { return covers(w.name, subtest) })
}

// networkClass is a fault that can befall any request of a race.
type networkClass struct {
	class        Class
	kind         inject.Kind
	name, plural string
	words        string // with the operation and the request
}

var networkClasses = []networkClass{
	{LostReplies, inject.CloseReply, "lost-reply", "lost replies", "operation %d loses the reply to its %s"},
	{Crashes, inject.Crash, "crash", "crashes", "operation %d crashes after its %s"},
	{Outages, inject.Outage, "outage", "outages", "operation %d meets a short outage at its %s"},
	{Delays, inject.Delay, "delay", "delays", "operation %d has its %s delayed until the end"},
}

// failovers has one before each request. If a WAIT can time out, it has another in which each does until then.
func (s *raceSearch) failovers(base []*serial) (all []variant) {
	s.leaveOut("a demoted primary and stale reads in a race, which explore.Faults tries")
	class := networkClass{kind: inject.Failover, name: "failover", words: "the replica takes over before operation %d sends its %s"}
	for op := range s.ops {
		all = append(all, class.variants(op, requestCounts(base, op, false))...)
	}
	var waits []probe.Step
	for _, reference := range base {
		for _, step := range reference.Samples[0].Evidence.Steps {
			if strings.HasPrefix(step.Name(), "WAIT") && !step.Queued {
				waits = append(waits, step)
			}
		}
	}
	if len(waits) == 0 || slices.ContainsFunc(waits, func(step probe.Step) bool { return !status.MayTimeOut(step) }) {
		return all
	}
	for _, v := range all {
		v.name, v.words = v.name+"-after-timeouts", "each WAIT times out until "+v.words
		v.faults = []inject.Fault{{Kind: inject.Lag}, v.faults[0], {Kind: inject.Failover, AtEnd: true, Optional: true}}
		all = append(all, v)
	}
	return all
}

// networkFaults knows a request by its command and its count, which holds up when a race adds others.
func (s *raceSearch) networkFaults(base []*serial) (all []variant) {
	var unasked []string
	for _, c := range networkClasses {
		if s.classes&c.class == 0 {
			unasked = append(unasked, c.plural)
			continue
		}
		for op := range s.ops {
			all = append(all, c.variants(op, requestCounts(base, op, c.kind == inject.Delay))...)
		}
	}
	if s.labs[0].HasReplica() {
		all = append(all, s.failovers(base)...)
	}
	if s.classes&Eviction == 0 {
		unasked = append(unasked, "eviction")
	}
	if len(unasked) > 0 {
		s.leaveOut("%s in a race (see explore.All)", strings.Join(unasked, ", "))
	}
	return all
}

func (c networkClass) variants(op int, counts map[string]int) (all []variant) {
	for _, name := range sortedKeys(counts) {
		for n := 1; n <= counts[name]; n++ {
			v := variant{
				name:   fmt.Sprintf("%s/op%d-%s-%d", c.name, op+1, name, n),
				words:  fmt.Sprintf(c.words, op+1, fmt.Sprintf("%s number %d", name, n)),
				faults: []inject.Fault{{Kind: c.kind, Command: name, Nth: n, Op: op + 1, Optional: true}},
			}
			if name == stepWord {
				v.words, v.faults[0].AtStep = fmt.Sprintf("operation %d crashes at its step number %d", op+1, n), true
			}
			if name != stepWord || c.kind == inject.Crash {
				all = append(all, v)
			}
		}
	}
	return all
}

const stepWord = "step"

// requestCounts gives the most times that an operation sends each command, or calls Step, in a serial run.
func requestCounts(base []*serial, op int, onlyWrites bool) map[string]int {
	most := map[string]int{}
	for _, reference := range base {
		o, seen := reference.Samples[1], map[string]int{}
		for _, move := range o.Moves {
			name := stepWord
			if move.Step >= 0 {
				name = status.Word(o.Evidence.Steps[move.Step])
			}
			if move.Actor == op && move.Name != "" && (!onlyWrites || move.Step >= 0 && o.Evidence.Steps[move.Step].Write) {
				seen[name]++
				most[name] = max(most[name], seen[name])
			}
		}
	}
	return most
}
