package evidence

import (
	"slices"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// block is a transaction by the indexes of its steps.
type block struct {
	tx      probe.Transaction
	members []int
	conn    int
}

// resolveTransactions finds each MULTI block, and gives each queued command its
// own reply.
func (b *builder) resolveTransactions() {
	steps := b.ev.Steps
	current, watched := map[int]*block{}, map[int][]string{}
	for i, step := range steps {
		name, blk := step.Name(), current[step.Conn]
		// A block can have begun before the run.
		if blk == nil && (name == "MULTI" || step.Queued || name == "EXEC" && resp.Reply(step.Reply).IsAggregate()) {
			blk = &block{conn: step.Conn, tx: probe.Transaction{Multi: i, Exec: -1, Watched: watched[step.Conn]}}
			current[step.Conn], b.blocks = blk, append(b.blocks, blk)
			if name == "MULTI" {
				continue
			}
		}
		switch {
		case blk == nil && name == "WATCH" && step.Outcome == "+OK\r\n":
			watched[step.Conn] = append(watched[step.Conn], step.Keys...)
		case blk == nil && (name == "UNWATCH" || name == "RESET"):
			delete(watched, step.Conn)
		case blk == nil || name == "QUIT":
		case name == "EXEC" || (name == "DISCARD" || name == "RESET") && len(step.Errors) == 0:
			blk.close(steps, i)
			delete(current, step.Conn)
			delete(watched, step.Conn)
		default:
			blk.members = append(blk.members, i)
		}
	}
	for _, blk := range current {
		switch blk.tx.Outcome = probe.TxCutOff; {
		case len(steps[blk.tx.Multi].Errors) > 0:
			blk.tx.Outcome, blk.members = probe.TxRefused, nil
		case slices.ContainsFunc(b.log.Dirty, func(dirt runlog.Dirt) bool { return dirt.Conn == blk.conn }):
			blk.tx.Outcome = probe.TxOpen
		}
	}
}

func (blk *block) close(steps []probe.Step, at int) {
	exec, tx := &steps[at], &blk.tx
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
		blk.commit(steps, exec)
	}
	tx.Exec = at
}

func (blk *block) commit(steps []probe.Step, exec *probe.Step) {
	queued := slices.DeleteFunc(slices.Clone(blk.members), func(i int) bool { return steps[i].Reply != "+QUEUED\r\n" })
	replies := resp.Reply(exec.Reply).Items()
	blk.tx.Outcome = probe.TxCommitted
	for j, reply := range replies {
		failures := parseErrors(reply)
		step := exec // for a command that was queued before the run
		if k := j - (len(replies) - len(queued)); k >= 0 {
			step = &steps[queued[k]]
			step.Outcome = probe.Reply(reply)
		}
		step.Errors = append(step.Errors, failures...)
		switch {
		case len(failures) == 0 || blk.tx.Outcome != probe.TxCommitted:
		case status.NoScript(reply):
			blk.tx.Outcome = probe.TxScriptCold
		case step.Script != "":
			blk.tx.Outcome = probe.TxScriptFail
		default:
			blk.tx.Outcome = probe.TxWithErrors
		}
	}
	if exec.Delivery == probe.ReplyLost {
		blk.tx.Outcome = probe.TxReplyLost
	}
}

// transactions returns the blocks with their steps as they are now.
func (b *builder) transactions() (all []probe.Transaction) {
	for _, blk := range b.blocks {
		tx := blk.tx
		for _, i := range blk.members {
			tx.Commands = append(tx.Commands, b.ev.Steps[i])
			tx.Commands[len(tx.Commands)-1].Calls = nil // they stand once, in Steps
		}
		all = append(all, tx)
	}
	return all
}
