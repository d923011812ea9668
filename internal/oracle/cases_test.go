package oracle_test

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/search"
	"github.com/redisatom/redisatom/probe"
)

// The operations here run only under -record. The tests read what that saved.

type cmd = fixture.Cmd

// inTurn stops at the first error. With ignore it goes on, and returns "saved".
func inTurn(ignore bool, cmds ...cmd) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		for _, c := range cmds {
			if err := rdb.Do(ctx, c...).Err(); err != nil && !ignore {
				return nil, err
			}
		}
		return "saved", nil
	}
}

func lock(ctx context.Context, rdb *redis.Client) (any, error) {
	return rdb.SetNX(ctx, "lock", rand.Text(), time.Minute).Result()
}

type faultCase struct {
	op     fixture.Op
	fault  fault.Fault
	spoilt string // a key that holds a list
	want   []string
}

var faultCases = map[string]faultCase{
	"a resent SET":        {op: inTurn(false, cmd{"SET", "k", 1}), fault: fault.LoseReply()},
	"a resent INCR":       {op: inTurn(false, cmd{"INCR", "n"}), fault: fault.LoseReply(), want: []string{"applied-twice/INCR-n"}},
	"a resent SETNX":      {op: lock, fault: fault.LoseReply(), want: []string{"misled/SET-lock"}},
	"nothing was written": {op: inTurn(false, cmd{"INCR", "n"}), fault: fault.LoseServer()},
	"a dropped error":     {op: inTurn(true, cmd{"INCR", "n"}), fault: fault.LoseServer(), want: []string{"misled/work-not-done"}},
	"a lost EXPIRE": {
		op: inTurn(false, cmd{"INCR", "n"}, cmd{"EXPIRE", "n", 60}), fault: fault.LoseServer().On("EXPIRE"),
		want: []string{"no-ttl/n"},
	},
	"a lock for a minute": {op: inTurn(true, cmd{"SET", "lock", 1, "EX", 60}, cmd{"INCR", "n"}, cmd{"DEL", "lock"}), fault: fault.LoseServer().On("DEL")},
	"a lock for a day": {
		op: inTurn(true, cmd{"SET", "lock", 1, "EX", 86400}, cmd{"INCR", "n"}, cmd{"DEL", "lock"}), fault: fault.LoseServer().On("DEL"),
		want: []string{"partial/between-requests"},
	},
	"a failure at once":  {op: inTurn(false, cmd{"INCR", "a"}, cmd{"INCR", "b"}), spoilt: "a"},
	"a failure half-way": {op: inTurn(false, cmd{"INCR", "a"}, cmd{"INCR", "b"}), spoilt: "b", want: []string{"partial/INCR-b"}},
}

func (c faultCase) play(t *testing.T) []saved {
	fx, scenario := fixture.New(t), runner.Scenario{Ops: []runner.Op{c.op}}
	all := []saved{play(t, fx, scenario), play(t, fx, scenario)}
	if c.spoilt != "" {
		fx.Seed(probe.State{c.spoilt: probe.List("x")})
	} else {
		scenario.Faults = []inject.Fault{inject.Of(c.fault)}
	}
	return append(all, play(t, fx, scenario))
}

func play(t *testing.T, fx *fixture.Fixture, scenario runner.Scenario) saved {
	fx.Reset()
	run, err := harness.Of(fx).Play(scenario)
	require.NoError(t, err)
	s := saved{Evidence: run.Evidence, Moves: run.Log.Moves, Start: run.Log.Start, End: run.Log.End}
	for _, r := range run.Results {
		s.Values, s.Told = append(s.Values, r.Value), append(s.Told, r.Told)
	}
	return s
}

// raceCase is an operation that runs twice, in the schedule of its moves.
type raceCase struct {
	op    fixture.Op
	moves []int
	want  string
}

var raceCases = map[string]raceCase{
	"two INCRs":                {inTurn(false, cmd{"INCR", "a"}, cmd{"INCR", "b"}), []int{0, 1, 1, 0}, ""},
	"a lost update answered 0": {addToField, []int{0, 1, 0, 1}, "race/h"},
	"an abort in its own word": {addWatching("conflict"), []int{0, 0, 1, 1, 1, 0}, ""},
	"an abort called success":  {addWatching("saved"), []int{0, 0, 1, 1, 1, 0}, "race/n"},
}

func addToField(ctx context.Context, rdb *redis.Client) (any, error) {
	n, _ := rdb.HGet(ctx, "h", "f").Int()
	return rdb.HSet(ctx, "h", "f", n+1).Result()
}

func addWatching(onAbort string) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		err := rdb.Watch(ctx, func(tx *redis.Tx) error {
			n, _ := tx.Get(ctx, "n").Int()
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "n", n+1, 0).Err() })
			return err
		}, "n")
		if errors.Is(err, redis.TxFailedErr) {
			return onAbort, nil
		}
		return "saved", err
	}
}

func (c raceCase) play(t *testing.T) (all []saved) {
	fx, race, ops := fixture.New(t), search.Race{Operations: 2}, []runner.Op{c.op, c.op}
	for _, order := range [][]int{{0, 1}, {1, 0}, {0}, {1}} {
		absent := []bool{!slices.Contains(order, 0), !slices.Contains(order, 1)}
		reference := play(t, fx, runner.Scenario{Ops: ops, Schedule: &runner.Schedule{Choose: race.Serial(order, 0), Absent: absent}})
		reference.Order = order
		all = append(all, reference)
	}
	return append(all, play(t, fx, runner.Scenario{Ops: ops, Schedule: &runner.Schedule{Choose: race.Follow(c.moves)}}))
}
