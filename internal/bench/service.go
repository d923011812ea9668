package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
)

var stages = []string{"placed", "packed", "shipped", "returned"}

// orderDesk is five operations of about five plain commands, on keys that they share.
func orderDesk() map[string]fixture.Op {
	place := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if err := rdb.Get(ctx, "settings").Err(); !errors.Is(err, redis.Nil) {
			return nil, err
		}
		id, err := rdb.Incr(ctx, "orders").Result()
		if err != nil {
			return nil, err
		}
		_, err = rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			pipe.HSet(ctx, "stage", id, "placed")
			pipe.RPush(ctx, "placed", id)
			return pipe.Set(ctx, "busy", 1, time.Minute).Err()
		})
		return id, err
	}
	return map[string]fixture.Op{
		"place": place, "pack": move("placed", "packed"), "ship": move("packed", "shipped"),
		"cancel": move("placed", "returned"), "unpack": move("packed", "placed"),
	}
}

func move(from, to string) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		if err := rdb.HIncrBy(ctx, "calls", from+" "+to, 1).Err(); err != nil {
			return nil, err
		}
		id, err := rdb.LMove(ctx, from, to, "LEFT", "RIGHT").Result()
		if err != nil {
			return nil, err
		}
		for _, cmd := range []fixture.Cmd{{"HGET", "stage", id}, {"HSET", "stage", id, to}, {"PUBLISH", "moved", id}} {
			if err := rdb.Do(ctx, cmd...).Err(); err != nil {
				return nil, err
			}
		}
		return id, nil
	}
}

func everyOrderIsSomewhere(s probe.State) error {
	n := 0
	for _, stage := range stages {
		n += len(s[stage].Items())
	}
	if n != len(s["stage"].Fields()) {
		return errors.New("an order is lost")
	}
	return nil
}
