package probe_test

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
)

// plainClient is a client that knows nothing of the fixture.
func plainClient(t *testing.T, fx *fixture.Fixture, options redis.Options) *redis.Client {
	options.Addr = fx.Addr()
	rdb := redis.NewClient(&options)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// sendLines sends commands that are separated by semicolons, and returns the first error.
func sendLines(t *testing.T, rdb *redis.Client, lines string) error {
	for line := range strings.SplitSeq(lines, ";") {
		var args []any
		for word := range strings.FieldsSeq(line) {
			args = append(args, word)
		}
		if err := rdb.Do(t.Context(), args...).Err(); err != nil {
			return err
		}
	}
	return nil
}

func mustSnapshot(t *testing.T, rdb redis.UniversalClient, opts ...probe.Option) probe.State {
	t.Helper()
	state, err := probe.Snapshot(t.Context(), rdb, opts...)
	require.NoError(t, err)
	return state
}

// eachWayToRead gives body an admin, and a reader that may use plain reads or must use a script.
func eachWayToRead(t *testing.T, body func(t *testing.T, admin, reader *redis.Client)) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for name, rules := range map[string]string{"plain": "+@read +info +time", "script": "+@read +eval +time"} {
			t.Run(name, func(t *testing.T) {
				fx := fixture.New(t, server)
				require.NoError(t, sendLines(t, fx.Client(), "ACL SETUSER reader on >secret ~* "+rules))
				body(t, fx.Client(), plainClient(t, fx, redis.Options{Username: "reader", Password: "secret"}))
			})
		}
	})
}

func sortedKeys(state probe.State) []string { return slices.Sorted(maps.Keys(state)) }

func TestSnapshotReadsNamedKeysAPrefixOrAll(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, admin, reader *redis.Client) {
		assert.Equal(t, probe.State{}, mustSnapshot(t, reader))
		require.NoError(t, sendLines(t, admin, `MSET a*1 1 ab1 2 a[b]?\1 3 c 4`))
		assert.Len(t, mustSnapshot(t, reader), 4)
		assert.Equal(t, []string{"a*1"}, sortedKeys(mustSnapshot(t, reader, probe.Prefix("a*"))))
		assert.Equal(t, []string{`a[b]?\1`}, sortedKeys(mustSnapshot(t, reader, probe.Prefix(`a[b]?\`))))
		assert.Equal(t, []string{"a*1", "c"}, sortedKeys(mustSnapshot(t, reader, probe.Keys("c", "absent", "c"), probe.Keys("a*1"))))
		assert.Empty(t, mustSnapshot(t, reader, probe.Keys()))
		_, err := probe.Snapshot(t.Context(), reader, probe.Keys("c"), probe.Prefix("a"))
		assert.ErrorContains(t, err, "not both")
	})
}

func TestSnapshotReadsEveryType(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, admin, reader *redis.Client) {
		require.NoError(t, sendLines(t, admin, "SET s \x00\xff EX 3600;RPUSH l b a b;SADD e 2 1;HSET h f v g w;ZADD z 0.1 a -inf b 1e17 c;"+
			"XADD x 1-1 f v;XADD x 2-0 f w;XGROUP CREATE x g 0;XREADGROUP GROUP g c COUNT 1 STREAMS x >;XDEL x 2-0"))
		fieldTTL := time.Hour
		if sendLines(t, admin, "HEXPIRE h 3600 FIELDS 1 f") != nil {
			fieldTTL = 0
		}
		state := mustSnapshot(t, reader)
		assert.Equal(t, "\x00\xff", state["s"].Text())
		assert.InDelta(t, time.Hour, state["s"].TTL(), float64(time.Minute))
		assert.Equal(t, []string{"b", "a", "b"}, state["l"].Items())
		assert.Equal(t, probe.Set("1", "2"), state["e"])
		assert.Equal(t, map[string]string{"f": "v", "g": "w"}, state["h"].Fields())
		assert.InDelta(t, fieldTTL, state["h"].FieldTTL("f"), float64(time.Minute))
		assert.Zero(t, state["h"].FieldTTL("g"))
		assert.Equal(t, `zset {"a": 0.1, "b": -inf, "c": 100000000000000000}`, state["z"].String())
		assert.Equal(t, "stream [1-1 f v, last id 2-0, group g at 1-1 (c), group g pending 1-1 to c x1]", state["x"].String())
		assert.Empty(t, probe.Diff(state, mustSnapshot(t, admin)))
	})
}

func TestDiffSeesContentAndDeadlinesAndNeitherEncodingNorOrder(t *testing.T) {
	long := strings.Repeat("x", 100)
	eachWayToRead(t, func(t *testing.T, admin, reader *redis.Client) {
		for _, c := range []struct{ setup, then, want string }{
			{"SADD k 1 2", "SADD k " + long + ";SREM k " + long, ""},
			{"HSET k a 1 b 2", "HDEL k a;HSET k a " + long + ";HSET k a 1", ""},
			{"ZADD k 0.1 a", "ZADD k 1 " + long + ";ZREM k " + long, ""},
			{"SET k 12", "SET k 1;APPEND k 2", ""},
			{"PFADD k a b", "PFCOUNT k", ""},
			{"SET k v EX 3600", "WAIT 1 20", ""},
			{"PFADD k a b", "PFADD k c", "from byte"},
			{"RPUSH k a b", "RPOPLPUSH k k", `["a", "b"] -> ["b", "a"]`},
			{"SET k v", "EXPIRE k 3600", `"v" -> "v" (TTL `},
			{"SET k v EX 3600", "PERSIST k", "TTL lost"},
			{"SET k v EX 3600", "WAIT 1 100;EXPIRE k 3600", "TTL"},
			{"XADD k 1-0 f v", "XSETID k 2-0", "last id 2-0"},
			{"XADD k 1-0 f v;XGROUP CREATE k g 0;XREADGROUP GROUP g c STREAMS k >", "XCLAIM k g c 0 1-0 RETRYCOUNT 0 JUSTID", "x0"},
		} {
			require.NoError(t, sendLines(t, admin, "DEL k;"+c.setup))
			before := mustSnapshot(t, reader)
			require.NoError(t, sendLines(t, admin, c.then))
			if changes := probe.Diff(before, mustSnapshot(t, reader)); c.want == "" {
				assert.Empty(t, changes, c.then)
			} else if assert.Len(t, changes, 1, c.then) {
				assert.Contains(t, changes[0].String(), c.want)
				assert.Equal(t, strings.Contains(c.want, "TTL"), changes[0].TTLOnly(), c.then)
			}
		}
	})
}

func TestATypeWithNoReaderIsFlaggedAndComparedWhole(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, admin, reader *redis.Client) {
		for _, c := range [][2]string{{"ARSET k 1 a", "ARSET k 1 b"}, {"VADD k VALUES 2 1 0 a", "VADD k VALUES 2 0 1 b"}, {"JSON.SET k $ 1", "JSON.SET k $ 2"}} {
			if err := sendLines(t, admin, "DEL k;"+c[0]); err != nil {
				assert.ErrorContains(t, err, "unknown command")
				continue
			}
			before := mustSnapshot(t, reader)
			assert.True(t, before["k"].Opaque())
			assert.Contains(t, before.String(), admin.Type(t.Context(), "k").Val()+" (opaque")
			assert.Empty(t, probe.Diff(before, mustSnapshot(t, reader)))
			require.NoError(t, sendLines(t, admin, c[1]))
			assert.Len(t, probe.Diff(before, mustSnapshot(t, reader)), 1)
		}
	})
}

func TestASnapshotIsOneInstantUnderAConcurrentWriter(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		rdb := fixture.New(t, server).Client()
		// Each step renames every key, so a torn read has too few keys or two generations.
		step := redis.NewScript(`local n = redis.call('INCR', 'n')
			for i = 1, 50 do redis.call('DEL', (n - 1) .. ':' .. i) redis.call('SET', n .. ':' .. i, n) end return n`)
		require.NoError(t, step.Run(t.Context(), rdb, nil).Err())
		ctx, stop := context.WithCancel(t.Context())
		var writer sync.WaitGroup
		defer writer.Wait()
		defer stop()
		writer.Go(func() {
			for step.Run(ctx, rdb, nil).Err() == nil {
			}
		})
		for seen := map[int64]bool{}; len(seen) < 20; {
			state := mustSnapshot(t, rdb)
			require.Len(t, state, 51)
			for _, value := range state {
				require.Equal(t, state["n"], value)
			}
			seen[state["n"].Int()] = true
		}
	})
}

func TestASnapshotDisturbsNoWatch(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, admin, reader *redis.Client) {
		ctx := t.Context()
		require.NoError(t, sendLines(t, admin, "PFADD p a;HSET h f v;EXPIRE h 3600;XADD x 1-0 f v;XGROUP CREATE x g 0;SADD s a"))
		assert.NoError(t, admin.Watch(ctx, func(tx *redis.Tx) error {
			assert.Len(t, mustSnapshot(t, reader), 4)
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() })
			return err
		}, "p", "h", "x", "s"))
	})
}

func TestASnapshotLeavesTheClientsOwnConnectionAlone(t *testing.T) {
	rdb := plainClient(t, fixture.New(t), redis.Options{PoolSize: 1, DB: 2})
	require.NoError(t, sendLines(t, rdb, "SET k 1;MULTI;INCR k"))
	assert.Equal(t, probe.State{"k": probe.String("1")}, mustSnapshot(t, rdb))
	assert.Equal(t, []any{int64(2)}, rdb.Do(t.Context(), "EXEC").Val())
}

func TestASnapshotFollowsOnConnectToItsDatabase(t *testing.T) {
	rdb := plainClient(t, fixture.New(t), redis.Options{OnConnect: func(ctx context.Context, c *redis.Conn) error { return c.Select(ctx, 3).Err() }})
	require.NoError(t, sendLines(t, rdb, "SET k 1 EX 3600"))
	assert.Positive(t, mustSnapshot(t, rdb)["k"].TTL())
}

func TestAKeyThatTheUserMayNotReadIsAnErrorAndNeverSkipped(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, admin, reader *redis.Client) {
		require.NoError(t, sendLines(t, admin, "MSET app:k 1 other 2;ACL SETUSER reader resetkeys ~app:*"))
		assert.Len(t, mustSnapshot(t, reader, probe.Prefix("app:")), 1)
		_, err := probe.Snapshot(t.Context(), reader)
		require.Error(t, err)
		assert.Regexp(t, "permissions|can't access", err.Error())

		require.NoError(t, sendLines(t, admin, "ACL SETUSER reader -info -eval"))
		_, err = probe.Snapshot(t.Context(), reader, probe.Keys("app:k"))
		assert.ErrorContains(t, err, "a script must read the keys when others write or INFO is denied: NOPERM")
	})
}

func TestASnapshotEndsWithItsContext(t *testing.T) {
	rdb := fixture.New(t).Client()
	require.NoError(t, sendLines(t, rdb, "CLIENT PAUSE 600000"))
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(20*time.Millisecond, cancel).Stop()
	_, err := probe.Snapshot(ctx, rdb)
	assert.ErrorIs(t, err, context.Canceled)
}

func checkSpreadKeys(t *testing.T, rdb redis.UniversalClient) {
	want := probe.State{}
	for i := range 20 {
		key := "k" + strconv.Itoa(i)
		want[key] = probe.String(key)
		require.NoError(t, rdb.Set(t.Context(), key, key, 0).Err())
	}
	assert.Equal(t, want, mustSnapshot(t, rdb))
	assert.Equal(t, want, mustSnapshot(t, rdb, probe.Keys(sortedKeys(want)...)))
	assert.Len(t, mustSnapshot(t, rdb, probe.Prefix("k1")), 11)
}

func TestSnapshotReadsWhatARingWouldFind(t *testing.T) {
	a, b, stale := fixture.New(t), fixture.New(t), probe.State{}
	for i := range 20 {
		stale["k"+strconv.Itoa(i)] = probe.String("stale")
	}
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr(), "b": b.Addr()}})
	defer ring.Close()
	checkSpreadKeys(t, ring)

	a.Seed(stale)
	b.Seed(stale)
	if reflect.ValueOf(ring).MethodByName("GetShardClientForKey").IsValid() {
		checkSpreadKeys(t, ring)
	} else {
		_, err := probe.Snapshot(t.Context(), ring)
		assert.ErrorContains(t, err, "two shards hold key")
	}

	ring.SetAddrs(nil)
	_, err := probe.Snapshot(t.Context(), ring)
	assert.ErrorContains(t, err, "no server that is up")
}

func TestSnapshotReadsACluster(t *testing.T) {
	t.Parallel()
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server, fixture.Cluster())
		require.NoError(t, sendLines(t, fx.Client(), "ACL SETUSER scripted on >secret ~* +@all -info"))
		for _, options := range []*redis.ClusterOptions{{}, {Username: "scripted", Password: "secret"}} {
			options.Addrs = []string{fx.Addr()}
			rdb := redis.NewClusterClient(options)
			checkSpreadKeys(t, rdb)
			assert.NoError(t, rdb.Close())
		}
	})
}

func TestSnapshotSaysWhichClientsItTakes(t *testing.T) {
	_, err := probe.Snapshot(t.Context(), nil)
	assert.ErrorContains(t, err, "pass the *redis.Client")
}
