package libraries

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redis/redis_rate/v10"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

// only returns the one finding of an exploration, whose ID must begin with id.
// A team's own test would call explore.Faults, which fails on it.
func only(t *testing.T, id string, fx *fixture.Fixture, op fixture.Op, opts ...explore.Option) explore.Finding {
	t.Helper()
	report, err := explore.FindFaults(fx, op, opts...)
	require.NoError(t, err)
	require.Len(t, report.Findings, 1, "%v", report)
	require.True(t, strings.HasPrefix(report.Findings[0].ID, id+"/"), "%v", report)
	return report.Findings[0]
}

func TestRedisRateChargesTwiceAfterALostReply(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		found := only(t, "applied-twice/EVAL-rate:user:1", fixture.New(t, server), func(ctx context.Context, rdb *redis.Client) (any, error) {
			return redis_rate.NewLimiter(rdb).Allow(ctx, "user:1", redis_rate.PerSecond(10))
		})
		assert.Equal(t, verdict.Repeated, found.Verdict.Effect)
	})
}

func TestRedisRateDeniesTheFirstRequestOfAQuotaOfOne(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		found := only(t, "misled/EVAL-rate:user:1", fixture.New(t, server), func(ctx context.Context, rdb *redis.Client) (any, error) {
			return redis_rate.NewLimiter(rdb).Allow(ctx, "user:1", redis_rate.PerMinute(1))
		})
		assert.Contains(t, found.Verdict.Reason, "Allowed: 0")
	})
}

func mutex(rdb *redis.Client) *redsync.Mutex {
	return redsync.New(goredis.NewPool(rdb)).NewMutex("lock")
}

func TestRedsyncTryLockSaysTakenAfterALostReply(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		found := only(t, "misled/SET-lock", fixture.New(t, server), func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, mutex(rdb).TryLockContext(ctx)
		})
		assert.ErrorContains(t, found.Evidence.Err, "lock already taken")
	})
}

func TestRedsyncUnlockReportsFailureAfterALostReply(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		var held *redsync.Mutex
		found := only(t, "misled/EVAL-lock", fixture.New(t, server),
			func(ctx context.Context, _ *redis.Client) (any, error) { return held.UnlockContext(ctx) },
			explore.Setup(func(ctx context.Context, rdb *redis.Client) (any, error) {
				held = mutex(rdb)
				return nil, held.LockContext(ctx)
			}))
		assert.Equal(t, verdict.Complete, found.Verdict.Effect)
	})
}

func TestRedsyncUnlockIsSafeWhenARivalTakesTheExpiredLock(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		lockAndUnlock := func(ctx context.Context, rdb *redis.Client) (any, error) {
			m := mutex(rdb)
			if err := m.TryLockContext(ctx); err != nil {
				return nil, err
			}
			return m.UnlockContext(ctx)
		}
		rival := func(ctx context.Context, rdb *redis.Client) (any, error) { return nil, mutex(rdb).TryLockContext(ctx) }
		explore.Races(t, fixture.New(t, server), []fixture.Op{lockAndUnlock, rival}, explore.Include(explore.Expiry))
		explore.Races(t, fixture.New(t, server), []fixture.Op{lockAndUnlock, lockAndUnlock}, explore.Include(explore.Expiry))
	})
}

func TestRedislockObtainSurvivesEveryDefaultFault(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		explore.Faults(t, fixture.New(t, server), func(ctx context.Context, rdb *redis.Client) (any, error) {
			return redislock.Obtain(ctx, rdb, "lock", time.Minute, nil)
		})
	})
}

func TestRedislockReleaseSaysNotHeldAfterALostReply(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		var held *redislock.Lock
		found := only(t, "misled/EVAL-lock", fixture.New(t, server),
			func(ctx context.Context, _ *redis.Client) (any, error) { return nil, held.Release(ctx) },
			explore.Setup(func(ctx context.Context, rdb *redis.Client) (_ any, err error) {
				held, err = redislock.Obtain(ctx, rdb, "lock", time.Minute, nil)
				return nil, err
			}))
		assert.ErrorIs(t, found.Evidence.Err, redislock.ErrLockNotHeld)
	})
}

func TestRedislockObtainMultiLeavesNoTTLWhenPEXPIREIsDenied(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		found := only(t, "no-ttl/a", fixture.New(t, server), func(ctx context.Context, rdb *redis.Client) (any, error) {
			return redislock.ObtainMulti(ctx, rdb, []string{"a", "b"}, time.Minute, nil)
		}, explore.Include(explore.Denials))
		assert.Equal(t, "denied/PEXPIRE", found.Name)
		assert.Contains(t, found.Verdict.Reason, "a, b should expire, and has no TTL")
	})
}
