package mirror_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/mirror"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
)

var seed = probe.State{"n": probe.String("1"), "list": probe.List("a"), "lease": probe.String("x").WithTTL(time.Hour)}

func TestAPauseFindsWhatWasRunAndWhatChanged(t *testing.T) {
	n, client := testkit.Node(t)
	_, err := n.Keys.Seed(seed, mirror.FlushAll)
	require.NoError(t, err)
	_, err = n.Keys.Watch()
	require.NoError(t, err)
	require.NoError(t, client.Run([]string{"EVAL", "redis.call('INCR', 'n') redis.call('SADD', 'no', 'x') redis.call('DEL', 'no')", "0"}))

	seen, err := n.Keys.Pause(mirror.Hints{})
	require.NoError(t, err)
	require.Len(t, seen.Written, 1)
	assert.Equal(t, `n: string "1" -> "2"`, seen.Written[0].String())
	commands := n.Keys.Commands()
	require.Len(t, commands, 4)
	assert.Equal(t, []bool{false, true}, []bool{commands[0].ByScript, commands[1].ByScript})
}

func TestRestoreReturnsToTheCheckpointWithAnOverlay(t *testing.T) {
	n, client := testkit.Node(t)
	_, err := n.Keys.Seed(seed, mirror.FlushAll)
	require.NoError(t, err)
	n.Keys.Checkpoint()
	require.NoError(t, client.Run([]string{"DEL", "list"}, []string{"SET", "stray", "1"}))

	require.NoError(t, n.Keys.Restore(probe.State{"n": probe.String("9")}))
	assert.Equal(t, int64(1), client.Do("EXISTS", "list", "stray").Int())
	assert.Equal(t, "9", client.Do("GET", "n").Text())
	require.NoError(t, n.Keys.Restore(nil))
	assert.Equal(t, "1", client.Do("GET", "n").Text())
}
