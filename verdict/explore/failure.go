package explore

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// conclude reports an exploration to its test, and leaves its records.
func (x *exploration) conclude(name string, err error) {
	t := x.t
	t.Helper()
	for _, group := range x.groups() {
		t.Errorf("\n%s", x.describe(group))
	}
	if len(x.report.Tried) > 0 || err == nil {
		t.Logf("\n%v", x.report)
	}
	summary := record.About{Exploration: &record.Exploration{
		Summary: x.report.extent(), Findings: len(x.findings), NotCovered: x.report.NotCovered,
	}}
	v := verdict.Verdict{Kind: verdict.Accept, Reason: x.report.extent(), Evidence: x.healthy}
	if err != nil {
		t.Errorf("explore.%s: %v", name, err)
		summary.Failure, _, _ = strings.Cut(fmt.Sprintf("explore.%s: %v", name, err), "\n ")
	}
	if v.Evidence == nil {
		v.Evidence = &probe.Evidence{}
	}
	v.Record(record.Test{TB: t, About: summary})
	for _, f := range slices.Concat(x.findings, x.passed) {
		x.record(t, f)
	}
}

func (x *exploration) record(t *testing.T, f *found) {
	t.Helper()
	about := &record.Finding{ID: f.ID, Fault: f.Fault, Accepted: f.reason, Declaration: f.Declaration, GivesUp: f.GivesUp}
	if g := x.guardFor(f); g != nil {
		about.Guard = g.Lines
	}
	f.Verdict.Record(record.Test{TB: t, About: record.About{Finding: about}, Subtest: f.Name})
}

func (x *exploration) guardFor(findings ...*found) *Guard {
	for i, g := range x.report.Guards {
		if slices.ContainsFunc(findings, func(f *found) bool { return slices.Contains(g.Removes, f.ID) }) {
			return &x.report.Guards[i]
		}
	}
	return nil
}

// groups puts together the findings that one change to the code is likely to mend.
func (x *exploration) groups() (groups [][]*found) {
	for _, f := range x.findings {
		at := slices.IndexFunc(groups, func(group []*found) bool { return slices.ContainsFunc(group, f.belongsWith) })
		if at < 0 {
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], f)
	}
	return groups
}

func (f *found) belongsWith(other *found) bool {
	if f.BadData || other.BadData {
		return f.BadData == other.BadData && f.harm.Script == other.harm.Script
	}
	return f.Name == other.Name || f.harm.Root() == other.harm.Root() && f.harm.Script == other.harm.Script
}

// describe tells the first of a group in full, and each of the others in a sentence.
func (x *exploration) describe(group []*found) string {
	first := group[0]
	out := first.story()
	for _, f := range group[1:] {
		out += "\n" + text.Paragraph("Also: "+text.Line(f.sentence()), "    ")
		if f.Verdict.Fix != first.Verdict.Fix && x.guardFor(f) == nil {
			out += text.Columns("  ", [][]string{{"fix", text.Line(f.Verdict.Fix)}})
		}
	}
	if g := x.guardFor(group...); g != nil {
		out += "\n" + g.describe(len(group))
	}
	var declarations []declaration
	for _, f := range group {
		at := slices.IndexFunc(declarations, func(d declaration) bool { return d.option == f.declaration.option })
		if at < 0 && f.Declaration != "" {
			declarations = append(declarations, f.declaration)
		} else if at >= 0 && f.BadData {
			declarations[at] = declarations[at].with(f.declaration)
		}
	}
	out += "\n"
	for _, d := range declarations {
		out += offers(d.line(), d.cost())
	}
	for _, f := range group {
		out += f.acceptance()
	}
	return out
}

func (f Finding) sentence() string { return "when " + f.Fault + ", " + f.Verdict.Reason }

// story is what went wrong, what to change, and the run that shows it.
func (f Finding) story() string {
	v := f.Verdict
	if v.Reason = f.sentence(); v.Evidence != nil {
		ev := *v.Evidence
		ev.Faults, v.Evidence = nil, &ev // the sentence has said it
	}
	return v.String()
}

// Lines to paste are never wrapped.

func offers(line, cost string) string {
	if line == "" {
		return ""
	}
	if len(line) > text.Width-12 {
		line = strings.NewReplacer("{ if", "{\n\tif", "}; ", "}\n\t", "Done })", "Done\n})").Replace(line)
	}
	return "  declare " + strings.ReplaceAll(line, "\n", "\n          ") + "\n" + text.Columns("          ", [][]string{{cost}})
}

func (f Finding) acceptance() string {
	line := fmt.Sprintf("  accept  explore.Accept(%q, reason)\n", f.ID)
	if len(line) > text.Width {
		return fmt.Sprintf("  accept  explore.Accept(\n    %q,\n    reason)\n", f.ID)
	}
	return line
}

func (g Guard) describe(of int) string {
	removes := fmt.Sprintf("%d of these %d findings", len(g.Removes), of)
	if len(g.Removes) >= of {
		removes = map[bool]string{true: "this finding", false: "these findings"}[of == 1]
	}
	out := text.Paragraph(fmt.Sprintf("Paste this guard at the beginning of %s. Explored with it, the operation behaves as before "+
		"when healthy, and no longer has %s.", status.ScriptName(g.Script), removes), "")
	out += "\n    " + strings.ReplaceAll(g.Lines, "\n", "\n    ") + "\n"
	if len(g.NotCovered) > 0 {
		out += "\n" + text.Paragraph("It does not cover "+text.Join(g.NotCovered, "; ", text.Line)+".", "    ")
	}
	return out
}
