// Package harness joins the parts of one run: the runner gives a log, which
// becomes evidence, which a trace explains on demand. The public packages all run through it.
package harness

import (
	"testing"

	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/trace"
	"github.com/redisatom/redisatom/probe"
)

// Harness is one test's server.
type Harness struct {
	*runner.Runner
	Test testing.TB
	// Observe, if set, is given each run.
	Observe func(Run)
}

// Run is one run as the log has it, and as its evidence does.
type Run struct {
	Log      *runlog.Log
	Evidence *probe.Evidence
	Results  []evidence.Result
}

// Play runs a scenario. The error only says why a schedule could not be followed to its end.
func (h *Harness) Play(scenario runner.Scenario) (run Run, err error) {
	run.Log, err = h.Run(scenario)
	run.Evidence, run.Results = evidence.Build(run.Log, func(ev *probe.Evidence, last int) map[int]runlog.Copy {
		spare, err := h.Spare()
		if err != nil {
			return nil // without copies, the trace has what MONITOR showed
		}
		copies, _ := trace.Replay(spare, run.Log, ev, last) // likewise
		return copies
	})
	if h.Observe != nil {
		h.Observe(run)
	}
	return run, err
}

// Holder is embedded, under an unexported name, in the public type for a Harness.
type Holder struct{ harness *Harness }

func (h Holder) held() *Harness { return h.harness }

// Hold wraps a Harness.
func Hold(h *Harness) Holder { return Holder{h} }

// Of is the Harness in a public one.
func Of(public interface{ held() *Harness }) *Harness { return public.held() }
