package evidence

import (
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/probe"
)

// Result is how one operation ended, without passwords.
type Result struct {
	Value any
	Err   error
	Told  *probe.Error // Err in one form; nil for no error and for redis.Nil
	// Answer is what the test has declared that this result tells the caller.
	Answer Answer
}

// Answer is what a result tells the caller.
type Answer int

// The answers.
const (
	Undeclared Answer = iota // an error is a refusal, unless it is a connection error
	Done
	Refused
	Unknown // which needs a request or a reply that was really lost
)

// Failed reports whether the caller was told of a refusal, or nothing certain.
func (r Result) Failed() bool { return r.Answer > Done || r.Answer == Undeclared && r.Told != nil }

// Uncertain reports whether the caller was told nothing certain.
func (r Result) Uncertain() bool {
	return r.Answer == Unknown || r.Answer == Undeclared && r.Told != nil && r.Told.Connection
}

// Declared is the Result with an Answer. lost says whether a request or a reply of the operation's was lost.
func (r Result) Declared(answer Answer, lost bool) Result {
	switch {
	case answer == Unknown && !lost:
		answer = Refused
	case answer == Done && r.Uncertain():
		answer = Unknown
	}
	r.Answer = answer
	return r
}

// String is the result on one short line.
func (r Result) String() string {
	if r.Told != nil {
		return "error " + r.Told.String()
	}
	return result.Short(result.Of(r.Value, r.Err))
}
