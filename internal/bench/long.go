package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict"
)

// mixed sends n reads and writes of five types, one after another.
func mixed(ctx context.Context, rdb *redis.Client, n int) {
	for i := range n {
		id := strconv.Itoa(i / 10)
		switch i % 10 {
		case 0:
			check(rdb.Set(ctx, "session:"+id, "token", time.Hour).Err())
		case 1:
			expect(rdb.Get(ctx, "session:"+id).Val() == "token", "a string reads back")
		case 2:
			check(rdb.HSet(ctx, "user", "name"+id, "x", "plan", "free").Err())
		case 3:
			expect(rdb.HGet(ctx, "user", "plan").Val() == "free", "a field reads back")
		case 4:
			check(rdb.Incr(ctx, "visits").Err())
		case 5:
			check(rdb.RPush(ctx, "log", id).Err())
		case 6:
			check(rdb.LRange(ctx, "log", -3, -1).Err())
		case 7:
			check(rdb.ZAdd(ctx, "board", redis.Z{Score: float64(i), Member: id}).Err())
		case 8:
			check(rdb.SAdd(ctx, "tags", id).Err())
		default:
			check(rdb.Exists(ctx, "tags").Err())
		}
	}
}

func withNewClient(addr string, n int) {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	mixed(ctx, rdb, n)
	check(rdb.Close())
}

// The ways in which a test can send them.

func inRun(t *test, fx *fixture.Fixture, n int) {
	op := func(ctx context.Context, rdb *redis.Client) (any, error) { mixed(ctx, rdb, n); return nil, nil }
	verdict.Require(t, fx.Run(op), verdict.Contract{})
}

func onClient(_ *test, fx *fixture.Fixture, n int) { mixed(ctx, fx.Client(), n) }
func atAddr(_ *test, fx *fixture.Fixture, n int)   { withNewClient(fx.Addr(), n) }

func longTest(way string, n int, most float64, send func(*test, *fixture.Fixture, int)) row {
	return row{fmt.Sprintf("a test of %d mixed commands, %s", n, way), "miniredis, new client", most, func() (quantity, quantity) {
		return race(15, 2000/n, func() {
			t := &test{}
			defer t.end()
			send(t, fixture.New(t, local), n)
		}, func() {
			m := must(miniredis.Run())
			defer m.Close()
			withNewClient(m.Addr(), n)
		})
	}}
}
