package explore

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// found is a finding before it is folded.
type found struct {
	Finding
	harm oracle.Harm
	leaf string // the subtest below the job's that shows it, if any
}

func newFound(harm oracle.Harm, fault string, ev *probe.Evidence) found {
	return found{Finding: Finding{ID: harm.ID(), Fault: fault, Line: harm.Line, Evidence: ev}, harm: harm}
}

// verdictOn is the verdict for a harm. That of one run alone knows no healthy
// run, and serves where it already says the same.
func verdictOn(h oracle.Harm, ev *probe.Evidence, tolerate []string) verdict.Verdict {
	alone, effect := verdict.Classify(ev, verdict.Contract{Tolerate: tolerate}), verdict.Effect(h.Effect)
	held := effect == verdict.Partial || effect == verdict.Repeated
	if h.Class == oracle.Untrusted || held && h.Class != oracle.Recovery && alone.Kind == verdict.Hold && alone.Effect == effect {
		return alone
	}
	v := verdict.Verdict{
		Kind: verdict.Repair, Effect: cmp.Or(effect, alone.Effect), Reason: h.Reason, Retained: alone.Retained, Evidence: ev,
		Owner: advice.Caller, Next: strings.TrimSpace(h.Next),
		Notes: slices.DeleteFunc(alone.Notes, func(note string) bool { return note == advice.Scope }),
	}
	switch {
	case held:
		v.Kind, v.Owner, v.Next = verdict.Hold, advice.ServiceTeam, strings.TrimSpace(advice.Hold+" "+v.Next)
	case h.Class == oracle.Unproven:
		v.Kind, v.Effect = verdict.Hold, verdict.Unknown
	case alone.Kind == verdict.Hold:
		v.Kind, v.Owner = verdict.Hold, alone.Owner
	case h.Script != "":
		v.Owner = advice.ScriptAuthor
	}
	return v
}

// settle folds, accepts or reports what a job found.
func (x *exploration) settle(t *testing.T, name string, all []found, err error) {
	x.report.Tried = append(x.report.Tried, name)
	if err != nil && t != nil {
		t.Error(err)
	} else if err != nil {
		x.problems = append(x.problems, fmt.Errorf("%s: %w", name, err))
	}
	for _, f := range all {
		if f.Name = name; f.leaf == "" {
			x.settleOne(t, f)
			continue
		}
		f.Name += "/" + f.leaf
		x.subtest(t, f.leaf, func(t *testing.T) { x.settleOne(t, f) })
	}
}

func (x *exploration) settleOne(t *testing.T, f found) {
	log := func(format string, args ...any) {
		if t != nil {
			t.Logf(format, args...)
		}
	}
	judge := func() { // it replays scripts, so it is called only for what is shown
		f.Evidence.Explain()
		f.Evidence = x.labs[0].widened(f.Evidence)
		f.Verdict = verdictOn(f.harm, f.Evidence, x.tolerate)
		if f.Verdict.Replay = replayCommand(x.owner.Name() + "/" + f.Name); t != nil {
			f.Verdict.Replay = replayCommand(t.Name())
		}
	}
	if w := waive(x.accepted, f.ID, f.Name); w != nil {
		log("accepted %s: %s", f.ID, text.Line(w.reason))
		if !slices.ContainsFunc(x.report.Accepted, func(other Finding) bool { return other.ID == f.ID }) {
			judge()
			f.Verdict.Notes = append(f.Verdict.Notes, "Accepted: "+w.reason)
			x.report.Accepted = append(x.report.Accepted, f.Finding)
			x.record(t, f.Finding)
		}
		return
	}
	cause := f.ID + " " + f.harm.Script
	if first := x.causes[cause]; first != nil {
		log("the same cause as %s: %s", first.Name, f.ID)
		first.Also = append(first.Also, f.Name)
		return
	}
	judge()
	x.causes[cause], x.order = &f.Finding, append(x.order, &f.Finding)
	if t != nil {
		t.Errorf("\n%v", f.Finding)
	}
	x.record(t, f.Finding)
}

func (x *exploration) record(t *testing.T, f Finding) {
	if t != nil {
		f.Verdict.Record(t)
	}
}

// replayCommand runs one subtest and no other.
func replayCommand(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	return "go test -run '" + strings.ReplaceAll(strings.Join(parts, "/"), "'", `'\''`) + "'"
}
