//go:build versions

package examples

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict/explore"
)

// A second MULTI is an error on both. Redis still commits the block; Valkey 9.1 aborts it.
func TestNestedMultiDiffersBetweenRedisAndValkey(t *testing.T) {
	servers := []fixture.Option{fixture.Image("redis:7.4.7"), fixture.Image("valkey/valkey:9.1.0")}

	differences := explore.Versions(t, servers, func(_ *testing.T, fx *fixture.Fixture) {
		fx.Run(fixture.Pipeline(fixture.Cmd{"MULTI"}, fixture.Cmd{"INCR", "n"}, fixture.Cmd{"MULTI"}, fixture.Cmd{"EXEC"}))
	})

	assert.Contains(t, differences, explore.Difference{Run: 1, Aspect: "transactions", Seen: map[string]string{
		"redis:7.4.7": "committed", "valkey_valkey:9.1.0": "refused at queue time",
	}})
	assert.Contains(t, differences, explore.Difference{Run: 1, Aspect: "key n", Seen: map[string]string{
		"redis:7.4.7": `string "1"`, "valkey_valkey:9.1.0": "unchanged",
	}})
}
