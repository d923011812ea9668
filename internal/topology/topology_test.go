package topology_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/internal/topology"
)

func TestAnEventIsRealAndEndsWithHeal(t *testing.T) {
	for code, f := range map[string]inject.Fault{
		"OOM":    {Kind: inject.OutOfMemory},
		"NOPERM": {Kind: inject.DenyKey, Args: []string{"a key"}},
	} {
		n, client := testkit.Node(t)
		servers := topology.Topology{Primary: n}
		_, _, err := servers.Apply(f, "default")
		require.NoError(t, err)
		assert.ErrorContains(t, client.Run([]string{"SET", "a key", "1"}), code)
		require.NoError(t, servers.Heal())
		assert.NoError(t, client.Run([]string{"SET", "a key", "1"}))
	}
}

func TestADenialTakesOnlyItsKeyAndIsKnownToHaveDenied(t *testing.T) {
	n, client := testkit.Node(t)
	servers, denial := topology.Topology{Primary: n}, inject.Fault{Kind: inject.DenyKey, Args: []string{"ab"}}
	_, _, err := servers.Apply(denial, "default")
	require.NoError(t, err)
	require.NoError(t, client.Run([]string{"EXISTS", "a", "abc", "b", "ac"}))
	assert.False(t, servers.Denied(denial))
	assert.Error(t, client.Run([]string{"EXISTS", "ab"}))
	assert.True(t, servers.Denied(denial))
}
