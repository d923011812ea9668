package evidence

import (
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/clock"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// findSwallowed looks for the failures that scripts caught. The server's error
// counters show most. No version counts a call with a nil argument, and 6.2
// counts none that it turns away, so a script that can catch is also replayed.
func (b *builder) findSwallowed() {
	ev := b.ev
	if ev.Server.Shared {
		b.doubtUnseenMessages()
	}
	catches := map[string]bool{}
	for _, script := range ev.Scripts {
		catches[script.ID()] = script.Source == "" || lua.MayCatch(script.Source)
	}
	var suspects []int
	for i, step := range ev.Steps {
		if catches[step.Script] && status.Ran(step) {
			suspects = append(suspects, i)
		}
	}
	if len(suspects) == 0 || ev.After == nil {
		return
	}
	ev.Explain()
	add := func(step probe.Step, e probe.Error) {
		returned := func(other probe.Error) bool { return other.Code == e.Code && other.Message == e.Message }
		if !slices.ContainsFunc(step.Errors, returned) && !slices.Contains(ev.Swallowed, e) {
			ev.Swallowed = append(ev.Swallowed, e)
		}
	}
	traced, caught := true, 0
	for _, i := range suspects {
		step := ev.Steps[i]
		for _, call := range step.Calls {
			if call.Outcome == probe.Swallowed {
				add(step, *call.Error)
				caught++
			}
		}
		if !b.traced[i] {
			traced = false
			b.doubtMissingArguments(step)
		}
	}
	switch counted := b.log.Errors != nil; {
	case traced && caught > 0:
	case !traced && !counted:
		b.doubt("a script can catch a failure with pcall, and the server's INFO errorstats cannot say whether it did")
	case !traced && !ev.Server.Shared && !b.log.Features.Functions:
		b.doubt("a script can catch a failure with pcall, 6.2 does not count all such failures, and a replay took another path")
	case counted:
		for _, code := range b.unexplainedErrors() {
			add(probe.Step{}, probe.Error{Code: code, Message: "(counted by the server, and returned to no client)"})
		}
	}
}

// unexplainedErrors lists the codes that the server counted more often than it sent them.
func (b *builder) unexplainedErrors() []string {
	counts, total := map[string]int{}, 0
	add := func(code string, n int) { counts[code] += n; total += n }
	for code, n := range b.log.Errors {
		add(code, n)
	}
	for _, step := range b.ev.Steps { // 6.2 counts the failure of a command that went as a script twice
		if b.log.Server.Clock && !b.log.Features.Functions && len(step.Errors) == 1 && clock.Calls(b.log.Table, step.Name(), step.Args) {
			add(step.Errors[0].Code, -1)
		}
	}
	for _, step := range b.ev.Steps {
		for _, raw := range resp.Reply(step.Reply).Errors() {
			code, _, spaced := strings.Cut(raw, " ")
			if !spaced {
				code = "ERR"
			}
			add(code, -1)
		}
		for _, e := range step.Errors { // 6.2 counts a failed call, and then the script's reply
			if step.Script != "" && !b.log.Features.Functions && counts[e.Code] > 0 {
				add(e.Code, -1)
			}
		}
	}
	if total <= 0 {
		return nil
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n <= 0 })
	return slices.Sorted(maps.Keys(counts))
}

// doubtMissingArguments looks for a pcall that is passed a KEYS or ARGV entry that the request lacks.
func (b *builder) doubtMissingArguments(step probe.Step) {
	script, _ := b.ev.Script(step)
	for _, site := range lua.Sites(script.Source) {
		if site.Protected && (site.MaxKey > len(step.Keys) || site.MaxArg > len(step.Args)-3-len(step.Keys)) {
			b.doubt("the pcall at line %d names a key or an argument that was not sent, and no server counts that failure", site.Line)
		}
	}
}

// doubtUnseenMessages covers what a URL server hides: whether a script that failed or ran twice had published.
func (b *builder) doubtUnseenMessages() {
	for _, step := range b.ev.Steps {
		if step.Script == "" || step.Runs == 0 || len(step.Errors) == 0 && step.Runs == 1 && b.log.Results[0].Err == nil {
			continue
		}
		script, _ := b.ev.Script(step)
		for _, site := range lua.Sites(script.Source) {
			if command.IsPublish(site.Command) {
				b.doubt("the script may have published at line %d, which a URL server does not show", site.Line)
			}
		}
	}
}
