package examples

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// The scripts count an event, add it to a ledger, and set a marker.
const (
	plain = `local n = redis.call('INCR', KEYS[1])
redis.call('LPUSH', KEYS[2], ARGV[1])
redis.call('SET', KEYS[3], 'done')
return n`

	goesOn = `redis.call('INCR', KEYS[1])
local pushed = redis.pcall('LPUSH', KEYS[2], ARGV[1])
redis.call('SET', KEYS[3], 'continued')
`
	returnsTheError = goesOn + "return pushed"
	hidesTheError   = goesOn + "return 1"

	guarded = `if redis.call('TYPE', KEYS[2]).ok == 'string' then
  return redis.error_reply('ERR ledger is not a list')
end
` + plain
)

var ledgerKeys = []string{"counter", "ledger", "marker"}

func ledgerState(counter string, ledger, marker probe.Value) probe.State {
	return probe.State{"counter": probe.String(counter), "ledger": ledger, "marker": marker}
}

func TestLedger(t *testing.T) {
	var (
		absent, done = probe.Absent(), probe.String("done")
		text, hash   = probe.String("not-a-list"), probe.Hash(map[string]string{"f": "v"})
		continued    = probe.String("continued")
		refusal      = verdict.Contract{Error: "ledger is not a list"}
	)
	cases := []struct {
		name     string
		script   string
		ledger   probe.Value
		retry    bool
		contract verdict.Contract
		after    probe.State
		kind     verdict.Kind
		effect   verdict.Effect
	}{
		{name: "plain", script: plain, ledger: absent,
			after: ledgerState("1", probe.List("e1"), done), kind: verdict.Accept, effect: verdict.Complete},
		{name: "plain", script: plain, ledger: text,
			after: ledgerState("1", text, absent), kind: verdict.Hold, effect: verdict.Partial},
		{name: "pcall, returns the error", script: returnsTheError, ledger: text,
			after: ledgerState("1", text, continued), kind: verdict.Hold, effect: verdict.Partial},
		{name: "pcall, returns success", script: hidesTheError, ledger: text,
			after: ledgerState("1", text, continued), kind: verdict.Hold, effect: verdict.Partial},
		{name: "plain, run twice", script: plain, ledger: text, retry: true,
			after: ledgerState("2", text, absent), kind: verdict.Hold, effect: verdict.Partial},
		{name: "guarded, refusal declared", script: guarded, ledger: text, contract: refusal,
			after: ledgerState("0", text, absent), kind: verdict.Accept, effect: verdict.None},
		{name: "guarded, refusal not declared", script: guarded, ledger: text,
			after: ledgerState("0", text, absent), kind: verdict.Repair, effect: verdict.None},
		{name: "guarded", script: guarded, ledger: absent,
			after: ledgerState("1", probe.List("e1"), done), kind: verdict.Accept, effect: verdict.Complete},
		{name: "guarded", script: guarded, ledger: hash,
			after: ledgerState("1", hash, absent), kind: verdict.Hold, effect: verdict.Partial},
		{name: "does not compile", script: plain + " +", ledger: absent,
			after: ledgerState("0", absent, absent), kind: verdict.Repair, effect: verdict.None},
	}
	const row = "%-30s %-7s %-8s %-20s %-19s %s\n"
	table := fmt.Sprintf(row, "script", "ledger", "counter", "ledger after", "marker after", "verdict")
	for _, c := range cases {
		t.Run(c.name+"/"+c.ledger.Type(), func(t *testing.T) {
			fx := fixture.New(t)
			fx.Seed(ledgerState("0", c.ledger, absent))
			op := fixture.Script(c.script, ledgerKeys, "e1")
			if c.retry {
				verdict.Expect(t, fx.Run(op), c.contract, c.kind)
			}

			ev := fx.Run(op)

			v := verdict.Expect(t, ev, c.contract, c.kind)
			assert.Equal(t, c.effect, v.Effect)
			assert.Empty(t, probe.Diff(c.after, ev.After))
			table += fmt.Sprintf(row, c.name, c.ledger.Type(), ev.After["counter"].Text(),
				ev.After["ledger"], ev.After["marker"], fmt.Sprint(v.Kind, ", ", v.Effect))
		})
	}
	t.Log("\n" + table)
}

func TestLedgerFailureText(t *testing.T) {
	fx := fixture.New(t)
	fx.Seed(ledgerState("0", probe.String("not-a-list"), probe.Absent()))

	v := verdict.Expect(t, fx.Run(fixture.Script(plain, ledgerKeys, "e1")), verdict.Contract{}, verdict.Hold)

	assert.Contains(t, v.Reason, "stopped at line 2, and 1 write stayed")
	t.Logf("verdict.Require would fail with:\n\n%v", v)
}
