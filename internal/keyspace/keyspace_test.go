package keyspace_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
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

func TestAPatternMatchesWhatKEYSDoes(t *testing.T) {
	_, conn := testkit.Node(t)
	keys := []string{"a", "b", "ab", "aab", "a/b", "a*", "a-", "]", "^", `\`, "abab"}
	for _, key := range keys {
		require.NoError(t, conn.Run([]string{"SET", key, "1"}))
	}
	testkit.Property(t, func(t *rapid.T) {
		pattern := rapid.StringOfN(rapid.RuneFrom([]rune(`ab*?[]^-\`)), 1, 6, -1).Draw(t, "pattern")
		matching := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !keyspace.MatchesAny([]string{pattern}, key, "") })
		assert.ElementsMatch(t, conn.Do("KEYS", pattern).Strings(), matching)
	})
}

func TestAScoreAndAStreamsLengthReadAsTheyWereWritten(t *testing.T) {
	assert.Equal(t, `zset {"a": 1799073931000, "b": 1e+30}`, probe.ZSet(map[string]float64{"a": 1799073931000, "b": 1e30}).String())
	stream := probe.Stream(probe.Entry{ID: "1-0", Fields: []string{"f", strings.Repeat("x", 60)}})
	grouped := stream.WithGroups(probe.Group{Name: "g", LastID: "1-0"})
	assert.Contains(t, probe.Change{Before: stream, After: grouped}.String(), "stream of 1 -> 1; added group g")
}
