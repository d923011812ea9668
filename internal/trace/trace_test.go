package trace_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/trace"
	"github.com/redisatom/redisatom/probe"
)

const source = "if redis.call('EXISTS', KEYS[1]) == 0 then\nreturn redis.call('SET', KEYS[1], 'x') end\nreturn redis.call('INCR', KEYS[1])"

func TestAReplayGivesEachCallItsLineAndFailure(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"k": probe.List("x")})
	h := harness.Of(fx)
	run, err := h.Play(runner.Scenario{Ops: []runner.Op{fixture.Script(source, []string{"k"})}})
	require.NoError(t, err)
	spare, err := h.Spare()
	require.NoError(t, err)
	last := len(run.Evidence.Steps) - 1

	copies, err := trace.Replay(spare, run.Log, run.Evidence, last)
	require.NoError(t, err)
	calls := copies[last].Calls
	require.Len(t, calls, 2)
	assert.Equal(t, []int{1, 3}, []int{calls[0].Line, calls[1].Line})
	assert.Contains(t, calls[1].Failure, "WRONGTYPE")
}

func TestCoverageNamesTheCallsThatNoRunReached(t *testing.T) {
	fx, op := fixture.New(t), fixture.Script(source, []string{"k"})
	var coverage trace.Coverage
	same := func(key string) string { return key }
	coverage.Cover(fx.Run(op), same)
	require.Len(t, coverage.Unreached(), 1)
	assert.Contains(t, coverage.Unreached()[0], "no run reached: line 3 INCR")
	coverage.Cover(fx.Run(op), same)
	assert.Empty(t, coverage.Unreached())
}
