package mutate

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/probe"
)

const notANumber = "not-a-number"

// strangers holds a value of each type.
var strangers = []probe.Value{
	probe.String("wrong-type"), probe.List("x"), probe.Set("x"), probe.Hash(map[string]string{"x": "1"}),
	probe.ZSet(map[string]float64{"x": 1}), probe.Stream(probe.Entry{ID: "1-0", Fields: []string{"x", "1"}}),
}

// keyFaults builds the cases that spoil one key.
type keyFaults struct {
	*Plan
	*target
	before, after probe.Value
	all           map[string][]*Case // by class
}

func (p *Plan) keyFaults(t *target, all map[string][]*Case) keyFaults {
	ev := p.healthy.Evidence
	return keyFaults{p, t, ev.Before[t.key], ev.After[t.key], all}
}

// add makes a case. The spoilt value keeps the TTL that the key has or gets, so
// that the fault is one thing.
func (k keyFaults) add(class, detail, words string, change func(probe.Value) probe.Value) *Case {
	c := &Case{
		Name: strings.TrimSuffix(class+"/"+k.name+"/"+detail, "/"), Words: words, Spoils: true, BadData: true, target: k.target,
		change: func(original probe.Value) probe.Value {
			spoilt, ttl := change(original), original.TTL()
			if !original.Exists() {
				ttl = k.healthy.LongestTTL(k.key)
			}
			if spoilt.Exists() && ttl > 0 {
				return spoilt.WithTTL(ttl)
			}
			return spoilt
		},
	}
	k.all[class] = append(k.all[class], c)
	return c
}

func (k keyFaults) label() string { return k.Plan.label(k.target) }

// Values gives each key the wrong type, a malformed value and one at its limit, and removes it.
func (p *Plan) Values(yield func(Case) bool) {
	all := map[string][]*Case{}
	for _, t := range p.targets {
		if p.Private(t.key) {
			p.LeaveOut("bad data in %s, which is private", p.label(t))
			continue
		}
		k := p.keyFaults(t, all)
		k.wrongTypes()
		if !yieldAll(all["wrong-type"], yield) { // before the rest is built, since that may be past any budget
			return
		}
		delete(all, "wrong-type")
		switch k.kind() {
		case keyspace.String:
			k.stringFaults()
		case keyspace.Hash:
			k.hashFaults()
		case keyspace.List, keyspace.Set, keyspace.ZSet:
			k.memberFaults()
		case keyspace.Stream:
			k.streamFaults()
		}
		if k.usedBy(k.waitsLong) {
			p.LeaveOut("%s missing, since the operation would wait for it", k.label())
		} else if k.before.Exists() && (k.isRead() || k.before.TTL() > 0) {
			k.add("missing", "", k.label()+" is missing", remove)
		}
	}
	yieldAll(slices.Concat(all["malformed"], all["overflow"], all["missing"]), yield)
}

func yieldAll(cases []*Case, yield func(Case) bool) bool {
	return !slices.ContainsFunc(cases, func(c *Case) bool { return !yield(*c) })
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Unlike gives a string, or one field of a hash, contents that are far from the one that it has.
func Unlike(value probe.Value, field string) (all []probe.Value) {
	fields, content := value.Fields(), value.Text()
	if fields != nil {
		content = fields[field]
	}
	others := []string{notANumber}
	if n, err := strconv.ParseFloat(content, 64); err == nil { // either way, since a number may be capped
		others = []string{strconv.FormatFloat(math.Trunc(1000*n+1000), 'f', -1, 64), "1"}
	}
	for _, other := range others {
		changed := probe.String(other)
		if fields != nil {
			fields[field] = other
			changed = probe.Hash(fields)
		}
		all = append(all, keyspace.As[probe.Value](keyspace.Of(changed).WithExpiry(keyspace.Of(value).Expiry())))
	}
	return all
}

// Garble gives a value other content, to see whether anything depends on that.
func Garble(value probe.Value) probe.Value {
	fields := value.Fields()
	for field := range fields {
		fields[field] = notANumber
	}
	switch value.Type() {
	case keyspace.Hash:
		return probe.Hash(fields)
	case keyspace.List, keyspace.Set, keyspace.ZSet:
		return collection(value.Type(), []string{notANumber}, nil)
	}
	return probe.String(notANumber)
}

// kind is the type that the operation expects, or empty.
func (k keyFaults) kind() string {
	for _, value := range []probe.Value{k.before, k.after} {
		if value.Exists() {
			return value.Type()
		}
	}
	for _, u := range k.uses {
		if kind := command.TypeOf(u.Name); kind != "" {
			return kind
		}
	}
	return ""
}

func (k keyFaults) usedBy(match func(outcome.Use) bool) bool {
	return slices.ContainsFunc(k.uses, match)
}

// waitsLong reports whether a command would block on a missing key for over a second.
func (k keyFaults) waitsLong(u outcome.Use) bool {
	if u.ByScript || u.Name == "XREADGROUP" || !k.Table.Blocks(u.Name, u.Args) {
		return false
	}
	at, unit := command.Timeout(u.Name, u.Args)
	timeout, _ := strconv.ParseFloat(u.Args[at], 64)
	return timeout == 0 || timeout > float64(time.Second/unit) || k.healthy.Evidence.Server.Clock
}

// isRead reports whether any command's reply can depend on the key.
func (k keyFaults) isRead() bool {
	return k.usedBy(func(u outcome.Use) bool {
		return u.Name == "SET" || u.Name == "GETSET" || !command.Has(u.Name, command.Replaces)
	})
}

// readsValues reports whether a command gives the key's content to the caller.
func (k keyFaults) readsValues() bool {
	return k.usedBy(func(u outcome.Use) bool {
		return !u.Write && command.TypeOf(u.Name) != "" || command.IsScript(u.Name) ||
			command.Has(u.Name, command.GivesContent|command.GivesItems)
	})
}

func (k keyFaults) wrongTypes() {
	typed := k.usedBy(func(u outcome.Use) bool { return command.TypeOf(u.Name) != "" })
	for _, stranger := range strangers {
		if stranger.Type() != k.kind() {
			words := fmt.Sprintf("%s holds a %s", k.label(), stranger.Type())
			c := k.add("wrong-type", stranger.Type(), words, func(probe.Value) probe.Value { return stranger })
			if c.Typed = typed; k.kind() != "" {
				c.Need = &Need{Type: k.kind()}
			}
		}
	}
}

func (k keyFaults) stringFaults() {
	counter := ""
	if i := slices.IndexFunc(k.uses, func(u outcome.Use) bool { return command.Has(u.Name, command.Counts) }); i >= 0 {
		counter = k.uses[i].Name
	}
	if k.usedBy(func(u outcome.Use) bool { return strings.HasPrefix(u.Name, "PF") }) {
		words := k.label() + " holds text in place of a HyperLogLog"
		k.add("malformed", "text", words, func(probe.Value) probe.Value { return probe.String(notANumber) })
		return
	}
	if counter == "" && !k.readsValues() {
		return
	}
	for _, bad := range spoilings(cmp.Or(k.before.Text(), k.after.Text()), counter) {
		c := k.add(bad.class, bad.detail, k.label()+" "+bad.words, func(probe.Value) probe.Value { return probe.String(bad.value) })
		c.Need = bad.need(keyspace.String, "")
	}
}
