package probe

import (
	"cmp"
	"maps"
	"slices"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
)

// State maps keys to values. A missing key, the zero Value and Absent all read
// as absent.
type State map[string]Value

// InDB is the name that a fixture's State gives to a key outside the
// fixture's own database.
func InDB(db int, key string) string { return keyspace.Qualify(db, key) }

// String lists the keys in order, one a line.
func (s State) String() string {
	var rows [][]string
	for _, key := range slices.Sorted(maps.Keys(s)) {
		rows = append(rows, []string{keyspace.Label(key), s[key].String()})
	}
	return text.Columns("", rows)
}

// Change is one key that differs between two states.
type Change struct {
	Key           string
	Before, After Value
}

// TTLOnly reports whether the content stayed the same.
func (c Change) TTLOnly() bool { return c.Before.inner().SameContent(c.After.inner()) }

// String renders the change on one line. Of a long value it shows what differs.
func (c Change) String() string {
	return keyspace.Label(c.Key) + ": " + keyspace.Describe(c.Before.inner(), c.After.inner())
}

// Diff lists the keys whose values are not Equal, sorted by key.
func Diff(before, after State) []Change {
	var changes []Change
	shared := 0
	for key, was := range before {
		now, found := after[key]
		if found {
			shared++
		}
		if !was.Equal(now) {
			changes = append(changes, Change{key, was, now})
		}
	}
	if shared < len(after) {
		for key, now := range after {
			if _, found := before[key]; !found && now.Exists() {
				changes = append(changes, Change{Key: key, After: now})
			}
		}
	}
	sortChanges(changes)
	return changes
}

func sortChanges(changes []Change) {
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Key, b.Key) })
}
