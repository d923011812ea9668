package verdict

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// mismatch is one reason for Repair.
type mismatch struct{ reason, owner, fix string }

func (f *facts) mismatches() (all []mismatch) {
	add := func(reason, owner, fix string) {
		if reason != "" {
			all = append(all, mismatch{reason, owner, fix})
		}
	}
	author := advice.Caller
	if len(f.ev.Scripts) > 0 {
		author = advice.ScriptAuthor
	}
	add(strings.Join(f.ev.Dirty, "; "), advice.Caller, advice.Dirty)
	add(f.tooManyAttempts(), advice.Caller, "Bound the retry loop, and return an error when it runs out.")
	add(f.staleRead(), advice.Caller, "Read inside each attempt, after WATCH, and write through MULTI on the watching connection.")
	if i := slices.IndexFunc(f.failures, func(failed failure) bool { return failed.aborted }); i >= 0 {
		add("the caller was told success, though "+f.describe(f.failures[i])+" and wrote nothing", advice.Caller, abortAdvice)
	}
	add(f.waitedInVain(), advice.Caller, advice.Wait)
	add(f.savedBadly(), advice.ScriptAuthor, "Save the file as plain UTF-8 with no BOM, and with any #! line first.")
	add(f.compileError(), advice.ScriptAuthor, "Mend the script.")
	if f.contract.Result == nil && f.misled != "" && !f.excusedRefusal() {
		add("the caller was misled: "+f.misled, advice.Caller,
			advice.AnswerAlike(f.firstLost())+" If this answer is right, declare it in Contract.Result.")
	}
	add(f.wrongAnswer(), author, "Mend the code, or declare the outcome in the contract if it is meant.")
	if f.told == nil && len(f.failures) > 0 && !f.failures[0].aborted && !f.matchesAfter() {
		add("the caller was told success, though "+f.describe(f.failures[0]), author,
			"Return the error, or list its code in Contract.Tolerate if it is handled on purpose.")
	}
	add(text.Join(f.offAfter, "; ", text.Line), author, "Mend the code, or Contract.After if this state is meant.")
	if f.invariant != "held" {
		add(text.Line(f.invariant), author, "Mend the code so that the invariant holds on this path.")
	}
	add(f.crossSlot(), advice.ScriptAuthor, "Pass every key in KEYS, and give them one hash tag.")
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
	case f.compileError() != "", f.savedBadly() != "":
	case c.Error == "":
		return "the operation returned an error that the contract does not declare: " + f.told.String()
	case !declared:
		return fmt.Sprintf("the operation was refused with %s, not with %s", text.Quote(f.told.String()), text.Quote(c.Error))
	}
	return ""
}

// compileError is a mismatch unless the contract declares just that.
func (f *facts) compileError() string {
	i := slices.IndexFunc(f.failures, func(failed failure) bool { return failed.err.Compile })
	if i < 0 || strings.Contains(f.contract.Error, "compil") || f.savedBadly() != "" {
		return ""
	}
	return fmt.Sprintf("the %s, at line %d", text.Line(f.failures[i].err.Message), f.failures[i].err.Line)
}

// savedBadly says why the server refused a script's or a library's text, if that lies in how its file was saved.
func (f *facts) savedBadly() string {
	for _, step := range f.ev.Steps {
		at, what := command.ScriptText(step.Name(), step.Args), "script"
		if step.Name() == "FUNCTION" && command.Upper(step.Args, 1) == "LOAD" {
			at, what = len(step.Args)-1, "library"
		}
		if at == 0 || len(step.Errors) == 0 || f.contract.Error != "" && strings.Contains(step.Errors[0].String(), f.contract.Error) {
			continue
		}
		if cause := lua.SavedBadly(step.Args[at]); cause != "" {
			return fmt.Sprintf("the %s cannot be loaded: %s", what, cause)
		}
	}
	return ""
}

func (f *facts) tooManyAttempts() string {
	attempts := f.ev.Attempts()
	if most := f.contract.MaxAttempts; most > 0 && attempts > most {
		return fmt.Sprintf("the retry loop made %d attempts, past the contract's %d", attempts, most)
	}
	for _, fault := range f.ev.Faults {
		if fault.Exhausted && f.contract.MaxAttempts <= fault.Fired {
			return fmt.Sprintf("the retry loop has no bound: it outlasted %d attempts under fault %q", fault.Fired, fault.Name)
		}
	}
	return ""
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
