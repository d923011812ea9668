package harness_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/probe"
)

func TestARunIsObservedAndTracedOnDemand(t *testing.T) {
	h := harness.Of(fixture.New(t))
	var observed []*probe.Evidence
	h.Observe = func(run harness.Run) { observed = append(observed, run.Evidence) }

	run, err := h.Play(runner.Scenario{Ops: []runner.Op{fixture.Script("\nreturn redis.call('INCR', 'n')", nil)}})

	require.NoError(t, err)
	require.Equal(t, []*probe.Evidence{run.Evidence}, observed)
	step := &run.Evidence.Steps[len(run.Evidence.Steps)-1]
	assert.Zero(t, step.Calls[0].Line)
	run.Evidence.Explain()
	assert.Equal(t, 2, step.Calls[0].Line)
}
