package verdict

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lazy"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// String is the failure text: the verdict, what the caller saw, each request
// and call, the keys, and what to do. Scripts show their lines once the
// evidence has been explained; see probe.Evidence.Explain.
func (v Verdict) String() string {
	headline := v.Kind.String() + ": " + text.Line(v.Reason) + "\n"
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
	for _, rows := range [][][]string{v.summary(), trace, v.keys(), v.nextSteps()} {
		if len(rows) > 0 {
			blocks = append(blocks, text.Columns("  ", rows))
		}
	}
	return headline + strings.Join(blocks, "\n")
}

func (v Verdict) summary() (rows [][]string) {
	ev := v.Evidence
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
	number, next := 0, 0
	for i := 0; i <= len(ev.Steps); i++ {
		for ; next < len(ev.Interventions) && ev.Interventions[next].Step <= i; next++ {
			rows = append(rows, []string{"", "meanwhile", meanwhile(ev.Interventions[next])})
		}
		if i == len(ev.Steps) || ev.Steps[i].Handshake {
			continue
		}
		step := ev.Steps[i]
		number++
		line := step.String()
		if outcome := ends[i]; outcome != "" {
			line += ": " + string(outcome)
		} else if step.Reply != "" && (!step.Queued || step.Outcome != "" || len(step.Errors) > 0) {
			line += " -> " + brief(cmp.Or(step.Outcome, step.Reply))
		}
		rows = append(rows, []string{fmt.Sprintf("request %d", number), status.Label(step, retained), line})
		rows = append(rows, callRows(ev, step)...)
	}
	return text.Fold(rows, func(row []string) bool {
		return !slices.Contains([]string{"ran", "stayed", "not run"}, row[1])
	}, func(n int) []string { return []string{"", "", fmt.Sprintf("... %d more", n)} })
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
	row := func(line int, outcome probe.CallOutcome, what string) {
		place := "  call"
		if line > 0 {
			place = fmt.Sprintf("  line %d", line)
		}
		rows = append(rows, []string{place, string(outcome), what})
	}
	// An error of Lua's own belongs to no call.
	var luaError *probe.Error
	if len(step.Errors) == 1 && step.Errors[0].Line > 0 && !slices.ContainsFunc(step.Calls, func(c probe.Call) bool { return c.Outcome == probe.Failed }) {
		luaError = &step.Errors[0]
	}
	showLuaError := func() {
		if script, _ := ev.Script(step); luaError != nil && luaError.Line <= len(script.Lines()) {
			source := strings.TrimSpace(script.Lines()[luaError.Line-1])
			row(luaError.Line, probe.Failed, text.Line(source[:min(len(source), 100)]))
		}
		luaError = nil
	}
	for _, call := range step.Calls {
		if call.Outcome == probe.NotRun {
			showLuaError()
		}
		what := cmp.Or(text.Command(call.Args), "(a computed command)")
		if call.Outcome == probe.Swallowed {
			what += " -> " + call.Error.String()
		}
		row(call.Line, call.Outcome, what)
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
	rows, next := [][]string{header}, 0
	for i := 0; i <= len(ev.Steps); i++ {
		for ; next < len(ev.Interventions) && ev.Interventions[next].Step <= i; next++ {
			rows = append(rows, []string{"meanwhile", meanwhile(ev.Interventions[next])})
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
	return append(text.Fold(rows, func([]string) bool { return false },
		func(n int) []string { return []string{"", fmt.Sprintf("... %d more", n)} }), results)
}

// keys lists what changed, and the other keys that were named.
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
	type entry struct {
		key     string
		skipped int
	}
	var entries []entry
	for _, key := range slices.Sorted(maps.Keys(names)) {
		entries = append(entries, entry{key: key})
	}
	for _, e := range text.Fold(entries, func(e entry) bool { _, changed := changes[e.key]; return changed }, func(n int) entry { return entry{skipped: n} }) {
		if c, changed := changes[e.key]; e.skipped > 0 {
			rows = append(rows, []string{fmt.Sprintf("... %d more", e.skipped)})
		} else if changed {
			rows = append(rows, []string{keyspace.Label(e.key), keyspace.Describe(keyspace.Of(c.Before), keyspace.Of(c.After))})
		} else {
			rows = append(rows, []string{keyspace.Label(e.key), ev.After[e.key].String() + ", unchanged"})
		}
	}
	if len(ev.Published) > 0 {
		rows = append(rows, []string{"published", text.Join(ev.Published, "; ", func(m probe.Message) string {
			return text.Quote(m.Payload) + " on " + text.Word(m.Channel)
		})})
	}
	return rows
}

func (v Verdict) nextSteps() (rows [][]string) {
	add := func(label, value string) {
		if value != "" {
			rows = append(rows, []string{label, text.Line(value)})
		}
	}
	add("owner", v.Owner)
	next, repair := advice.Split(v.Next)
	add("next", next)
	add("repair", repair)
	for _, note := range v.Notes {
		add("note", note)
	}
	add("server", v.Evidence.Server.String())
	add("replay", v.Replay)
	return rows
}
