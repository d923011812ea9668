package outcome

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

type kind uint8

const (
	leaf kind = iota
	sequence
	bag // its order does not count
)

// node is a part of an outcome.
type node struct {
	kind  kind
	text  string
	items []node
	cell  *Cell // where a leaf is stored, if a command can read and replace it
}

// Cell is a string key, a field of a hash, or the score of a member.
type Cell struct{ Key, Field string }

func documentOf(s string) node { return leafOf(sortMembers(s)) }
func leafOf(s string) node     { return node{text: s} }
func seq(items ...node) node   { return node{kind: sequence, items: items} }
func bagOf(items ...node) node { return node{kind: bag, items: items} }

func leavesOf(all []string) []node {
	nodes := make([]node, len(all))
	for i, s := range all {
		nodes[i].text = s
	}
	return nodes
}

// name is the first leaf, by which an item of a bag is known.
func (n node) name() string {
	for len(n.items) > 0 {
		n = n.items[0]
	}
	return n.text
}

// eachLeaf visits the leaves in order.
func (n node) eachLeaf(visit func(string)) {
	if n.kind == leaf {
		visit(n.text)
	}
	for _, item := range n.items {
		item.eachLeaf(visit)
	}
}

// channelMark begins the name under which a channel stands among the keys.
const channelMark = "\x00channel "

// ChannelName is the name that stands for a channel in a Difference.
func ChannelName(channel string) string { return channelMark + channel }

// Channel is the channel that a name in a Difference stands for, if any.
func Channel(name string) (string, bool) { return strings.CutPrefix(name, channelMark) }

func (o *Outcome) effectTree() node {
	effects := make([]node, 0, len(o.Changes))
	for _, c := range o.Changes {
		effects = append(effects, seq(leafOf(c.Key), leafOf(c.After.Type()), o.content(c), o.ttl(c, "", false)))
	}
	messages := map[string][]string{}
	for _, m := range o.Evidence.Published {
		messages[m.Channel] = append(messages[m.Channel], sortMembers(m.Payload))
	}
	for _, channel := range slices.Sorted(maps.Keys(messages)) {
		effects = append(effects, seq(leafOf(ChannelName(channel)), seq(leavesOf(messages[channel])...)))
	}
	return bagOf(effects...)
}

// content is what changed in a value. All runs start alike, so that says how it ends.
func (o *Outcome) content(c probe.Change) node {
	before, after := keyspace.Of(c.Before), keyspace.Of(c.After)
	if c.Before.Type() != c.After.Type() {
		before = keyspace.Value{}
	}
	switch c.After.Type() {
	case keyspace.Hash, keyspace.ZSet:
		return o.changedPairs(c, before, after)
	case keyspace.Set:
		return changedMembers(before.Items(), after.Items())
	case keyspace.List:
		return changedRun(before.Items(), after.Items(), func(a, b string) bool { return a == b }, documentOf)
	case keyspace.Stream:
		return changedStream(before.Stream(), after.Stream())
	}
	if before.SameContent(after) {
		return seq()
	}
	return changedText(sortMembers(before.Comparable()), sortMembers(after.Comparable()), &Cell{Key: c.Key})
}

// longText is the length from which only the changed part of a string is kept.
const longText = 1 << 10

func changedText(before, after string, at *Cell) node {
	if len(before) < longText {
		return node{text: after, cell: at}
	}
	head, tail := sharedEnds(before, after)
	return seq(leafOf(strconv.Itoa(head)), leafOf(strconv.Itoa(tail)), node{text: after[head : len(after)-tail], cell: at})
}

// changedRun is the part of a list between the ends that it has kept.
func changedRun[T any](before, after []T, equal func(a, b T) bool, tree func(T) node) node {
	head, tail := 0, 0
	for head < min(len(before), len(after)) && equal(before[head], after[head]) {
		head++
	}
	for tail < min(len(before), len(after))-head && equal(before[len(before)-1-tail], after[len(after)-1-tail]) {
		tail++
	}
	var middle []node
	for _, item := range after[head : len(after)-tail] {
		middle = append(middle, tree(item))
	}
	return seq(leafOf(strconv.Itoa(head)), leafOf(strconv.Itoa(tail)), seq(middle...))
}

// merge walks two sorted lists of rows. A side that lacks a name gives nil.
func merge(before, after []string, width int, visit func(was, now []string)) {
	for len(before)+len(after) > 0 {
		var was, now []string
		if len(after) == 0 || len(before) > 0 && before[0] <= after[0] {
			was = before[:width]
		}
		if len(before) == 0 || len(after) > 0 && after[0] <= before[0] {
			now = after[:width]
		}
		before, after = before[len(was):], after[len(now):]
		visit(was, now)
	}
}

func changedMembers(before, after []string) node {
	var items []node
	merge(before, after, 1, func(was, now []string) {
		if now == nil {
			items = append(items, seq(leafOf(was[0])))
		} else if was == nil {
			items = append(items, seq(leafOf(now[0]), leafOf("added")))
		}
	})
	return bagOf(items...)
}

func (o *Outcome) changedPairs(c probe.Change, before, after keyspace.Value) node {
	var items []node
	merge(before.Items(), after.Items(), 2, func(was, now []string) {
		if now == nil {
			items = append(items, seq(leafOf(was[0])))
			return
		}
		field, value, ttl := now[0], now[1], o.ttl(c, now[0], true)
		if was != nil && was[1] == value && ttl.name() == kept {
			return
		}
		if c.After.Type() == keyspace.ZSet { // with no exponent, as it was sent
			value = keyspace.WrittenScore(value)
		}
		items = append(items, seq(leafOf(field), node{text: sortMembers(value), cell: &Cell{c.Key, field}}, ttl))
	})
	return bagOf(items...)
}

func changedStream(before, after keyspace.StreamData) node {
	same := func(a, b keyspace.Entry) bool { return a.ID == b.ID && slices.Equal(a.Fields, b.Fields) }
	entries := changedRun(before.Entries, after.Entries, same, func(e keyspace.Entry) node {
		var fields []node // clients send them in the order of a map
		for pair := range slices.Chunk(e.Fields, 2) {
			fields = append(fields, seq(leavesOf(pair)...))
		}
		return seq(leafOf(e.ID), bagOf(fields...))
	})
	return seq(entries, leafOf(after.LastID), changedMembers(groupRows(before), groupRows(after)))
}

// groupRows has a sorted row for each consumer group and each pending entry.
func groupRows(s keyspace.StreamData) (rows []string) {
	for _, g := range s.Groups {
		rows = append(rows, strings.Join(append([]string{g.Name, g.LastID}, g.Consumers...), " "))
		for _, p := range g.Pending {
			rows = append(rows, strings.Join([]string{g.Name, "pending", p.ID, p.Consumer, strconv.Itoa(p.Deliveries)}, " "))
		}
	}
	slices.Sort(rows)
	return rows
}
