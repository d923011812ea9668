package oracle

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/probe"
)

func (t trial) writesWhenHealthy() bool {
	return slices.ContainsFunc(t.Healthy.written, func(name string) bool { return !t.isBestEffort(name) })
}

// readerRefused reports whether an operation that sends no write when healthy said that it could not read.
// An answer of its own counts if it gives up with that when its first request fails, unless it may stand for a write.
func (t trial) readerRefused() bool {
	if t.result.Failed() || refusing(t.result) {
		return true
	}
	if t.result.Answer == evidence.Done || refusing(t.Healthy.Sample().Results[0]) || slices.ContainsFunc(t.Evidence.Steps, t.canWrite) {
		return false
	}
	down := t.Down()
	return down != nil && down.SameResult(t.Outcome, 0) && stopsAtOnce(down.Samples[0].Evidence)
}

// stopsAtOnce reports whether a run in which nothing gets through tries no more than its first request or pipeline.
func stopsAtOnce(ev *probe.Evidence) bool {
	tried := map[string]bool{}
	for _, step := range ev.Steps {
		id := strings.Join(append([]string{step.Name()}, step.Keys...), "\x00")
		if step.Handshake || command.Has(step.Name(), command.CleansUp) {
			continue
		} else if len(tried) > 0 && !tried[id] && !step.Pipelined {
			return false
		}
		tried[id] = true
	}
	return true
}

// canWrite reports whether a request can make a write that the healthy run stops short of.
func (t trial) canWrite(step probe.Step) bool {
	if len(step.Keys) > 0 && !slices.ContainsFunc(step.Keys, func(key string) bool { return !t.isBestEffort(key) }) {
		return false
	}
	script, _ := t.Evidence.Script(step)
	if !step.Write || script.Source == "" {
		return step.Write
	}
	unmade := 0
	for _, site := range lua.Sites(script.Source) {
		if site.Command == "" || t.Table.MayWrite(site.Command, site.Literals) {
			unmade++
		}
	}
	healthy := t.Healthy.Sample()
	for _, u := range healthy.Uses {
		if u.Write && healthy.Evidence.Steps[u.Sent].Script == step.Script && !command.IsScript(u.Name) {
			unmade--
		}
	}
	return unmade > 0
}

// claimsSuccess reports whether the result is declared a success, or is the healthy one but for data that never arrived.
func (t trial) claimsSuccess() bool {
	return t.result.Answer == evidence.Done || !refusing(t.result) && t.SaysTheSame(t.Healthy.Sample(), 0)
}
