package examples

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

func TestBalanceTransfer(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"checking": probe.String("100"), "savings": probe.String("50")})
	debit, credit := fixture.Cmd{"DECRBY", "checking", 25}, fixture.Cmd{"INCRBY", "savings", 25}
	noMoneyIsLost := verdict.Contract{Invariant: func(s probe.State) error {
		if total := s["checking"].Int() + s["savings"].Int(); total != 150 {
			return fmt.Errorf("the accounts hold %d", total)
		}
		return nil
	}}
	outage := fault.LoseServer().On("INCRBY")

	verdict.Require(t, fx.Run(fixture.Multi(debit, credit)), noMoneyIsLost)

	// In MULTI an outage moves nothing. In a pipeline the debit stays.
	assert.Equal(t, verdict.None, verdict.Classify(fx.Run(fixture.Multi(debit, credit), outage), noMoneyIsLost).Effect)
	assert.Equal(t, verdict.Partial, verdict.Classify(fx.Run(fixture.Pipeline(debit, credit), outage), noMoneyIsLost).Effect)
}

func TestARunTimeErrorInMultiKeepsTheRest(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"a": probe.String("1")})

	ev := fx.Run(fixture.Multi(fixture.Cmd{"INCR", "a"}, fixture.Cmd{"HSET", "a", "f", "v"}, fixture.Cmd{"INCR", "b"}))

	assert.Equal(t, verdict.Partial, verdict.Expect(t, ev, verdict.Contract{}, verdict.Hold).Effect)
	tx := ev.Transactions[0]
	assert.Equal(t, probe.TxWithErrors, tx.Outcome)
	assert.Equal(t, int64(2), tx.Commands[0].Outcome.Value())
	assert.Equal(t, "WRONGTYPE", tx.Commands[1].Errors[0].Code)
	assert.Equal(t, int64(1), tx.Commands[2].Outcome.Value())
	assert.Empty(t, probe.Diff(probe.State{"a": probe.String("2"), "b": probe.String("1")}, ev.After))
}

func TestAQueueTimeErrorLeavesNothing(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(probe.State{"a": probe.String("1")})

	ev := fx.Run(fixture.Multi(fixture.Cmd{"INCR", "a"}, fixture.Cmd{"HSET", "b"}))

	verdict.Require(t, ev, verdict.Contract{Error: "EXECABORT"})
	assert.Equal(t, probe.TxRefused, ev.Transactions[0].Outcome)
}
