package outcome

import (
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// Use is one command that ran, sent by an operation or by one of its scripts.
// A script whose calls are not known stands for them.
type Use struct {
	Op       int
	Step     int // in the evidence; for a queued command, that of its EXEC
	Sent     int // the step that sent it
	Name     string
	Args     []string
	Keys     []string
	Write    bool // it is a command that writes or publishes
	ByScript bool
	Failed   bool
	Reply    resp.Reply // empty inside a script
}

// Wrote reports whether it is a write that, as far as its reply tells, had its effect.
func (u Use) Wrote() bool { return u.Write && !u.Failed && !command.Idle(u.Name, u.Args, u.Reply) }

// usesOf lists the commands in the order in which they ran.
func usesOf(ev *probe.Evidence) (uses []Use) {
	add := func(sent, ran int) {
		step := ev.Steps[sent]
		if step.Handshake || !status.Ran(step) || step.Name() == "EXEC" {
			return
		}
		from := len(uses)
		for _, call := range step.Calls {
			if status.Made(call) && len(call.Args) > 0 {
				uses = append(uses, Use{
					Op: step.Op, Step: ran, Sent: sent, Name: command.Name(call.Args), Args: call.Args, Keys: call.Keys,
					Write: call.Write, ByScript: true, Failed: call.Error != nil,
				})
			}
		}
		if reply := resp.Reply(step.Outcome); len(uses) == from {
			uses = append(uses, Use{
				Op: step.Op, Step: ran, Sent: sent, Name: step.Name(), Args: step.Args, Keys: step.Keys, Reply: reply,
				Write: step.Write && (step.Script == "" || ev.Server.Shared), ByScript: step.Script != "", Failed: reply.IsError(),
			})
		}
	}
	queued := map[int][]int{} // by connection
	for i, step := range ev.Steps {
		switch {
		case step.Queued:
			queued[step.Conn] = append(queued[step.Conn], i)
		case command.EndsMulti(step.Name()):
			for _, sent := range queued[step.Conn] {
				add(sent, i)
			}
			delete(queued, step.Conn)
		default:
			add(i, i)
		}
	}
	return uses
}
