package node_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/node"
	"github.com/redisatom/redisatom/internal/testkit"
)

func setUp(t *testing.T) *node.Node {
	n, _ := testkit.Node(t)
	require.NoError(t, n.Adopt([]string{"SCRIPT", "LOAD", "return 7"}, []string{"CONFIG", "SET", "maxmemory-policy", "allkeys-lru"}))
	return n
}

func assertSetUp(t *testing.T, n *node.Node) {
	assert.Equal(t, int64(7), n.Keys.Conn().Do("EVALSHA", command.SHA("return 7"), "0").Int())
	assert.Equal(t, "allkeys-lru", n.Current().Server.MaxMemoryPolicy)
}

func TestARevivedServerIsSetUpAlike(t *testing.T) {
	n, cause := setUp(t), errors.New("stuck")
	assert.Equal(t, cause, n.Break(cause))
	assert.Equal(t, cause, n.Err())
	require.NoError(t, n.Revive())
	require.NoError(t, n.Err())
	assertSetUp(t, n)
}

func TestAForkIsSetUpAlike(t *testing.T) {
	fork, finish, err := setUp(t).Fork()
	require.NoError(t, err)
	require.NoError(t, finish())
	assertSetUp(t, fork)
	assert.NoError(t, fork.Release(false, nil))
}
