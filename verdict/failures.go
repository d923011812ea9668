package verdict

import (
	"cmp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// failure is a command that failed, or work that never ran.
type failure struct {
	step      int // -1 when unknown
	err       probe.Error
	swallowed bool
	cut       bool // the connection ended first
	aborted   bool // by WATCH, and the operation went on as if it had not been
}

func (f *facts) findFailures() {
	steps := f.ev.Steps
	lastSent := map[int]int{}
	for i, step := range steps {
		if step.Resend {
			lastSent[step.First] = i
		}
	}
	dropped := f.dropped()
	for i, step := range steps {
		first := i
		if step.Resend {
			first = step.First
		}
		switch {
		case dropped[i]:
			f.failures = append(f.failures, failure{step: i, cut: true})
		case step.Handshake || len(step.Errors) == 0:
		case status.Uncached(step) && sentLater(steps[i+1:], step.Script) && !f.splitsBlock(i):
		case lastSent[first] > i && !step.Queued && !mayHaveWritten(step) && (step.Script == "" || !f.ev.Server.Shared):
		default:
			for _, err := range step.Errors {
				f.addFailure(failure{step: i, err: err})
			}
		}
	}
	for _, err := range f.ev.Swallowed {
		f.addFailure(failure{step: slices.IndexFunc(steps, func(s probe.Step) bool { return callOf(s, err) != nil }), err: err, swallowed: true})
	}
	for _, tx := range f.ev.Transactions {
		if tx.Outcome == probe.TxAborted && f.ignored(tx) {
			f.failures = append(f.failures, failure{step: tx.Exec, aborted: true})
		}
	}
}

func (f *facts) addFailure(found failure) {
	if !slices.Contains(f.contract.Tolerate, found.err.Code) || found.err.Compile {
		f.failures = append(f.failures, found)
	} else if !slices.Contains(f.tolerated, found.err.Code) {
		f.tolerated = append(f.tolerated, found.err.Code)
	}
}

// dropped finds the writes that a lost connection kept from running, and that nothing later made up for.
func (f *facts) dropped() map[int]bool {
	steps := f.ev.Steps
	if !slices.ContainsFunc(steps, func(s probe.Step) bool { return s.Delivery != probe.Answered }) {
		return nil
	}
	watched := make([]bool, len(steps))
	watching := map[int]bool{}
	for i, step := range steps {
		watching[step.Conn] = step.Name() == "WATCH" || watching[step.Conn] && (step.Queued || !slices.Contains([]string{"EXEC", "UNWATCH", "DISCARD"}, step.Name()))
		watched[i] = watching[step.Conn]
	}
	dropped, ranLater, blockCut := map[int]bool{}, map[string]bool{}, map[int]bool{}
	for i, step := range slices.Backward(steps) {
		lost := step.Outcome == "" && (step.Delivery == probe.NotSent || step.Delivery == probe.ReplyLost)
		blockCut[step.Conn] = lost || step.Queued && blockCut[step.Conn]
		target := strings.Join(append([]string{cmp.Or(step.Script, step.Name())}, step.Keys...), "\x00")
		exact := target + "\x01" + strings.Join(step.Args[min(2, len(step.Args)):], "\x00")
		switch {
		case !step.Write && step.Name() != "MULTI" || step.Name() == "EXEC":
		case step.Outcome != "" && !status.Uncached(step):
			ranLater[target], ranLater[exact] = true, true
		case blockCut[step.Conn] && step.Outcome == "":
			// A retry may compute anew what it read under WATCH, or a value that replaces the last.
			dropped[i] = !ranLater[exact] && (!ranLater[target] || !watched[i] && !replaces(step))
		}
	}
	return dropped
}

func replaces(step probe.Step) bool {
	_, givesTTL := command.GivenTTL(step.Name(), step.Args)
	return command.Has(step.Name(), command.Replaces) || givesTTL
}

// ignored reports whether the operation neither told of an abort nor looked at a watched key again.
func (f *facts) ignored(tx probe.Transaction) bool {
	if want := f.contract.Result; f.told != nil || want != nil && (result.Equal(false, want) || result.Equal(nil, want)) {
		return false
	}
	return !slices.ContainsFunc(f.ev.Steps[tx.Exec:], func(s probe.Step) bool {
		again := func(queued probe.Step) bool { return queued.Name() == s.Name() && slices.Equal(queued.Keys, s.Keys) }
		looks := (!s.Write || s.Script != "") && slices.ContainsFunc(s.Keys, func(key string) bool { return slices.Contains(tx.Watched, key) })
		return s.Outcome != "" && (looks || s.Write && slices.ContainsFunc(tx.Commands, again))
	})
}

// splitsBlock reports whether a step is in a MULTI block whose other writes ran.
func (f *facts) splitsBlock(i int) bool {
	return f.ev.Steps[i].Queued && slices.ContainsFunc(f.ev.Transactions, func(tx probe.Transaction) bool {
		return tx.Multi < i && i < tx.Exec && slices.ContainsFunc(tx.Commands, func(s probe.Step) bool { return s.Write && !status.Uncached(s) })
	})
}

func mayHaveWritten(step probe.Step) bool {
	return slices.ContainsFunc(step.Calls, func(c probe.Call) bool { return c.Write && c.Outcome != probe.Failed && c.Outcome != probe.NotRun })
}

func sentLater(steps []probe.Step, script string) bool {
	return slices.ContainsFunc(steps, func(s probe.Step) bool { return s.Script == script && !status.Uncached(s) })
}

// callOf finds the call of a script that failed with err.
func callOf(step probe.Step, err probe.Error) *probe.Call {
	for i, call := range step.Calls {
		if call.Error != nil && call.Error.Message == err.Message && (err.Line == 0 || err.Line == call.Line) {
			return &step.Calls[i]
		}
	}
	return nil
}
