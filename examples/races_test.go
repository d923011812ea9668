package examples

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

func TestReadThenWriteRacesAndINCRDoesNot(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"visits": probe.String("0")})
	readThenWrite := func(ctx context.Context, rdb *redis.Client) (any, error) {
		n, err := rdb.Get(ctx, "visits").Int()
		if err != nil {
			return nil, err
		}
		return n + 1, rdb.Set(ctx, "visits", n+1, 0).Err()
	}
	increment := func(ctx context.Context, rdb *redis.Client) (any, error) { return rdb.Incr(ctx, "visits").Result() }

	// explore.Races would fail the test with this finding.
	report, err := explore.FindRaces(fx, []fixture.Op{readThenWrite, readThenWrite})
	require.NoError(t, err)
	require.Len(t, report.Findings, 1)
	t.Log(report.Findings[0])

	explore.Races(t, fx, []fixture.Op{increment, increment})
}
