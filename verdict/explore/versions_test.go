//go:build versions

package explore_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict/explore"
)

func TestVersionsIgnoresWordingTokensAndTimes(t *testing.T) {
	servers := []fixture.Option{fixture.Image("redis:7.4.7"), fixture.Image("valkey/valkey:9.1.0")}
	differences := explore.Versions(t, servers, func(_ *testing.T, fx *fixture.Fixture) {
		fx.Run(fixture.Script(`redis.call('SET', KEYS[1], ARGV[1], 'EX', 60) redis.call('NOPE')`, []string{"job:" + rand.Text()}, time.Now().UnixNano()))
		fx.Run(fixture.Multi(fixture.Cmd{"XADD", "s", "*", "f", "v"}, fixture.Cmd{"EVALSHA", "0000000000000000000000000000000000000000", 0}))
	})
	assert.Empty(t, differences)
}
