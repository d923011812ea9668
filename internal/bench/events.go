package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
)

func until(done func() bool) {
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		expect(time.Since(start) < time.Minute, "it happens within a minute")
	}
}

// sentinelFailover times a real Sentinel from SENTINEL FAILOVER to its naming the replica.
func sentinelFailover() time.Duration {
	primary, stopPrimary := startProcess("--repl-diskless-sync-delay", "0")
	defer stopPrimary()
	host, port, _ := net.SplitHostPort(primary)
	dir := must(os.MkdirTemp("", "bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	replica, stopReplica := startProcess("--replicaof", host, port, "--dir", dir)
	defer stopReplica()
	rdb := redis.NewClient(&redis.Options{Addr: primary})
	defer func() { check(rdb.Close()) }()
	until(func() bool { return strings.Contains(rdb.Info(ctx, "replication").Val(), "state=online") })

	config := filepath.Join(dir, "sentinel.conf")
	check(os.WriteFile(config, fmt.Appendf(nil, "sentinel monitor m %s %s 1\nsentinel down-after-milliseconds m 200\n", host, port), 0o600))
	addr, stop := startProcess(config, "--sentinel")
	defer stop()
	sentinel := redis.NewSentinelClient(&redis.Options{Addr: addr})
	defer func() { check(sentinel.Close()) }()
	until(func() bool { return sentinel.Failover(ctx, "m").Err() == nil })
	start := time.Now()
	until(func() bool { return strings.Join(sentinel.GetMasterAddrByName(ctx, "m").Val(), ":") == replica })
	return time.Since(start)
}

func eventRows() []row {
	return []row{
		{"a Run with a failover that loses a write, and its Reset", "a real Sentinel's failover", 1.0 / 200, func() (quantity, quantity) {
			t := &test{}
			defer t.end()
			fx := fixture.New(t, local, fixture.Sentinel("m"))
			op := fixture.Pipeline(fixture.Cmd{"INCR", "n"}, fixture.Cmd{"DBSIZE"})
			ours, _ := race(15, 20, func() {
				fx.Reset()
				expect(fx.Run(op, fault.Failover().On("DBSIZE")).After["n"].Text() == "1", "the first INCR is lost")
			}, func() {})
			return ours, timed(sentinelFailover())
		}},
		{"a test of 30 virtual minutes of redis_rate, a call a minute", "that time", 1.0 / 10_000, func() (quantity, quantity) {
			ours, _ := race(15, 1, func() {
				t := &test{}
				defer t.end()
				fx, allowed := fixture.New(t, local, fixture.Clock(time.Now().Truncate(time.Second))), 0
				for range 31 {
					allowed += must(redis_rate.NewLimiter(fx.Client()).Allow(ctx, "user", redis_rate.PerHour(2))).Allowed
					fx.Advance(time.Minute)
				}
				expect(allowed == 3, "one token comes back")
			}, func() {})
			return ours, timed(30 * time.Minute)
		}},
	}
}
