// Package advice holds what plain verdicts and findings both say: what to change in the code, and who acts in an incident.
package advice

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

// The owners.
const (
	Operations   = "operations"
	Caller       = "caller"
	DataOwner    = "data owner"
	ServiceTeam  = "service team"
	ScriptAuthor = "script author"
)

// What an owner does if it happens in production.
const (
	Hold = "Stop sending such requests, note which ones were affected, and check their keys before you retry or undo any."
	Look = "Read the keys before you retry, since the request may or may not have been carried out."
)

// Changes to the code.
const (
	Dirty       = "Send DISCARD or UNWATCH on every path, before the connection goes back to its pool."
	Idempotency = "Give each request an ID. In one script, look the ID up, make the writes, and store the answer under the ID."
	CheckFirst  = "Make every check that can refuse before the first write."
)

// Scope is the note on every acceptance.
const Scope = "This holds for the script, server, inputs and state that were tested. " +
	"It says nothing of durability, or of effects outside Redis."

// A worker's commands, by what they do with an item.
var (
	reads  = strings.Fields("XREADGROUP XCLAIM XAUTOCLAIM")
	parks  = strings.Fields("LMOVE BLMOVE RPOPLPUSH BRPOPLPUSH")
	pops   = strings.Fields("LPOP RPOP BLPOP BRPOP LMPOP BLMPOP SPOP ZPOPMIN ZPOPMAX BZPOPMIN BZPOPMAX ZMPOP BZMPOP")
	thenGo = " Make the work safe to repeat, and give explore.Settle the code that recovers it."
)

// CloseGap says how to keep an operation from stopping between its requests with some writes made.
func CloseGap(steps []probe.Step) string {
	switch wrote := writesOf(steps); {
	case wrote("XACK"):
		return "Acknowledge last: send XACK after the work's writes, or in one MULTI block with them."
	case wrote(reads...):
		return "The entry stays pending until XAUTOCLAIM hands it on." + thenGo
	case wrote(parks...):
		return "The item stays in the second list until something moves it back." + thenGo
	case wrote(pops...):
		return "A popped item is lost if the work stops. Move it to a second list with LMOVE, and remove it there after the work."
	}
	return "Send these writes as one script or one MULTI block; in a cluster their keys need one hash tag."
}

// Resend says how to keep a request that is sent again from applying twice.
func Resend(steps ...probe.Step) string {
	switch wrote := writesOf(steps); {
	case wrote(slices.Concat(reads, parks)...):
		return "A resend takes a second item, and nobody gets the first until it is recovered." + thenGo
	case wrote(pops...):
		return "A resend pops a second item, and the first is lost. Move items to a second list with LMOVE, and recover them from there."
	}
	return Idempotency + noRetries
}

const noRetries = " Or turn the client's retries off (MaxRetries: -1), and treat a connection error as unknown."

// AnswerAlike says how to keep the answer to a resend from misleading the caller, given the request's first run.
func AnswerAlike(first probe.Step) string {
	switch wrote := writesOf([]probe.Step{first}); {
	case wrote(slices.Concat(reads, parks, pops)...):
		return Resend(first)
	case wrote("DEL", "UNLINK", "HDEL", "SREM", "ZREM", "LREM", "XACK", "XDEL") && !wrote("SET", "HSET"):
		return "A resend finds nothing left to remove. Treat that answer as success, and say so with explore.Answers." + noRetries
	}
	return "Store a token of this call with the write, and answer success when a resend finds its own token." + noRetries
}

// writesOf gives a test for whether any of some commands had its effect.
func writesOf(steps []probe.Step) func(names ...string) bool {
	wrote := map[string]bool{}
	for _, step := range steps {
		if status.Ran(step) && !status.Idle(step) && len(step.Errors) == 0 {
			wrote[step.Name()] = true
		}
		for _, call := range step.Calls {
			wrote[command.Name(call.Args)] = wrote[command.Name(call.Args)] || status.Made(call)
		}
	}
	return func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return wrote[name] })
	}
}

// Recover is the advice for a run that a recovery did not mend, given the advice without one.
func Recover(steps []probe.Step, otherwise string) string {
	if otherwise == "" || strings.HasSuffix(otherwise, thenGo) || writesOf(steps)(slices.Concat(reads, parks)...) && !writesOf(steps)("XACK") {
		return "Have the recovery find this unfinished work, and make the work safe to repeat."
	}
	return otherwise
}

// What to do about the harms that take a replica.
const (
	Hole     = "Send writes that belong together as one script or MULTI block: a failover loses such a block whole or not at all."
	Wait     = "Send WAIT on the connection that wrote, as in the same pipeline, and treat a count that is too low as a failure."
	Failover = "Before acting on a write, such as a lock, confirm it with WAIT on the same connection, and check the count."
	Stale    = "Read this from the primary, or send WAIT after the write and check its count."
)
