package report

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// testCase is what a report shows of one record. Its size is bounded, and each
// string in it is one printable line.
type testCase struct {
	Number                 int
	Package, Name, File    string
	Kind, Effect, Expected string
	Reason, Owner, Next    string
	Faults                 []string
	Start, Reply, End      []string // the cells of the matrix
	Facts                  []fact
	Keys, EarlierKeys      []keyRow
	Timeline               timeline
	Transactions           []transaction
	Listings               []listing
	CorrectsID             string
	Corrects               *testCase
	Corrections            []*testCase
	Detailed               bool // the page has a section for it
	order                  int64
	runID, server          string
}

type fact struct{ Name, Value string }

// keyRow is one key before and after, or with Skipped a gap.
type keyRow struct {
	Key, Before, After string
	Change             string // what differs, where the values are too long to show it
	Changed            bool
	Skipped            int
}

func newCase(r record.Record, file string) *testCase {
	ev, v := r.Evidence, r.Verdict
	c := &testCase{
		Package: clip(r.Package, 200), Name: clip(r.Test, 300), File: text.Line(file), order: r.Order,
		Kind: v.Kind, Effect: clip(v.Effect, 20), Expected: clip(r.Expected, 20),
		Reason: clip(v.Reason, 2000), Owner: clip(v.Owner, 40), Next: clip(v.Next, 600),
		runID: text.Line(ev.ID), CorrectsID: text.Line(ev.Corrects), server: strings.TrimSpace(ev.Server.String()),
		Faults: few(ev.Faults, func(f probe.Fault) string { return f.Name }),
		Reply:  replyOf(r), Facts: factsOf(r), Timeline: timelineOf(r), Transactions: transactionsOf(ev),
	}
	changes := probe.Diff(ev.Before, ev.After)
	if ev.After == nil {
		changes = nil
	}
	keys := keysOf(ev, changes)
	c.Start = few(keys, func(key string) string { return keyspace.Label(key) + ": " + ev.Before[key].String() })
	c.End = few(changes, func(change probe.Change) string {
		if after := change.After.String(); len(after) < 60 && after != change.Before.String() {
			return keyspace.Label(change.Key) + ": " + after
		}
		return change.String()
	})
	c.End = append(c.End, few(ev.Published, func(m probe.Message) string { return "published " + describeMessage(m) })...)
	if ev.After == nil {
		c.End = []string{"unknown"}
	}
	c.Keys = keyRows(ev, keys, changes)
	if first := r.Earlier; first != nil {
		changes := probe.Diff(first.Before, first.After)
		c.EarlierKeys = keyRows(first, keysOf(first, changes), changes)
	}
	return c
}

// Note says how the verdict stands to what the test asked for.
func (c *testCase) Note() string {
	switch {
	case c.Expected == "", c.Expected == "ACCEPT" && c.Kind == "ACCEPT":
		return ""
	case c.Expected == c.Kind:
		return "as expected"
	}
	return "expected " + c.Expected
}

func (c *testCase) urgency() int {
	switch {
	case c.Expected != "" && c.Expected != c.Kind:
		return 0
	case c.Kind == "ACCEPT":
		return 3
	case c.Expected == "":
		return 1
	}
	return 2
}

func replyOf(r record.Record) []string {
	switch ev := r.Evidence; {
	case len(ev.Race) > 0:
		n := 0
		return few(ev.Race, func(returned string) string { n++; return fmt.Sprintf("operation %d: %s", n, returned) })
	case ev.Error != nil:
		return []string{clip(ev.Error.String(), mostInCell)}
	}
	return []string{clip(r.Result, mostInCell)}
}

// keysOf lists the keys that the run named or changed.
func keysOf(ev *probe.Evidence, changes []probe.Change) []string {
	names := map[string]bool{}
	add := func(keys ...string) {
		for _, key := range keys {
			names[key] = true
		}
	}
	for _, change := range changes {
		add(change.Key)
	}
	for _, step := range ev.Steps {
		add(step.Keys...)
		for _, call := range step.Calls {
			add(call.Keys...)
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func keyRows(ev *probe.Evidence, keys []string, changes []probe.Change) (rows []keyRow) {
	changed := make(map[string]bool, len(changes))
	for _, change := range changes {
		changed[change.Key] = true
	}
	for i, skipped := range choose(len(keys), 40, func(i int) int { return rankIf(changed[keys[i]]) }) {
		if skipped > 0 {
			rows = append(rows, keyRow{Skipped: skipped})
			continue
		}
		key := keys[i]
		was, now := ev.Before[key], ev.After[key]
		row := keyRow{Key: keyspace.Label(key), Before: clip(was.String(), 300), After: "unchanged", Changed: changed[key]}
		if ev.After == nil {
			row.After = "unknown"
		} else if row.Changed {
			row.After = clip(now.String(), 300)
		}
		if row.Changed && was.Type() == now.Type() && (row.Before == row.After || len(row.Before)+len(row.After) > 120) {
			row.Change = clip(keyspace.Describe(keyspace.Of(was), keyspace.Of(now)), 600)
		}
		rows = append(rows, row)
	}
	return rows
}

func factsOf(r record.Record) (facts []fact) {
	add := func(name string, values ...string) {
		for _, value := range values[:min(len(values), 20)] {
			if strings.TrimSpace(value) != "" {
				facts = append(facts, fact{name, clip(value, 600)})
			}
		}
	}
	ev, c := r.Evidence, r.Contract
	add("fault", each(ev.Faults, func(f probe.Fault) string { return f.Name + " (fired " + text.Count(f.Fired, "time") + ")" })...)
	add("swallowed", text.Join(ev.Swallowed, "; ", probe.Error.String))
	add("published", text.Join(ev.Published, "; ", describeMessage))
	add("declared result", c.Result)
	add("declared error", c.Error)
	add("declared end", describeState(c.After))
	add("invariant", c.Invariant)
	add("tolerated", strings.Join(c.Tolerate, ", "))
	if c.MaxAttempts > 0 {
		add("most attempts", strconv.Itoa(c.MaxAttempts))
	}
	if p := c.Plan; p != nil {
		add("plan", "approved by "+p.ApprovedBy+": "+p.Reason)
		add("plan covers", describeState(p.Covers), text.Join(p.Channels, ", ", func(s string) string { return "messages on " + text.Word(s) }))
		add("plan ends in", describeState(p.After))
	}
	add("note", r.Verdict.Notes...)
	if ev.Server.Product != "" {
		add("server", ev.Server.String()+"; "+strings.Join(describeConfig(ev.Server), "; "))
		add("client", describeClient(ev.Client))
	}
	add("replay", r.Verdict.Replay)
	return facts
}

func describeState(s probe.State) string {
	return text.Join(slices.Sorted(maps.Keys(s)), "; ", func(key string) string { return keyspace.Label(key) + ": " + s[key].String() })
}

func describeMessage(m probe.Message) string {
	return text.Quote(m.Payload) + " on " + text.Word(m.Channel)
}
