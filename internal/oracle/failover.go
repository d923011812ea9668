package oracle

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// To lose the last writes in a failover is what Redis promises, and no harm by itself.

// afterFailover finds a later write that stayed without an earlier one, and a loss that the caller took WAIT to rule out.
func (t trial) afterFailover(loss *status.Loss) *Harm {
	among := func(keys, others []string) []string {
		return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !slices.Contains(others, key) })
	}
	later, waited := among(t.stayed, loss.Later), among(t.difference.Keys, loss.Waited)
	switch {
	case t.complete():
	case len(later) > 0:
		return &Harm{
			Class: Partial, Site: Site{Name: "failover"}, Details: []string{t.damage(t.difference.Keys)}, Keys: t.difference.Keys, Effect: Part,
			Reason: fmt.Sprintf("the changes to %s were lost, and the later ones to %s stayed", t.list(loss.Keys), t.list(later)),
			Fix:    advice.Hole,
		}
	case len(waited) > 0 && (t.sameResult || t.claimsSuccess() && t.result.Answer == evidence.Done):
		return &Harm{
			Class: Misled, Site: Site{Name: "WAIT"}, Details: []string{t.damage(waited)}, Keys: waited, Effect: Nothing,
			Reason: fmt.Sprintf("the caller was told success after WAIT, and the changes to %s were lost", t.list(waited)),
			Fix:    advice.Wait,
		}
	}
	return nil
}

// staleRead puts into words a harm that came from a replica that lagged.
func (t trial) staleRead(h *Harm) {
	steps := t.Evidence.Steps
	at := slices.IndexFunc(steps, func(step probe.Step) bool { return step.Node != "" && len(step.Keys) > 0 })
	if h.Site, h.Fix = (Site{Name: "replica-read"}), advice.Stale; at >= 0 {
		h.details = []string{t.Name(steps[at].Keys[0])}
	}
	if h.Class == Misled {
		h.Reason = "the replica did not have the operation's own write yet: " + t.answers()
	}
}

// tail is what a failover has merely cut off the end of a race.
type tail struct {
	ops  []int    // that lost a write and then did no more work, or gave up when WAIT timed out
	keys []string // that only those had changed
}

func tailOf(o *outcome.Outcome) (t tail) {
	for _, step := range o.Evidence.Steps {
		timedOut := status.MayTimeOut(step) && strings.HasSuffix(string(step.Outcome), ":0\r\n")
		// What settles a race has steps too, and no result.
		if op := step.Op; timedOut && op < len(o.Results) && (o.Results[op].Failed() || refusing(o.Results[op])) {
			t.ops = append(t.ops, step.Op)
		}
	}
	loss := status.LossOf(o.Evidence)
	if loss == nil {
		return t
	}
	at := slices.IndexFunc(o.Moves, func(m runlog.Move) bool { return m.Failover })
	if at < 0 {
		at = len(o.Moves)
	}
	wentOn := func(op int) bool {
		return slices.ContainsFunc(o.Moves[at:], func(m runlog.Move) bool { return m.Actor == op && (m.Changed || m.Name == runlog.StepName) })
	}
	for _, key := range loss.Keys {
		onlyLost := !slices.Contains(loss.Later, key)
		for _, m := range o.Moves[:at] {
			if !m.Changed || !slices.Contains(m.Writes, key) {
				continue
			} else if wentOn(m.Actor) {
				onlyLost = false
			} else if !slices.Contains(t.ops, m.Actor) {
				t.ops = append(t.ops, m.Actor)
			}
		}
		if onlyLost {
			t.keys = append(t.keys, key)
		}
	}
	return t
}
