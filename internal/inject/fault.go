// Package inject describes faults as plain data, for the runner to carry out.
package inject

import (
	"fmt"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/secret"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Kind is what a fault does.
type Kind int

// The kinds. Those up to Silence act on a reply; the others act before a request.
const (
	CloseReply Kind = iota + 1
	ResetReply
	Silence
	Cut
	LoseServer
	Write
	Expire
	DenyCommand
	DenyKey
	OutOfMemory
	FlushScripts
	Crash
	Outage
	Delay
	Failover
	ReadOnly
	// Explorations make these, which package fault does not offer.
	Lag       // the replica gets no more writes
	Replace   // keys get other values
	Rewrite   // the request gets other arguments
	Misinform // a read gets another reply: no fault, but a test of what depends on it
)

var names = map[Kind]string{
	CloseReply: "lose the reply", ResetReply: "lose the reply to a reset", Silence: "withhold the reply",
	Cut: "cut the connection", LoseServer: "lose the server", Write: "another client sends", Expire: "expire",
	DenyCommand: "deny", DenyKey: "deny key", OutOfMemory: "run out of memory", FlushScripts: "flush the script cache",
	Crash: "crash", Outage: "begin an outage", Delay: "delay",
	Failover: "fail over", ReadOnly: "demote the primary", Lag: "let the replica fall behind",
	Replace: "change a key", Rewrite: "change an argument", Misinform: "change a reply",
}

// MaxFirings bounds a fault on every occurrence, so that a retry loop ends.
const MaxFirings = 2000

// Fault is an event and the request that it is aimed at.
type Fault struct {
	Kind Kind
	Args []string // the rival's command, or the key or command to expire or deny

	Command string // in capitals; empty for any
	Key     string
	ByKey   bool
	Nth     int // counts from 1; 0 is the first
	Every   bool
	Op      int    // in a race, 1 + the index of the only operation that counts
	Invalid string // why the fault makes no sense, if so

	// The rest is for explorations.
	AtStep   bool               // a Crash comes at the explore.Step that Key names, and not at a request
	AtEnd    bool               // a Failover comes when the operations have returned
	Optional bool               // it need not fire
	Fits     func(Request) bool // narrows the aim
	// Patient holds the request back until this many others have been sent, or none comes for a while.
	Patient int
	// Change gives, for Replace, the keys to write. It gets the requests so far,
	// and a key's value on demand. With none to write, the fault has not fired.
	Change func(sent []Request, read func(key string) probe.Value) probe.State
	Edit   func(args []string) []string // for Rewrite
	Cause  string                       // of a Replace, in words
	Reply  string                       // for Misinform
}

// Request is what a fault can know of a request that is about to be sent.
type Request struct {
	Name, Script string
	Args         []string
	Keys         []string // for an EXEC, those of its block
}

// ChangesServer reports whether the fault changes the server for all its clients.
func (f Fault) ChangesServer() bool { return f.Kind >= DenyCommand && f.Kind <= FlushScripts }

// NeedsReplica reports whether the fault can only befall a server that has one.
func (f Fault) NeedsReplica() bool { return f.Kind >= Failover && f.Kind <= Lag }

// OnReply reports whether the fault lets the request run, and takes its reply.
func (f Fault) OnReply() bool { return f.Kind >= CloseReply && f.Kind <= Silence || f.Kind == Crash }

// OnWrite reports whether the fault is for a request that can write, for lack of another aim.
func (f Fault) OnWrite() bool { return !f.Aimed() && (f.OnReply() || f.Kind == Delay) }

// Aimed reports whether the fault names a request in any way.
func (f Fault) Aimed() bool { return f.Command != "" || f.ByKey || f.Nth > 0 || f.Fits != nil }

// String says in words what the fault does, and when.
func (f Fault) String() string {
	what := names[f.Kind]
	switch {
	case what == "":
		return "the zero Fault"
	case f.Kind == Write || f.Kind == DenyCommand:
		safe, _ := secret.Redact(command.Name(f.Args), f.Args)
		what += " " + text.Command(safe)
	case len(f.Args) > 0:
		what += " " + text.Word(f.Args[0])
	}
	target := "request"
	if f.Command != "" {
		target = text.Word(f.Command)
	} else if f.OnWrite() {
		target = "write"
	}
	switch {
	case f.Every && f.Nth > 1:
		target = fmt.Sprintf("every %s from number %d", target, f.Nth)
	case f.Every:
		target = "every " + target
	case f.Nth > 1:
		target = fmt.Sprintf("%s number %d", target, f.Nth)
	default:
		target = "the first " + target
	}
	if f.ByKey {
		target += " on key " + text.Word(f.Key)
	}
	switch {
	case f.AtStep:
		return "crash at step " + text.Word(f.Key)
	case f.AtEnd:
		return what + " at the end"
	case f.Kind == Crash:
		return "crash after " + target
	case f.Kind == Delay:
		return "delay " + target
	case f.OnReply():
		return strings.Replace(what, "the reply", "the reply of "+target, 1)
	}
	return what + " before " + target
}

// Holder is embedded, under an unexported name, in the public type for a Fault.
type Holder struct{ fault Fault }

func (h Holder) held() Fault { return h.fault }

// Hold wraps a Fault.
func Hold(f Fault) Holder { return Holder{f} }

// Of is the Fault in a public one.
func Of(public interface{ held() Fault }) Fault { return public.held() }
