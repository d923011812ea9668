package explore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/verdict/explore"
)

var errUnconfirmed = errors.New("no replica has the write")

// confirmed sends a write and WAIT on one connection, and fails unless the replica has it.
func confirmed(ctx context.Context, rdb *redis.Client, args ...any) error {
	p := rdb.Pipeline()
	write, count := p.Do(ctx, args...), p.Do(ctx, "WAIT", 1, 5000)
	_, _ = p.Exec(ctx) // each command has its own error
	if n, err := count.Int(); err != nil || n < 1 {
		return errors.Join(errUnconfirmed, err)
	}
	return write.Err()
}

func TestAFailoverFindsHolesAndAWAITThatProtectsNothing(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server, fixture.Replica())
		explored := func(op fixture.Op) explore.Report {
			return faultsOf(t, fx, op, allPrivate, explore.Assume("server-lost", "not the point"),
				explore.Assume("crash", "likewise"), explore.Assume("outage", "likewise"))
		}
		one := explored(send("SET", "a", 1))
		assert.Empty(t, one.Findings)
		assert.Subset(t, one.Tried, []string{"failover/1-SET", "failover/end", "read-only/1-SET"})

		assert.Contains(t, wholeIDs(explored(func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, errors.Join(rdb.Set(ctx, "a", 1, 0).Err(), rdb.Set(ctx, "b", 1, 0).Err())
		})), "partial/failover/a")
		assert.Empty(t, explored(inMulti(func(ctx context.Context, p redis.Pipeliner) {
			p.Set(ctx, "a", 1, 0)
			p.Set(ctx, "b", 1, 0)
		})).Findings)

		ignored := explored(func(ctx context.Context, rdb *redis.Client) (any, error) {
			_, err := fixture.Pipeline(fixture.Cmd{"SET", "a", 1}, fixture.Cmd{"WAIT", 1, 5000})(ctx, rdb)
			return nil, err
		})
		assert.Equal(t, []string{"misled/WAIT/a"}, wholeIDs(ignored))
		assert.Equal(t, []string{"failover/2-WAIT-times-out"}, subtests(ignored))

		elsewhere := explored(func(ctx context.Context, rdb *redis.Client) (any, error) {
			if err := rdb.Set(ctx, "a", 1, 0).Err(); err != nil {
				return nil, err
			}
			return rdb.Wait(ctx, 1, 5*time.Second).Result()
		})
		assert.Equal(t, []string{"misled/WAIT/a"}, wholeIDs(elsewhere))
		assert.Contains(t, subtests(elsewhere), "failover/2-WAIT")

		assert.Empty(t, explored(fixture.Pipeline(fixture.Cmd{"SET", "a", 1}, fixture.Cmd{"WAIT", 1, 0})).Findings, "it waits for ever")
		inScript := evalsha("redis.call('SET', KEYS[1], 1) redis.call('WAIT', 1, 5000) return 1", "a")
		if fx.Run(inScript).Err == nil { // before 7.2 the server refuses it
			fx.Reset()
			assert.Equal(t, []string{"misled/WAIT/a"}, wholeIDs(explored(inScript)))
		}
		fx.Reset()
		assert.Empty(t, explored(func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, confirmed(ctx, rdb, "SET", "a", 1)
		}).Findings)
	})
}

func TestADemotionFindsAScriptThatSwallowsREADONLY(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server, fixture.Replica())
		assert.Equal(t, []string{"read-only/1-EVAL"}, subtests(faultsOf(t, fx, evalsha("redis.pcall('SET', KEYS[1], 1) return 1", "a"), allPrivate)))
		assert.Empty(t, faultsOf(t, fx, evalsha("redis.call('SET', KEYS[1], 1) return 1", "a"), allPrivate).Findings)
	})
}

func TestALagFindsAReadOfOnesOwnWriteFromTheReplica(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server, fixture.Replica())
		replica := redis.NewClient(&redis.Options{Addr: fx.ReplicaAddr(), MinRetryBackoff: -1, MaxRetryBackoff: -1})
		defer replica.Close()
		login := func(waits bool) fixture.Op {
			return func(ctx context.Context, rdb *redis.Client) (_ any, err error) {
				if waits {
					err = confirmed(ctx, rdb, "SET", "token", "t")
				} else {
					err = rdb.Set(ctx, "token", "t", 0).Err()
				}
				if err != nil {
					return nil, err
				}
				return replica.Get(ctx, "token").Result()
			}
		}
		report := faultsOf(t, fx, login(false), allPrivate)
		assert.Equal(t, []string{"misled/replica-read/token/token"}, wholeIDs(report))
		assert.Equal(t, []string{"lag/2-GET"}, subtests(report))
		assert.Empty(t, faultsOf(t, fx, login(true), allPrivate).Findings)
	})
}

func TestAFailoverInARaceFindsTwoHoldersOfOneLock(t *testing.T) {
	unconfirmed := func(ctx context.Context, rdb *redis.Client, args ...any) error { return rdb.Do(ctx, args...).Err() }
	unchecked := func(ctx context.Context, rdb *redis.Client, args ...any) error {
		p := rdb.Pipeline()
		p.Do(ctx, args...)
		p.Do(ctx, "WAIT", 1, 5000)
		_, err := p.Exec(ctx)
		return err
	}
	lead := func(send func(context.Context, *redis.Client, ...any) error) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (_ any, err error) {
			take := []any{"EVAL", "redis.call('SET', KEYS[1], ARGV[1], 'NX') return redis.call('GET', KEYS[1]) == ARGV[1]", 1, "leader", rand.Text()}
			if err = send(ctx, rdb, take...); errors.Is(err, redis.Nil) {
				return false, nil
			} else if err != nil {
				return nil, err
			}
			explore.Step(ctx, "lead")
			return true, nil
		}
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		race := func(op fixture.Op, opts ...fixture.Option) explore.Report {
			report, err := explore.FindRaces(fixture.New(t, append(opts, server)...), twice(op))
			require.NoError(t, err)
			return report
		}
		assert.Empty(t, race(lead(unconfirmed)).Findings)
		for _, op := range []fixture.Op{lead(unconfirmed), lead(unchecked)} {
			report := race(op, fixture.Replica())
			require.NotEmpty(t, under("failover/", report))
			assert.Contains(t, report.Findings[0].Verdict.Fix, "confirm it with WAIT")
		}
		assert.Empty(t, race(lead(confirmed), fixture.Replica()).Findings)
		assert.Empty(t, race(send("INCR", "n"), fixture.Replica()).Findings, "to lose the last write is no finding")
	})
}
