package explore_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/verdict/explore"
)

const pay = `redis.call('SADD', KEYS[1], ARGV[1])
redis.call('HINCRBY', KEYS[2], ARGV[1], ARGV[2])
redis.call('EXPIRE', KEYS[2], ARGV[3])
return redis.call('RPUSH', KEYS[3], ARGV[1])`

func badData(report explore.Report) (ids []string) {
	for _, f := range report.Findings {
		if f.BadData {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

func TestAGuardRemovesWhatItSaysItDoes(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx, arguments := fixture.New(t, server), explore.Include(explore.BadArguments)
		explored := func(src string) explore.Report {
			return faultsOf(t, fx, evalsha(src, "users totals log", "u1", 5, 60), arguments)
		}
		report := explored(pay)

		require.Len(t, report.Guards, 1)
		guard := report.Guards[0]
		assert.Greater(t, len(guard.Removes), 5)
		assert.ElementsMatch(t, badData(report), guard.Removes)
		assert.Empty(t, guard.NotCovered)
		assert.Equal(t, guard.Lines+"\n"+pay, guard.Source)
		assert.Contains(t, guard.Lines, "not_integer(redis.call('HGET', KEYS[2], ARGV[1]))")
		assert.Empty(t, badData(explored(guard.Source)))
	})
}

func TestAGuardSaysWhatItDoesNotCover(t *testing.T) {
	const src = "redis.call('SET', KEYS[1], 1)\nredis.call('SADD', KEYS[2], 1)\nreturn redis.call('SADD', 'by:' .. ARGV[1], 1)"
	report := faultsOf(t, fixture.New(t), evalsha(src, "a b", "u1"))
	require.Len(t, report.Guards, 1)
	assert.Equal(t, []string{"partial/line-2/SADD-b/WRONGTYPE/a"}, report.Guards[0].Removes)
	assert.Equal(t, []string{"key by:u1, which the script computes or is not given"}, report.Guards[0].NotCovered)
}

func TestAGuardIsNotOfferedIfItDoesNotHelpOrChangesAHealthyRun(t *testing.T) {
	const src = "redis.call('SET', KEYS[1], 1)\nreturn redis.call('INCR', KEYS[2])"
	afterAWrite := inTurn(fixture.Cmd{"SET", "first", 1}, fixture.Cmd{"EVAL", src, 2, "a", "n"})
	report := faultsOf(t, fixture.New(t), afterAWrite)
	assert.NotEmpty(t, badData(report))
	assert.Empty(t, report.Guards)

	report = faultsOf(t, seeded(t, number("n", "1799073931627445064")), evalsha(src, "a n"))
	assert.NotEmpty(t, badData(report))
	assert.False(t, slices.ContainsFunc(report.Guards, func(g explore.Guard) bool { return strings.Contains(g.Lines, "not_integer") }))
}

func TestAFunctionGetsItsGuardAndKeepsItsLibrary(t *testing.T) {
	const library = "#!lua name=l\nredis.register_function('f', function(k)\nredis.call('SET', k[1], 1)\nreturn redis.call('SADD', k[2], 1) end)"
	fx := fixture.New(t)
	if err := fx.Client().FunctionLoad(t.Context(), library).Err(); err != nil {
		require.ErrorContains(t, err, "unknown command") // 6.2 has no functions
		return
	}
	for _, loads := range []string{"", library} {
		report := faultsOf(t, fx, fixture.Function(loads, "f", []string{"a", "b"}))
		require.Len(t, report.Guards, 1)
		assert.Contains(t, report.Guards[0].Source, "function(k)\nlocal function wrong_type")
		assert.Equal(t, library, fx.Client().FunctionList(t.Context(), redis.FunctionListQuery{WithCode: true}).Val()[0].Code)
	}
}
