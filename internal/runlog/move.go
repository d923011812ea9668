package runlog

import (
	"slices"
)

// Choice is something that can happen next in a scheduled run: an actor sends a request, or a key expires.
type Choice struct {
	Actor int
	Event bool // the actor is no operation, and its one move is an expiry
	// These describe the request. An operation that has not started has none yet.
	Name string
	Args int // how many
	Keys []string
}

// Move is a choice that was taken, and is one indivisible step: a command, a
// script, a whole MULTI block, an event, or a run of retries in vain.
type Move struct {
	Choice
	Step          int // in Requests, or -1
	Reads, Writes []string
	Global        bool // it may depend on any key
	Changed       bool // it changed a key or published; a write may leave a key as it was
	Failover      bool // one came just before it
	Reply         string
}

// Channels stands among the keys of a Move for all messages and subscriptions.
const Channels = "\x00channels"

// Outside stands among them for all that explore.Step marks, and StepName is the Name of such a move.
const Outside, StepName = "\x00outside", "Step"

// vainRounds is how often an operation gets the same answer to the same request before it is taken to be retrying.
const vainRounds = 2

// Retries reports whether a choice would ask again what has had the same answer vainRounds times.
func Retries(moves []Move, c Choice) bool { return Rounds(moves, c) >= vainRounds }

// Rounds counts how often an actor has had the same answer to a request like this one, since anything last changed.
func Rounds(moves []Move, c Choice) (most int) {
	replies := map[string]int{}
	for _, move := range slices.Backward(moves) {
		if move.Changed || move.Failover || c.Event || c.Name == "" || c.Name == StepName {
			break
		}
		if move.Actor == c.Actor && move.Name == c.Name && move.Args == c.Args && slices.Equal(move.Keys, c.Keys) {
			replies[move.Reply]++
			most = max(most, replies[move.Reply])
		}
	}
	return most
}

// Endless is the error of a run in which an operation went on retrying in vain.
type Endless struct{ Actor int }

func (Endless) Error() string { return "an operation retries without a bound" }
