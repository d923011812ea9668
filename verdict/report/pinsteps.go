package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// steps lists what the caller asked, and what each request got. A script goes
// by its number, so that an edit to it is not also a change of arguments.
func (p *pinner) steps() (requests, replies []string) {
	ev := p.ev
	numbers, lastWarm := map[string]int{}, map[string]int{}
	for i, script := range ev.Scripts {
		numbers[script.ID()] = i + 1
	}
	for i, step := range ev.Steps {
		if !status.Uncached(step) || step.Queued {
			lastWarm[step.Script] = i
		}
	}
	asked := map[int]bool{}
	for i, step := range ev.Steps {
		if step.Handshake || status.Uncached(step) && !step.Queued && lastWarm[step.Script] > i || warmsCache(step) && len(step.Errors) == 0 {
			continue
		}
		name, args := step.Name(), step.Args[1:]
		switch {
		case step.Script != "" && strings.HasPrefix(name, "EVAL"):
			name, args = fmt.Sprintf("%s <script %d>", strings.Replace(name, "SHA", "", 1), numbers[step.Script]), args[1:]
		case warmsCache(step):
			args = args[:1]
		default:
			name = p.word(name)
		}
		if ev.Race != nil {
			name = fmt.Sprintf("operation %d: %s", step.Op+1, name)
		}
		first := i
		if step.Resend {
			first = step.First
		}
		if !asked[first] {
			requests, asked[first] = append(requests, strings.Join(append([]string{name}, each(args, p.word)...), " ")), true
		}
		replies = append(replies, name+": "+p.outcome(step))
	}
	return fold(requests), fold(replies)
}

func warmsCache(step probe.Step) bool {
	name, sub := step.Name(), command.Upper(step.Args, 1)
	return (name == "SCRIPT" || name == "FUNCTION") && (sub == "LOAD" || sub == "EXISTS")
}

func (p *pinner) outcome(step probe.Step) (out string) {
	switch reply := resp.Reply(step.Outcome); {
	case reply == "" && len(step.Errors) > 0:
		out = p.failure(step.Errors[0])
	case reply == "":
		out = "not run"
	case step.Name() == "EXEC" && reply.IsAggregate(): // each command has its own line
		out = "ran"
	default:
		out = p.reply(step.Name(), reply)
	}
	if step.Delivery != probe.Answered {
		out += " (" + string(step.Delivery) + ")"
	}
	return out
}

var (
	// clocks answer with the time, or with what is left of a TTL.
	clocks = []string{"TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME", "HTTL", "HPTTL", "HEXPIRETIME", "HPEXPIRETIME", "TIME", "LASTSAVE", "INFO"}
	// unordered answer in the order of a hash table, by items of this size.
	unordered = map[string]int{"SMEMBERS": 1, "SUNION": 1, "SINTER": 1, "SDIFF": 1, "KEYS": 1, "HKEYS": 1, "HVALS": 1, "HGETALL": 2}
)

func (p *pinner) reply(name string, reply resp.Reply) string {
	switch {
	case reply.IsError():
		return p.failure(probe.ParseError(reply.Text()))
	case p.masks.result && len(reply.Errors()) == 0:
		return masked
	case reply.IsNil():
		return "nil"
	case reply.IsAggregate():
		items := each(reply.Items(), func(item resp.Reply) string { return p.reply(name, item) })
		size := unordered[name]
		if reply.Kind() == '%' {
			size = 2
		}
		if size > 0 {
			items = sortedBy(size, items)
		}
		return "[" + strings.Join(items, ", ") + "]"
	case slices.Contains(clocks, name) && reply.Int() >= 0: // a negative one says that there is no TTL
		return "<time>"
	case reply.Kind() == ':' || reply.Kind() == '+':
		return p.word(reply.Text())
	}
	return p.quote(reply.Text())
}

// sortedBy joins each size items, such as a field and its value, and sorts them.
func sortedBy(size int, items []string) []string {
	joined := each(slices.Collect(slices.Chunk(items, size)), func(chunk []string) string { return strings.Join(chunk, ": ") })
	slices.Sort(joined)
	return joined
}
