package libraries

import (
	"context"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/verdict"
)

func TestRedisRateRefillsByTheFixturesClock(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server, fixture.Clock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
		allow := func() *redis_rate.Result {
			result, err := redis_rate.NewLimiter(fx.Client()).Allow(t.Context(), "user:1", redis_rate.PerHour(2))
			require.NoError(t, err)
			return result
		}
		assert.Equal(t, 2, allow().Allowed+allow().Allowed)
		assert.Equal(t, 30*time.Minute, allow().RetryAfter)
		fx.Advance(30*time.Minute - time.Second)
		assert.Equal(t, time.Second, allow().RetryAfter)
		fx.Advance(time.Second)
		assert.Equal(t, 1, allow().Allowed)
	})
}

func TestRueidisGoesOnThroughTheSentinelAfterAFailover(t *testing.T) {
	fx := fixture.New(t, fixture.Sentinel("shop"))
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{fx.SentinelAddr()}, Sentinel: rueidis.SentinelOption{MasterSet: "shop"}})
	require.NoError(t, err)
	defer client.Close()
	ev := fx.Run(func(ctx context.Context, _ *redis.Client) (any, error) {
		if err := client.Do(ctx, client.B().Set().Key("token").Value("t").Build()).Error(); err != nil {
			return nil, err
		}
		return client.Do(ctx, client.B().Exists().Key("token").Build()).AsInt64()
	}, fault.Failover().On("EXISTS"))
	assert.Contains(t, verdict.Expect(t, ev, verdict.Contract{Result: 0}, verdict.Accept).Reason, "a failover lost its last changes, to token")
}
