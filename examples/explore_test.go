package examples

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict/explore"
)

// idempotent checks before it writes, and answers a resend from its marker.
const idempotent = `local seen = redis.call('GET', KEYS[3])
if seen then return tonumber(seen) end
local kind = redis.call('TYPE', KEYS[2]).ok
if kind ~= 'list' and kind ~= 'none' then
  return redis.error_reply('ERR ledger is not a list')
end
local n = redis.call('INCR', KEYS[1])
redis.call('LPUSH', KEYS[2], ARGV[1])
redis.call('SET', KEYS[3], n)
return n`

// This is the test to copy: healthy keys, the operation, and no hints.
func TestAnIdempotentScriptSurvivesEveryDefaultFault(t *testing.T) {
	explore.Faults(t, fixture.New(t), fixture.Script(idempotent, ledgerKeys, "e1"))
}

// Faults would fail on these two scripts. FindFaults returns what it would say.
func TestExploringFindsThePartialWriteAndTheDoubleCount(t *testing.T) {
	report, err := explore.FindFaults(fixture.New(t), fixture.Script(plain, ledgerKeys, "e1"))

	require.NoError(t, err)
	require.Len(t, report.Findings, 2)
	assert.Equal(t, "applied-twice/EVAL-counter/counter+ledger", report.Findings[0].ID)
	assert.Equal(t, "2", report.Findings[0].Evidence.After["counter"].Text())
	assert.Equal(t, "partial/line-2/LPUSH-ledger/WRONGTYPE/counter", report.Findings[1].ID)
	require.Len(t, report.Guards, 1)
	t.Logf("%v\n%v\n%s", report, report.Findings[1], report.Guards[0].Source)
}

func TestExploringFindsTheHashThatSlipsPastTheStringGuard(t *testing.T) {
	report, err := explore.FindFaults(fixture.New(t), fixture.Script(guarded, ledgerKeys, "e1"))

	require.NoError(t, err)
	require.Len(t, report.Findings, 2)
	partial := report.Findings[1]
	assert.Equal(t, 5, partial.Line)
	assert.ElementsMatch(t, []string{"wrong-type/ledger/hash", "wrong-type/ledger/set", "wrong-type/ledger/zset", "wrong-type/ledger/stream"},
		append(partial.Also, partial.Name))
}
