package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

var (
	binary = cmp.Or(os.Getenv("REDISATOM_BINARY"), "redis-server")
	local  = fixture.Binary(binary)

	ledgerKeys = []string{"counter", "ledger", "marker"}
	record     = redis.NewScript(`local n = redis.call('INCR', KEYS[1])
redis.call('LPUSH', KEYS[2], ARGV[1])
redis.call('SET', KEYS[3], 'done')
return n`)
)

func localVersion() string {
	return strings.Join(strings.Fields(string(must(exec.Command(binary, "--version").Output())))[:3], " ")
}

// recordEvent is the application's code. It sends EVALSHA, and EVAL when the cache is cold.
func recordEvent(ctx context.Context, rdb *redis.Client) (any, error) {
	return record.Run(ctx, rdb, ledgerKeys, "e1").Result()
}

// wholeTest is the counter, ledger and marker case, from New to clean-up.
func wholeTest(server fixture.Option) {
	t := &test{}
	defer t.end()
	fx := fixture.New(t, server)
	fx.Seed(probe.State{"counter": probe.String("0"), "ledger": probe.String("not-a-list"), "marker": probe.Absent()})
	v := verdict.Classify(fx.Run(recordEvent), verdict.Contract{})
	expect(v.Kind == verdict.Hold && v.Effect == verdict.Partial, v.Reason)
}

// checkByHand is the same case with a new client and no redisatom.
func checkByHand(addr string) {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer func() { check(rdb.Close()) }()
	check(rdb.MSet(ctx, "counter", "0", "ledger", "not-a-list").Err())
	_, err := recordEvent(ctx, rdb)
	expect(err != nil && strings.Contains(err.Error(), "WRONGTYPE"), "the script fails")
	expect(rdb.Get(ctx, "counter").Val() == "1" && rdb.Get(ctx, "ledger").Val() == "not-a-list" && rdb.Exists(ctx, "marker").Val() == 0, "the INCR stays")
}

// onMiniredis seeds and checks in process, which is miniredis's quickest way.
func onMiniredis() {
	m := must(miniredis.Run())
	defer m.Close()
	rdb := redis.NewClient(&redis.Options{Addr: m.Addr()})
	defer func() { check(rdb.Close()) }()
	check(m.Set("counter", "0"))
	check(m.Set("ledger", "not-a-list"))
	_, err := recordEvent(ctx, rdb)
	expect(err != nil && strings.Contains(err.Error(), "WRONGTYPE"), "the script fails")
	expect(must(m.Get("counter")) == "1" && must(m.Get("ledger")) == "not-a-list" && !m.Exists("marker"), "the INCR stays")
}

// startProcess starts a plain server, as a team would by hand.
func startProcess(args ...string) (addr string, stop func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	addr = listener.Addr().String()
	check(listener.Close())
	if !slices.Contains(args, "--sentinel") {
		args = append(args, "--save", "")
	}
	cmd := exec.Command(binary, append(args, "--bind", "127.0.0.1", "--port", addr[len("127.0.0.1:"):])...)
	check(cmd.Start())
	for start := time.Now(); ; time.Sleep(100 * time.Microsecond) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			check(conn.Close())
			return addr, func() { check(cmd.Process.Kill()); _ = cmd.Wait() }
		}
		expect(time.Since(start) < 10*time.Second, "the server starts")
	}
}

// hashes is n small hashes, every other one with a TTL.
func hashes(n int) probe.State {
	state := make(probe.State, n)
	for i := range n {
		value := probe.Hash(map[string]string{"name": fmt.Sprint("user ", i), "visits": strconv.Itoa(i % 97), "plan": "free"})
		if i%2 == 0 {
			value = value.WithTTL(time.Hour)
		}
		state[fmt.Sprint("user:", i)] = value
	}
	return state
}

// withHashes gives a client of a plain server that holds n hashes.
func withHashes(n int, measure func(rdb *redis.Client) (quantity, quantity)) (quantity, quantity) {
	addr, stop := startProcess()
	defer stop()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer func() { check(rdb.Close()) }()
	must(rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for key, value := range hashes(n) {
			if pipe.HSet(ctx, key, value.Fields()); value.TTL() > 0 {
				pipe.Expire(ctx, key, value.TTL())
			}
		}
		return nil
	}))
	return measure(rdb)
}

// readByHand knows that every key is a hash, which a snapshot has to find out.
func readByHand(rdb *redis.Client, send redis.Cmdable) {
	for _, key := range must(rdb.Keys(ctx, "*").Result()) {
		send.HGetAll(ctx, key)
		send.PTTL(ctx, key)
	}
}

func readPipelined(rdb *redis.Client) {
	must(rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error { readByHand(rdb, pipe); return nil }))
}

func localRows() []row {
	const n = 10_000
	snapshotBeside := func(peer func(*redis.Client)) func() (quantity, quantity) {
		return func() (quantity, quantity) {
			return withHashes(n, func(rdb *redis.Client) (quantity, quantity) {
				return race(9, 1, func() { expect(len(must(probe.Snapshot(ctx, rdb))) == n, "every key is read") }, func() { peer(rdb) })
			})
		}
	}
	return []row{
		{"one whole test, local server", "miniredis, new client", 0.5, func() (quantity, quantity) {
			return race(15, 200, func() { wholeTest(local) }, onMiniredis)
		}},
		longTest("in Run", 25, 1, inRun), longTest("on Client()", 25, 1, onClient), longTest("at Addr()", 25, 1.5, atAddr),
		longTest("in Run", 200, 1.2, inRun), longTest("on Client()", 200, 1.2, onClient), longTest("at Addr()", 200, 1.5, atAddr),
		{"Snapshot of 10,000 hashes", "key by key", 0.1, snapshotBeside(func(rdb *redis.Client) { readByHand(rdb, rdb) })},
		{"Snapshot of 10,000 hashes", "pipelined by hand", 0.5, snapshotBeside(readPipelined)},
		{"Run that changes 3 of 10,000 keys", "two pipelined reads", 0.5, func() (quantity, quantity) {
			t := &test{}
			defer t.end()
			fx := fixture.New(t, local)
			fx.Seed(hashes(n))
			return withHashes(n, func(rdb *redis.Client) (quantity, quantity) {
				return race(9, 3,
					func() { verdict.Require(t, fx.Run(recordEvent), verdict.Contract{}) },
					func() { readPipelined(rdb); readPipelined(rdb) })
			})
		}},
	}
}
