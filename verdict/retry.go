package verdict

import (
	"errors"
	"slices"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lazy"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// ClassifyRetry judges a deliberate second attempt, made after a success or a
// failure: it is Accept when it adds nothing to what the first attempt did.
// After a failure it may do the part that was left undone.
func ClassifyRetry(first, second *probe.Evidence) Verdict {
	earlier, v := Classify(first, Contract{}), Classify(second, Contract{})
	for _, judged := range []Verdict{earlier, v} {
		if judged.Err != nil || judged.Untrusted {
			return judged
		}
	}
	if first == second || first.ID != "" && first.ID == second.ID {
		v.Err = errors.New("both attempts are the same run")
		return v.decide(Hold, "the check cannot be made: "+v.Err.Error(), advice.Caller, "Call Run twice.")
	}
	done := first.Error == nil && probe.ErrorOf(first.Err) == nil && earlier.Effect != Partial && (earlier.Effect != None || earlier.Kind == Accept)
	redone := redoneKeys(earlier, v)
	var again []string
	for _, c := range v.Retained {
		extended := redone[c.Key] && readsTTL(second) && keyspace.Extended(keyspace.Of(first.After[c.Key]), keyspace.Of(c.After), 0)
		if (!c.TTLOnly() || extended) && (done || redone[c.Key]) {
			again = append(again, c.String())
		}
	}
	if len(second.Published) > 0 && (done || len(first.Published) > 0) {
		again = append(again, "a message on "+text.Word(second.Published[0].Channel))
	}
	switch {
	case len(again) > 0:
		v.Effect = Repeated
		reason := "the second attempt applied again: " + text.Join(again, "; ", text.Line)
		return v.decide(Hold, reason, advice.ServiceTeam, advice.Idempotency).inProduction(advice.Hold)
	case v.Effect == Partial && slices.ContainsFunc(v.Retained, func(c probe.Change) bool { return !c.TTLOnly() }), v.Effect == Repeated:
		return v
	}
	return v.decide(Accept, "the second attempt repeated nothing", "", "")
}

func readsTTL(ev *probe.Evidence) bool {
	for _, commands := range commandsByKey(ev) {
		for name := range commands {
			if command.Has(name, command.ReadsTTL) {
				return true
			}
		}
	}
	return false
}

// redoneKeys lists the keys on which a second attempt's change is a repeat:
// those that the first changed, and those that stand in for one under a new name.
func redoneKeys(first, second Verdict) map[string]bool {
	redone, abandoned := map[string]bool{}, map[string]bool{}
	before, now := commandsByKey(first.Evidence), commandsByKey(second.Evidence)
	for _, c := range first.Retained {
		redone[c.Key] = true
		for name := range before[c.Key] {
			abandoned[name] = abandoned[name] || now[c.Key] == nil
		}
	}
	for _, c := range second.Retained {
		for name := range now[c.Key] {
			redone[c.Key] = redone[c.Key] || abandoned[name] && before[c.Key] == nil
		}
	}
	return redone
}

// commandsByKey maps each key to the commands that named it.
func commandsByKey(ev *probe.Evidence) map[string]map[string]bool {
	defer lazy.Read(ev)()
	commands := map[string]map[string]bool{}
	add := func(args, keys []string) {
		for _, key := range keys {
			if commands[key] == nil {
				commands[key] = map[string]bool{}
			}
			commands[key][command.Name(args)] = true
		}
	}
	for _, step := range ev.Steps {
		add(step.Args, step.Keys)
		for _, call := range step.Calls {
			add(call.Args, call.Keys)
		}
	}
	return commands
}
