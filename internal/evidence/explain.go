package evidence

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// explain gives the calls of each script their lines and outcomes. It trusts a
// copy only if that ran the same commands and ended the same way as the script itself.
func (b *builder) explain() {
	ev, last := b.ev, -1
	for i, step := range ev.Steps {
		if script, _ := ev.Script(step); script.Source != "" && status.Ran(step) {
			last = i
		}
	}
	if last < 0 {
		return
	}
	var copies map[int]runlog.Copy
	if !ev.Server.Shared && ev.After != nil {
		copies = b.replay(ev, last)
	}
	t := newTracer(ev)
	b.traced = map[int]bool{}
	for i, step := range ev.Steps[:last+1] {
		if step.Script != "" && status.Ran(step) {
			b.traced[i] = t.trace(&ev.Steps[i], copies[i])
		}
	}
}

// tracer gives calls their lines and outcomes.
type tracer struct {
	ev       *probe.Evidence
	retained map[string]bool
	sites    map[string][]lua.Site
}

func newTracer(ev *probe.Evidence) tracer {
	t := tracer{ev, map[string]bool{}, map[string][]lua.Site{}}
	if ev.After != nil {
		for _, c := range ev.Retained() {
			t.retained[c.Key] = true
		}
	}
	for _, script := range ev.Scripts {
		t.sites[script.ID()] = lua.Sites(script.Source)
	}
	return t
}

// trace rewrites a step's calls, and reports whether the copy agreed with the script.
func (t tracer) trace(step *probe.Step, run runlog.Copy) bool {
	var ending *probe.Error
	if resp.Reply(step.Outcome).IsError() {
		ending = &step.Errors[0]
	}
	sites := t.sites[step.Script]
	agreed := run.Answered && run.Failed == (ending != nil) && sameCommands(step.Calls, run.Calls)
	if agreed {
		step.Calls = t.merge(step.Calls, run.Calls, ending)
	} else {
		step.Calls = t.guess(step.Calls, sites, ending)
	}
	type place struct {
		line, column int
		name         string
	}
	reached := map[place]bool{}
	for _, call := range step.Calls {
		reached[place{call.Line, call.Column, ""}], reached[place{call.Line, call.Column, command.Name(call.Args)}] = true, true
	}
	for _, site := range sites {
		vaguely := reached[place{site.Line, 0, site.Command}] || site.Command != "" && reached[place{0, 0, site.Command}]
		if vaguely || reached[place{site.Line, site.Column, site.Command}] {
			continue
		}
		call := probe.Call{Line: site.Line, Column: site.Column, Outcome: probe.NotRun}
		if site.Command != "" {
			call.Args = []string{site.Command}
		}
		if t.ev.Server.Shared || !agreed && site.Command == "" {
			call.Outcome = probe.Unseen
		}
		step.Calls = append(step.Calls, call)
	}
	if t.ev.Server.Shared {
		slices.SortStableFunc(step.Calls, func(a, b probe.Call) int { return cmp.Compare(a.Line, b.Line) })
	}
	return agreed
}

func sameCommands(real []probe.Call, copied []runlog.CopyCall) bool {
	copied = slices.DeleteFunc(slices.Clone(copied), func(c runlog.CopyCall) bool { return c.Name == "" })
	return slices.EqualFunc(real, copied, func(a probe.Call, b runlog.CopyCall) bool { return command.Name(a.Args) == b.Name })
}

func (t tracer) stays(call probe.Call) bool {
	return call.Write && (len(call.Keys) == 0 || slices.ContainsFunc(call.Keys, func(key string) bool { return t.retained[key] }))
}

// merge takes the arguments from the script, and the lines and failures from the copy.
func (t tracer) merge(real []probe.Call, copied []runlog.CopyCall, ending *probe.Error) []probe.Call {
	calls := make([]probe.Call, len(copied))
	for i, c := range copied {
		call := probe.Call{Args: c.Args, Keys: c.Keys, Write: c.Write, Outcome: probe.Ran}
		if c.Name != "" {
			call, real = real[0], real[1:]
		}
		call.Line, call.Column = c.Line, c.Column
		switch {
		case c.Failure != "":
			failure := probe.ParseError(strings.TrimPrefix(luaPrefix.ReplaceAllString(c.Failure, ""), "-"))
			failure.Line = c.Line
			call.Error, call.Outcome = &failure, probe.Swallowed
			if i == len(copied)-1 && ending != nil && ending.Message == failure.Message {
				call.Outcome = probe.Failed
			}
		case (c.Wrote || command.IsPublish(c.Name)) && t.stays(call):
			call.Outcome = probe.Stayed
		}
		calls[i] = call
	}
	return calls
}

// luaPrefix matches a position. Redis 6.2 names the copy's pcall as "=[C]".
var luaPrefix = regexp.MustCompile(`^((@?user_(script|function)|=\[C\]): ?-?\d+: )+`)

// guess does without a copy: it places a call where only one site can have
// made it, and takes the failing line from the error.
func (t tracer) guess(real []probe.Call, sites []lua.Site, ending *probe.Error) []probe.Call {
	lines := map[string][]int{}
	for _, site := range sites {
		lines[site.Command] = append(lines[site.Command], site.Line)
	}
	for i := range real {
		call := &real[i]
		if candidates := lines[command.Name(call.Args)]; len(candidates) == 1 && len(lines[""]) == 0 {
			call.Line = candidates[0]
		}
		if t.stays(*call) {
			call.Outcome = probe.Stayed
		}
	}
	sites = slices.DeleteFunc(slices.Clone(sites), func(site lua.Site) bool { return ending == nil || site.Line != ending.Line })
	madeTheLast := func(site lua.Site) bool { return len(real) > 0 && command.Name(real[len(real)-1].Args) == site.Command }
	switch {
	case slices.ContainsFunc(sites, madeTheLast):
	case len(sites) == 1:
		real = append(real, probe.Call{Args: sites[0].Literals})
	default:
		return real
	}
	last := &real[len(real)-1]
	last.Line, last.Outcome, last.Error = ending.Line, probe.Failed, ending
	return real
}
