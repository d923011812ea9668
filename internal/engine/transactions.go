package engine

import (
	"slices"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/probe"
)

// block is a transaction by the indexes of its steps.
type block struct {
	tx      probe.Transaction
	members []int
	conn    int
}

// resolveTransactions finds each MULTI block, and gives each queued command its
// own reply. open holds the connections that were left dirty.
func (r *run) resolveTransactions(open map[int]bool) {
	steps := r.ev.Steps
	current, watched := map[int]*block{}, map[int][]string{}
	for i, step := range steps {
		name, b := step.Name(), current[step.Conn]
		// A block can have begun before the run.
		if b == nil && (name == "MULTI" || step.Queued || name == "EXEC" && resp.Reply(step.Reply).IsAggregate()) {
			b = &block{conn: step.Conn, tx: probe.Transaction{Multi: i, Exec: -1, Watched: watched[step.Conn]}}
			current[step.Conn], r.blocks = b, append(r.blocks, b)
			if name == "MULTI" {
				continue
			}
		}
		switch {
		case b == nil && name == "WATCH" && step.Outcome == "+OK\r\n":
			watched[step.Conn] = append(watched[step.Conn], step.Keys...)
		case b == nil && (name == "UNWATCH" || name == "RESET"):
			delete(watched, step.Conn)
		case b == nil || name == "QUIT":
		case name == "EXEC" || (name == "DISCARD" || name == "RESET") && len(step.Errors) == 0:
			b.close(steps, i)
			delete(current, step.Conn)
			delete(watched, step.Conn)
		default:
			b.members = append(b.members, i)
		}
	}
	for _, b := range current {
		switch b.tx.Outcome = probe.TxCutOff; {
		case len(steps[b.tx.Multi].Errors) > 0:
			b.tx.Outcome, b.members = probe.TxRefused, nil
		case open[b.conn]:
			b.tx.Outcome = probe.TxOpen
		}
	}
}

func (b *block) close(steps []probe.Step, at int) {
	exec, tx := &steps[at], &b.tx
	reply := resp.Reply(exec.Reply)
	switch {
	case steps[tx.Multi].Name() == "MULTI" && len(steps[tx.Multi].Errors) > 0:
		tx.Outcome = probe.TxBare
	case reply == "":
		tx.Outcome = probe.TxCutOff
		return
	case exec.Name() != "EXEC":
		tx.Outcome = probe.TxDiscarded
		return
	case reply.IsNil():
		tx.Outcome = probe.TxAborted
	case reply.IsError():
		tx.Outcome = probe.TxRefused
	default:
		b.commit(steps, exec)
	}
	tx.Exec = at
}

func (b *block) commit(steps []probe.Step, exec *probe.Step) {
	queued := slices.DeleteFunc(slices.Clone(b.members), func(i int) bool { return steps[i].Reply != "+QUEUED\r\n" })
	replies := resp.Reply(exec.Reply).Items()
	b.tx.Outcome = probe.TxCommitted
	for j, reply := range replies {
		failures := parseErrors(reply)
		step := exec // for a command that was queued before the run
		if k := j - (len(replies) - len(queued)); k >= 0 {
			step = &steps[queued[k]]
			step.Outcome = probe.Reply(reply)
		}
		step.Errors = append(step.Errors, failures...)
		switch {
		case len(failures) == 0 || b.tx.Outcome != probe.TxCommitted:
		case isNoScript(reply):
			b.tx.Outcome = probe.TxScriptCold
		case step.Script != "":
			b.tx.Outcome = probe.TxScriptFail
		default:
			b.tx.Outcome = probe.TxWithErrors
		}
	}
	if exec.Delivery == probe.ReplyLost {
		b.tx.Outcome = probe.TxReplyLost
	}
}

// transactions returns the blocks with their steps as they are now.
func (r *run) transactions() (all []probe.Transaction) {
	for _, b := range r.blocks {
		tx := b.tx
		for _, i := range b.members {
			tx.Commands = append(tx.Commands, r.ev.Steps[i])
			tx.Commands[len(tx.Commands)-1].Calls = nil // they stand once, in Steps
		}
		all = append(all, tx)
	}
	return all
}
