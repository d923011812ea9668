package examples

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

const (
	charge = `return redis.call('DECRBY', KEYS[1], ARGV[1])`

	// KEYS[2] is the payment's idempotency key. It keeps the answer for a resend.
	chargeOnce = `local answer = redis.call('GET', KEYS[2])
if answer then return tonumber(answer) end
answer = redis.call('DECRBY', KEYS[1], ARGV[1])
redis.call('SET', KEYS[2], answer, 'EX', 86400)
return answer`
)

func TestALostReplyChargesTwice(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"credit": probe.String("100")})

	ev := fx.Run(fixture.Script(charge, []string{"credit"}, 30), fault.LoseReply())

	assert.Equal(t, verdict.Repeated, verdict.Expect(t, ev, verdict.Contract{Result: 70}, verdict.Hold).Effect)
	assert.NoError(t, ev.Err, "go-redis sent it again, and told nobody")
	assert.Equal(t, int64(40), ev.After["credit"].Int())
}

func TestAnIdempotencyKeyChargesOnce(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"credit": probe.String("100")})
	op := fixture.Script(chargeOnce, []string{"credit", "payment:17"}, 30)

	ev := fx.Run(op, fault.LoseReply())

	verdict.Require(t, ev, verdict.Contract{Result: 70})
	verdict.RequireIdempotent(t, ev, fx.Run(op))
}
