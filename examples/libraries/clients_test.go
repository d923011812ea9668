package libraries

import (
	"context"
	"testing"

	redigo "github.com/gomodule/redigo/redis"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

const record = `redis.call('INCR', KEYS[1])
return redis.call('LPUSH', KEYS[2], ARGV[1])`

func brokenLedger(t *testing.T) *fixture.Fixture {
	fx := fixture.New(t)
	fx.Seed(probe.State{"ledger": probe.String("not-a-list")})
	return fx
}

func TestRedigoMissesAnErrorInsideEXEC(t *testing.T) {
	fx := brokenLedger(t)
	ev := fx.Run(func(context.Context, *redis.Client) (any, error) {
		conn, err := redigo.Dial("tcp", fx.Addr())
		if err != nil {
			return nil, err
		}
		defer func() { _ = conn.Close() }()
		_, _, _ = conn.Send("MULTI"), conn.Send("INCR", "counter"), conn.Send("LPUSH", "ledger", "e1")
		return conn.Do("EXEC")
	})

	require.NoError(t, ev.Err)
	assert.Equal(t, 2, ev.Client.Protocol)
	assert.Equal(t, probe.TxWithErrors, ev.Transactions[0].Outcome)
	assert.Equal(t, verdict.Partial, verdict.Expect(t, ev, verdict.Contract{}, verdict.Hold).Effect)
}

func TestRedigoRaces(t *testing.T) {
	increment := func(_ context.Context, rdb *redis.Client) (any, error) {
		conn, err := redigo.Dial("tcp", rdb.Options().Addr)
		if err != nil {
			return nil, err
		}
		defer func() { _ = conn.Close() }()
		n, err := redigo.Int(conn.Do("GET", "counter"))
		if err != nil {
			return nil, err
		}
		return conn.Do("SET", "counter", n+1)
	}
	fx := fixture.New(t)
	fx.Seed(probe.State{"counter": probe.String("0")})

	report, err := explore.FindRaces(fx, []fixture.Op{increment, increment})

	require.NoError(t, err)
	require.Len(t, report.Findings, 1)
	assert.Equal(t, "race/counter/counter", report.Findings[0].ID)
}

// rueidisRecord keeps one client, with its background connections, for the whole test.
func rueidisRecord(t *testing.T, fx *fixture.Fixture) fixture.Op {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{fx.Addr()}})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	script := rueidis.NewLuaScript(record)
	return func(ctx context.Context, _ *redis.Client) (any, error) {
		return script.Exec(ctx, client, []string{"counter", "ledger"}, []string{"e1"}).AsInt64()
	}
}

func TestRueidisScriptStopsHalfWay(t *testing.T) {
	fx := brokenLedger(t)
	ev := fx.Run(rueidisRecord(t, fx))

	assert.Contains(t, ev.Client.Library, "rueidis")
	assert.Contains(t, verdict.Expect(t, ev, verdict.Contract{}, verdict.Hold).Reason, "stopped at line 2, and 1 write stayed")
}

func TestRueidisDoesNotResendAWrite(t *testing.T) {
	fx := fixture.New(t)
	ev := fx.Run(rueidisRecord(t, fx), fault.LoseReply())

	assert.Equal(t, verdict.Complete, verdict.Expect(t, ev, verdict.Contract{}, verdict.Hold).Effect)
	assert.Equal(t, "1", ev.After["counter"].Text())
}

func TestGoRedisConnLeftInWatch(t *testing.T) {
	ev := fixture.New(t).Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
		conn := rdb.Conn()
		defer func() { _ = conn.Close() }() // back to the pool, still watching
		return nil, conn.Do(ctx, "WATCH", "stock").Err()
	})

	assert.Contains(t, verdict.Expect(t, ev, verdict.Contract{}, verdict.Repair).Reason, "left in WATCH stock")
}

func TestGoRedisTxPipelinedIsNeededInsideWatch(t *testing.T) {
	take := func(send func(*redis.Tx, context.Context, func(redis.Pipeliner) error) ([]redis.Cmder, error)) *probe.Evidence {
		fx := fixture.New(t)
		fx.Seed(probe.State{"stock": probe.String("5")})
		return fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, rdb.Watch(ctx, func(tx *redis.Tx) error {
				n, err := tx.Get(ctx, "stock").Int()
				if err == nil {
					_, err = send(tx, ctx, func(pipe redis.Pipeliner) error { return pipe.Set(ctx, "stock", n-1, 0).Err() })
				}
				return err
			}, "stock")
		}, fault.Write("DECR", "stock").On("SET"))
	}

	assert.Contains(t, verdict.Expect(t, take((*redis.Tx).Pipelined), verdict.Contract{}, verdict.Repair).Reason, "stale read of stock")
	verdict.Require(t, take((*redis.Tx).TxPipelined), verdict.Contract{Error: "transaction failed"})
}
