package explore_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/explore"
)

// specimen is an operation with a planted fault, and its correct twin.
type specimen struct {
	name         string
	seed         probe.State
	build        fixture.Op // makes the state through the application's API
	opts         []explore.Option
	faulty, twin fixture.Op
	functions    bool // it needs FCALL

	// The finding to expect: its kind, how the name of a subtest that shows it begins, and its line.
	kind, under string
	line        int
}

// corpus is made anew for each server, since some specimens keep state in the process.
func corpus() []specimen {
	return slices.Concat(scriptSpecimens(), commandSpecimens(), optInSpecimens())
}

func TestCorpus(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for _, s := range corpus() {
			t.Run(s.name+"/is found", func(t *testing.T) {
				report, ran := s.explore(t, server, s.faulty)
				if ran {
					assert.True(t, slices.ContainsFunc(report.Findings, s.matches), "want %s under %s at line %d, got %v", s.kind, s.under, s.line, report)
				}
				for _, f := range report.Findings {
					assert.Contains(t, []verdict.Kind{verdict.Hold, verdict.Repair}, f.Verdict.Kind, f)
				}
			})
			t.Run(s.name+"/has a clean twin", func(t *testing.T) {
				report, _ := s.explore(t, server, s.twin)
				for _, f := range report.Findings {
					t.Error(f.Name, f)
				}
			})
		}
	})
}

func (s specimen) explore(t *testing.T, server fixture.Option, op fixture.Op) (report explore.Report, ran bool) {
	fx := fixture.New(t, server)
	fx.Seed(s.seed)
	if s.build != nil {
		verdict.Require(t, fx.Run(s.build), verdict.Contract{})
	}
	report, err := explore.FindFaults(fx, op, s.opts...)
	if s.functions && fx.Client().FunctionList(t.Context(), redis.FunctionListQuery{}).Err() != nil {
		require.ErrorContains(t, err, "unknown command")
		return report, false
	}
	require.NoError(t, err)
	return report, true
}

func (s specimen) matches(f explore.Finding) bool {
	return strings.HasPrefix(f.ID, s.kind) && (s.line == 0 || f.Line == s.line) &&
		slices.ContainsFunc(append(f.Also, f.Name), func(name string) bool { return strings.HasPrefix(name, s.under) })
}

// luaGuards takes one line, so that a script that starts with it keeps its line numbers.
const luaGuards = `local function typed(key, want) local t = redis.call('TYPE', key).ok; assert(t == 'none' or t == want, 'wrong type') end; ` +
	`local function whole(v) assert(not v or v == '0' or #v < 15 and v:match('^%-?[1-9]%d*$'), 'not a number'); return tonumber(v or 0) end; `

// evalsha runs a script as most applications do: EVALSHA, and EVAL if the server lacks it.
// An argument that is a func() any is computed for each call.
func evalsha(src, keys string, args ...any) fixture.Op {
	script := redis.NewScript(src)
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		sent := slices.Clone(args)
		for i, arg := range args {
			if compute, ok := arg.(func() any); ok {
				sent[i] = compute()
			}
		}
		return script.Run(ctx, rdb, strings.Fields(keys), sent...).Result()
	}
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func anyUUID() any { return newUUID() }

func hashOf(pairs ...string) probe.Value {
	fields := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		fields[pair[0]] = pair[1]
	}
	return probe.Hash(fields)
}
