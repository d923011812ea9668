package explore

// The signs of harm that a comparison of states does not give.

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/vary"
	"github.com/redisatom/redisatom/probe"
)

// refreshed reports whether a change is no more than a TTL that was renewed,
// or that was put on the spoilt value in place of the one that it had.
func (t *trial) refreshed(c probe.Change) bool {
	return vary.Refreshed(c) || c.Key == t.key && c.TTLOnly() && c.Before.TTL() > 0 && c.After.TTL() > 0
}

// refuses also knows a script's way to refuse with a status first, as in {0, "sold out"}.
func refuses(value any) bool {
	if items, isList := value.([]any); isList && len(items) > 0 && items[0] != nil {
		value = items[0]
	}
	return result.Refusing(value)
}

// takenBack reports whether a change only leaves 0 in a counter that the fault
// removed, as a debit that is undone does.
func (t *trial) takenBack(c probe.Change) bool {
	before, after := c.Before.Fields(), c.After.Fields()
	maps.DeleteFunc(after, func(field, value string) bool { return value == "0" && before[field] == "" })
	return c.Key == t.key && !c.TTLOnly() && (!c.Before.Exists() && c.After.Text() == "0" ||
		after != nil && (before != nil || !c.Before.Exists()) && maps.Equal(before, after))
}

// overdrawn reports whether the operation took from a counter that was not there.
func (y symptoms) overdrawn() bool {
	return slices.ContainsFunc(y.Changes, func(c probe.Change) bool {
		negative := func(before, after string) bool { return before == "" && strings.HasPrefix(after, "-") }
		before, overdrawn := c.Before.Fields(), negative(c.Before.Text(), c.After.Text())
		for field, value := range c.After.Fields() {
			overdrawn = overdrawn || negative(before[field], value)
		}
		return c.Key == y.key && overdrawn
	})
}

// stoppedShort reports whether a run made some of the healthy run's writes and
// no others, where that is no outcome in its own right: it answered with a
// refusal, or it left out the write to a key of the wrong type. A run that only
// clears away, or that finds nothing, has not stopped short.
func (s *faultSearch) stoppedShort(y symptoms, refused bool) bool {
	healthy := s.healthy.reference.Load()
	omitted := s.writes(healthy.Evidence)
	for _, write := range s.writes(y.Evidence) {
		i := slices.Index(omitted, write)
		if i < 0 {
			return false
		}
		omitted = slices.Delete(omitted, i, i+1)
	}
	if y.typed {
		return slices.ContainsFunc(omitted, func(w write) bool { return w.label == y.faultCase.key.label })
	}
	return refused && len(omitted) > 0 && y.results[0].value() != nil && !refuses(healthy.results[0].value()) &&
		slices.ContainsFunc(y.Changes, func(c probe.Change) bool {
			return !s.leased(c) && !c.TTLOnly() && size(c.After) >= max(size(c.Before), 1)
		})
}

func size(v probe.Value) int {
	if v.Type() == keyspace.String {
		return 1
	}
	return len(v.Items()) + len(v.Fields()) + len(v.Scores()) + len(v.Entries())
}

// write is a writing command, and the label of a key that it names.
type write struct{ command, label string }

func (s *faultSearch) writes(ev *probe.Evidence) (all []write) {
	for _, step := range ev.Steps {
		for _, u := range usesOf(0, step) {
			for i := 0; u.write && !command.IsScript(u.name) && u.name != "EXEC" && i < len(u.keys); i++ {
				all = append(all, write{u.name, s.masks.Label(u.keys[i])})
			}
		}
	}
	return all
}

// repeatsUnseen reports whether a resend that changed a value applied its work
// again, where the state cannot tell that from a fresh timestamp.
func (s *faultSearch) repeatsUnseen(y symptoms, resend int) bool {
	step := y.Evidence.Steps[resend]
	return s.addsToBlurred(step) || buildsOnItself(y.Evidence, resend) ||
		y.told == nil && !y.sameResult && slices.ContainsFunc(step.Keys, s.masks.Blurred)
}

// addsToBlurred reports whether a step adds to a value that comparisons cannot
// vouch for, such as a sum of durations. Run again, it has added twice.
func (s *faultSearch) addsToBlurred(step probe.Step) bool {
	replaced := map[string]bool{}
	for _, u := range usesOf(0, step) {
		for _, key := range u.keys {
			if (isCounter(u.name) || u.name == "APPEND") && !replaced[key] && s.masks.Blurred(key) {
				return true
			}
			replaced[key] = replaced[key] || u.name == "DEL" || u.name == "SET"
		}
	}
	return false
}

var chance = regexp.MustCompile(`(?i)\b\w*(time|ttl)['"]|rand|spop`)

// buildsOnItself reports whether a script that uses neither the clock nor chance
// wrote other bytes when it was sent the same request again. That shows a count
// inside a value which is not compared, such as MessagePack with a token in it.
func buildsOnItself(ev *probe.Evidence, resend int) bool {
	again := ev.Steps[resend]
	first := ev.Steps[again.First]
	script, _ := ev.Script(again)
	if script.Source == "" || chance.MatchString(script.Source) || !slices.Equal(first.Args, again.Args) {
		return false
	}
	written := func(step probe.Step) (commands []string, bytes []byte) {
		for _, u := range usesOf(0, step) {
			if u.write {
				commands, bytes = append(commands, u.name), append(bytes, strings.Join(u.args, "")...)
			}
		}
		slices.Sort(bytes) // an encoder's order is arbitrary
		return commands, bytes
	}
	firstCommands, firstBytes := written(first)
	commands, bytes := written(again)
	return slices.Equal(firstCommands, commands) && !slices.Equal(firstBytes, bytes)
}

// fillsCache reports whether the healthy run only stores what it returns, under
// a key that it looked for and missed. The answer is then right whether or not
// it was stored. An answer that is new in each run, such as a token, is not.
func (s *faultSearch) fillsCache(y symptoms) bool {
	healthy := s.healthy.reference.Load()
	if _, isFlag := y.results[0].value().(bool); isFlag || refuses(y.results[0].value()) || y.Results[0] != healthy.Results[0] {
		return false
	}
	missed := map[string]bool{}
	for _, step := range healthy.Evidence.Steps {
		switch name := step.Name(); {
		case name == "GET" && step.Outcome.Value() == nil:
			missed[step.Keys[0]] = true
		case step.Write && (name != "SET" && name != "SETEX" || !missed[step.Keys[0]] || !holdsAnswer(step, y.results[0].value())):
			return false
		}
	}
	return len(missed) > 0
}

// holdsAnswer reports whether a SET stores the answer, as it is or in a form that cannot be compared.
func holdsAnswer(set probe.Step, answer any) bool {
	switch answer.(type) {
	case int, int64, uint64, float64: // a limiter's count is no cached value
		return false
	case string, []byte:
		return slices.ContainsFunc(set.Args[2:], func(arg string) bool { return result.Equal(arg, answer) })
	}
	return true
}
