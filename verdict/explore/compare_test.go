package explore_test

import (
	"context"
	"crypto/rand"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

func TestHidingTokensAndTimesHidesNoRace(t *testing.T) {
	getOrCreate := func(mode string) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			if token, err := rdb.Get(ctx, "session").Result(); err == nil {
				return token, nil
			}
			token := rand.Text()
			if rdb.SetArgs(ctx, "session", token, redis.SetArgs{Mode: mode}).Err() == nil {
				return token, nil
			}
			return rdb.Get(ctx, "session").Result()
		}
	}
	extend := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return nil, rdb.PExpire(ctx, "hold", rdb.PTTL(ctx, "hold").Val()+time.Hour).Err()
	}
	now := time.Now()
	for name, c := range map[string]struct {
		state probe.State
		op    fixture.Op
		want  []string
	}{
		"two callers get two tokens":         {nil, getOrCreate(""), []string{"race/session"}},
		"with NX they get one":               {nil, getOrCreate("NX"), nil},
		"a count that looks like seconds":    {number("counter", strconv.FormatInt(now.Unix(), 10)), getThenSet, []string{"race/counter"}},
		"a count like milliseconds":          {number("counter", strconv.FormatInt(now.UnixMilli(), 10)), getThenSet, []string{"race/counter"}},
		"an extension of a TTL that is lost": {probe.State{"hold": probe.String("me").WithTTL(time.Minute)}, extend, []string{"race/hold"}},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := explore.FindRaces(seeded(t, c.state), twice(c.op))
			require.NoError(t, err)
			assert.Equal(t, c.want, findingIDs(report.Findings))
		})
	}
}

func TestACacheThatWasNotFilledIsNoFindingAndATokenThatWasNotStoredIs(t *testing.T) {
	orCompute := func(compute func() string) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			value, err := rdb.Get(ctx, "cached").Result()
			if err != nil {
				value = compute()
				rdb.Set(ctx, "cached", value, time.Minute)
			}
			return value, nil
		}
	}
	explore.Faults(t, fixture.New(t), orCompute(func() string { return "a page" }))

	report, err := explore.FindFaults(fixture.New(t), orCompute(rand.Text))
	require.NoError(t, err)
	assert.Contains(t, findingIDs(report.Findings), "misled/work-not-done")
}

func TestFaultsFindsATTLThatIsExtendedTwice(t *testing.T) {
	report, err := explore.FindFaults(seeded(t, probe.State{"hold": probe.String("me").WithTTL(time.Minute)}), fixture.Script(
		`local left = redis.call('PTTL', KEYS[1]) if left < 0 then return 0 end return redis.call('PEXPIRE', KEYS[1], left + 60000)`, []string{"hold"}))
	require.NoError(t, err)
	assert.Equal(t, []string{"applied-twice/EVAL-hold"}, findingIDs(report.Findings))
}
