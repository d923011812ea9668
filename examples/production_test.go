package examples

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict/explore"
)

// With a replica, Faults also tries failovers. This passes because WAIT goes
// on the connection that wrote, and its count is checked.
func TestAPaymentIsOnTheReplicaBeforeItIsConfirmed(t *testing.T) {
	explore.Faults(t, fixture.New(t, fixture.Replica()), func(ctx context.Context, rdb *redis.Client) (any, error) {
		p := rdb.Pipeline()
		p.Set(ctx, "payment:1", "paid", 0)
		replicas := p.Do(ctx, "WAIT", 1, 1000)
		if _, err := p.Exec(ctx); err != nil {
			return nil, err
		}
		if n, _ := replicas.Int(); n < 1 {
			return nil, errors.New("the payment may not last")
		}
		return "confirmed", nil
	})
}

func TestASessionLastsAnHourByTheClock(t *testing.T) {
	fx := fixture.New(t, fixture.Clock(time.Date(2030, 1, 1, 9, 0, 0, 0, time.UTC)))
	ctx, rdb := t.Context(), fx.Client()
	rdb.SetArgs(ctx, "session", "ann", redis.SetArgs{ExpireAt: fx.Now().Add(time.Hour)})

	fx.Advance(time.Hour - time.Millisecond)
	assert.Equal(t, time.Millisecond, rdb.PTTL(ctx, "session").Val())
	fx.Advance(time.Millisecond)
	assert.ErrorIs(t, rdb.Get(ctx, "session").Err(), redis.Nil)
}
