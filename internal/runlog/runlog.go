// Package runlog is the raw record of one run, as plain data. The runner writes
// it, and the packages that draw conclusions read it with no server.
package runlog

import (
	"errors"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// Log is all that was seen of one run. It still holds passwords.
type Log struct {
	Start, End time.Time
	Clock      time.Time `json:",omitzero"` // at the start, if the server follows one
	Server     probe.Server
	Features   keyspace.Features
	Table      command.Table `json:"-"`
	Home       int           // the database that plain key names refer to
	Prefix     string        // on a URL server
	Client     probe.Client

	// Before and After are the state. After is nil when it could not be read.
	Before, After probe.State
	Requests      []Request
	// Commands is what MONITOR showed. A URL server shows none.
	Commands []Command
	// Waiting holds the blocking requests from before the run, which may write during it.
	Waiting [][]string
	Scripts []probe.Script
	// Errors is how many of each code the server counted during the run, or nil if it does not tell.
	Errors map[string]int
	// Outsiders lists the keys of a URL server that changed, and not by a request of the run.
	Outsiders []string

	Faults        []probe.Fault
	Interventions []probe.Intervention
	Dirty         []Dirt
	Results       []Result // of each actor
	Moves         []Move   // of a run that was scheduled
	Marks         []probe.Mark
	OwnClient     bool          // a request came through the test's own client or address, and not through one that its operation was given
	SlowestStart  time.Duration // from the start of an operation to its first request
	Crowded       bool          // in it, an operation had requests of several goroutines waiting at once
	Doubts        []Doubt

	// Setup holds the requests by which the test had changed the server's settings,
	// and Settings those by which faults did, by the index of the request that they came before.
	Setup    [][]string
	Settings map[int][][]string
	Secrets  []string // passwords that need not have crossed the tap
}

// Request is a step as the wire showed it: it has no outcome, errors or calls yet.
type Request struct {
	probe.Step
	Login []string // the AUTH that was in force, if any
	// Block holds, for an EXEC, the indexes of the requests that it runs.
	Block []int
	// Changed is set on a resend around which a value changed, or a message went out.
	Changed bool
}

// Command is one command that the server ran.
type Command struct {
	DB       int
	Name     string
	Args     []string
	ByScript bool
	ByModule bool // as a part of one of the module's own commands
}

// Doubt is a reason not to trust the run. Quoted follows Text, and comes from
// the server or the code under test, so it may hold a password.
type Doubt struct{ Text, Quoted string }

// Dirt is a connection that was left in MULTI or WATCH.
type Dirt struct {
	Conn int
	In   string
}

// ErrCrashed is the error of an operation that a fault has killed.
var ErrCrashed = errors.New("the caller crashed")

// Result is how one actor ended.
type Result struct {
	Value any   `json:"-"`
	Err   error `json:"-"`
}

// Keys lists the keys that a command names, as a State names them.
func (l *Log) Keys(db int, name string, args []string) []string {
	names, _ := keyspace.Names(l.Table, db, l.Home, name, args)
	return names
}

// Named returns the keys that the requests and their scripts named.
func (l *Log) Named() map[string]bool {
	names := map[string]bool{}
	for _, req := range l.Requests {
		for _, key := range req.Keys {
			names[key] = true
		}
	}
	for _, c := range l.Commands {
		if c.ByScript {
			for _, key := range l.Keys(c.DB, c.Name, c.Args) {
				names[key] = true
			}
		}
	}
	return names
}

// Copy is what an instrumented copy of one request's script did.
type Copy struct {
	Answered, Failed bool
	Calls            []CopyCall
}

// CopyCall is one call of a Copy.
type CopyCall struct {
	Line    int
	Column  int
	Name    string // of the command, if the server ran it
	Wrote   bool
	Failure string   // the error's text, if it failed
	Args    []string // only if it failed, since MONITOR may not have shown it
	Keys    []string
	Write   bool
}
