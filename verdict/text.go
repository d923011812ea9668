package verdict

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lazy"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// String is the failure text: what went wrong and what to change, then what the
// caller saw, each request and call, and the keys. Scripts show their lines once
// the evidence has been explained; see probe.Evidence.Explain.
func (v Verdict) String() string {
	headline := text.Paragraph(v.Kind.String()+": "+text.Line(v.Reason), "    ")
	ev := v.Evidence
	if ev == nil || len(ev.Steps) == 0 {
		return headline
	}
	defer lazy.Read(ev)()
	trace := v.trace()
	if ev.Race != nil {
		trace = schedule(ev)
	}
	var blocks []string
	for _, rows := range [][][]string{v.summary(), trace, v.keys(), v.footnotes()} {
		if len(rows) > 0 {
			blocks = append(blocks, text.Columns("  ", rows))
		}
	}
	out := headline + strings.Join(blocks, "\n")
	if v.Replay != "" { // never wrapped, so that it can be copied
		out += "  replay  " + text.Line(v.Replay) + "\n"
	}
	return out
}

// mostRows bounds each part of a failure text.
const mostRows = 24

// fold keeps the rows of a long table that rank highest. Each gap is a row of so many cells.
func fold(n, cells int, row func(i int) []string, rank func(i int) text.Rank) (kept [][]string) {
	for i, skipped := range text.Choose(n, mostRows, rank) {
		if skipped > 0 {
			kept = append(kept, append(make([]string, cells-1), fmt.Sprintf("... %d more", skipped)))
		} else {
			kept = append(kept, row(i))
		}
	}
	return kept
}

func (v Verdict) summary() (rows [][]string) {
	ev := v.Evidence
	if v.Fix != "" {
		rows = append(rows, []string{"fix", text.Line(v.Fix)})
	}
	for _, fault := range ev.Faults {
		rows = append(rows, []string{"fault", fault.Name})
	}
	saw := result.Short(result.Of(ev.Result, ev.Err))
	if told := cmp.Or(ev.Error, probe.ErrorOf(ev.Err)); told != nil {
		saw = told.String()
	} else if ev.Err != nil {
		saw = text.Line(ev.Err.Error())
	}
	if ev.Race == nil {
		rows = append(rows, []string{"caller saw", saw})
	}
	return append(rows, []string{"effect", v.Effect.String()})
}

// trace has a row for each request, and under a script one for each call.
func (v Verdict) trace() (rows [][]string) {
	ev := v.Evidence
	retained := map[string]bool{}
	for _, c := range v.Retained {
		retained[c.Key] = true
	}
	ends := map[int]probe.TxOutcome{}
	for _, tx := range ev.Transactions {
		if tx.Exec >= 0 {
			ends[tx.Exec] = tx.Outcome
		} else {
			ends[tx.Multi] = tx.Outcome
		}
	}
	number, next, marks := 0, 0, ev.Marks
	for i := 0; i <= len(ev.Steps); i++ {
		for ; next < len(ev.Interventions) && ev.Interventions[next].Step <= i; next++ {
			rows = append(rows, []string{"", "meanwhile", meanwhile(ev.Interventions[next])})
		}
		for ; len(marks) > 0 && marks[0].Step <= i; marks = marks[1:] {
			rows = append(rows, []string{"", "step", text.Line(marks[0].Label)})
		}
		if i == len(ev.Steps) || ev.Steps[i].Handshake {
			continue
		}
		step := ev.Steps[i]
		number++
		line := step.String()
		if step.Node != "" {
			line += " (on the " + step.Node + ")"
		}
		if outcome := ends[i]; outcome != "" {
			line += ": " + string(outcome)
		} else if step.Reply != "" && (!step.Queued || step.Outcome != "" || len(step.Errors) > 0) {
			line += " -> " + brief(cmp.Or(step.Outcome, step.Reply))
		}
		rows = append(rows, []string{fmt.Sprintf("request %d", number), status.Label(step, retained), line})
		rows = append(rows, callRows(ev, step)...)
	}
	return fold(len(rows), 3, func(i int) []string { return rows[i] }, func(i int) text.Rank { return status.Rank(rows[i][1]) })
}

func meanwhile(intervention probe.Intervention) string {
	return text.Line(intervention.Cause) + " (" + text.Join(intervention.Changes, "; ", probe.Change.String) + ")"
}

// brief is a reply, or only the code of a long error.
func brief(reply probe.Reply) string {
	if err, failed := reply.Value().(error); failed && len(reply.String()) > 50 {
		if parsed := probe.ParseError(err.Error()); parsed.Code != "ERR" {
			return parsed.Code
		}
	}
	return reply.String()
}

func callRows(ev *probe.Evidence, step probe.Step) (rows [][]string) {
	row := func(call probe.Call, what string) {
		place := "call"
		if call.Line > 0 {
			place = text.Place(call.Line, call.Column)
		}
		rows = append(rows, []string{"  " + place, string(call.Outcome), what})
	}
	// An error of Lua's own belongs to no call.
	var luaError *probe.Error
	if len(step.Errors) == 1 && step.Errors[0].Line > 0 && !slices.ContainsFunc(step.Calls, func(c probe.Call) bool { return c.Outcome == probe.Failed }) {
		luaError = &step.Errors[0]
	}
	showLuaError := func() {
		if script, _ := ev.Script(step); luaError != nil && luaError.Line <= len(script.Lines()) {
			source := strings.TrimSpace(script.Lines()[luaError.Line-1])
			row(probe.Call{Line: luaError.Line, Outcome: probe.Failed}, text.Clip(source, 100))
		}
		luaError = nil
	}
	for i, call := range step.Calls {
		if call.Outcome == probe.NotRun { // these come last
			if showLuaError(); len(step.Calls)-i > 4 {
				return append(rows, []string{"", string(probe.NotRun), text.Count(len(step.Calls)-i, "other call")})
			}
		}
		what := cmp.Or(text.Command(call.Args), "(a computed command)")
		if call.Outcome == probe.Swallowed {
			what += " -> " + call.Error.String()
		}
		row(call, what)
	}
	showLuaError()
	return rows
}

// schedule lays a race out with a column for each operation.
func schedule(ev *probe.Evidence) [][]string {
	header, results := []string{""}, []string{"returned"}
	for i, returned := range ev.Race {
		header, results = append(header, fmt.Sprintf("operation %d", i+1)), append(results, returned)
	}
	rows, next, marks := [][]string{header}, 0, ev.Marks
	for i := 0; i <= len(ev.Steps); i++ {
		for ; next < len(ev.Interventions) && ev.Interventions[next].Step <= i; next++ {
			rows = append(rows, []string{"meanwhile", meanwhile(ev.Interventions[next])})
		}
		for ; len(marks) > 0 && marks[0].Step <= i; marks = marks[1:] {
			rows = append(rows, make([]string, len(header)))
			rows[len(rows)-1][marks[0].Op+1] = "step: " + text.Line(marks[0].Label)
		}
		if i == len(ev.Steps) || ev.Steps[i].Handshake || status.Uncached(ev.Steps[i]) && !ev.Steps[i].Queued {
			continue
		}
		step, row := ev.Steps[i], make([]string, len(header))
		cell := step.String()
		if step.Outcome != "" && !step.Queued {
			cell += " -> " + brief(step.Outcome)
		}
		if step.Delivery != probe.Answered {
			cell += " (" + string(step.Delivery) + ")"
		}
		row[step.Op+1] = cell
		rows = append(rows, row)
	}
	return append(fold(len(rows), 2, func(i int) []string { return rows[i] }, func(int) text.Rank { return text.Ordinary }), results)
}

// keys lists the damaged keys, the others that changed, and then the rest that were named.
func (v Verdict) keys() (rows [][]string) {
	ev := v.Evidence
	if ev.After == nil {
		return nil
	}
	changes, names := map[string]probe.Change{}, map[string]bool{}
	for _, c := range probe.Diff(ev.Before, ev.After) {
		changes[c.Key], names[c.Key] = c, true
	}
	for key := range v.contract.After {
		names[key] = true
	}
	for _, step := range ev.Steps {
		for _, key := range append(undeclared(step), step.Keys...) {
			names[key] = true
		}
	}
	maps.DeleteFunc(names, func(key string, _ bool) bool { return !strings.HasPrefix(key, ev.Prefix) }) // it was not read
	ranks := map[string]text.Rank{}
	for key := range changes {
		ranks[key] = text.Notable
	}
	damaged := slices.Clone(v.Damaged)
	for _, step := range ev.Steps {
		damaged = append(damaged, failedKeys(step)...)
	}
	for _, key := range damaged {
		ranks[key] = text.Decisive
	}
	keys := slices.SortedFunc(maps.Keys(names), func(a, b string) int { return cmp.Or(cmp.Compare(ranks[b], ranks[a]), cmp.Compare(a, b)) })
	rows = fold(len(keys), 1, func(i int) []string {
		if c, changed := changes[keys[i]]; changed {
			return []string{keyspace.Label(c.Key), keyspace.Describe(keyspace.Of(c.Before), keyspace.Of(c.After))}
		}
		return []string{keyspace.Label(keys[i]), ev.After[keys[i]].String() + ", unchanged"}
	}, func(i int) text.Rank { return ranks[keys[i]] })
	if len(ev.Published) > 0 {
		rows = append(rows, []string{"published", text.Join(ev.Published, "; ", func(m probe.Message) string {
			return text.Quote(m.Payload) + " on " + text.Word(m.Channel)
		})})
	}
	return rows
}

// failedKeys names the keys of a command that failed, or of a script's call that did.
func failedKeys(step probe.Step) []string {
	if len(step.Errors) == 0 || status.Uncached(step) {
		return nil
	}
	if call := callOf(step, step.Errors[0]); call != nil {
		return call.Keys
	}
	return step.Keys
}

func (v Verdict) footnotes() (rows [][]string) {
	if v.Kind == Reconcile {
		rows = append(rows, []string{"plan", text.Line(v.Next)})
	}
	for _, note := range v.Notes {
		rows = append(rows, []string{"note", text.Line(note)})
	}
	return append(rows, []string{"server", text.Line(v.Evidence.Server.String())})
}
