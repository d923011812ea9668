package examples

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

const compareAndDelete = `if redis.call('GET', KEYS[1]) == ARGV[1] then
  return redis.call('DEL', KEYS[1])
end
return 0`

var (
	myLock    = probe.State{"lock": probe.String("mine").WithTTL(time.Minute)}
	theirLock = probe.State{"lock": probe.String("theirs")}
	takeover  = fault.Write("SET", "lock", "theirs") // the lock expired, and a rival took it
)

func TestLockRelease(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(myLock)
	release := fixture.Script(compareAndDelete, []string{"lock"}, "mine")

	verdict.Require(t, fx.Run(release), verdict.Contract{Result: 1, After: probe.State{"lock": probe.Absent()}})

	fx.Reset()
	verdict.Require(t, fx.Run(release, takeover), verdict.Contract{Result: 0, After: theirLock})
}

func TestLockReleaseInTwoRequestsDeletesARivalsLock(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(myLock)
	release := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if owner, err := rdb.Get(ctx, "lock").Result(); owner != "mine" {
			return 0, err
		}
		return rdb.Del(ctx, "lock").Result()
	}

	v := verdict.Expect(t, fx.Run(release, takeover.On("DEL")), verdict.Contract{After: theirLock}, verdict.Repair)

	assert.Contains(t, v.Reason, "DEL lock rests on a stale read")
}
