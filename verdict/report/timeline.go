package report

import (
	"cmp"
	"fmt"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// timeline is the requests in the order that the server took them. A race has a lane for each operation.
type timeline struct {
	Lanes  []string // what each operation of a race returned
	Events []event
}

// event is a request, what another hand did Meanwhile, or with Skipped a gap.
type event struct {
	Number, Lane         int
	Request, Reply, Mark string
	Meanwhile            string
	Skipped              int
}

func timelineOf(r record.Record) (t timeline) {
	ev := r.Evidence
	t.Lanes = each(ev.Race, func(returned string) string { return text.Clip(returned, 200) })
	retained := map[string]bool{}
	for _, change := range r.Verdict.Retained {
		retained[change.Key] = len(ev.Race) == 0 // in a race, another operation may have written over it
	}
	// An entry is a step, a mark, or else an intervention.
	type entry struct {
		step         *probe.Step
		intervention probe.Intervention
		mark         *probe.Mark
		number       int
	}
	var entries []entry
	pending, marks, number := ev.Interventions, ev.Marks, 0
	for i := 0; i <= len(ev.Steps); i++ {
		for ; len(pending) > 0 && (pending[0].Step <= i || i == len(ev.Steps)); pending = pending[1:] {
			entries = append(entries, entry{intervention: pending[0]})
		}
		for ; len(marks) > 0 && marks[0].Step <= i; marks = marks[1:] {
			entries = append(entries, entry{mark: &marks[0]})
		}
		if i < len(ev.Steps) && !ev.Steps[i].Handshake && (len(ev.Race) == 0 || !status.Uncached(ev.Steps[i]) || ev.Steps[i].Queued) {
			number++
			entries = append(entries, entry{step: &ev.Steps[i], number: number})
		}
	}
	rank := func(i int) text.Rank {
		if entries[i].step == nil {
			return text.Decisive
		}
		return status.Rank(status.Label(*entries[i].step, retained))
	}
	for i, skipped := range text.Choose(len(entries), 60, rank) {
		switch e := entries[i]; {
		case skipped > 0:
			t.Events = append(t.Events, event{Skipped: skipped})
		case e.mark != nil:
			t.Events = append(t.Events, event{Lane: e.mark.Op, Mark: "step", Request: text.Clip(e.mark.Label, 200)})
		case e.step == nil:
			what := e.intervention.Cause + " (" + text.Join(e.intervention.Changes, "; ", probe.Change.String) + ")"
			t.Events = append(t.Events, event{Meanwhile: text.Clip(what, 400)})
		default:
			request := eventOf(*e.step, retained)
			if request.Number = e.number; len(ev.Race) > 0 {
				request.Lane = e.step.Op
			}
			t.Events = append(t.Events, request)
		}
	}
	return t
}

func eventOf(step probe.Step, retained map[string]bool) event {
	e := event{Request: text.Clip(step.String(), 200), Mark: text.Clip(status.Label(step, retained), 20)}
	if e.Mark == string(probe.Ran) { // the usual case needs no badge
		e.Mark = ""
	}
	if reply := cmp.Or(step.Outcome, step.Reply); reply != "" {
		e.Reply = text.Clip(reply.String(), 200)
	}
	return e
}

// transaction is one MULTI block, or with Skipped a gap.
type transaction struct {
	Title    string
	Commands []event
	Skipped  int
}

func transactionsOf(ev *probe.Evidence) (out []transaction) {
	txs := ev.Transactions
	for i, skipped := range text.Choose(len(txs), 6, func(i int) text.Rank { return rankIf(i == len(txs)-1 || txs[i].Outcome != txs[i+1].Outcome) }) {
		if skipped > 0 {
			out = append(out, transaction{Skipped: skipped})
			continue
		}
		tx := txs[i]
		title := fmt.Sprintf("Transaction %d: %s", i+1, tx.Outcome)
		if len(tx.Watched) > 0 {
			title += ", watching " + text.Join(tx.Watched, ", ", keyspace.Label)
		}
		shown := transaction{Title: text.Clip(title, 300)}
		for j, skipped := range text.Choose(len(tx.Commands), 12, func(j int) text.Rank { return rankIf(len(tx.Commands[j].Errors) > 0) }) {
			command := eventOf(tx.Commands[j], nil)
			command.Skipped = skipped
			shown.Commands = append(shown.Commands, command)
		}
		out = append(out, shown)
	}
	return out
}
