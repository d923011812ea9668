// Package explore finds faults and races for you.
//
// Faults runs an operation with no fault, which is its healthy run, and then
// once for each fault: a lost reply, a crash, an outage, an expiry, bad data.
// Races runs several operations under every order of their commands that can
// make a difference. Histories does both, from each state that a service's
// operations can reach.
//
// All start from the fixture's current state and put it back. They see only
// Redis, and what Step marks: an operation's other effects happen once a run. None passes empty:
// a healthy run that fails or sends nothing, a fault that does not fire, and a
// budget that runs out are errors.
package explore

import (
	"fmt"

	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// Report is what an exploration found, tried and left out.
type Report struct {
	Findings []Finding // those that need no bad data first
	Accepted []Finding // those that an Accept option covers
	Guards   []Guard   // for the scripts that bad data stops half-way
	Tried    []string  // each fault, or each kind of schedule, by its subtest's name
	// NotCovered says what was left out, and which of the scripts' calls no run reached.
	NotCovered []string
	// Schedules counts those that a search for races ran. Bound is empty when
	// the search was exhaustive, and otherwise says where it stopped.
	Schedules int
	Bound     string
	// States counts those that Histories reached, and Faults the faults that it tried from them.
	States, Faults int
}

// Finding is one cause of harm, confirmed by a second run.
type Finding struct {
	// ID is a path that names the kind of harm, its place, its cause and the damaged
	// keys, as in "partial/line-2/LPUSH-ledger/WRONGTYPE/counter". Accept takes it.
	ID string
	// Name is the subtest that shows it, and Fault says in words what was done there.
	Name, Fault string
	// Also names the other subtests that fail by the same cause.
	Also []string
	// Line is where the script went wrong, or 0.
	Line int
	// BadData is set when it takes a key or an argument that is not as the code leaves it.
	BadData bool
	// Declaration is an option, as Go code, under which this is no finding, and GivesUp
	// says what then goes unchecked. Both are empty where only Accept passes it.
	Declaration, GivesUp string
	Verdict              verdict.Verdict
	Evidence             *probe.Evidence
}

// Guard is some lines of Lua that make a script refuse bad data before its first write.
// The guarded script has been explored too, and behaves as before when healthy.
type Guard struct {
	Script     string   // the SHA1 of the script, or the name of the function
	Lines      string   // to paste at its beginning
	Source     string   // the whole script or library with them
	Removes    []string // the IDs of the findings that Source does not have
	NotCovered []string // the bad data that it does not refuse
}

// String is the failure text.
func (f Finding) String() string {
	return f.story() + offers(f.Declaration, f.GivesUp) + f.acceptance()
}

// String is the summary.
func (r Report) String() string {
	var rows [][]string
	for _, f := range r.Findings {
		rows = append(rows, []string{f.Verdict.Kind.String(), f.ID + " in " + f.subtests()})
	}
	for _, f := range r.Accepted {
		rows = append(rows, []string{"accepted", f.ID})
	}
	for _, g := range r.Guards {
		rows = append(rows, []string{"guard", fmt.Sprintf("for %s, which removes %s", status.ScriptName(g.Script), text.Count(len(g.Removes), "finding"))})
	}
	for _, gap := range r.NotCovered {
		rows = append(rows, []string{"not covered", text.Clip(gap, 400)})
	}
	headline := fmt.Sprintf("%s: %s, %d accepted", r.extent(), text.Count(len(r.Findings), "finding"), len(r.Accepted))
	return text.Paragraph(headline, "    ") + text.Columns("  ", rows)
}

func (r Report) extent() string {
	switch {
	case r.States > 0:
		return fmt.Sprintf("%s and %s from %s, within a bound (%s)",
			text.Count(r.Faults, "fault"), text.Count(r.Schedules, "schedule"), text.Count(r.States, "state"), r.Bound)
	case r.Schedules == 0:
		return text.Count(len(r.Tried), "fault") + " tried"
	case r.Bound == "":
		return text.Count(r.Schedules, "schedule") + " run, and the search was exhaustive"
	}
	return fmt.Sprintf("%s run, within a bound (%s)", text.Count(r.Schedules, "schedule"), r.Bound)
}

func (f Finding) subtests() string {
	if len(f.Also) == 0 {
		return text.Line(f.Name)
	}
	return text.Line(f.Name) + " and " + text.Count(len(f.Also), "other subtest")
}
