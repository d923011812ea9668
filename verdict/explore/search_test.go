package explore

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/search"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
)

// action is a part of a generated operation. It is given what the operation has seen so far.
type action struct {
	name  string
	steps int
	do    func(ctx context.Context, rdb *redis.Client, key, other, seen string) string
}

func (a action) GoString() string { return a.name }

func plainAction(name string, args func(key, other, seen string) []any) action {
	return action{name, 1, func(ctx context.Context, rdb *redis.Client, key, other, seen string) string {
		return fmt.Sprint(rdb.Do(ctx, args(key, other, seen)...).Val())
	}}
}

var actions = []action{
	plainAction("GET", func(key, _, _ string) []any { return []any{"GET", key} }),
	plainAction("SET", func(key, _, seen string) []any { return []any{"SET", key, seen} }),
	plainAction("SETNX", func(key, _, seen string) []any { return []any{"SET", key, seen, "NX", "EX", 600} }),
	plainAction("DEL", func(key, _, _ string) []any { return []any{"DEL", key} }),
	plainAction("APPEND", func(key, _, seen string) []any { return []any{"APPEND", key, seen[:1]} }),
	plainAction("DBSIZE", func(_, _, _ string) []any { return []any{"DBSIZE"} }),
	plainAction("a script whose keys depend on the state", func(key, other, seen string) []any {
		return []any{"EVAL", `if redis.call('EXISTS', ARGV[1]) == 1 then return redis.call('APPEND', ARGV[2], ARGV[3]) end return -1`, 0, key, other, seen[:1]}
	}),
	{"WATCH", 2, func(ctx context.Context, rdb *redis.Client, key, other, seen string) string {
		return fmt.Sprint(rdb.Watch(ctx, func(tx *redis.Tx) error {
			_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Set(ctx, other, seen, 0).Err() })
			return err
		}, key))
	}},
}

func drawOperation(t *rapid.T, id string, steps int) fixture.Op {
	type part struct {
		action
		key, other string
	}
	var parts []part
	for keys := rapid.SampledFrom([]string{"a", "b", "c"}); steps > 0; steps -= parts[len(parts)-1].steps {
		parts = append(parts, part{rapid.SampledFrom(actions).Draw(t, id), keys.Draw(t, "key"), keys.Draw(t, "other")})
	}
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		seen := id
		for _, p := range parts {
			if seen[len(seen)-1] == '1' { // what it does next depends on what it saw
				p.key, p.other = p.other, p.key
			}
			seen += "," + p.do(ctx, rdb, p.key, p.other, seen)
		}
		return seen, nil
	}
}

func TestTheReducedSearchReachesEveryOutcomeOfTheUnreducedOne(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"a": probe.String("1").WithTTL(time.Hour)})
	reducedRuns, allRuns := 0, 0
	testkit.Property(t, func(rt *rapid.T) {
		shape := rapid.SampledFrom([][]int{{3, 2}, {2, 1, 1}, {2, 2, 1}, {2, 1}}).Draw(rt, "steps")
		var ops []fixture.Op
		for i, steps := range shape {
			ops = append(ops, drawOperation(rt, string(rune('p'+i)), steps))
		}
		v := faultless
		if len(shape) == 2 && shape[0] == 2 {
			v.expire = "a"
		}
		outcomes := func(unreduced bool, runs *int) map[string]bool {
			seen := map[string]bool{}
			_, err := find(fx, nil, func(x *exploration) error {
				s := &raceSearch{exploration: x, ops: ops, endless: make([]bool, len(ops)), serials: map[string][]*serial{}}
				if _, err := s.learn(x.labs[0]); err != nil {
					return err
				}
				tree := search.New(s.race(v), -1)
				tree.Unreduced = unreduced
				return s.eachSchedule(tree, v, func(run schedule) error {
					*runs++
					id := fmt.Sprint(run.Results)
					for _, c := range run.Changes {
						if !c.TTLOnly() {
							id += fmt.Sprintf(" %s=%q", c.Key, c.After.Text())
						}
					}
					seen[id] = true
					return nil
				})
			})
			require.NoError(rt, err)
			return seen
		}
		require.Equal(rt, outcomes(true, &allRuns), outcomes(false, &reducedRuns))
	})
	require.Less(t, reducedRuns, allRuns/2)
}
