package verdict

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lazy"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Classify judges evidence by the table in the package comment. It does no I/O.
func Classify(ev *probe.Evidence, c Contract) Verdict {
	v := Verdict{Evidence: ev, contract: c, Err: c.check()}
	if ev == nil {
		v.Evidence, v.Err = &probe.Evidence{}, errors.New("it was given no evidence")
	}
	if v.Err == nil {
		v.Err = c.checkKeys(ev.Prefix)
	}
	if v.Err != nil {
		return v.decide(Hold, "the contract cannot be used: "+v.Err.Error(), advice.Caller, "Mend the test.")
	}
	defer lazy.Read(ev)()
	f := gather(ev, c)
	v.Retained, v.Damaged, v.Notes, v.invariant = f.retained, f.offKeys, f.notes(), f.invariant
	if doubts := f.doubts(); len(doubts) > 0 {
		if f.tooManyAttempts() != "" {
			doubts = append(doubts, f.tooManyAttempts())
		} else if txs := ev.Transactions; ev.Attempts() > 1 && txs[len(txs)-2].Outcome == probe.TxAborted {
			doubts = append(doubts, fmt.Sprintf("its retry loop had made %d attempts", ev.Attempts()))
		}
		v.Untrusted = true
		return v.decide(Hold, "the evidence cannot be trusted: "+strings.Join(doubts, "; "), advice.Operations,
			"Remove the cause and run the test again. Draw no conclusion from this run.")
	}
	v.Effect = f.effect()
	mismatches := f.mismatches()
	switch hole := f.hole(); {
	case hole != "":
		v.Effect = Partial
		return v.decide(Hold, hole, advice.ServiceTeam, advice.Hole).inProduction(advice.Hold)
	case f.uncertain() && v.Effect != Partial && v.Effect != Repeated:
		v.Notes = append(slices.Clone(ev.Dirty), v.Notes...)
		return v.decide(Hold, f.uncertainReason(v.Effect), advice.Caller,
			"Have the caller treat this error as unknown, and make the operation safe to repeat.").inProduction(advice.Look)
	case f.stayed() && f.troubled() && !f.excusedByAfter():
		v.Notes = append(slices.Clone(ev.Dirty), v.Notes...)
		return v.holdOrReconcile(f)
	case len(mismatches) > 0:
		reasons := make([]string, len(mismatches))
		for i, m := range mismatches {
			reasons[i] = m.reason
		}
		return v.decide(Repair, strings.Join(reasons, "; "), mismatches[0].owner, mismatches[0].fix)
	case f.unresolved != nil && f.stayed() && c.Result == nil && c.After == nil && c.Invariant == nil:
		v.Effect = Unknown
		return v.decide(Hold, fmt.Sprintf("the reply to %s was lost, and the operation went on to write without sending it again: "+
			"one run cannot tell whether the work was done twice", subject(*f.unresolved)), advice.Caller,
			"Say what should result, in Contract.Result, After or Invariant, or use explore.Faults.")
	}
	v.Notes = append(v.Notes, advice.Scope)
	return v.decide(Accept, f.acceptReason(), "", "")
}

func (v Verdict) decide(kind Kind, reason, owner, fix string) Verdict {
	v.Kind, v.Reason, v.Owner, v.Fix, v.Next = kind, reason, owner, fix, fix
	return v
}

func (v Verdict) inProduction(next string) Verdict {
	v.Next = next
	return v
}

func (v Verdict) holdOrReconcile(f *facts) Verdict {
	reason, fix := f.damage(), f.fix()
	plan := v.contract.Plan
	if plan == nil {
		return v.decide(Hold, reason, advice.ServiceTeam, fix).inProduction(advice.Hold)
	}
	var outside []string
	for _, c := range f.retained {
		if covered, listed := plan.Covers[c.Key]; !listed || !covered.Equal(c.After) {
			outside = append(outside, fmt.Sprintf("%s as %v", keyspace.Label(c.Key), c.After))
		}
	}
	for _, m := range f.ev.Published {
		if !slices.Contains(plan.Channels, m.Channel) {
			outside = append(outside, "the message on "+text.Word(m.Channel))
		}
	}
	if len(f.retained)+len(f.ev.Published) == 0 {
		outside = append(outside, "a repeat that undid the first run")
	}
	if len(outside) > 0 {
		reason += "; the plan does not cover " + text.Join(outside, ", ", text.Line)
		return v.decide(Hold, reason, advice.ServiceTeam, fix).inProduction(advice.Hold)
	}
	return v.decide(Reconcile, reason+"; a plan covers that", advice.DataOwner, fix).inProduction(fmt.Sprintf(
		"Apply the plan that %s approved (%s). The correction is a new write that can fail, so rehearse it.",
		text.Line(plan.ApprovedBy), text.Line(plan.Reason)))
}
