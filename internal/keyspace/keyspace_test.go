package keyspace_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/testkit"
)

func TestAValueReadsBackAsItWasWritten(t *testing.T) {
	_, conn := testkit.Node(t)
	want := map[string]keyspace.Value{
		"list": keyspace.Collection(keyspace.List, []string{"b", "a", "b"}),
		"set":  keyspace.Collection(keyspace.Set, []string{"b", "\x00"}),
		"hash": keyspace.Collection(keyspace.Hash, []string{"g", "2", "f", ""}),
		"zset": keyspace.Collection(keyspace.ZSet, []string{"a", keyspace.FormatScore(0.1)}),
	}
	for key, value := range want {
		value.Write(key, func(args ...string) { require.NoError(t, conn.Run(args)) })
	}

	keys, values, err := keyspace.Instant(conn, 0, keyspace.Scope{})

	require.NoError(t, err)
	require.Len(t, keys, len(want))
	for i, key := range keys {
		assert.True(t, want[key].Equal(values[i]), "%s is %v", key, values[i])
	}
}

func TestANameTellsItsDatabase(t *testing.T) {
	for _, key := range []string{"", "plain", keyspace.Qualify(3, "looks qualified")} {
		for db := range 3 {
			gotDB, gotKey := keyspace.Locate(keyspace.Name(db, 1, key), 1)
			assert.Equal(t, db, gotDB)
			assert.Equal(t, key, gotKey)
		}
	}
}
