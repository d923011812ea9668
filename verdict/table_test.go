package verdict_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// halfDone increments a, and fails when b is not a list.
var (
	halfDone = script("redis.call('INCR', KEYS[1])\nredis.call('LPUSH', KEYS[2], 'x')\nreturn redis.call('SET', KEYS[3], 'done')")
	textInB  = probe.State{"b": str("text")}
	oneInA   = probe.State{"a": str("1")}
)

func failing(err error, op fixture.Op) fixture.Op {
	return func(ctx context.Context, rdb *redis.Client) (any, error) {
		_, _ = op(ctx, rdb)
		return nil, err
	}
}

func ownedBy(owner string, c verdict.Contract) func(*testing.T, *probe.Evidence) {
	return func(t *testing.T, ev *probe.Evidence) {
		v := verdict.Classify(ev, c)
		assert.Equal(t, owner, v.Owner)
		assert.Equal(t, owner == "", v.Next == "", "an owner comes with a next action")
	}
}

func TestRow1EvidenceThatCannotBeTrustedIsHeld(t *testing.T) {
	const untrusted = "HOLD unknown"
	debugged := func(mode string) fixture.Op {
		return carelessly(onOneConnection(cmd{"SCRIPT", "DEBUG", mode}, cmd{"EVAL", "return redis.call('INCR', 'a')", 0}, cmd{"continue"}))
	}
	runAll(t, []scenario{
		{name: "no request", op: carelessly(), want: untrusted, says: "no request through the proxy"},
		{name: "only a handshake", op: inTurn(cmd{"PING"}), want: untrusted, check: ownedBy("operations", verdict.Contract{})},
		{name: "SCRIPT DEBUG YES", op: debugged("YES"), want: untrusted, says: "SCRIPT DEBUG"},
		{name: "SCRIPT DEBUG SYNC", op: debugged("SYNC"), want: untrusted, says: "SCRIPT DEBUG"},
		{name: "the server dies", op: carelessly(incrA, inTurn(cmd{"SHUTDOWN", "NOSAVE"})), client: noRetries, want: untrusted, says: "the server died"},
		{name: "a panic", op: func(context.Context, *redis.Client) (any, error) { panic("boom") }, want: untrusted, says: "panicked: boom"},
	})
	runAll(t, []scenario{
		{name: "the watchdog", op: inTurn(cmd{"BLPOP", "a", 0}), want: untrusted, says: "watchdog"},
	}, fixture.Timeout(50*time.Millisecond))
}

func TestRow2AConnectionErrorIsHeldWithWhatReallyHappened(t *testing.T) {
	runAll(t, []scenario{
		{name: "nothing ran", op: incrA, faults: faults{fault.LoseServer()}, want: "HOLD none", check: ownedBy("caller", verdict.Contract{})},
		{name: "all ran", op: incrA, client: noRetries, faults: lost, want: "HOLD complete"},
		{name: "a timeout", op: incrA, client: func(o *redis.Options) { noRetries(o); impatient(o) }, faults: faults{fault.Silence()}, want: "HOLD complete"},
		{name: "more may have been meant", op: inTurn(cmd{"INCR", "a"}, cmd{"GET", "b"}), faults: faults{fault.LoseServer().On("GET")}, want: "HOLD unknown"},
		{name: "no contract excuses it", op: incrA, client: noRetries, faults: lost,
			contract: verdict.Contract{Error: "EOF", After: oneInA}, want: "HOLD complete"},
		{name: "After shows that more was meant", op: inTurn(cmd{"INCR", "a"}, cmd{"INCR", "b"}), client: noRetries, faults: lost,
			contract: verdict.Contract{After: probe.State{"a": str("1"), "b": str("1")}}, want: "HOLD partial"},
		{name: "a decoder's EOF is none", op: failing(fmt.Errorf("decode: %w", io.ErrUnexpectedEOF), inTurn(cmd{"GET", "a"})),
			contract: verdict.Contract{Error: "decode"}, want: "ACCEPT none"},
	})
}

func TestRow3APlanMustCoverAllThatStayed(t *testing.T) {
	plan := func(covers probe.State, channels ...string) verdict.Contract {
		return verdict.Contract{Plan: &verdict.Plan{
			ApprovedBy: "payments team", Reason: "the counter is rebuilt", Covers: covers, Channels: channels, After: probe.State{"a": probe.Absent()},
		}}
	}
	announces := script(`redis.call('PUBLISH', 'news', 'x') redis.call('LPUSH', KEYS[2], 'x')`)
	runAll(t, []scenario{
		{name: "covered", seed: textInB, op: halfDone, contract: plan(oneInA), want: "RECONCILE partial",
			says: "Check that b is a list or absent before line 1", check: ownedBy("data owner", plan(oneInA))},
		{name: "a covered repeat", op: incrA, faults: lost, contract: plan(probe.State{"a": str("2")}), want: "RECONCILE repeated"},
		{name: "another value", seed: textInB, op: halfDone, contract: plan(probe.State{"a": str("2")}), want: "HOLD partial", says: `does not cover a as string "1"`},
		{name: "another key", seed: textInB, op: halfDone, contract: plan(probe.State{"c": str("1")}), want: "HOLD partial"},
		{name: "a message", seed: textInB, op: announces, contract: plan(oneInA), want: "HOLD partial", says: "the message on news"},
		{name: "a covered message", seed: textInB, op: announces, contract: plan(nil, "news"), want: "RECONCILE partial"},
		{name: "a toggle", faults: lost, contract: plan(oneInA), want: "HOLD repeated",
			op: script(`if redis.call('DEL', KEYS[3]) == 0 then redis.call('SET', KEYS[3], 1) end`)},
		{name: "nothing to reconcile", op: incrA, contract: plan(oneInA), want: "ACCEPT complete"},
		{name: "no plan for an uncertain caller", op: incrA, client: noRetries, faults: lost, contract: plan(oneInA), want: "HOLD complete"},
	})
}

func TestRow4WritesThatStayedAfterAFailureAreHeld(t *testing.T) {
	const partial = "HOLD partial"
	thenMisses := inTurn(cmd{"INCR", "a"}, cmd{"GET", "c"})
	runAll(t, []scenario{
		{name: "a command failed", seed: textInB, op: halfDone, want: partial, says: "and 1 write stayed fix Check that b", check: ownedBy("service team", verdict.Contract{})},
		{name: "Error never excuses a write", seed: textInB, op: halfDone, contract: verdict.Contract{Error: "WRONGTYPE"}, want: partial},
		{name: "nor does an invariant that holds", seed: textInB, op: carelessly(halfDone),
			contract: verdict.Contract{Invariant: func(probe.State) error { return nil }}, want: partial},
		{name: "nor Tolerate of another code", seed: textInB, op: carelessly(halfDone), contract: verdict.Contract{Tolerate: []string{"BUSYGROUP"}}, want: partial},
		{name: "the application's own error", op: failing(errors.New("no"), incrA), contract: verdict.Contract{Error: "no"}, want: partial},
		{name: "an error joined to redis.Nil", op: failing(errors.Join(redis.Nil, errors.New("no")), incrA), want: partial},
		{name: "a failure that wraps redis.Nil", op: failing(fmt.Errorf("load config: %w", redis.Nil), thenMisses), want: partial, says: "load config: redis: nil"},
		{name: "only a TTL changed", seed: probe.State{"a": str("1"), "b": str("text")}, op: inTurn(cmd{"EXPIRE", "a", 60}, cmd{"LLEN", "b"}), want: partial},
		{name: "only a message left", seed: textInB, op: inTurn(cmd{"PUBLISH", "news", "x"}, cmd{"LLEN", "b"}),
			contract: verdict.Contract{Error: "WRONGTYPE", After: textInB}, want: partial, says: `"x" on news`},
		{name: "in another database", seed: textInB, op: script(`redis.call('SELECT', 3) redis.call('INCR', 'a') error('no')`), want: partial},
		{name: "a rival overwrote what stayed", seed: textInB, op: inTurn(cmd{"INCR", "a"}, cmd{"LLEN", "b"}),
			faults: faults{fault.Write("INCR", "a").On("LLEN")}, want: partial},
	})
}

func TestRow5AnyOtherMismatchIsRepaired(t *testing.T) {
	broken := verdict.Contract{Invariant: func(s probe.State) error { return fmt.Errorf("a is %d", s["a"].Int()) }}
	withTTL := inTurn(cmd{"SET", "a", 1, "EX", 60})
	runAll(t, []scenario{
		{name: "an undeclared error", seed: textInB, op: script(`redis.call('LLEN', KEYS[2])`), want: "REPAIR none",
			says: "does not declare: WRONGTYPE", check: ownedBy("script author", verdict.Contract{})},
		{name: "another error", seed: textInB, op: inTurn(cmd{"LLEN", "b"}), contract: verdict.Contract{Error: "FULL"}, want: "REPAIR none",
			says: `not with "FULL"`, check: ownedBy("caller", verdict.Contract{})},
		{name: "success, where a refusal is declared", op: incrA, contract: verdict.Contract{Error: "FULL"}, want: "REPAIR complete"},
		{name: "a failure told as success", seed: textInB, op: carelessly(inTurn(cmd{"LLEN", "b"})), want: "REPAIR none", says: "told success"},
		{name: "a wrong result", op: incrA, contract: verdict.Contract{Result: 2}, want: "REPAIR complete", says: "returned 1, not 2"},
		{name: "a number is not its text", op: incrA, contract: verdict.Contract{Result: "1"}, want: "REPAIR complete"},
		{name: "nil is not an empty string", op: inTurn(cmd{"GET", "a"}), contract: verdict.Contract{Result: ""}, want: "REPAIR none"},
		{name: "a wrong state", op: incrA, contract: verdict.Contract{After: probe.State{"a": str("2")}}, want: "REPAIR complete"},
		{name: "a key that After leaves out", op: halfDone, contract: verdict.Contract{After: oneInA}, want: "REPAIR complete", says: "After leaves out b"},
		{name: "an empty After", op: incrA, contract: verdict.Contract{After: probe.State{}}, want: "REPAIR complete"},
		{name: "a TTL, where none is declared", op: withTTL, contract: verdict.Contract{After: oneInA}, want: "REPAIR complete"},
		{name: "no TTL, where one is", op: incrA, contract: verdict.Contract{After: probe.State{"a": str("1").WithTTL(time.Minute)}}, want: "REPAIR complete"},
		{name: "another TTL", op: withTTL, contract: verdict.Contract{After: probe.State{"a": str("1").WithTTL(time.Hour)}}, want: "REPAIR complete"},
		{name: "a broken invariant", op: incrA, contract: broken, want: "REPAIR complete", says: "the invariant broke: a is 1"},
		{name: "a script that does not compile", op: script("\nreturn +"), contract: verdict.Contract{Error: "ERR"}, want: "REPAIR none", says: "at line 2"},
		{name: "the same, hidden and excused", op: carelessly(script("return +")),
			contract: verdict.Contract{After: probe.State{}, Tolerate: []string{"ERR"}}, want: "REPAIR none", says: "does not compile"},
		{name: "a byte order mark in SCRIPT LOAD", op: inTurn(cmd{"SCRIPT", "LOAD", "\ufeffreturn 1"}), want: "REPAIR none", says: "byte order mark"},
	})
}

func TestRow6WhatTheContractSaysIsAccepted(t *testing.T) {
	group := cmd{"XGROUP", "CREATE", "a", "g", "$", "MKSTREAM"}
	miss := failing(fmt.Errorf("user not found: %w", redis.Nil), inTurn(cmd{"GET", "c"}))
	runAll(t, []scenario{
		{name: "the empty contract", op: halfDone, want: "ACCEPT complete", says: "nothing of durability", check: ownedBy("", verdict.Contract{})},
		{name: "1 is int64(1)", op: incrA, contract: verdict.Contract{Result: 1, After: oneInA}, want: "ACCEPT complete"},
		{name: "redis.Nil is a result", op: script(`redis.call('INCR', KEYS[1])`), want: "ACCEPT complete"},
		{name: "a declared nil", op: inTurn(cmd{"GET", "a"}), contract: verdict.Contract{Result: redis.Nil}, want: "ACCEPT none"},
		{name: "a wrapped miss", op: miss, want: "ACCEPT none"},
		{name: "a wrapped miss, declared as an error", op: miss, contract: verdict.Contract{Error: "not found"}, want: "ACCEPT none"},
		{name: "a wrapped miss after a write, declared as nil", op: failing(fmt.Errorf("miss: %w", redis.Nil), incrA),
			contract: verdict.Contract{Result: redis.Nil}, want: "ACCEPT complete"},
		{name: "a declared refusal", op: script(`return redis.error_reply('FULL no room')`), contract: verdict.Contract{Error: "no room"}, want: "ACCEPT none"},
		{name: "a refusal that undid its write", seed: oneInA, op: script(`redis.call('INCR', KEYS[1]) redis.call('DECR', KEYS[1]) error('no room')`),
			contract: verdict.Contract{Error: "no room"}, want: "ACCEPT none"},
		{name: "After excuses a write", seed: textInB, op: halfDone, contract: verdict.Contract{Error: "WRONGTYPE", After: oneInA},
			want: "ACCEPT partial", says: "Contract.After excuses"},
		{name: "Tolerate excuses a code", op: carelessly(inTurn(group, group)), contract: verdict.Contract{Tolerate: []string{"BUSYGROUP"}},
			want: "ACCEPT complete", says: "Contract.Tolerate excuses BUSYGROUP"},
		{name: "a TTL less the time that has passed", op: inTurn(cmd{"SET", "a", 1, "EX", 60}),
			contract: verdict.Contract{After: probe.State{"a": str("1").WithTTL(time.Minute)}}, want: "ACCEPT complete"},
		{name: "a rival's write is not the operation's", op: inTurn(cmd{"GET", "a"}), faults: faults{fault.Write("SET", "b", "1")},
			contract: verdict.Contract{After: probe.State{}}, want: "ACCEPT none"},
		{name: "a failed handshake command", op: carelessly(inTurn(cmd{"CLIENT", "SETINFO", "no-such-attribute", 1}), incrA), want: "ACCEPT complete"},
		{name: "an undeclared key is noted", op: script(`return redis.call('INCR', 'other')`), want: "ACCEPT complete", says: "not declared in KEYS: other"},
	})
}

func TestAContractThatMakesNoSenseIsRefused(t *testing.T) {
	ev := fixture.New(t).Run(incrA)
	for says, c := range map[string]verdict.Contract{
		"both a Result and an Error": {Result: 1, Error: "no"},
		"MaxAttempts is negative":    {MaxAttempts: -1},
		"set ApprovedBy":             {Plan: &verdict.Plan{Reason: "r", After: oneInA}},
		"set Reason":                 {Plan: &verdict.Plan{ApprovedBy: "a", After: oneInA}},
		"set After":                  {Plan: &verdict.Plan{ApprovedBy: "a", Reason: "r"}},
	} {
		v := verdict.Classify(ev, c)
		assert.ErrorContains(t, v.Err, says)
		assert.Equal(t, verdict.Hold, v.Kind)
	}
	assert.ErrorContains(t, verdict.Classify(nil, verdict.Contract{}).Err, "no evidence")
	assert.Equal(t, verdict.Hold, verdict.Classify(&probe.Evidence{}, verdict.Contract{}).Kind)
	assert.Equal(t, "NO VERDICT", verdict.Verdict{}.Kind.String())
}

func TestIgnoreLetsOtherKeysChangeBesideAfter(t *testing.T) {
	ev := fixture.New(t).Run(fixture.Multi(cmd{"SET", "doc", "v"}, cmd{"INCR", "stats:1"}))
	kind := func(doc string, ignore ...string) verdict.Kind {
		return verdict.Classify(ev, verdict.Contract{After: probe.State{"doc": probe.String(doc)}, Ignore: ignore}).Kind
	}
	assert.Equal(t, verdict.Accept, kind("v", "stats:*"))
	assert.Equal(t, verdict.Repair, kind("v", "stats"))
	assert.Equal(t, verdict.Repair, kind("other", "*"), "a key of After is never ignored")
	assert.ErrorContains(t, verdict.Classify(ev, verdict.Contract{Ignore: []string{"*"}}).Err, "Ignore and no After")
}
