package examples

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

const signupLibrary = `#!lua name=accounts
redis.register_function('signup', function(keys, args)
  local id = redis.call('INCR', keys[1])
  redis.call('HSET', keys[2], args[1], id)
  return id
end)`

func TestFunction(t *testing.T) {
	fx := fixture.New(t)
	signup := fixture.Function(signupLibrary, "signup", []string{"last-id", "users"}, "first@example.com")

	ev := fx.Run(signup)

	if strings.HasPrefix(ev.Server.Version, "6.") { // functions came with Redis 7
		verdict.Require(t, ev, verdict.Contract{Error: "unknown command"})
		return
	}
	verdict.Require(t, ev, verdict.Contract{Result: 1})

	fx.Seed(probe.State{"users": probe.String("not-a-hash")})
	v := verdict.Expect(t, fx.Run(signup), verdict.Contract{}, verdict.Hold)
	assert.Equal(t, "function signup stopped at line 4, and 1 write stayed", v.Reason)
}
