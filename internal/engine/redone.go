package engine

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/probe"
)

// addition is a write that counts each time it runs: its key, and which way it moves it.
type addition struct{ key, way string }

func additionsOf(step probe.Step) (all []addition) {
	add := func(args, keys []string) {
		name, way := command.Name(args), ""
		negative := slices.ContainsFunc(args[min(2, len(args)):], func(arg string) bool { return strings.HasPrefix(arg, "-") })
		switch {
		case strings.Contains(name, "PUSH") && len(keys) == 1, name == "APPEND", name == "XADD":
			way = "longer"
		case strings.Contains(name, "INCR") || strings.HasPrefix(name, "DECR"):
			if way = "up"; strings.HasPrefix(name, "DECR") != negative {
				way = "down"
			}
		}
		if way != "" && len(keys) > 0 {
			all = append(all, addition{keys[0], way})
		}
	}
	if step.Outcome != "" && (len(step.Errors) == 0 || step.Script != "") {
		add(step.Args, step.Keys)
		for _, call := range step.Calls {
			add(call.Args, call.Keys)
		}
	}
	return all
}

// markRedone finds an application's own retry that is no resend: after a lost
// reply it adds to the same key again, by another command or beside new key
// names, without having looked whether the first had run.
func (r *run) markRedone() {
	steps := r.ev.Steps
	unsure := map[addition]int{} // the step whose reply was lost
	for i, st := range r.steps {
		step := &steps[i]
		if !step.Write && !step.Queued && step.Delivery == probe.Answered && step.Name() != "WATCH" && len(step.Keys) > 0 {
			clear(unsure) // it looked
		}
		for _, a := range additionsOf(*step) {
			if first, lost := unsure[a]; lost && !step.Resend && step.Conn != steps[first].Conn && step.Op == steps[first].Op {
				step.Resend, step.First, step.Repeated = true, first, true
				steps[first].Runs, step.Runs = 2, 2
				delete(unsure, a)
			}
		}
		if step.Delivery != probe.ReplyLost || step.Queued || st.resent {
			continue
		}
		for _, member := range append(slices.Clone(st.block), st) {
			for _, a := range additionsOf(steps[member.req.Index-1]) {
				unsure[a] = member.req.Index - 1
			}
		}
	}
}
