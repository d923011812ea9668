package report

import (
	"cmp"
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
	Number              int
	Package, Name, File string
	Kind, Effect        string
	standing            standing
	// Sentence says what happened, and Why why that is accepted.
	Sentence, Why    string
	Fix, Owner, Next string
	Finding          *record.Finding
	Guard            []string // its lines
	notCovered       []string
	End              []string // what changed, in short

	Facts             []fact
	Keys, EarlierKeys []keyRow
	Timeline          timeline
	Transactions      []transaction
	Listings          []listing
	CorrectsID        string
	Corrects          *testCase
	Corrections       []*testCase
	Detailed          bool // the page has a section for it

	order                  int64
	runID, server, failure string
}

// standing is the part of the report that a case belongs in.
type standing int

const (
	needsAction standing = iota
	accepted
	passed
	unlisted // an exploration whose findings speak for it
)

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
		Package: text.Clip(r.Package, 200), Name: text.Clip(r.Test, 300), File: text.Line(file), order: r.Order,
		Kind: v.Kind, Effect: text.Clip(v.Effect, 20), Sentence: text.Clip(v.Reason, 2000), failure: r.Failure,
		Fix: text.Clip(cmp.Or(v.Fix, v.Next), 600), Owner: text.Clip(v.Owner, 40),
		runID: text.Line(ev.ID), CorrectsID: text.Line(ev.Corrects), server: strings.TrimSpace(ev.Server.String()),
		Facts: factsOf(r), Timeline: timelineOf(r), Transactions: transactionsOf(ev),
	}
	if v.Fix != "" && v.Next != v.Fix {
		c.Next = text.Clip(v.Next, 600)
	}
	c.stand(r)
	changes := probe.Diff(ev.Before, ev.After)
	if ev.After == nil {
		changes = nil
	}
	if r.Exploration == nil {
		c.End = few(changes, probe.Change.String)
		c.End = append(c.End, few(ev.Published, func(m probe.Message) string { return "published " + describeMessage(m) })...)
	}
	c.Keys = keyRows(ev, keysOf(ev, changes, v.Damaged), changes)
	if first := r.Earlier; first != nil {
		changes := probe.Diff(first.Before, first.After)
		c.EarlierKeys = keyRows(first, keysOf(first, changes, nil), changes)
	}
	return c
}

// stand decides where a case belongs, and says why in its sentence.
func (c *testCase) stand(r record.Record) {
	if f := r.Finding; f != nil {
		c.Sentence = "when " + text.Clip(f.Fault, 300) + ", " + c.Sentence
		c.Finding = &record.Finding{ID: text.Clip(f.ID, 300), Declaration: text.Clip(f.Declaration, 300), GivesUp: text.Clip(f.GivesUp, 400)}
		if c.Why = text.Clip(f.Accepted, 400); f.Guard != "" {
			c.Guard = each(strings.Split(f.Guard, "\n"), text.Line)
		}
	}
	if r.Exploration != nil {
		c.notCovered = each(r.Exploration.NotCovered, func(gap string) string { return text.Clip(gap, 2000) })
	}
	switch {
	case r.Failure != "":
		c.Kind, c.Sentence, c.Fix, c.Next = "FAILED", text.Clip(strings.TrimSuffix(r.Failure, ":"), 600), "", ""
	case r.Expected != "" && r.Expected != c.Kind:
		if r.Expected != "ACCEPT" {
			c.Sentence = "the test expects " + text.Clip(r.Expected, 20) + ", but " + c.Sentence
		}
	case r.Exploration != nil && r.Exploration.Findings > 0:
		c.standing = unlisted
	case c.Kind == "ACCEPT":
		c.standing = passed
	case c.Why != "":
		c.standing = accepted
	case r.Expected != "":
		c.standing, c.Why = accepted, "the test expects "+c.Kind
	}
}

// keysOf lists the keys that the run named or changed, the damaged ones first.
func keysOf(ev *probe.Evidence, changes []probe.Change, damaged []string) []string {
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
	var first []string
	for _, key := range damaged {
		if names[key] {
			first = append(first, key)
			delete(names, key)
		}
	}
	return append(first, slices.Sorted(maps.Keys(names))...)
}

func keyRows(ev *probe.Evidence, keys []string, changes []probe.Change) (rows []keyRow) {
	changed := make(map[string]bool, len(changes))
	for _, change := range changes {
		changed[change.Key] = true
	}
	for i, skipped := range text.Choose(len(keys), 40, func(i int) text.Rank { return rankIf(i == 0 || changed[keys[i]]) }) {
		if skipped > 0 {
			rows = append(rows, keyRow{Skipped: skipped})
			continue
		}
		key := keys[i]
		was, now := ev.Before[key], ev.After[key]
		row := keyRow{Key: keyspace.Label(key), Before: text.Clip(was.String(), 300), After: "unchanged", Changed: changed[key]}
		if ev.After == nil {
			row.After = "unknown"
		} else if row.Changed {
			row.After = text.Clip(now.String(), 300)
		}
		if row.Changed && was.Type() == now.Type() && (row.Before == row.After || len(row.Before)+len(row.After) > 120) {
			row.Change = text.Clip(keyspace.Describe(keyspace.Of(was), keyspace.Of(now)), 600)
		}
		rows = append(rows, row)
	}
	return rows
}

func factsOf(r record.Record) (facts []fact) {
	add := func(name string, values ...string) {
		for _, value := range values[:min(len(values), 20)] {
			if strings.TrimSpace(value) != "" {
				facts = append(facts, fact{name, text.Clip(value, 600)})
			}
		}
	}
	ev, c := r.Evidence, r.Contract
	if ev.Error != nil {
		add("caller saw", ev.Error.String())
	} else if len(ev.Race) == 0 {
		add("caller saw", r.Result)
	}
	if r.Exploration == nil {
		add("effect", r.Verdict.Effect)
	}
	add("fault", each(ev.Faults, func(f probe.Fault) string { return f.Name + " (fired " + text.Count(f.Fired, "time") + ")" })...)
	add("swallowed", text.Join(ev.Swallowed, "; ", probe.Error.String))
	add("published", text.Join(ev.Published, "; ", describeMessage))
	add("declared result", c.Result)
	add("declared error", c.Error)
	add("declared end", describeState(c.After))
	add("ignored", strings.Join(c.Ignore, ", "))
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
