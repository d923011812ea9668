// Package fate says in a word what became of a request, for failure texts and reports alike.
package fate

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/probe"
)

// Uncached reports an EVALSHA that did not run because the server lacked its script.
func Uncached(step probe.Step) bool {
	return len(step.Errors) == 1 && step.Errors[0].Code == "NOSCRIPT" && strings.HasPrefix(step.Errors[0].Message, "No matching script") &&
		strings.HasPrefix(step.Name(), "EVALSHA") && len(step.Calls) == 0
}

// Of is the word for a step, given the keys in which a change stayed.
func Of(step probe.Step, retained map[string]bool) string {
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
	case result.Idle(step.Name(), resp.Reply(step.Outcome)):
	case step.Write && step.Script == "" && slices.ContainsFunc(step.Keys, func(key string) bool { return retained[key] }):
		return string(probe.Stayed)
	}
	return string(probe.Ran)
}

// ReadsTTL reports whether a run can have computed a TTL from an earlier one.
func ReadsTTL(ev *probe.Evidence) bool {
	return slices.ContainsFunc(ev.Steps, func(step probe.Step) bool {
		return command.ReadsTTL(step.Name()) || slices.ContainsFunc(step.Calls, func(call probe.Call) bool {
			return call.Outcome != probe.NotRun && command.ReadsTTL(command.Name(call.Args))
		})
	})
}
