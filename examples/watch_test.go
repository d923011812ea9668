package examples

import (
	"context"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

var errStockBusy = errors.New("the stock is busy")

// decrementStock makes three attempts at most. read gives each the stock.
func decrementStock(ctx context.Context, rdb *redis.Client, read func(*redis.Tx) (int, error)) error {
	for range 3 {
		err := rdb.Watch(ctx, func(tx *redis.Tx) error {
			stock, err := read(tx)
			if err != nil {
				return err
			}
			_, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "stock", stock-1, 0).Err() })
			return err
		}, "stock")
		if !errors.Is(err, redis.TxFailedErr) {
			return err
		}
	}
	return errStockBusy
}

func sellReadingEachTime(ctx context.Context, rdb *redis.Client) (any, error) {
	return nil, decrementStock(ctx, rdb, func(tx *redis.Tx) (int, error) { return tx.Get(ctx, "stock").Int() })
}

func sellReadingOnce(ctx context.Context, rdb *redis.Client) (any, error) {
	stock, err := rdb.Get(ctx, "stock").Int()
	return nil, decrementStock(ctx, rdb, func(*redis.Tx) (int, error) { return stock, err })
}

func TestStockDecrement(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"stock": probe.String("10")})
	rivalSale := fault.Write("DECR", "stock").On("EXEC")
	bothSold := verdict.Contract{After: probe.State{"stock": probe.String("8")}, MaxAttempts: 3}

	ev := fx.Run(sellReadingEachTime, rivalSale)
	verdict.Require(t, ev, bothSold)
	assert.Equal(t, 2, ev.Attempts())

	// Against a rival that always wins, it gives up in time and writes nothing.
	verdict.Require(t, fx.Run(sellReadingEachTime, rivalSale.Every()), verdict.Contract{Error: "busy", MaxAttempts: 3})

	fx.Reset()
	v := verdict.Expect(t, fx.Run(sellReadingOnce, rivalSale), bothSold, verdict.Repair)
	assert.Contains(t, v.Reason, "reused a stale read of stock")
}
