package probe

import (
	"errors"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/text"
)

// Step is one request that reached the proxy.
type Step struct {
	Op   int    `json:",omitempty"` // in a race, the index of the operation
	Conn int    // connections count from 1, in order of appearance
	DB   int    `json:",omitempty"`
	Node string `json:",omitempty"` // "replica", or empty for the primary
	Args []string
	Keys []string `json:",omitempty"` // the keys that it names, as State names them

	Delivery Delivery
	// Reply is the server's answer on the wire, whether or not the client got it.
	Reply Reply `json:",omitempty"`
	// Outcome is the command's own reply: inside MULTI, its part of EXEC's
	// reply. It is empty for a command that never ran.
	Outcome Reply   `json:",omitempty"`
	Errors  []Error `json:",omitempty"` // in Outcome, at any depth; EXEC leaves them to its commands

	Handshake bool `json:",omitempty"` // it only sets up or checks the connection
	Queued    bool `json:",omitempty"` // inside MULTI
	Pipelined bool `json:",omitempty"` // sent before an earlier request was answered
	Write     bool `json:",omitempty"` // it can change a key or publish

	// Runs is how many times this request really ran, its resends included.
	Runs int
	// Resend is set on a request that was sent again after a lost reply or an
	// error. First is then the index of the step that first sent it.
	Resend bool `json:",omitempty"`
	First  int  `json:",omitempty"`
	// Repeated is set on a resend that changed a value or published again.
	Repeated bool `json:",omitempty"`

	Script string `json:",omitempty"` // the ID of the Script that it calls
	// Calls lists what the script ran. Explain adds lines, failures and the calls not run.
	Calls []Call `json:",omitempty"`
}

// Name is the command in capitals.
func (s Step) Name() string { return command.Name(s.Args) }

// String renders the request, with a short digest in place of a script's text.
func (s Step) String() string {
	if s.Script != "" && strings.HasPrefix(s.Name(), "EVAL") {
		return text.Command(append([]string{s.Args[0], s.Script[:min(len(s.Script), 7)]}, s.Args[2:]...))
	}
	return text.Command(s.Args)
}

// Delivery says how far a request got.
type Delivery string

// The deliveries.
const (
	Answered   Delivery = "answered"   // the client got the reply
	ReplyLost  Delivery = "reply lost" // the server answered, and the client never learnt it
	NotSent    Delivery = "not sent"   // the connection was cut first
	Unanswered Delivery = "unanswered" // sent, and still blocked or cut off when the run ended
	Forbidden  Delivery = "forbidden"  // kept from a URL server
)

// Call is one redis.call or redis.pcall of a script.
type Call struct {
	Line    int      `json:",omitempty"` // 0 when unknown
	Column  int      `json:",omitempty"` // set only where its line has other calls
	Args    []string // for a call not run, only its command, if that is written in the script
	Keys    []string `json:",omitempty"`
	Write   bool     `json:",omitempty"` // it can change a key or publish
	Outcome CallOutcome
	Error   *Error `json:",omitempty"`
}

// CallOutcome says what became of a Call.
type CallOutcome string

// The outcomes of a call.
const (
	Ran       CallOutcome = "ran"       // it read, or left no change
	Stayed    CallOutcome = "stayed"    // its write stayed
	Failed    CallOutcome = "failed"    // it stopped the script
	Swallowed CallOutcome = "swallowed" // it failed, and the script went on
	NotRun    CallOutcome = "not run"
	Unseen    CallOutcome = "unseen" // a URL server does not show what a script ran
)

// Transaction is one MULTI block.
type Transaction struct {
	Outcome  TxOutcome
	Watched  []string `json:",omitempty"`
	Commands []Step   // each with its own reply in Outcome
	// Multi and Exec are indexes of Evidence.Steps; Exec is -1 when no EXEC was sent.
	Multi, Exec int
}

// TxOutcome says how a Transaction ended.
type TxOutcome string

// The outcomes of a transaction.
const (
	TxCommitted  TxOutcome = "committed"
	TxWithErrors TxOutcome = "committed with run-time errors"
	TxScriptCold TxOutcome = "committed without a script that was not cached"
	TxScriptFail TxOutcome = "committed with a script that failed"
	TxRefused    TxOutcome = "refused at queue time"
	TxAborted    TxOutcome = "aborted by WATCH"
	TxDiscarded  TxOutcome = "discarded"
	TxCutOff     TxOutcome = "lost its connection before EXEC"
	TxReplyLost  TxOutcome = "ran, and its reply was lost"
	TxBare       TxOutcome = "ran bare, because MULTI was refused"
	TxOpen       TxOutcome = "was left open"
)

// Reply is one reply, byte for byte as RESP2 or RESP3 carried it.
type Reply string

// Value decodes the reply into nil, a string, an int64, a float64, a bool, an
// error, or a []any of these. A map gives its keys and values in turn.
func (r Reply) Value() any {
	frame := resp.Reply(r)
	switch {
	case r == "" || frame.IsNil():
		return nil
	case frame.IsError():
		return errors.New(frame.Text())
	case frame.IsAggregate():
		items := []any{}
		for item := range frame.All() {
			items = append(items, Reply(item).Value())
		}
		return items
	}
	switch frame.Kind() {
	case ':':
		return frame.Int()
	case '#':
		return frame.Text() == "t"
	case ',':
		f, _ := strconv.ParseFloat(frame.Text(), 64)
		return f
	}
	return frame.Text()
}

// String renders the reply on one line, folded when long.
func (r Reply) String() string {
	switch frame := resp.Reply(r); {
	case frame.IsNil():
		return "nil"
	case frame.IsError():
		return ParseError(frame.Text()).String()
	case frame.IsAggregate():
		return "[" + text.Join(frame.Items(), ", ", func(item resp.Reply) string { return Reply(item).String() }) + "]"
	case frame.Kind() == '$' || frame.Kind() == '=':
		return text.Quote(frame.Text())
	default:
		return text.Line(frame.Text())
	}
}
