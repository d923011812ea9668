package verdict_test

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

type (
	cmd    = fixture.Cmd
	faults = []fault.Fault
)

var str = probe.String

// scenario is one run, and what its verdict must be on every server.
type scenario struct {
	name     string
	seed     probe.State
	client   func(*redis.Options)
	op       fixture.Op
	faults   faults
	contract verdict.Contract

	want  string      // the kind and the effect, as in "HOLD partial"
	says  string      // a part of the failure text
	after probe.State // keys that end so
	check func(*testing.T, *probe.Evidence)
}

func runAll(t *testing.T, scenarios []scenario, opts ...fixture.Option) {
	t.Helper()
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for _, s := range scenarios {
			t.Run(s.name, func(t *testing.T) {
				s.run(t, fixture.New(t, append([]fixture.Option{server, fixture.ClientOptions(s.client)}, opts...)...))
			})
		}
	})
}

func (s scenario) run(t *testing.T, fx *fixture.Fixture) {
	fx.Seed(s.seed)
	ev := fx.Run(s.op, s.faults...)
	unexplained := verdict.Classify(ev, s.contract)
	ev.Explain()
	v := verdict.Classify(ev, s.contract)

	assert.Equal(t, s.want, outcome(v), "%v", v)
	assert.Equal(t, outcome(v), outcome(unexplained), "Explain changed the verdict")
	assert.Contains(t, testkit.Unwrapped(v.String()), testkit.Unwrapped(s.says))
	for key, want := range s.after {
		assert.True(t, want.Equal(ev.After[key]), "%s is %v, not %v", key, ev.After[key], want)
	}
	if s.check != nil {
		s.check(t, ev)
	}
}

func outcome(v verdict.Verdict) string { return v.Kind.String() + " " + v.Effect.String() }

func noRetries(o *redis.Options) { o.MaxRetries = -1 }

// script runs src with the keys a, b and c.
func script(src string, args ...any) fixture.Op {
	return fixture.Script(src, []string{"a", "b", "c"}, args...)
}

// inTurn sends commands one by one, and returns the last reply or the first error.
func inTurn(cmds ...cmd) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (reply any, err error) {
		for _, c := range cmds {
			if reply, err = rdb.Do(ctx, c...).Result(); probe.ErrorOf(err) != nil {
				break
			}
		}
		return reply, err
	}
}

// carelessly runs each operation, and reports success whatever they return.
func carelessly(ops ...fixture.Op) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		for _, op := range ops {
			_, _ = op(ctx, rdb)
		}
		return nil, nil
	}
}

// returning replaces an operation's result, and keeps its error.
func returning(result any, op fixture.Op) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		if _, err := op(ctx, rdb); probe.ErrorOf(err) != nil {
			return nil, err
		}
		return result, nil
	}
}

// twice runs an operation again if it fails, as an application's own retry does.
func twice(op fixture.Op, between ...cmd) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		if result, err := op(ctx, rdb); err == nil {
			return result, nil
		}
		if _, err := inTurn(between...)(ctx, rdb); err != nil {
			return nil, err
		}
		return op(ctx, rdb)
	}
}

// onOneConnection sends every command on one connection, and returns the last one's answer.
func onOneConnection(cmds ...cmd) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (reply any, err error) {
		conn := rdb.Conn()
		defer func() { _ = conn.Close() }()
		for _, c := range cmds {
			reply, err = testkit.Do(ctx, conn, c...).Result()
		}
		return reply, err
	}
}

// ran checks how many times the first request of a command ran, resends included.
func ran(name string, times int) func(*testing.T, *probe.Evidence) {
	return func(t *testing.T, ev *probe.Evidence) {
		for _, step := range ev.Steps {
			if step.Name() == name {
				assert.Equal(t, times, step.Runs, "runs of %v", step)
				return
			}
		}
		t.Errorf("no %s crossed the proxy", name)
	}
}
