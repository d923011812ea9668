package explore

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// found is a finding, with what it takes to fold, print and mend it.
type found struct {
	Finding
	harm        oracle.Harm
	leaf        string      // the subtest below the job's that shows it, if any
	start       probe.State // from which its run began
	declaration declaration
	spoilt      []spoilt // in each subtest that shows it
	reason      string   // for which it is accepted
}

// spoilt is the bad data of one run.
type spoilt struct {
	key  string
	need *mutate.Need
	ev   *probe.Evidence
}

func newFound(harm oracle.Harm, fault string, ev *probe.Evidence, start probe.State) found {
	return found{Finding: Finding{ID: harm.ID(), Fault: fault, Line: harm.Line, Evidence: ev}, harm: harm, start: start}
}

// verdictOn is the verdict for a harm. That of one run alone knows no healthy
// run, and lends its words where it says the same.
func verdictOn(h oracle.Harm, ev *probe.Evidence, tolerate []string) verdict.Verdict {
	alone, effect := verdict.Classify(ev, verdict.Contract{Tolerate: tolerate}), verdict.Effect(h.Effect)
	if h.Class == oracle.Untrusted {
		return alone
	}
	v := verdict.Verdict{
		Kind: verdict.Repair, Effect: cmp.Or(effect, alone.Effect), Reason: h.Reason, Retained: alone.Retained, Damaged: h.Keys,
		Evidence: ev, Owner: advice.Caller, Fix: cmp.Or(h.Fix, alone.Fix, advice.CheckFirst),
		Notes: slices.DeleteFunc(alone.Notes, func(note string) bool { return note == advice.Scope }),
	}
	if h.Failure != nil && h.Class == oracle.Partial && alone.Kind == verdict.Hold && alone.Effect == effect {
		_, rule, broke := strings.Cut(h.Reason, "; the invariant")
		if v.Reason = alone.Reason; broke {
			v.Reason += "; the invariant" + rule
		}
	}
	switch v.Next = v.Fix; {
	case h.Class == oracle.Partial, h.Class == oracle.Twice, h.Class == oracle.Recovery:
		v.Kind, v.Owner, v.Next = verdict.Hold, advice.ServiceTeam, advice.Hold
	case h.Class == oracle.Unproven:
		v.Kind, v.Effect = verdict.Hold, verdict.Unknown
	case alone.Kind == verdict.Hold:
		v.Kind, v.Owner, v.Next = verdict.Hold, alone.Owner, alone.Next
	case h.Script != "":
		v.Owner = advice.ScriptAuthor
	}
	return v
}

// gather folds, accepts or reports what a job found.
func (x *exploration) gather(t *testing.T, name string, all []found, err error) {
	x.report.Tried = append(x.report.Tried, name)
	if err != nil {
		if x.problems = append(x.problems, fmt.Errorf("%s: %w", name, err)); t != nil {
			t.Error("this could not be explored, and the end of the test says why")
		}
	}
	for _, f := range all {
		if f.Name = name; f.leaf == "" {
			x.gatherOne(t, f)
			continue
		}
		f.Name += "/" + f.leaf
		x.subtest(t, f.leaf, func(t *testing.T) { x.gatherOne(t, f) })
	}
}

func (x *exploration) gatherOne(t *testing.T, f found) {
	list := &x.findings
	if w := waive(x.accepted, f.ID, f.Name, f.leaf); w != nil {
		if list, f.reason = &x.passed, w.reason; t != nil {
			t.Logf("accepted: %s", text.Line(w.reason))
		}
	}
	if at := slices.IndexFunc(*list, func(first *found) bool { return covers(first.ID, f.ID) }); at >= 0 {
		(*list)[at].fold(f)
		return
	}
	if *list = append(*list, &f); t != nil && f.reason == "" {
		t.Error("a finding, which the end of the test describes")
	}
}

// fold takes another subtest with the same cause.
func (f *found) fold(other found) {
	f.Also, f.spoilt = append(f.Also, other.Name), append(f.spoilt, other.spoilt...)
	if f.declaration.option == "Private" && other.declaration.option == "Private" {
		f.declaration = f.declaration.with(other.declaration)
	} else if f.ID == other.ID && f.declaration.option != other.declaration.option { // it would leave the other
		f.declaration = declaration{}
	}
}

// finish gives each finding its verdict, which replays scripts, and puts it into the report.
func (x *exploration) finish() {
	slices.SortStableFunc(x.findings, func(a, b *found) int { return cmp.Compare(a.rank(), b.rank()) })
	for _, f := range slices.Concat(x.findings, x.passed) {
		f.Evidence.Explain()
		f.Evidence = widened(f.Evidence, f.start)
		f.Verdict = verdictOn(f.harm, f.Evidence, x.tolerate)
		f.Declaration, f.GivesUp = f.declaration.line(), f.declaration.cost()
		if f.Verdict.Replay = replayCommand(x.owner.Name()); x.t != nil {
			f.Verdict.Replay = replayCommand(x.t.Name() + "/" + f.Name)
		}
		if f.reason == "" {
			x.report.Findings = append(x.report.Findings, f.Finding)
			continue
		}
		f.Verdict.Notes = append(f.Verdict.Notes, "Accepted: "+f.reason)
		x.report.Accepted = append(x.report.Accepted, f.Finding)
	}
}

func (f *found) rank() int {
	if f.BadData {
		return 1
	}
	return 0
}

// replayCommand runs one subtest and no other, from the root of the module.
func replayCommand(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	_, pkg := record.Location()
	words := []string{"go", "test", pkg}
	if info, known := debug.ReadBuildInfo(); known {
		for _, setting := range info.Settings {
			if setting.Key == "-tags" {
				words = append(words, "-tags", setting.Value)
			}
		}
	}
	words = append(words, "-run", strings.Join(parts, "/"))
	for i, word := range words {
		if !plainInShell.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

var plainInShell = regexp.MustCompile(`^[\w./,-]+$`)
