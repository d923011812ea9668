// Package evidence turns the raw log of a run into probe.Evidence. It needs no server.
package evidence

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/confine"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lazy"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Replay runs instrumented copies of a run's scripts, up to a step, and returns
// what each did by its step. It may return none.
type Replay func(ev *probe.Evidence, last int) map[int]runlog.Copy

type builder struct {
	log    *runlog.Log
	ev     *probe.Evidence
	replay Replay
	doubts []runlog.Doubt
	blocks []*block
	traced map[int]bool // the steps whose copy agreed, once explained
}

// Build makes the evidence, and what each operation returned, without passwords. It leaves the log as it is.
func Build(log *runlog.Log, replay Replay) (*probe.Evidence, []Result) {
	ev := &probe.Evidence{
		ID: rand.Text()[:16], Before: log.Before, After: log.After, Prefix: log.Prefix, Server: log.Server, Client: log.Client,
		Scripts: log.Scripts, Faults: log.Faults, Interventions: log.Interventions, Marks: log.Marks,
	}
	b := &builder{log: log, ev: ev, replay: replay, doubts: slices.Clone(log.Doubts)}
	b.listSteps()
	b.resolveTransactions()
	b.attribute()
	b.countRuns()
	b.doubtRun()
	lazy.Defer(ev, b.explain)
	b.findSwallowed()
	// Whether a script that was tried again had written before it failed takes a trace.
	if slices.ContainsFunc(ev.Steps, func(step probe.Step) bool { return step.Runs > 1 && len(step.Errors) > 0 && len(step.Calls) > 0 }) {
		ev.Explain()
	}
	results := b.redact()
	if log.Moves == nil {
		ev.Result, ev.Err, ev.Error = results[0].Value, results[0].Err, results[0].Told
	} else {
		values := make([]any, len(results))
		for i, r := range results {
			values[i], ev.Race = r.Value, append(ev.Race, r.String())
		}
		ev.Result = values
	}
	ev.Transactions = b.transactions()
	return ev, results
}

// told is an operation's error in one form. It is a connection error only if
// something of the operation's was really lost: the text of an error proves nothing.
func told(ev *probe.Evidence, op int, err error) *probe.Error {
	e := probe.ErrorOf(err)
	if e == nil {
		return nil
	} else if errors.Is(err, runlog.ErrCrashed) {
		return &probe.Error{Message: e.Message, Connection: true, Crash: true}
	}
	e.Connection = e.Connection && status.Unanswered(ev.Steps, op) >= 0
	return e
}

func (b *builder) doubt(format string, args ...any) {
	b.doubts = append(b.doubts, runlog.Doubt{Text: fmt.Sprintf(format, args...)})
}

func (b *builder) listSteps() {
	b.ev.Steps = slices.Grow(b.ev.Steps, len(b.log.Requests))
	for _, req := range b.log.Requests {
		step, reply := req.Step, resp.Reply(req.Reply)
		if !step.Queued && step.Delivery != probe.Forbidden {
			step.Outcome = step.Reply
		}
		if step.Name() != "EXEC" || reply.IsError() {
			step.Errors = parseErrors(reply)
		}
		b.ev.Steps = append(b.ev.Steps, step)
	}
	for _, dirt := range b.log.Dirty {
		b.ev.Dirty = append(b.ev.Dirty, fmt.Sprintf("connection %d was left in %s", dirt.Conn, dirt.In))
	}
	slices.Sort(b.ev.Dirty)
}

func parseErrors(reply resp.Reply) (parsed []probe.Error) {
	if reply.IsError() || reply.IsAggregate() && (strings.Contains(string(reply), "\n-") || strings.Contains(string(reply), "\n!")) {
		for _, raw := range reply.Errors() {
			parsed = append(parsed, probe.ParseError(raw))
		}
	}
	return parsed
}

// countRuns counts each request with its resends. A resend is a repeat if it changed something after an earlier run wrote.
func (b *builder) countRuns() {
	steps, requests := b.ev.Steps, b.log.Requests
	for _, req := range requests { // a resent block is a resend of each of its commands
		for j := 0; req.Resend && j < len(req.Block) && j < len(requests[req.First].Block); j++ {
			steps[req.Block[j]].Resend, steps[req.Block[j]].First = true, requests[req.First].Block[j]
		}
	}
	first := func(i int) int {
		if steps[i].Resend {
			return steps[i].First
		}
		return i
	}
	runs, wrote := make([]int, len(steps)), make([]bool, len(steps))
	for i, step := range steps {
		steps[i].Repeated = requests[i].Changed && wrote[first(i)]
		if status.Ran(step) {
			runs[first(i)]++
			wrote[first(i)] = wrote[first(i)] || b.mayHaveWritten(step)
		}
	}
	for i := range steps {
		steps[i].Runs = runs[first(i)]
	}
}

func (b *builder) mayHaveWritten(step probe.Step) bool {
	if reply := resp.Reply(step.Outcome); step.Script == "" {
		return !reply.IsError() && (step.Name() != "EXEC" || !reply.IsNil())
	}
	return b.ev.Server.Shared || slices.ContainsFunc(step.Calls, func(c probe.Call) bool { return c.Write })
}

// doubtRun adds the doubts that the whole of the log shows.
func (b *builder) doubtRun() {
	log, steps := b.log, b.ev.Steps
	if !log.Start.IsZero() && !errors.Is(log.Results[0].Err, runlog.ErrCrashed) && !slices.ContainsFunc(steps, func(step probe.Step) bool { return !step.Handshake }) {
		doubt := runlog.Doubt{
			Text: "the operation sent no request through the proxy: it must use the client that it is given, fx.Client() or fx.Addr()",
		}
		if err := log.Results[0].Err; err != nil {
			doubt.Text, doubt.Quoted = doubt.Text+"; it returned ", text.Line(err.Error())
		}
		b.doubts = append(b.doubts, doubt)
	}
	for i := 0; log.Server.Shared && i < len(steps); i++ {
		for _, reason := range confine.Refusals(resp.Reply(steps[i].Reply)) {
			b.doubt("a request was kept from the URL server: %s", reason)
		}
	}
	for i := 0; log.After != nil && i < len(log.Outsiders); i++ {
		b.doubt("another client wrote key %s during the operation", keyspace.Label(log.Outsiders[i]))
	}
	if len(log.Faults) == 0 && probe.ErrorOf(log.Results[0].Err) == nil {
		b.doubtUnmatchedTimeouts()
	}
}

// doubtUnmatchedTimeouts keeps success from being trusted when a resend may have passed unmeasured.
func (b *builder) doubtUnmatchedTimeouts() {
	for _, lost := range b.ev.Steps {
		if lost.Delivery != probe.ReplyLost || !lost.Write || lost.Queued || lost.Runs != 1 {
			continue
		}
		if slices.ContainsFunc(b.ev.Steps, func(other probe.Step) bool {
			return other.Conn != lost.Conn && other.Op == lost.Op && other.Runs > 0 && slices.Equal(other.Args, lost.Args)
		}) {
			b.doubt(
				"the client gave up on %s, which also ran on another connection, and the proxy could not tell whether that was a resend",
				lost.Name(),
			)
			return
		}
	}
}
