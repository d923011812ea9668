package tap

import (
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
)

// Request is one command and what became of it.
type Request struct {
	Conn      *Conn
	Args      []string
	Name      string // in capitals
	Pipelined bool

	// The Router may set these before Send.
	Index       int                         // the Router's own number for it
	Substitute  []string                    // is sent in place of Args
	Rewrite     func(resp.Reply) resp.Reply // gives what is delivered in place of the reply
	Lose        func(resp.Reply) bool       // drops this reply, and all behind it
	First, Then *Request                    // are sent right before it and behind it

	Refused bool // by Refuse

	// Send sets these.
	Blocks bool
	SentAt time.Time
	Done   chan struct{} // closed when the reply arrives or never will

	// These may be read once the request is answered, and in Router.Settled.
	Reply  resp.Reply
	Took   time.Duration
	Last   bool // no other request of its connection was waiting
	Queued bool // it arrived inside MULTI
	DB     int
	Login  []string // the AUTH that was in force, if any

	confirmations int  // that a subscription still waits for
	silent        bool // under CLIENT REPLY OFF or SKIP
	leavesQuiet   bool // CLIENT REPLY is OFF after it
	hidden        bool // it is ours, and not the client's
	lost          atomic.Bool
}

// Refuse keeps the request from the server, and has an error delivered for it.
// An arity error is sent in its place, which keeps the order of replies and aborts an open MULTI.
func (req *Request) Refuse(message string) {
	req.Substitute, req.Refused = []string{"ECHO"}, true
	req.Rewrite = func(resp.Reply) resp.Reply { return resp.Error(message) }
}

// Sent reports whether the request has gone to the server.
func (req *Request) Sent() bool { return req.Done != nil }

// Answered reports whether its reply has arrived, or never will.
func (req *Request) Answered() bool {
	select {
	case <-req.Done:
		return true
	default:
		return false
	}
}

// Lost reports whether the client is known not to get the reply. That can turn out after it has arrived.
func (req *Request) Lost() bool { return req.lost.Load() }
