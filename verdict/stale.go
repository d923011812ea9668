package verdict

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/probe"
)

// staleRead finds a write that rests on a read from before another client's change.
func (f *facts) staleRead() string {
	for _, intervention := range f.ev.Interventions {
		if intervention.Failover {
			continue
		}
		for _, c := range intervention.Changes {
			if reason := f.staleAfter(min(intervention.Step, len(f.ev.Steps)), c); reason != "" {
				return reason
			}
		}
	}
	return ""
}

func (f *facts) staleAfter(at int, c probe.Change) string {
	steps, key := f.ev.Steps, keyspace.Label(c.Key)
	names := func(s probe.Step) bool { return s.Outcome != "" && slices.Contains(s.Keys, c.Key) }
	reads := func(s probe.Step) bool {
		return names(s) && s.Name() != "WATCH" && (!s.Write && !s.Queued || s.Script != "")
	}
	read := at - 1
	for read >= 0 && !reads(steps[read]) {
		read--
	}
	if read < 0 || c.TTLOnly() {
		return ""
	}
	reread := len(steps)
	if i := slices.IndexFunc(steps[at:], reads); i >= 0 {
		reread = at + i
	}
	aborted := false
	for _, tx := range f.ev.Transactions {
		switch {
		case tx.Exec < at:
		case tx.Outcome == probe.TxAborted && slices.Contains(tx.Watched, c.Key):
			aborted = true
		case tx.Outcome != probe.TxCommitted || !aborted && !slices.Contains(tx.Watched, c.Key):
		case tx.Exec < reread && steps[tx.Exec].Write:
			return fmt.Sprintf("a transaction reused a stale read of %s: another client changed it, and it was not read again", key)
		case aborted && reread < tx.Exec && !f.matchesAfter() && f.stepsFromOldValue(tx, c.Key, steps[read], reads):
			return fmt.Sprintf("the retry reused a stale read of %s: it read the new value, and counted from the old one", key)
		}
	}
	watched := slices.ContainsFunc(steps[:at], func(s probe.Step) bool { return s.Name() == "WATCH" && names(s) })
	for _, s := range steps[at:reread] {
		if s.Write && names(s) && (watched || erases(s, c)) && c.After.Exists() && !f.matchesAfter() {
			return fmt.Sprintf("%v rests on a stale read of %s: another client changed it meanwhile, and no WATCH guarded the write", s, key)
		}
	}
	return ""
}

// erases reports whether a write destroys another client's change unseen.
func erases(step probe.Step, c probe.Change) bool {
	switch name := step.Name(); name {
	case "DEL", "UNLINK":
		return true
	case "HSET", "HMSET":
		before, after := c.Before.Fields(), c.After.Fields()
		for pair := range slices.Chunk(step.Args[2:], 2) {
			if before[pair[0]] != after[pair[0]] {
				return true
			}
		}
		return false
	default:
		return command.Has(name, command.Replaces) && !resp.Reply(step.Outcome).IsNil()
	}
}

// stepsFromOldValue reports whether a transaction wrote a number that is one
// from an old read, and is not one from its own. Any wider test would accuse
// code that rightly writes the same number again, such as a high-water mark.
func (f *facts) stepsFromOldValue(tx probe.Transaction, key string, old probe.Step, reads func(probe.Step) bool) bool {
	fresh := tx.Exec
	for !reads(f.ev.Steps[fresh]) {
		fresh--
	}
	return slices.ContainsFunc(tx.Commands, func(s probe.Step) bool {
		at, isWrite := map[string]int{"SET": 2, "HSET": 3}[s.Name()]
		if !isWrite || at >= len(s.Args) || !slices.Contains(s.Keys, key) {
			return false
		}
		oneFrom := func(read probe.Step) bool {
			was, err := strconv.ParseFloat(resp.Reply(read.Outcome).Text(), 64)
			now, notNumber := strconv.ParseFloat(s.Args[at], 64)
			return err == nil && notNumber == nil && math.Abs(now-was) == 1
		}
		return oneFrom(old) && !oneFrom(f.ev.Steps[fresh])
	})
}
