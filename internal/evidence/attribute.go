package evidence

import (
	"slices"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/secret"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// claims holds, by their bytes, the steps that a line of MONITOR may belong to.
type claims map[string][]int

func identity(args []string) string {
	if command.Name(args) == "MIGRATE" { // MONITOR hides its password
		return "MIGRATE"
	}
	return string(resp.Array(args...))
}

// take removes the first step with these bytes from the first of all that has one.
func take(id string, all ...claims) (step int, found bool) {
	for _, c := range all {
		if queue := c[id]; len(queue) > 0 {
			c[id] = queue[1:]
			return queue[0], true
		}
	}
	return -1, false
}

// attribute gives each script the commands that MONITOR showed under it, and
// finds the writes that no request through the proxy explains.
func (b *builder) attribute() {
	if b.log.Server.Shared {
		b.listSentMessages()
		return
	}
	ev, table := b.ev, b.log.Table
	ran, refused := claims{}, claims{} // a refused request may have no line
	for i, step := range ev.Steps {
		switch {
		case !step.Write && step.Script == "":
		case status.Ran(step) || step.Delivery == probe.Unanswered:
			ran[identity(step.Args)] = append(ran[identity(step.Args)], i)
		case step.Outcome != "":
			refused[identity(step.Args)] = append(refused[identity(step.Args)], i)
		}
	}
	for _, args := range b.log.Waiting {
		refused[identity(args)] = append(refused[identity(args)], -1)
	}
	owner, ours := -1, true
	for i, c := range b.log.Commands {
		switch hasCalls := i+1 < len(b.log.Commands) && b.log.Commands[i+1].ByScript; {
		case c.ByModule, !c.ByScript && !table.MayWrite(c.Name, c.Args) && !command.IsScript(c.Name):
			continue
		case c.ByScript:
		case hasCalls:
			owner, ours = take(identity(c.Args), ran, refused)
		default:
			owner, ours = take(identity(c.Args), refused, ran)
		}
		write := table.Spec(c.Name, c.Args).Write || command.IsPublish(c.Name)
		if !ours && write {
			safe, _ := secret.Redact(c.Name, c.Args)
			b.doubt("another client, past the proxy, sent %s", text.Command(safe))
		} else {
			b.notePublished(c.Name, c.Args)
		}
		if c.ByScript && owner >= 0 {
			call := probe.Call{Args: c.Args, Keys: b.log.Keys(c.DB, c.Name, c.Args), Write: write, Outcome: probe.Ran}
			ev.Steps[owner].Calls = append(ev.Steps[owner].Calls, call)
		}
	}
}

func (b *builder) notePublished(name string, args []string) {
	if command.IsPublish(name) && len(args) == 3 {
		b.ev.Published = append(b.ev.Published, probe.Message{Channel: args[1], Payload: args[2]})
	}
}

// listSentMessages does without MONITOR. A queued message goes out at its EXEC.
func (b *builder) listSentMessages() {
	for i, req := range b.log.Requests {
		ran := slices.Clone(req.Block)
		if !req.Queued {
			ran = append(ran, i)
		}
		for _, at := range ran {
			if step := b.ev.Steps[at]; step.Outcome != "" && len(step.Errors) == 0 {
				b.notePublished(step.Name(), step.Args)
			}
		}
	}
}
