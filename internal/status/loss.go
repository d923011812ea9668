package status

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/probe"
)

// Loss is what a failover took from a run.
type Loss struct {
	Step int      // it came before this one
	Keys []string // that it changed
	// Later holds the keys that were written after it.
	Later []string
	// Waited holds those of Keys whose last write was lost, and had a WAIT after it.
	Waited []string
}

// LossOf describes a run's first failover that lost a write, or is nil.
func LossOf(ev *probe.Evidence) *Loss {
	at := slices.IndexFunc(ev.Interventions, func(i probe.Intervention) bool { return i.Failover })
	if at < 0 {
		return nil
	}
	loss := &Loss{Step: ev.Interventions[at].Step}
	lastWrite, lastWait := map[string]int{}, -1
	for i, step := range ev.Steps {
		if strings.HasPrefix(step.Name(), "WAIT") && step.Outcome != "" {
			lastWait = i
		} else if slices.ContainsFunc(step.Calls, func(c probe.Call) bool { return Made(c) && strings.HasPrefix(command.Name(c.Args), "WAIT") }) {
			lastWait = i + 1 // it does not wait there, not even for the script's own writes
		}
		for _, key := range writtenBy(step) {
			if lastWrite[key] = i; i >= loss.Step {
				loss.Later = append(loss.Later, key)
			}
		}
	}
	for _, c := range ev.Interventions[at].Changes {
		if loss.Keys = append(loss.Keys, c.Key); lastWrite[c.Key] < min(loss.Step, lastWait) {
			loss.Waited = append(loss.Waited, c.Key)
		}
	}
	return loss
}

func writtenBy(step probe.Step) (keys []string) {
	if step.Script == "" && step.Write && Ran(step) && !Idle(step) && len(step.Errors) == 0 {
		return step.Keys
	}
	for _, call := range step.Calls {
		if call.Write && Made(call) {
			keys = append(keys, call.Keys...)
		}
	}
	return keys
}

// MayTimeOut reports whether a step is a WAIT that waits, and not for ever.
func MayTimeOut(step probe.Step) bool {
	return strings.HasPrefix(step.Name(), "WAIT") && !step.Queued && step.Args[len(step.Args)-1] != "0"
}
