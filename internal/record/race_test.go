package record_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"context"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict/explore"
)

func TestNoPasswordInARacesResultsReachesAnyOutput(t *testing.T) {
	op := func(ctx context.Context, rdb *redis.Client) (any, error) {
		n, _ := rdb.Get(ctx, "n").Int()
		rdb.Set(ctx, "n", n+1, 0)
		return rdb.ConfigGet(ctx, "masterauth").Result()
	}
	fx := fixture.New(t)
	require.NoError(t, fx.Client().ConfigSet(t.Context(), "masterauth", marker).Err())

	found, err := explore.FindRaces(fx, []fixture.Op{op, op})
	require.NoError(t, err)

	assertHidden(t, outputs(t, found.Findings[0].Evidence), marker)
}
