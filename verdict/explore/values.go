package explore

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/internal/vary"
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
	*faultSearch
	target        *target
	uses          []use
	before, after probe.Value
	all           map[string][]*faultCase // by class
}

func (s *faultSearch) keyFaults(t *target, uses []use, all map[string][]*faultCase) keyFaults {
	ev := s.healthy.Evidence
	return keyFaults{s, t, uses, ev.Before[t.key], ev.After[t.key], all}
}

// add makes a case. The spoilt value keeps the TTL that the key has or gets, so
// that the fault is one thing.
func (k keyFaults) add(class, detail, words string, change func(probe.Value) probe.Value) *faultCase {
	ttl := k.healthy.ttls[k.target.label]
	c := &faultCase{
		name: strings.TrimSuffix(class+"/"+k.target.name+"/"+detail, "/"), words: words, state: true, key: k.target,
		change: func(original probe.Value) probe.Value {
			spoilt := change(original)
			if spoilt.Exists() && original.TTL() > 0 {
				return spoilt.WithTTL(original.TTL())
			} else if spoilt.Exists() && !original.Exists() && ttl > 0 {
				return spoilt.WithTTL(ttl)
			}
			return spoilt
		},
	}
	k.all[class] = append(k.all[class], c)
	return c
}

func (k keyFaults) label() string { return keyspace.Label(k.target.label) }

func (s *faultSearch) valueCases(targets []*target, uses map[string][]use) []*faultCase {
	all := map[string][]*faultCase{}
	for _, t := range targets {
		k := s.keyFaults(t, uses[t.key], all)
		k.wrongTypes()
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
			s.leaveOut("%s missing, since the operation would wait for it", k.label())
		} else if k.before.Exists() && (k.isRead() || k.before.TTL() > 0) {
			k.add("missing", "", k.label()+" is missing", func(probe.Value) probe.Value { return probe.Absent() })
		}
	}
	return slices.Concat(all["wrong-type"], all["malformed"], all["overflow"], all["missing"])
}

// kind is the type that the operation expects, or empty.
func (k keyFaults) kind() string {
	for _, value := range []probe.Value{k.before, k.after} {
		if value.Exists() {
			return value.Type()
		}
	}
	for _, u := range k.uses {
		if kind := command.TypeOf(u.name); kind != "" {
			return kind
		}
	}
	return ""
}

func (k keyFaults) usedBy(match func(use) bool) bool { return slices.ContainsFunc(k.uses, match) }

// waitsLong reports whether a command would block on a missing key for over a second.
func (k keyFaults) waitsLong(u use) bool {
	if u.byScript || u.name == "XREADGROUP" || !k.labs[0].session.Table().Blocks(u.name, u.args) {
		return false
	}
	at, second := len(u.args)-1, 1.0
	if strings.HasSuffix(u.name, "MPOP") {
		at = 1
	} else if u.name == "XREAD" {
		at, second = 1+slices.IndexFunc(u.args, func(arg string) bool { return strings.EqualFold(arg, "BLOCK") }), 1000
	}
	timeout, _ := strconv.ParseFloat(u.args[at], 64)
	return timeout == 0 || timeout > second
}

// isRead reports whether any command's reply can depend on the key.
func (k keyFaults) isRead() bool {
	return k.usedBy(func(u use) bool { return !slices.Contains([]string{"SETEX", "PSETEX", "MSET"}, u.name) })
}

// readsValues reports whether a command gives the key's content to the caller.
func (k keyFaults) readsValues() bool {
	return k.usedBy(func(u use) bool {
		return !u.write && command.TypeOf(u.name) != "" || u.name == "MGET" || command.IsScript(u.name) ||
			slices.ContainsFunc([]string{"POP", "MOVE", "GET", "READ", "CLAIM"}, func(verb string) bool { return strings.Contains(u.name, verb) })
	})
}

func (k keyFaults) wrongTypes() {
	typed := k.usedBy(func(u use) bool { return command.TypeOf(u.name) != "" })
	for _, stranger := range strangers {
		if stranger.Type() != k.kind() {
			k.add("wrong-type", stranger.Type(), fmt.Sprintf("%s holds a %s", k.label(), stranger.Type()),
				func(probe.Value) probe.Value { return stranger }).typed = typed
		}
	}
}

// spoiling is a bad stand-in for a number or for JSON.
type spoiling struct{ class, detail, words, value string }

// spoilings lists the stand-ins for a sample. counter is the command that adds to it, if any.
func spoilings(sample, counter string) (all []spoiling) {
	_, notNumber := strconv.ParseFloat(sample, 64)
	isJSON := strings.HasPrefix(strings.TrimSpace(sample), "{") || strings.HasPrefix(strings.TrimSpace(sample), "[")
	switch {
	case isJSON && json.Valid([]byte(sample)):
		broken := spoiling{"malformed", "json", "holds broken JSON", strings.TrimSpace(sample)[:len(strings.TrimSpace(sample))-1]}
		return append([]spoiling{broken}, memberSpoilings(sample)...)
	case notNumber != nil && counter == "" && sample != "": // what is absent may be read as a number when it is there
		return nil
	}
	all = []spoiling{{"malformed", "text", "holds text in place of a number", notANumber}}
	if counter != "" && !strings.HasSuffix(counter, "FLOAT") {
		all = append(all, spoiling{"malformed", "fraction", "holds a fraction in place of an integer", "1.5"})
	}
	if _, notInteger := strconv.ParseInt(sample, 10, 64); counter != "" || notInteger == nil {
		all = append(all,
			spoiling{"overflow", "max", "holds the largest integer", strconv.FormatInt(math.MaxInt64, 10)},
			spoiling{"overflow", "min", "holds the smallest integer", strconv.FormatInt(math.MinInt64, 10)})
	}
	return all
}

// memberSpoilings drops each member of a JSON object, and spoils those that are numbers.
func memberSpoilings(sample string) (all []spoiling) {
	var doc map[string]json.RawMessage
	if json.Unmarshal([]byte(sample), &doc) != nil {
		return nil
	}
	names := sortedKeys(doc)
	for _, name := range names[:min(len(names), mostFields)] {
		detail, edited := "json/"+unsafeInName.ReplaceAllString(vary.Plain(name, "ID"), "_"), maps.Clone(doc)
		add := func(class, words string) {
			value, _ := json.Marshal(edited) // of what was just decoded
			all = append(all, spoiling{class, detail, fmt.Sprintf(words, text.Word(name)), string(value)})
		}
		if _, err := strconv.ParseFloat(string(doc[name]), 64); err == nil {
			edited[name] = json.RawMessage(strconv.Quote(notANumber))
			add("malformed", "holds JSON whose %s is not a number")
		}
		delete(edited, name)
		add("missing", "holds JSON without its %s")
	}
	return all
}

func isCounter(name string) bool {
	return strings.Contains(name, "INCR") || strings.HasPrefix(name, "DECR")
}

func (k keyFaults) stringFaults() {
	counter := ""
	if i := slices.IndexFunc(k.uses, func(u use) bool { return isCounter(u.name) }); i >= 0 {
		counter = k.uses[i].name
	}
	if k.usedBy(func(u use) bool { return strings.HasPrefix(u.name, "PF") }) {
		k.add("malformed", "text", k.label()+" holds text in place of a HyperLogLog", func(probe.Value) probe.Value { return probe.String(notANumber) })
		return
	}
	if counter == "" && !k.readsValues() {
		return
	}
	for _, bad := range spoilings(cmp.Or(k.before.Text(), k.after.Text()), counter) {
		k.add(bad.class, bad.detail, k.label()+" "+bad.words, func(probe.Value) probe.Value { return probe.String(bad.value) })
	}
}

// mostFields bounds the fields that are spoilt in a hash that is read whole.
const mostFields = 50

func (k keyFaults) hashFaults() {
	before, after := k.before.Fields(), k.after.Fields()
	counters := map[string]string{} // by each field that is read
	for _, u := range k.uses {
		var fields []string
		switch {
		case len(u.args) > 2 && (isCounter(u.name) || slices.Contains([]string{"HGET", "HEXISTS", "HSETNX", "HSTRLEN"}, u.name)):
			fields = u.args[2:3]
		case u.name == "HMGET" || u.name == "HDEL":
			fields = u.args[min(2, len(u.args)):]
		case slices.Contains([]string{"HGETALL", "HVALS", "HSCAN", "HRANDFIELD"}, u.name) || command.IsScript(u.name):
			if fields = sortedKeys(before); len(fields) > mostFields {
				k.leaveOut("the fields of %s past its first %d", k.label(), mostFields)
				fields = fields[:mostFields]
			}
		}
		for _, field := range fields {
			if _, seen := counters[field]; !seen {
				counters[field] = ""
			}
			if isCounter(u.name) {
				counters[field] = u.name
			}
		}
	}
	for _, field := range sortedKeys(counters) {
		name, subject := k.nameOf(field), fmt.Sprintf("field %s of %s", text.Word(field), k.label())
		// A field's name can vary too: it is then the one that the run's own hash has.
		edit := func(change func(fields map[string]string, field string)) func(probe.Value) probe.Value {
			return func(original probe.Value) probe.Value {
				fields, own := original.Fields(), field
				if fields == nil {
					fields = map[string]string{}
				}
				if _, exists := fields[field]; !exists && before[field] != "" {
					for _, other := range sortedKeys(fields) {
						if k.masks.Label(other) == k.masks.Label(field) {
							own = other
						}
					}
				}
				if change(fields, own); len(fields) == 0 {
					return probe.Absent()
				}
				return probe.Hash(fields)
			}
		}
		for _, bad := range spoilings(cmp.Or(before[field], after[field]), counters[field]) {
			k.add(bad.class, name+"/"+bad.detail, subject+" "+bad.words, edit(func(fields map[string]string, field string) { fields[field] = bad.value }))
		}
		if _, exists := before[field]; exists && len(before) > 1 {
			k.add("missing", name, subject+" is missing", edit(func(fields map[string]string, field string) { delete(fields, field) }))
		}
	}
}

// members lists a collection in the order that it is read, with scores for a sorted set.
func members(v probe.Value) (items []string, scores map[string]float64) {
	if scores = v.Scores(); scores == nil {
		return v.Items(), nil
	}
	items = sortedKeys(scores)
	slices.SortStableFunc(items, func(a, b string) int { return cmp.Compare(scores[a], scores[b]) })
	return items, scores
}

func collection(kind string, items []string, scores map[string]float64) probe.Value {
	switch {
	case len(items) == 0:
		return probe.Absent()
	case kind == keyspace.List:
		return probe.List(items...)
	case kind == keyspace.Set:
		return probe.Set(items...)
	}
	kept := make(map[string]float64, len(items))
	for _, item := range items {
		kept[item] = scores[item]
	}
	return probe.ZSet(kept)
}

// memberFaults spoils each end of a collection, where pops and loops begin and
// end, and removes the members that are looked up.
func (k keyFaults) memberFaults() {
	items, _ := members(k.before)
	ends := []string{"first", "last"}[:min(len(items), 2)]
	for _, end := range ends {
		index := func(items []string) int { return map[string]int{"last": len(items) - 1}[end] }
		for _, bad := range spoilings(items[index(items)], "") {
			if bad.class == "overflow" || !k.readsValues() {
				continue
			}
			k.add(bad.class, end+"/"+bad.detail, fmt.Sprintf("the %s item of %s %s", end, k.label(), bad.words), func(original probe.Value) probe.Value {
				items, scores := members(original)
				if len(items) == 0 {
					return original
				}
				if scores != nil {
					scores[bad.value] = scores[items[index(items)]]
				}
				items[index(items)] = bad.value
				return collection(original.Type(), items, scores)
			})
		}
	}
	looked := map[string]bool{}
	for _, u := range k.uses {
		if len(u.args) > 2 && slices.Contains([]string{"ZSCORE", "ZRANK", "ZREVRANK", "SISMEMBER", "SREM", "ZREM"}, u.name) {
			looked[u.args[2]] = true
		} else if u.name == "SMOVE" && len(u.args) > 3 {
			looked[u.args[3]] = true
		} else if u.name == "SMISMEMBER" || u.name == "ZMSCORE" {
			for _, member := range u.args[2:] {
				looked[member] = true
			}
		}
	}
	for _, member := range items {
		if looked[member] && len(items) > 1 {
			k.add("missing", k.nameOf(member), fmt.Sprintf("member %s of %s is missing", text.Word(member), k.label()), func(original probe.Value) probe.Value {
				items, scores := members(original)
				return collection(original.Type(), slices.DeleteFunc(items, func(item string) bool { return item == member }), scores)
			})
		}
	}
}

// streamFaults spoils a field in every entry, since any may be the next to be read.
func (k keyFaults) streamFaults() {
	entries := k.before.Entries()
	if len(entries) == 0 || !k.readsValues() {
		return
	}
	for pair := range slices.Chunk(entries[0].Fields, 2) {
		for _, bad := range spoilings(pair[1], "") {
			words := fmt.Sprintf("field %s of the entries of %s %s", text.Word(pair[0]), k.label(), bad.words)
			k.add(bad.class, k.nameOf(pair[0])+"/"+bad.detail, words, func(original probe.Value) probe.Value {
				stream := keyspace.Value(original).Stream()
				for _, entry := range stream.Entries {
					for fields := range slices.Chunk(entry.Fields, 2) {
						if fields[0] == pair[0] {
							fields[1] = bad.value
						}
					}
				}
				return probe.Value(stream.Value())
			})
		}
	}
}
