package verdict_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

var anyCommand = rapid.SampledFrom([]cmd{
	{"INCR", "n"}, {"DECR", "n"}, {"SET", "n", "1"}, {"SETNX", "n", "2"}, {"GET", "n"}, {"DEL", "n"}, {"INCR", "m"},
	{"RPUSH", "l", "x"}, {"RPUSH", "l", "y"}, {"LPOP", "l"}, {"DEL", "l"},
	{"SADD", "s", "x"}, {"SADD", "s", "y"}, {"SREM", "s", "x"}, {"PUBLISH", "news", "x"},
})

func asScript(cmds ...cmd) fixture.Op {
	var src strings.Builder
	for _, c := range cmds {
		fmt.Fprintf(&src, "redis.call(%s)\n", strings.ReplaceAll(strings.Trim(fmt.Sprintf("%q", c), "[]"), " ", ", "))
	}
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		return redis.NewScript(src.String()).Run(ctx, rdb, nil).Result()
	}
}

// The run with no fault is the oracle: it knows nothing of how resends are recognised.
func TestNoNetworkFaultIsAcceptedUnlessItLeavesTheSameState(t *testing.T) {
	forms := []func(...cmd) fixture.Op{inTurn, fixture.Pipeline, fixture.Multi, asScript}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(probe.State{"n": str("0"), "l": probe.List("x")})
		testkit.Property(t, func(t *rapid.T) {
			var parts []fixture.Op
			requests := 0
			for range rapid.IntRange(1, 3).Draw(t, "parts") {
				cmds, form := rapid.SliceOfN(anyCommand, 1, 3).Draw(t, "commands"), rapid.IntRange(0, 3).Draw(t, "form")
				parts, requests = append(parts, forms[form](cmds...)), requests+[]int{len(cmds), len(cmds), len(cmds) + 2, 1}[form]
			}
			op := func(ctx context.Context, rdb *redis.Client) (any, error) {
				for _, part := range parts {
					if _, err := part(ctx, rdb); probe.ErrorOf(err) != nil {
						return nil, err
					}
				}
				return nil, nil
			}
			fx.Reset()
			clean := fx.Run(op)
			require.Equal(t, verdict.Accept, verdict.Classify(clean, verdict.Contract{}).Kind)
			fx.Reset()

			f := rapid.SampledFrom([]fault.Fault{fault.LoseReply(), fault.Cut()}).Draw(t, "fault")
			ev := fx.Run(op, f.Nth(rapid.IntRange(1, requests).Draw(t, "request")))

			v := verdict.Classify(ev, verdict.Contract{})
			require.NotEqual(t, "operations", v.Owner, "%v", v)
			if v.Kind == verdict.Accept {
				require.Empty(t, probe.Diff(clean.After, ev.After), "%v", v)
				require.Equal(t, clean.Published, ev.Published, "%v", v)
			}
		})
	})
}
