package verdict

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// mismatch is one reason for Repair.
type mismatch struct{ reason, owner, next string }

func (f *facts) mismatches() (all []mismatch) {
	add := func(reason, owner, next string) {
		if reason != "" {
			all = append(all, mismatch{reason, owner, next})
		}
	}
	author := caller
	if len(f.ev.Scripts) > 0 {
		author = scriptAuthor
	}
	add(strings.Join(f.ev.Dirty, "; "), caller, "Send DISCARD or UNWATCH on every path, before the connection goes back to its pool.")
	add(f.tooManyAttempts(), caller, "Bound the retry loop, and return an error when it runs out.")
	add(f.staleRead(), caller, "Read inside each attempt, after WATCH, and write through MULTI on the watching connection.")
	add(f.ignoredAbort(), caller, "Treat a null EXEC as a conflict: try again, or return an error.")
	if f.contract.Result == nil && f.misled != "" && !f.excusedRefusal() {
		add("the caller was misled: "+f.misled, caller,
			"Make the resend recognise its own first run and answer alike, or declare the right answer in Contract.Result.")
	}
	add(f.wrongAnswer(), author, "Mend the code, or declare the outcome in the contract if it is meant.")
	if f.told == nil && len(f.failures) > 0 && !f.matchesAfter() {
		add("the caller was told success, though "+f.describe(f.failures[0]), author,
			"Return the error, or list its code in Contract.Tolerate if it is handled on purpose.")
	}
	add(text.Join(f.offAfter, "; ", text.Line), author, "Mend the code, or Contract.After if this state is meant.")
	if f.invariant != "held" {
		add(text.Line(f.invariant), author, "Mend the code so that the invariant holds on this path.")
	}
	add(f.crossSlot(), scriptAuthor, "Pass every key in KEYS, and give them one hash tag.")
	return all
}

func (f *facts) excusedRefusal() bool {
	return f.told != nil && f.contract.Error != "" && f.matchesAfter()
}

func (f *facts) wrongAnswer() string {
	c, got := f.contract, result.Of(f.ev.Result, f.ev.Err)
	if f.told == nil {
		if c.Error != "" {
			return fmt.Sprintf("the operation returned %s, and the contract says that it is refused with %s", result.Short(got), text.Quote(c.Error))
		} else if c.Result != nil && !result.Equal(c.Result, got) {
			return fmt.Sprintf("the operation returned %s, not %s", result.Short(got), result.Short(c.Result))
		}
		return ""
	}
	declared := strings.Contains(f.told.String(), c.Error) || f.ev.Err != nil && strings.Contains(f.ev.Err.Error(), c.Error)
	switch {
	case strings.HasPrefix(f.told.Message, "script does not compile") && (!declared || !strings.Contains(c.Error, "compil")):
		return fmt.Sprintf("the %s, at line %d", text.Line(f.told.Message), f.told.Line)
	case c.Error == "":
		return "the operation returned an error that the contract does not declare: " + f.told.String()
	case !declared:
		return fmt.Sprintf("the operation was refused with %s, not with %s", text.Quote(f.told.String()), text.Quote(c.Error))
	}
	return ""
}

func (f *facts) tooManyAttempts() string {
	attempts := f.ev.Attempts()
	if most := f.contract.MaxAttempts; most > 0 && attempts > most {
		return fmt.Sprintf("the retry loop made %d attempts, past the contract's %d", attempts, most)
	}
	for _, fault := range f.ev.Faults {
		if fault.Exhausted && f.contract.MaxAttempts == 0 {
			return fmt.Sprintf("the retry loop has no bound: it outlasted %d attempts under fault %q", fault.Fired, fault.Name)
		}
	}
	return ""
}

// ignoredAbort finds success after an abort that the operation did not react to.
func (f *facts) ignoredAbort() string {
	txs := f.ev.Transactions
	if f.told != nil || len(txs) == 0 || txs[len(txs)-1].Outcome != probe.TxAborted || result.Equal(false, f.contract.Result) {
		return ""
	}
	if slices.ContainsFunc(f.ev.Steps[txs[len(txs)-1].Exec:], func(s probe.Step) bool { return len(s.Keys) > 0 && s.Outcome != "" }) {
		return "" // it looked again, and found no more to do
	}
	return "the caller was told success, though the last transaction was aborted by WATCH and wrote nothing"
}

// staleRead finds a write that rests on a read from before another client's change.
func (f *facts) staleRead() string {
	for _, intervention := range f.ev.Interventions {
		for _, c := range intervention.Changes {
			if reason := f.staleAfter(min(intervention.Step, len(f.ev.Steps)), c); reason != "" {
				return reason
			}
		}
	}
	return ""
}

var overwrites = []string{"SET", "SETEX", "PSETEX", "MSET", "GETSET"}

func (f *facts) staleAfter(at int, c probe.Change) string {
	steps, key := f.ev.Steps, keyspace.Label(c.Key)
	names := func(s probe.Step) bool { return s.Outcome != "" && slices.Contains(s.Keys, c.Key) }
	reads := func(s probe.Step) bool {
		return names(s) && s.Name() != "WATCH" && (!s.Write && !s.Queued || s.Script != "")
	}
	read := -1
	for i := at - 1; i >= 0 && read < 0; i-- {
		if reads(steps[i]) {
			read = i
		}
	}
	if read < 0 || c.TTLOnly() {
		return ""
	}
	reread := len(steps)
	if i := slices.IndexFunc(steps[at:], reads); i >= 0 {
		reread = at + i
	}
	var aborted *probe.Transaction
	for i, tx := range f.ev.Transactions {
		switch {
		case tx.Exec < at:
		case tx.Outcome == probe.TxAborted && slices.Contains(tx.Watched, c.Key):
			aborted = &f.ev.Transactions[i]
		case tx.Outcome != probe.TxCommitted || aborted == nil && !slices.Contains(tx.Watched, c.Key):
		case tx.Exec < reread && steps[tx.Exec].Write:
			return fmt.Sprintf("a transaction reused a stale read of %s: another client changed it, and it was not read again", key)
		case aborted != nil && reread < tx.Exec && steps[reread].Outcome != steps[read].Outcome && !f.matchesAfter() && sameNumberWritten(*aborted, tx, c.Key):
			return fmt.Sprintf("the retry reused a stale read of %s: it read another value, and wrote the same number", key)
		}
	}
	watched := slices.ContainsFunc(steps[:at], func(s probe.Step) bool { return s.Name() == "WATCH" && names(s) })
	for _, s := range steps[at:reread] {
		blind := slices.Contains(overwrites, s.Name()) && !resp.Reply(s.Outcome).IsNil()
		if s.Write && names(s) && (watched || blind) && c.After.Exists() && !f.matchesAfter() {
			return fmt.Sprintf("%v rests on a stale read of %s: another client changed it meanwhile, and no WATCH guarded the write", s, key)
		}
	}
	return ""
}

func sameNumberWritten(first, second probe.Transaction, key string) bool {
	return slices.ContainsFunc(second.Commands, func(s probe.Step) bool {
		value := s.Args[min(2, len(s.Args)-1)]
		if s.Name() == "HSET" {
			value = s.Args[len(s.Args)-1]
		}
		_, notNumber := strconv.ParseFloat(value, 64)
		return notNumber == nil && (s.Name() == "SET" || s.Name() == "HSET") && slices.Contains(s.Keys, key) &&
			slices.ContainsFunc(first.Commands, func(earlier probe.Step) bool { return slices.Equal(earlier.Args, s.Args) })
	})
}

// undeclared lists the keys that a script touched and was not given in KEYS.
func undeclared(step probe.Step) (keys []string) {
	if len(step.Calls) == 0 {
		return nil
	}
	seen := map[string]bool{}
	for _, key := range step.Keys {
		seen[key] = true
	}
	for _, call := range step.Calls {
		for _, key := range call.Keys {
			if !seen[key] {
				seen[key], keys = true, append(keys, key)
			}
		}
	}
	return keys
}

func (f *facts) crossSlot() string {
	for i := 0; f.ev.Server.Cluster && i < len(f.ev.Steps); i++ {
		step := f.ev.Steps[i]
		for _, key := range undeclared(step) {
			if len(step.Keys) == 0 || command.Slot(key) != command.Slot(step.Keys[0]) {
				return fmt.Sprintf("%s touched undeclared key %s in another slot, %d, which a cluster of several nodes refuses",
					subject(step), keyspace.Label(key), command.Slot(key))
			}
		}
	}
	return ""
}
