package mutate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// mostFields bounds the fields that are spoilt in a hash that is read whole.
const mostFields = 50

func (k keyFaults) hashFaults() {
	before, after := k.before.Fields(), k.after.Fields()
	counters := map[string]string{} // by each field that is read
	for _, u := range k.uses {
		fields := command.LookedUp(u.Name, u.Args)
		if fields == nil && command.Has(u.Name, command.GivesContent) || command.IsScript(u.Name) {
			if fields = sortedKeys(before); len(fields) > mostFields {
				k.LeaveOut("the fields of %s past its first %d", k.label(), mostFields)
				fields = fields[:mostFields]
			}
		}
		for _, field := range fields {
			if _, seen := counters[field]; !seen {
				counters[field] = ""
			}
			if command.Has(u.Name, command.Counts) {
				counters[field] = u.Name
			}
		}
	}
	for _, field := range sortedKeys(counters) {
		name, subject := k.Name(field), fmt.Sprintf("field %s of %s", text.Word(field), k.label())
		// A field's name can vary too: it is then the one that the run's own hash has.
		edit := func(change func(fields map[string]string, field string)) func(probe.Value) probe.Value {
			return func(original probe.Value) probe.Value {
				fields, own := original.Fields(), field
				if fields == nil {
					fields = map[string]string{}
				}
				if _, exists := fields[field]; !exists && before[field] != "" {
					for _, other := range sortedKeys(fields) {
						if k.Labels.Of(other) == k.Labels.Of(field) {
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
			spoil := edit(func(fields map[string]string, field string) { fields[field] = bad.value })
			k.add(bad.class, name+"/"+bad.detail, subject+" "+bad.words, spoil).Need = bad.need(keyspace.Hash, field)
		}
		if _, exists := before[field]; exists && len(before) > 1 {
			k.add("missing", name, subject+" is missing", edit(func(fields map[string]string, field string) { delete(fields, field) }))
		}
	}
}

// membersOf lists a collection in the order that it is read, with scores for a sorted set.
func membersOf(v probe.Value) (items []string, scores map[string]float64) {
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
	items, _ := membersOf(k.before)
	ends := []string{"first", "last"}[:min(len(items), 2)]
	for _, end := range ends {
		index := func(items []string) int { return map[string]int{"last": len(items) - 1}[end] }
		for _, bad := range spoilings(items[index(items)], "") {
			if bad.class == "overflow" || !k.readsValues() {
				continue
			}
			words := fmt.Sprintf("the %s item of %s %s", end, k.label(), bad.words)
			k.add(bad.class, end+"/"+bad.detail, words, func(original probe.Value) probe.Value {
				items, scores := membersOf(original)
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
		for _, member := range command.LookedUp(u.Name, u.Args) {
			looked[member] = true
		}
	}
	for _, member := range items {
		if looked[member] && len(items) > 1 {
			words := fmt.Sprintf("member %s of %s is missing", text.Word(member), k.label())
			k.add("missing", k.Name(member), words, func(original probe.Value) probe.Value {
				items, scores := membersOf(original)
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
			k.add(bad.class, k.Name(pair[0])+"/"+bad.detail, words, func(original probe.Value) probe.Value {
				stream := keyspace.Of(original).Stream()
				for _, entry := range stream.Entries {
					for fields := range slices.Chunk(entry.Fields, 2) {
						if fields[0] == pair[0] {
							fields[1] = bad.value
						}
					}
				}
				return keyspace.As[probe.Value](stream.Value())
			})
		}
	}
}
