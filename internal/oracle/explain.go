package oracle

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// raced describes a schedule that fits no reference by the nearest one.
func (j Races) raced(o *outcome.Outcome, nearest candidate, broken string) *Harm {
	serial := nearest.Samples[0]
	var lost []string
	for _, key := range nearest.Keys {
		if _, isChannel := outcome.Channel(key); isChannel {
			lost = append(lost, j.inWords(key)+" differ in their number, order or content")
		} else {
			lost = append(lost, fmt.Sprintf("%s is %s, not %s", j.inWords(key), j.valueIn(o, key), j.valueIn(serial, key)))
		}
	}
	for _, op := range nearest.Results {
		lost = append(lost, fmt.Sprintf("operation %d returned %v, not %v", op+1, o.Results[op], serial.Results[op]))
	}
	h := &Harm{Class: Raced, Next: gapCloser(o), Reason: fmt.Sprintf("no serial order ends like this: %s, as after the order %s",
		text.Join(lost, "; ", text.Line), OrderInWords(nearest.Order))}
	if !nearest.Exact {
		h.Reason += " (what differs in any two runs, such as a token, was compared by who sent it and what that operation had read)"
	}
	if broken != "" {
		h.Reason += "; " + broken
	}
	// One cause has one name, whichever serial order is nearest: the first key that the operations contend for.
	if keys := contendedKeys(o.Moves); len(keys) > 0 {
		h.Name = j.Name(slices.Min(keys))
	}
	return h
}

// valueIn finds how a key ends in a run, where its name may be another.
func (j Races) valueIn(o *outcome.Outcome, key string) probe.Value {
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
	case slices.ContainsFunc(ev.Steps, func(step probe.Step) bool { return step.Resend && step.Write }):
		return "Make the write safe to send twice: one script that checks an idempotency key or the holder's token, and answers a resend alike."
	case unguarded:
		return "WATCH guards only a MULTI block on its own connection: write with tx.TxPipelined, not with tx.Pipelined or another client."
	case slices.ContainsFunc(ev.Transactions, func(tx probe.Transaction) bool { return tx.Outcome == probe.TxAborted }):
		return "After WATCH aborts a transaction, read again inside the next attempt or return an error; or do it all in one script."
	case expired(o.Moves) != noExpiry:
		return "Compare the holder's token and write in one script, or under WATCH on the key that expires. " +
			"If the key always outlasts the work, say so with explore.Assume on this subtest's expiry/KEY."
	case pipelined:
		return "A pipeline is not isolated: send its commands in MULTI (under WATCH if they rest on a read), or as one script."
	}
	return "Close the gap between the commands: WATCH what is read and write in MULTI, or do both in one script."
}
