package oracle

import (
	"maps"
	"slices"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/probe"
)

// quitters lists the operations that may be left out: those that were told nothing certain, were refused, or lost their work in a failover.
func (j Races) quitters(o *outcome.Outcome, references []candidate) (ops []int) {
	lost := tailOf(o)
	for op, r := range o.Results {
		if r.Uncertain() || slices.Contains(lost.ops, op) || j.Settles && (r.Failed() || refusing(r)) || r.Answer != evidence.Done && j.refused(o, op, references) {
			ops = append(ops, op)
		}
	}
	return ops
}

// refused goes by what happened, and not by the shape of a result: the operation
// meant to write, met a rival, and did not answer as it does when it has done its work.
func (j Races) refused(o *outcome.Outcome, op int, references []candidate) bool {
	ev := o.Evidence
	failedOver := slices.ContainsFunc(o.Moves, func(m runlog.Move) bool { return m.Failover })
	resent := func(step probe.Step) bool { return step.Op == op && step.Resend && step.Write }
	if !failedOver && slices.ContainsFunc(ev.Steps, resent) {
		return false // a refusal that only a resend caused has misled the caller
	}
	aborted := slices.ContainsFunc(ev.Transactions, func(tx probe.Transaction) bool {
		return tx.Outcome == probe.TxAborted && ev.Steps[tx.Exec].Op == op
	})
	sends := func(u outcome.Use) bool { return u.Write && !u.Failed }
	sent := j.writes(o, op, sends)
	meant := map[string]bool{} // the labels of the keys that it writes in some order
	for _, r := range references {
		serial := r.Samples[0]
		work := j.writes(serial, op, outcome.Use.Wrote)
		for w := range work {
			meant[w.label] = true
		}
		if len(work) == 0 || serial.Results[op].Failed() || expired(serial.Moves) != noExpiry {
			continue
		}
		didTheSame := !o.Results[op].Failed() && !aborted && !ev.Server.Shared &&
			j.wroteAny(o, op, serial.Changes) && maps.Equal(sent, j.writes(serial, op, sends))
		if (didTheSame || r.SameResult(o, op) || o.SaysTheSame(serial, op)) && j.worksIn(r.Order, op, len(o.Results)) {
			return false
		}
	}
	return (aborted || len(meant) > 0 && j.metRival(o, op, meant)) && !wasOverwritten(o, op)
}

// wroteAny reports whether an operation published, or wrote one of the keys that a reference changes. A lock is none of them.
func (j Races) wroteAny(o *outcome.Outcome, op int, changes []probe.Change) bool {
	labels := map[string]bool{"": true}
	for _, c := range changes {
		labels[j.Labels.Of(c.Key)] = true
	}
	for w := range j.writes(o, op, outcome.Use.Wrote) {
		if labels[w.label] {
			return true
		}
	}
	return false
}

// worksIn reports whether an operation does its work at its place in a serial order: it goes first, or leaves a change.
func (j Races) worksIn(order []int, op, operations int) bool {
	at := slices.Index(order, op)
	if at == 0 {
		return true
	}
	with, without := j.reference(order[:at+1], operations), j.reference(order[:at], operations)
	return with == nil || without == nil || len(without.Compare(with.Samples[0], func(int) bool { return true }).Keys) > 0
}

// reference finds the one of an order, with no expiry. It is nil if that order cannot be run.
func (j Races) reference(order []int, operations int) *Reference {
	absent := slices.Repeat([]bool{true}, operations)
	for _, op := range order {
		absent[op] = false
	}
	references, _ := j.References(absent) // an error shows at the next run
	for _, r := range references {
		if slices.Equal(r.Order, order) && expired(r.Samples[0].Moves) == noExpiry {
			return r
		}
	}
	return nil
}

// metRival reports whether an operation had cause to give up: a key changed
// between two of its uses of it, or it came upon one that another was holding,
// or had claimed before it. With none, it refused because it saw another's work half done.
func (j Races) metRival(o *outcome.Outcome, op int, meant map[string]bool) bool {
	for i, move := range o.Moves {
		for k := 0; move.Actor == op && k < len(move.Reads); k++ {
			key := move.Reads[k]
			rivals := func(m runlog.Move) bool { return m.Actor != op && m.Changed && slices.Contains(m.Writes, key) }
			first := slices.IndexFunc(o.Moves, func(m runlog.Move) bool { return m.Actor == op && slices.Contains(m.Reads, key) })
			changed, held := slices.ContainsFunc(o.Moves[first:i], rivals), slices.ContainsFunc(o.Moves[i:], rivals)
			claimed := !o.Evidence.Before[key].Exists() && meant[j.Labels.Of(key)]
			if changed || (held || claimed) && slices.ContainsFunc(o.Moves[:i], rivals) {
				return true
			}
		}
	}
	return false
}

// wasOverwritten reports whether an operation made a change that it never took
// back, and that another then wrote over. That was an effect, though none is left.
func wasOverwritten(o *outcome.Outcome, op int) bool {
	for i, move := range o.Moves {
		for k := 0; move.Actor == op && move.Changed && k < len(move.Writes); k++ {
			key := move.Writes[k]
			own := slices.DeleteFunc(o.UsesOf(key), func(u outcome.Use) bool {
				return u.Op != op || !u.Wrote() || command.Has(u.Name, command.SetsTTL)
			})
			next := slices.IndexFunc(o.Moves[i+1:], func(m runlog.Move) bool { return m.Changed && slices.Contains(m.Writes, key) })
			if len(own) == 1 && !command.IsScript(own[0].Name) && next >= 0 && !o.Moves[i+1+next].Event && o.Moves[i+1+next].Actor != op {
				return true
			}
		}
	}
	return false
}
