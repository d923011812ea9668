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
		case !k.before.Exists() || k.kind() == keyspace.Stream && len(k.before.Entries()) == 0:
			p.LeaveOut("a large %s, since it has no item to copy", k.label())
		default:
			k.add("large", "", fmt.Sprintf("%s holds %d more items", k.label(), pastUnpack), grow)
		}
	}
	yieldAll(all["large"], yield)
}

func grow(original probe.Value) probe.Value {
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
	items, scores := members(original)
	for i := 0; i < pastUnpack && len(items) > 0; i++ {
		item := items[0]
		if original.Type() != keyspace.List {
			item = sibling(item, i)
		}
		if items = append(items, item); scores != nil {
			scores[item] = scores[items[0]]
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
