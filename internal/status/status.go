// Package status says what became of a request, in one way for every package that asks.
package status

import (
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// NoScript reports the server's own reply to an EVALSHA whose script it lacks.
func NoScript(reply resp.Reply) bool {
	return strings.HasPrefix(string(reply), "-NOSCRIPT No matching script")
}

// Uncached reports an EVALSHA that did not run because the server lacked its script.
func Uncached(step probe.Step) bool {
	return NoScript(resp.Reply(step.Outcome)) && strings.HasPrefix(step.Name(), "EVALSHA") && len(step.Calls) == 0
}

var retried = regexp.MustCompile(`^-(LOADING|READONLY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|NOREPLICAS|ERR max number of clients) `)

// Retried reports an error on which go-redis sends a request, or its whole pipeline, again.
func Retried(reply resp.Reply) bool { return reply.IsError() && retried.MatchString(string(reply)) }

// Rejects reports whether a reply says that the server turned a request away before it ran.
func Rejects(reply resp.Reply, script bool) bool {
	if !reply.IsError() {
		return false
	}
	if NoScript(reply) || !script && Retried(reply) { // a script can return those itself
		return true
	}
	e := probe.ParseError(reply.Text())
	return e.Line == 0 && slices.Contains([]string{"NOSCRIPT", "NOPERM", "NOAUTH", "OOM", "BUSY", "CROSSSLOT", "EXECABORT"}, e.Code) ||
		strings.HasPrefix(e.Message, "unknown command '") || e.Compile
}

// Ran reports whether the server ran a step, whether or not it then failed.
func Ran(step probe.Step) bool {
	return step.Outcome != "" && (len(step.Calls) > 0 || !Rejects(resp.Reply(step.Outcome), step.Script != ""))
}

// Made reports whether a script made a call.
func Made(call probe.Call) bool { return call.Outcome != probe.NotRun && call.Outcome != probe.Unseen }

// Idle reports whether a write's reply says that it changed nothing.
func Idle(step probe.Step) bool {
	return command.Idle(step.Name(), step.Args, resp.Reply(step.Outcome))
}

// Label is the word for a step, given the keys in which a change stayed.
func Label(step probe.Step, retained map[string]bool) string {
	switch {
	case step.Delivery != probe.Answered && (!step.Queued || step.Delivery != probe.ReplyLost):
		return string(step.Delivery)
	case step.Repeated:
		return "repeated"
	case Uncached(step) && !step.Queued:
		return "not cached"
	case len(step.Errors) > 0:
		return string(probe.Failed)
	case step.Outcome == "":
		return string(probe.NotRun)
	case step.Resend:
		return "resent"
	case Idle(step):
	case step.Write && step.Script == "" && slices.ContainsFunc(step.Keys, func(key string) bool { return retained[key] }):
		return string(probe.Stayed)
	}
	return string(probe.Ran)
}

// Named returns the keys that the requests and their scripts named.
func Named(steps []probe.Step) map[string]bool {
	names := map[string]bool{}
	for _, step := range steps {
		for _, key := range step.Keys {
			names[key] = true
		}
		for _, call := range step.Calls {
			for _, key := range call.Keys {
				names[key] = true
			}
		}
	}
	return names
}

// Unanswered finds the last request of an operation that the wire lost, or whose
// reply it lost, and that no resend got an answer to. It is -1 if there is none.
func Unanswered(steps []probe.Step, op int) int {
	answered := map[int]bool{} // by the step that first sent it
	for i, step := range slices.Backward(steps) {
		first := i
		if step.Resend {
			first = step.First
		}
		switch {
		case step.Op != op || step.Delivery == probe.Forbidden:
		case step.Delivery == probe.Answered:
			answered[first] = true
		case !answered[first]:
			return i
		}
	}
	return -1
}

// Word names a request in a subtest or a finding, alike whether or not its script is cached.
func Word(step probe.Step) string {
	if name := step.Name(); !strings.HasPrefix(name, "EVALSHA") {
		return text.Slug(name)
	}
	return "EVAL"
}

// ScriptName names a script or a function in a sentence, by its ID.
func ScriptName(id string) string {
	if len(id) == len(command.NoSuchScript) {
		return "script " + text.Word(id[:7])
	}
	return "function " + text.Word(id)
}

// Rank says how much a row with a Label, or with the outcome of a call, matters in a long trace.
func Rank(label string) text.Rank {
	switch probe.CallOutcome(label) {
	case probe.NotRun, probe.Unseen:
		return text.Dispensable
	case "", probe.Ran:
		return text.Ordinary
	case probe.Stayed:
		return text.Notable
	}
	return text.Decisive
}
