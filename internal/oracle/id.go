package oracle

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// An ID is a path: the class, the site, the cause, and the damage. A name covers those
// below it, so the damage is one last part, which a harm to more keys does not share.

// damage names some keys as one part of an ID.
func (j Judge) damage(keys []string) string {
	const most = 4
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = j.Name(key)
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > most {
		digest := sha256.Sum256([]byte(strings.Join(names, "+")))
		names = append(names[:most-1], fmt.Sprintf("%d-more-%.3x", len(names)-most+1, digest))
	}
	return cmp.Or(strings.Join(names, "+"), "nothing")
}

var (
	word      = regexp.MustCompile(`\w+`)
	stopWords = strings.Fields("a an the is was to of or on in with than for attempt value ERR")
)

// gist gives the first words that tell a message from others, without its numbers and tokens.
func gist(message string) string {
	const most = 6
	words := slices.DeleteFunc(word.FindAllString(outcome.Plain(message, " "), -1), func(w string) bool {
		return strings.ContainsAny(w, "0123456789") || slices.Contains(stopWords, w)
	})
	return cmp.Or(strings.Join(words[:min(len(words), most)], "-"), "error")
}

func errorName(err probe.Error) string {
	if err.Code == "ERR" || err.Code == "" {
		return gist(err.Message)
	}
	return text.Slug(err.Code)
}

// stepSite is a request, known by its command and its first key.
func (j Judge) stepSite(ev *probe.Evidence, step probe.Step) *Site {
	first := func(s probe.Step) string { return j.commandName("", s.Keys) }
	return &Site{
		Name: j.commandName(status.Word(step), step.Keys), Script: step.Script, write: step.Write,
		details: scriptPlace(ev, step, func(other probe.Step) bool { return first(other) == first(step) }),
	}
}

// scriptPlace tells a script from those of earlier steps that could get the same ID. It goes by their
// order, which an edit leaves as it is. Other scripts do not count: a poller's may come sooner or later.
func scriptPlace(ev *probe.Evidence, step probe.Step, alike func(probe.Step) bool) []string {
	earlier := map[string]bool{}
	for _, other := range ev.Steps {
		if other.Script == step.Script {
			break
		} else if other.Script != "" && step.Script != "" && alike(other) {
			earlier[other.Script] = true
		}
	}
	if len(earlier) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("script-%d", len(earlier)+1)}
}

func (j Judge) commandName(word string, keys []string) string {
	if len(keys) == 0 {
		return word
	}
	return word + "-" + j.Name(keys[0])
}

// failureSite is a request that failed, or the call of its script that did.
func (j Judge) failureSite(ev *probe.Evidence, step probe.Step, call *probe.Call, err probe.Error) Site {
	at := *j.stepSite(ev, step)
	if at.Failure, at.Line = &err, err.Line; at.Line > 0 || call != nil { // its name will be that of the line
		at.details = scriptPlace(ev, step, func(other probe.Step) bool {
			return call == nil || len(call.Keys) == 0 || status.Named([]probe.Step{other})[call.Keys[0]]
		})
	}
	if call != nil {
		name := j.commandName(text.Slug(command.Name(call.Args)), call.Keys)
		if at.Line = call.Line; call.Column > 0 {
			name += fmt.Sprintf("-column-%d", call.Column)
		}
		at.details = append(at.details, name)
	}
	if at.details = append(at.details, errorName(err)); at.Line > 0 {
		at.Name = fmt.Sprintf("line-%d", at.Line)
	}
	return at
}

// brokenRule is the harm of a run that is allowed but for a rule of the test's.
func brokenRule(site, broken string) Harm {
	_, message, _ := strings.Cut(broken, ": ")
	return Harm{
		Class: Invariant, Site: Site{Name: site}, Details: []string{gist(message)}, Certain: true, Reason: broken,
		Fix: "Mend the code so that the invariant holds here too.",
	}
}

// alsoBreaks adds a broken rule to another harm, whose ID then differs from that of the harm alone.
func (h *Harm) alsoBreaks(broken string) {
	h.Details[len(h.Details)-1] += "+" + brokenRule("", broken).Details[0]
	h.Reason += "; " + broken
}
