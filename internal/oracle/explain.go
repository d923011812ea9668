package oracle

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/search"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// raced describes a schedule that fits no reference by the nearest ones.
func (j Races) raced(o *outcome.Outcome, candidates []candidate) *Harm {
	nearest := candidates[0]
	var keys []string // the same whichever of those is taken
	for _, c := range candidates {
		if c.distance() == nearest.distance() {
			keys = append(keys, c.Keys...)
		}
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	h := &Harm{Class: Raced, Keys: keys, Details: []string{j.damage(keys)}, Fix: gapCloser(o)}
	if len(keys) == 0 {
		h.Details, keys = []string{"results"}, contendedKeys(o.Moves)
	}
	for _, key := range keys {
		if name := j.Name(key); h.Name == "" || name < h.Name {
			h.Name = name
		}
	}
	if status.LossOf(o.Evidence) != nil {
		h.Fix = advice.Failover
	} else if byFault := j.faultInRace(o, h); byFault != nil {
		h = byFault
	}
	h.Reason = fmt.Sprintf("no serial order ends like this: %s, as after the order %s",
		j.differences(o, nearest), OrderInWords(nearest.Order))
	return h
}

// faultInRace is the harm of a schedule in which a fault did what needs no other operation, or nil.
func (j Races) faultInRace(o *outcome.Outcome, h *Harm) *Harm {
	steps := o.Evidence.Steps
	if at := slices.IndexFunc(steps, func(step probe.Step) bool { return step.Repeated }); at >= 0 {
		var keys []string
		for _, u := range o.Uses {
			if u.Step == at && u.Wrote() {
				keys = append(keys, written(u)...)
			}
		}
		return j.appliedTwice(o, at, keys)
	}
	if op := slices.IndexFunc(o.Results, evidence.Result.Uncertain); op >= 0 && search.Preemptions(o.Moves) == 0 && len(h.Keys) > 0 {
		return &Harm{Class: Partial, Site: Site{Name: "between-requests"}, Details: h.Details, Keys: h.Keys, Effect: Part, Fix: advice.CloseGap(steps)}
	}
	if at := answeredAnew(steps); at >= 0 {
		return &Harm{
			Class: Misled, Site: *j.stepSite(o.Evidence, steps[at]), Details: h.Details, Keys: h.Keys,
			Fix: advice.AnswerAlike(steps[steps[at].First]),
		}
	}
	return nil
}

func (j Races) differences(o *outcome.Outcome, nearest candidate) string {
	serial := nearest.Samples[0]
	var all []string
	for _, key := range nearest.Keys {
		if _, isChannel := outcome.Channel(key); isChannel {
			all = append(all, j.inWords(key)+" differ in their number, order or content")
		} else if nearest.Varies(key) {
			all = append(all, fmt.Sprintf("%s is %s, which does not come from the same writes as %s",
				j.inWords(key), j.valueIn(o, key), j.valueIn(serial, key)))
		} else {
			all = append(all, fmt.Sprintf("%s is %s, not %s", j.inWords(key), j.valueIn(o, key), j.valueIn(serial, key)))
		}
	}
	for _, op := range nearest.Results {
		all = append(all, fmt.Sprintf("operation %d returned %v, not %v", op+1, o.Results[op], serial.Results[op]))
	}
	return text.Join(all, "; ", text.Line)
}

// valueIn finds how a key ends in a run, where its name may be another.
func (j Judge) valueIn(o *outcome.Outcome, key string) probe.Value {
	if value, found := o.Evidence.After[key]; found {
		return value
	}
	label := j.Labels.Of(key)
	if i := slices.IndexFunc(o.Changes, func(c probe.Change) bool { return j.Labels.Of(c.Key) == label }); i >= 0 {
		return o.Changes[i].After
	}
	return probe.Absent()
}

// OrderInWords counts the operations from 1.
func OrderInWords(order []int) string {
	words := make([]string, len(order))
	for i, op := range order {
		words[i] = strconv.Itoa(op + 1)
	}
	return strings.Join(words, ", ")
}

// contendedKeys lists the keys that one actor changed and another used.
func contendedKeys(moves []runlog.Move) (keys []string) {
	users := map[string]uint{}
	for _, move := range moves {
		for _, key := range slices.Concat(move.Reads, move.Writes) {
			users[key] |= 1 << move.Actor
		}
	}
	for _, move := range moves {
		for _, key := range move.Writes {
			if move.Changed && users[key] != 1<<move.Actor {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// gapCloser says which tool would make a schedule harmless.
func gapCloser(o *outcome.Outcome) string {
	ev := o.Evidence
	watching, unguarded, pipelined := map[int]bool{}, false, false
	for _, step := range ev.Steps {
		watching[step.Op] = watching[step.Op] || step.Name() == "WATCH"
		bare := step.Write && !step.Queued && step.Name() != "EXEC"
		unguarded, pipelined = unguarded || bare && watching[step.Op], pipelined || bare && step.Pipelined
	}
	switch {
	case len(ev.Marks) > 0:
		return "Keep the lock until the work outside Redis is done, or have each write check a version that shows a stale read."
	case unguarded:
		return "WATCH guards only a MULTI block on its own connection: write with tx.TxPipelined, not with tx.Pipelined or another client."
	case slices.ContainsFunc(ev.Transactions, func(tx probe.Transaction) bool { return tx.Outcome == probe.TxAborted }):
		return "After WATCH aborts a transaction, read again inside the next attempt or return an error; or do it all in one script."
	case expired(o.Moves) != noExpiry && !o.Moves[0].Event:
		return "A key can expire between a check and a write. Check it, or a lock's token, in the script that writes, or WATCH it."
	case pipelined:
		return "A pipeline is not isolated: send its commands in MULTI (under WATCH if they rest on a read), or as one script."
	}
	return "Close the gap between the commands: WATCH what is read and write in MULTI, or do both in one script."
}
