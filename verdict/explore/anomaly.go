package explore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/internal/fate"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/internal/vary"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// anomaly is a schedule that ended as none should. Its id is empty for one that did not.
type anomaly struct {
	schedule
	id, reason, next string
}

// preemptions counts the times that an operation had more to do, and another came between.
func (a anomaly) preemptions(operations int) (n int) {
	for i, move := range a.moves {
		last := lastOperation(a.moves[:i], operations)
		if move.Actor < operations && last >= 0 && move.Actor != last &&
			slices.ContainsFunc(a.moves[i:], func(later engine.Move) bool { return later.Actor == last }) {
			n++
		}
	}
	return n
}

// compare puts the simpler first.
func (a anomaly) compare(b anomaly, operations int) int {
	return cmp.Or(cmp.Compare(a.preemptions(operations), b.preemptions(operations)), cmp.Compare(len(a.moves), len(b.moves)))
}

func (s *raceSearch) judge(v variant, run schedule) (anomaly, error) {
	a, ev := anomaly{schedule: run}, run.Evidence
	if len(ev.Doubts) > 0 {
		a.id = untrusted
		return a, nil
	}
	nearest, serializable, err := s.nearestSerial(v, run)
	switch {
	case err != nil:
	case !serializable:
		a.id, a.reason = s.whatWasLost(v, run, nearest)
		if a.next = gapCloser(v, run); run.broken != "" {
			a.reason += "; " + run.broken
		}
	case run.broken != "":
		a.id, a.reason, a.next = invariant, run.broken, gapCloser(v, run)
	case len(ev.Dirty) > 0:
		a.id, a.reason = dirty, strings.Join(ev.Dirty, "; ")
		a.next = fate.DirtyAdvice
	}
	return a, err
}

// nearestSerial looks for a serial run that ended alike, if need be without
// the operations that gave up. Failing that, it returns the one that differs least.
func (s *raceSearch) nearestSerial(v variant, run schedule) (nearest serial, found bool, err error) {
	full, err := s.references(v, s.everybody())
	if err != nil {
		return nearest, false, err
	}
	least := -1
	for _, reference := range full {
		keys, ops := s.differences(v, run, reference)
		distance := 4*len(keys) + 2*len(ops) + min(len(ops), 1) // of two as near, that with the same results
		if reference.expired != run.expired {
			distance += 100
		}
		if distance == 0 {
			return reference, true, nil
		} else if least < 0 || distance < least {
			nearest, least = reference, distance
		}
	}
	quitters := s.quitters(run, full)
	for subset := 1; subset < 1<<len(quitters); subset++ {
		present := s.everybody()
		for i, op := range quitters {
			present[op] = subset>>i&1 == 0
		}
		references, err := s.references(v, present)
		if err != nil {
			return nearest, false, err
		}
		for _, reference := range references {
			// What a quitter wrote and took back may be what expired.
			sameExpiry := reference.expired == run.expired || run.expired > 0 && !present[run.expired-1]
			if keys, ops := s.differences(v, run, reference); len(keys)+len(ops) == 0 && sameExpiry {
				return reference, true, nil
			}
		}
	}
	return nearest, false, nil
}

// differences lists the keys and the results in which a run differs from a serial one.
func (s *raceSearch) differences(v variant, run schedule, reference serial) (keys []string, ops []int) {
	for _, op := range reference.order {
		got, want := run.results[op].failure(), reference.results[op].failure()
		switch {
		case got != nil && got.Connection: // it claims nothing
		case got != nil && want != nil && v.expire != "": // a lock that expired, or that another has taken since
		case !s.masks.SameResult(reference.Run, run.Run, op):
			ops = append(ops, op)
		}
	}
	if keys = s.masks.Differ(reference.Run, run.Run); len(keys)+len(ops) == 0 {
		return s.misplaced(run, reference)
	}
	slices.Sort(ops)
	return keys, ops
}

// quitters lists the operations that meant to write, met a rival, and said that they did not.
func (s *raceSearch) quitters(run schedule, full []serial) (ops []int) {
	for op, r := range run.results {
		failure := r.failure()
		// A zero or a nil is no refusal where it is what the operation gives when it goes first.
		declines := failure == nil && result.Refusing(r.value()) && !slices.ContainsFunc(full, func(reference serial) bool {
			return reference.order[0] == op && reference.expired == 0 && s.masks.SameResult(reference.Run, run.Run, op)
		})
		aborted := slices.ContainsFunc(run.Evidence.Transactions, func(tx probe.Transaction) bool {
			return tx.Outcome == probe.TxAborted && run.Evidence.Steps[tx.Exec].Op == op
		})
		resent := slices.ContainsFunc(run.Evidence.Steps, func(step probe.Step) bool { return step.Op == op && step.Resend && step.Write })
		if failure != nil && failure.Connection || (failure != nil || declines) && (aborted || s.writers[op] && !resent && s.metRival(run, op)) {
			ops = append(ops, op)
		}
	}
	return ops
}

// metRival reports whether an operation had cause to give up: a key changed
// between two of its uses of it, or it came upon one that another was holding
// or had claimed. With none, it refused because it saw another's work half done.
func (s *raceSearch) metRival(run schedule, op int) bool {
	for i, move := range run.moves {
		if move.Actor != op {
			continue
		}
		for _, key := range move.Reads {
			rivals := func(m engine.Move) bool { return m.Actor != op && slices.Contains(m.Writes, key) }
			own := func(m engine.Move) bool { return m.Actor == op && slices.Contains(m.Reads, key) }
			first := slices.IndexFunc(run.moves, own)
			changed := slices.ContainsFunc(run.moves[first:i], rivals)
			held := slices.ContainsFunc(run.moves[i:], rivals)
			claimed := !run.Evidence.Before[key].Exists() && s.written[op][s.masks.Label(key)]
			if changed || (held || claimed) && slices.ContainsFunc(run.moves[:i], rivals) {
				return true
			}
		}
	}
	return false
}

func (s *raceSearch) whatWasLost(v variant, run schedule, nearest serial) (id, reason string) {
	keys, ops := s.differences(v, run, nearest)
	find := func(in schedule, label string) string {
		for _, state := range []probe.State{in.Evidence.After, in.Evidence.Before} {
			for _, key := range sortedKeys(state) {
				if s.masks.Label(key) == label {
					return in.Evidence.After[key].String()
				}
			}
		}
		return "absent"
	}
	// Two tokens differ in any two runs, so their values alone would explain nothing.
	otherKeys, otherOps := s.misplaced(run, nearest)
	whose := func(misplaced bool) string {
		if misplaced {
			return " (it has another operation's token or TTL)"
		}
		return ""
	}
	var lost []string
	for _, label := range keys {
		if label == vary.Messages && len(run.Evidence.Published) == len(nearest.Evidence.Published) {
			lost = append(lost, "the messages differ in their order or their content")
		} else if label == vary.Messages {
			lost = append(lost, fmt.Sprintf("%d messages went out, and not those %d", len(run.Evidence.Published), len(nearest.Evidence.Published)))
		} else {
			lost = append(lost, fmt.Sprintf("%s is %s, not %s", keyspace.Label(label), find(run, label), find(nearest.schedule, label))+whose(slices.Contains(otherKeys, label)))
		}
	}
	for _, op := range ops {
		lost = append(lost, fmt.Sprintf("operation %d returned %s, not %s", op+1, run.results[op].short(), nearest.results[op].short())+whose(slices.Contains(otherOps, op)))
	}
	// One cause has one name, whichever serial order is nearest: the first key that the operations contend for.
	id = "race"
	if key, contended := contendedKey(run); contended {
		id += "/" + s.nameOf(key)
	}
	return id, fmt.Sprintf("no serial order ends like this: %s, as after the order %s", text.Join(lost, "; ", text.Line), orderWords(nearest.order))
}

// contendedKey is the first key, by name, that one actor wrote and another used.
func contendedKey(run schedule) (key string, found bool) {
	for i, move := range run.moves {
		for _, written := range move.Writes {
			uses := func(other engine.Move) bool {
				return other.Actor != move.Actor && (slices.Contains(other.Reads, written) || slices.Contains(other.Writes, written))
			}
			if slices.ContainsFunc(run.moves[:i], uses) || slices.ContainsFunc(run.moves[i+1:], uses) {
				if !found || written < key {
					key, found = written, true
				}
			}
		}
	}
	return key, found
}

// gapCloser says which tool would make the schedule harmless.
func gapCloser(v variant, run schedule) string {
	ev := run.Evidence
	watching, unguarded, aborted, pipelined := map[int]bool{}, false, false, false
	for _, step := range ev.Steps {
		watching[step.Op] = watching[step.Op] || step.Name() == "WATCH"
		bare := step.Write && !step.Queued && step.Name() != "EXEC"
		unguarded, pipelined = unguarded || bare && watching[step.Op], pipelined || bare && step.Pipelined
	}
	for _, tx := range ev.Transactions {
		aborted = aborted || tx.Outcome == probe.TxAborted
	}
	switch {
	case slices.ContainsFunc(ev.Steps, func(step probe.Step) bool { return step.Resend && step.Write }):
		return "Make the write safe to send twice: one script that checks an idempotency key or the holder's token, and answers a resend alike."
	case unguarded:
		return "WATCH guards only a MULTI block on its own connection: write with tx.TxPipelined, not with tx.Pipelined or another client."
	case aborted:
		return "After WATCH aborts a transaction, read again inside the next attempt or return an error; or do it all in one script."
	case v.expire != "":
		return "Compare the holder's token and write in one script, or under WATCH on the key that expires."
	case pipelined:
		return "A pipeline is not isolated: send its commands in MULTI (under WATCH if they rest on a read), or as one script."
	}
	return "Close the gap between the commands: WATCH what is read and write in MULTI, or do both in one script."
}

func (a anomaly) verdict(tolerate []string) verdict.Verdict {
	a.Evidence.Explain()
	h := harm{class: a.id, reason: a.reason, next: a.next}
	return h.amend(verdict.Classify(a.Evidence, verdict.Contract{Tolerate: tolerate}))
}
