package runner_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
)

// A look at the server is trusted for a moment, so these tests go round often enough to fall within it.
const rounds = 5

var strayWrites = [][]string{{"SET", "stray", "x"}, {"RPUSH", "list", "x"}, {"DEL", "n"}, {"PEXPIRE", "n", "900000"}}

func assertHolds(t *testing.T, fx *fixture.Fixture, want probe.State) {
	t.Helper()
	got, err := probe.Snapshot(t.Context(), fx.Client())
	require.NoError(t, err)
	assert.Empty(t, probe.Diff(want, got))
}

func TestAWritePastTheTapIsUndoneBySeedResetAndRestore(t *testing.T) {
	ledger := probe.State{"n": probe.String("1"), "list": probe.List("a")}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for _, way := range []string{"Seed", "Reset", "Restore"} {
			t.Run(way, func(t *testing.T) {
				fx := fixture.New(t, server)
				fx.Seed(ledger)
				outsider, undo := outsiderOf(t, fx), fx.Reset
				switch way {
				case "Seed":
					undo = func() { fx.Seed(ledger) }
				case "Restore": // as before each explored run
					_, err := runnerBehind(fx).Checkpoint()
					require.NoError(t, err)
					undo = func() { require.NoError(t, runnerBehind(fx).Restore(nil)) }
				}
				for i := range rounds * len(strayWrites) {
					undo()
					require.NoError(t, outsider.Run(strayWrites[i%len(strayWrites)]))
					undo()
					assertHolds(t, fx, ledger)
				}
			})
		}
	})
}

func TestALargeSeedReplacesAKeyWrittenPastTheTap(t *testing.T) {
	ledger := probe.State{"list": probe.List("a")}
	for i := range 1000 {
		ledger[fmt.Sprint(i)] = probe.String("v")
	}
	fx := fixture.New(t)
	outsider := outsiderOf(t, fx)
	for range rounds {
		fx.Seed(nil)
		require.NoError(t, outsider.Run([]string{"RPUSH", "list", "x"}))
		fx.Seed(ledger)
		assertHolds(t, fx, ledger)
	}
}

func TestAKeyIsReadRightWhateverTypeItHadInAnEarlierRun(t *testing.T) {
	type kind struct {
		write fixture.Cmd
		want  probe.Value
	}
	kinds := []kind{
		{fixture.Cmd{"SET", "k", "v"}, probe.String("v")},
		{fixture.Cmd{"SET", "k", "v", "EX", 3600}, probe.String("v").WithTTL(time.Hour)},
		{fixture.Cmd{"RPUSH", "k", "v"}, probe.List("v")},
		{fixture.Cmd{"SADD", "k", "v"}, probe.Set("v")},
		{fixture.Cmd{"HSET", "k", "f", "v"}, probe.Hash(map[string]string{"f": "v"})},
		{fixture.Cmd{"ZADD", "k", 1, "v"}, probe.ZSet(map[string]float64{"v": 1})},
		{fixture.Cmd{"XADD", "k", "1-1", "f", "v"}, probe.Stream(probe.Entry{ID: "1-1", Fields: []string{"f", "v"}})},
		{fixture.Cmd{"DEL", "k"}, probe.Absent()},
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		for _, first := range kinds {
			for _, second := range kinds {
				fx.Reset()
				for i, k := range []kind{first, second} {
					ev := fx.Run(fixture.Multi(fixture.Cmd{"DEL", "k"}, k.write, fixture.Cmd{"INCR", "beside"}))
					require.Empty(t, ev.Doubts)
					require.True(t, k.want.Equal(ev.After["k"]), "%v then %v gave %v", first.write, second.write, ev.After["k"])
					require.EqualValues(t, i+1, ev.After["beside"].Int())
				}
			}
		}
	})
}

func TestAFieldsTTLIsReadOnAHashWhoseTypeWasKnown(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(probe.State{"h": probe.Hash(map[string]string{"f": "v", "g": "v"})})
		ev := fx.Run(fixture.Pipeline(fixture.Cmd{"HEXPIRE", "h", 3600, "FIELDS", 1, "f"}))
		if ev.Err != nil {
			assert.ErrorContains(t, ev.Err, "unknown command")
			return
		}
		assert.Greater(t, ev.After["h"].FieldTTL("f"), 59*time.Minute)
		assert.Greater(t, fx.Run(fixture.Pipeline(fixture.Cmd{"HSET", "h", "g", "w"})).After["h"].FieldTTL("f"), 59*time.Minute)
		assert.Zero(t, fx.Run(fixture.Pipeline(fixture.Cmd{"HPERSIST", "h", "FIELDS", 1, "f"})).After["h"].FieldTTL("f"))
	})
}

func TestAWrittenKeyThatExpiresInTheRunEndsAbsent(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(probe.State{"k": probe.List("a")})
		ev := fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
			rdb.PExpire(ctx, "k", time.Millisecond)
			return nil, rdb.Do(ctx, "BLPOP", "never", "0.01").Err() // which ends by the server's clock, and leaves k alone
		})
		assert.Empty(t, ev.Doubts)
		assert.Equal(t, probe.State{}, ev.After)
	})
}
