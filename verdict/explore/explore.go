// Package explore finds faults and races for you.
//
// Faults runs an operation healthy, learns what it touches and what varies
// between runs, and then runs it once for each fault: a key of the wrong type, a
// malformed or missing value, a lost reply, a lost server, an expiry, a cold
// script cache. Races runs several operations under every order of their
// commands that can make a difference.
//
// Both start from the fixture's current state and put it back. They see only
// Redis: an operation's other effects happen once a run. Neither passes empty:
// a healthy run that fails or sends nothing, a fault that does not fire, and a
// budget that runs out are errors.
package explore

import (
	"fmt"
	"strings"

	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// Report is what an exploration found, tried and left out.
type Report struct {
	Findings []Finding
	Accepted []Finding // those that an Accept option covers
	Tried    []string  // each fault, or each kind of schedule, by its subtest's name
	// NotCovered says what was left out, and which of the scripts' calls no run reached.
	NotCovered []string
	// Schedules counts those that a search for races ran. Bound is empty when
	// the search was exhaustive, and otherwise says where it stopped.
	Schedules int
	Bound     string
}

// Finding is one cause of harm, confirmed by a second run.
type Finding struct {
	// ID names the cause, for Accept, as in "partial/line-2".
	ID string
	// Name is the subtest that shows it, and Fault says in words what was done there.
	Name, Fault string
	// Also names the other subtests that fail by the same cause.
	Also []string
	// Line is where the script went wrong, or 0.
	Line     int
	Verdict  verdict.Verdict
	Evidence *probe.Evidence
}

// String is the failure text.
func (f Finding) String() string {
	return fmt.Sprintf("finding %s, when %s\n%v\n  To accept it: explore.Accept(%q, reason)\n", f.ID, f.Fault, f.Verdict, f.ID)
}

// String is the summary.
func (r Report) String() string {
	var out strings.Builder
	switch {
	case r.Schedules == 0:
		fmt.Fprintf(&out, "%s tried", text.Count(len(r.Tried), "fault"))
	case r.Bound == "":
		fmt.Fprintf(&out, "%s run, and the search was exhaustive", text.Count(r.Schedules, "schedule"))
	default:
		fmt.Fprintf(&out, "%s run, within a bound (%s)", text.Count(r.Schedules, "schedule"), r.Bound)
	}
	fmt.Fprintf(&out, ": %s, %d accepted\n", text.Count(len(r.Findings), "finding"), len(r.Accepted))
	var rows [][]string
	for _, f := range r.Findings {
		rows = append(rows, []string{f.Verdict.Kind.String(), f.ID + ": " + text.Join(append([]string{f.Name}, f.Also...), ", ", text.Line)})
	}
	for _, f := range r.Accepted {
		rows = append(rows, []string{"accepted", f.ID})
	}
	for _, gap := range r.NotCovered {
		rows = append(rows, []string{"not covered", gap})
	}
	return out.String() + text.Columns("  ", rows)
}
