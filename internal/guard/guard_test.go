package guard_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/guard"
	"github.com/redisatom/redisatom/internal/mutate"
	"github.com/redisatom/redisatom/probe"
)

func TestAGuardSpeaksInTheScriptsOwnTerms(t *testing.T) {
	const body = "redis.call('HINCRBY', KEYS[1], \"n\", ARGV[2])\r\nredis.call('SADD', 'all:' .. ARGV[1], 1)"
	request := probe.Step{Args: []string{"EVAL", body, "1", "stats", "u1", "5"}, Keys: []string{"stats"}}
	g, fits := guard.New(probe.Script{Source: "#!lua\r\n" + body})
	require.True(t, fits)
	assert.Empty(t, g.Lines())

	g.Require(request, "stats", mutate.Need{Type: "hash", Field: "n", Form: mutate.Integer})
	g.Require(request, "stats", mutate.Need{Type: "hash", Field: "n", Form: mutate.Number})
	g.Require(request, "all:u1", mutate.Need{Type: "set"})
	g.Require(request, "", mutate.Need{Arg: 2, Form: mutate.Present})

	for _, check := range []string{"#ARGV < 2", "wrong_type(KEYS[1], 'hash')", "not_integer(redis.call('HGET', KEYS[1], 'n'))"} {
		assert.Contains(t, g.Lines(), "if "+check+" then")
	}
	assert.Equal(t, []string{"key all:u1, which the script computes or is not given"}, g.NotCovered())
	assert.Equal(t, "#!lua\r\n"+strings.ReplaceAll(g.Lines(), "\n", "\r\n")+"\r\n"+body, g.Source())
}
