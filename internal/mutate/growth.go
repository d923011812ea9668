package mutate

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/probe"
)

// pastUnpack is more values than Lua's unpack takes, and clear of the counts
// just below that limit on which Redis 6.2 crashes.
const pastUnpack = 8200

// LargeCollections grows each collection that a script reads, or may be handed, with copies of its own items.
func (p *Plan) LargeCollections(yield func(Case) bool) {
	all := map[string][]*Case{}
	unpacks := slices.ContainsFunc(p.healthy.Evidence.Scripts, func(script probe.Script) bool { return strings.Contains(script.Source, "unpack") })
	for _, t := range p.targets {
		byScripts := *t
		byScripts.uses = slices.DeleteFunc(slices.Clone(t.uses), func(u outcome.Use) bool { return !u.ByScript && !unpacks })
		k := p.keyFaults(&byScripts, all)
		switch {
		case !k.readsValues() || !slices.Contains([]string{keyspace.List, keyspace.Set, keyspace.ZSet, keyspace.Hash, keyspace.Stream}, k.kind()):
		case !k.before.Exists() && !k.after.Exists() || k.kind() == keyspace.Stream && len(k.before.Entries()) == 0:
			p.LeaveOut("a large %s, since it has no item to copy", k.label())
		default:
			k.growths()
		}
	}
	yieldAll(all["large"], yield)
}

// growths copies an item that the key has, or else one that the operation gives it. A range of
// scores may take only the old items or only those to come, so a sorted set grows at each end too.
func (k keyFaults) growths() {
	add := func(detail, words string, score ...float64) {
		k.add("large", detail, fmt.Sprintf("%s holds %d more items%s", k.label(), pastUnpack, words), func(original probe.Value) probe.Value {
			if original.Exists() {
				return grow(original, score...)
			}
			return without(grow(k.after, score...), k.after)
		})
	}
	if add("", ""); k.kind() == keyspace.ZSet {
		add("low", " with low scores", 1)
		add("high", " with high scores", 1<<62)
	}
}

// without takes the members of one set or sorted set out of another, so that an operation can still add them.
func without(grown, members probe.Value) probe.Value {
	if grown.Type() != keyspace.Set && grown.Type() != keyspace.ZSet {
		return grown
	}
	items, scores := membersOf(grown)
	own, _ := membersOf(members)
	return collection(grown.Type(), slices.DeleteFunc(items, func(item string) bool { return slices.Contains(own, item) }), scores)
}

// grow gives the new members of a sorted set the score, if there is one.
func grow(original probe.Value, score ...float64) probe.Value {
	if entries := original.Entries(); len(entries) > 0 {
		millis, _, _ := strings.Cut(original.LastID(), "-")
		for i := range pastUnpack {
			entries = append(entries, probe.Entry{ID: millis + "-" + strconv.Itoa(1_000_000+i), Fields: entries[0].Fields})
		}
		return probe.Stream(entries...).WithGroups(original.Groups()...)
	}
	if fields := original.Fields(); fields != nil {
		first := sortedKeys(fields)[0]
		for i := range pastUnpack {
			fields[sibling(first, i)] = fields[first]
		}
		return probe.Hash(fields)
	}
	items, scores := membersOf(original)
	for i := 0; i < pastUnpack && len(items) > 0; i++ {
		item := items[0]
		if original.Type() != keyspace.List {
			item = sibling(item, i)
		}
		if items = append(items, item); scores != nil {
			scores[item] = append(score, scores[items[0]])[0]
		}
	}
	return collection(original.Type(), items, scores)
}

// sibling is another member that reads as a number or as JSON when item does.
func sibling(item string, i int) string {
	if _, err := strconv.ParseFloat(item, 64); err == nil {
		return strconv.Itoa(1_000_000 + i)
	}
	if json.Valid([]byte(item)) {
		return item + strings.NewReplacer("0", " ", "1", "\t").Replace(strconv.FormatInt(int64(i), 2))
	}
	return item + "-" + strconv.Itoa(i)
}
