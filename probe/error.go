package probe

import (
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/text"
)

// Error is an error in one form, whichever server worded it.
type Error struct {
	// Code is the first word, such as WRONGTYPE. An ACL denial is NOPERM also
	// inside a script. It is empty for an error that no server sent.
	Code    string `json:",omitempty"`
	Message string
	Line    int `json:",omitempty"` // in the script, or 0
	// Connection is set on a lost connection or a timeout, which tell the caller
	// nothing of what happened. In Evidence it needs a request or a reply that was really lost.
	Connection bool `json:",omitempty"`
	// Crash is set, with Connection, for a caller that a fault has killed.
	Crash bool `json:",omitempty"`
	// Compile is set when a script or a library does not compile.
	Compile bool `json:",omitempty"`
}

// String is the code and the message.
func (e Error) String() string { return text.Line(strings.TrimSpace(e.Code + " " + e.Message)) }

var (
	oldWrapper   = regexp.MustCompile(`^ERR Error running script \(call to f_\w+\): (?:@user_script:(\d+): |@enable_strict_lua:\d+: user_script:(\d+): )?`)
	newWrapper   = regexp.MustCompile(`^ script: (?:\S+, )?on @user_(?:script|function):(\d+)\.$`)
	compileError = regexp.MustCompile(`^Error compiling (?:script|function)[^:]*: user_(?:script|function):(\d+): `)
	luaPosition  = regexp.MustCompile(`^(?:@?user_(?:script|function): ?\d+: -?)+`)
	errorCode    = regexp.MustCompile(`^[A-Z][A-Z0-9_-]+(?: |$)`)
)

// wordings maps what servers say differently to one code and message.
var wordings = []struct {
	pattern       *regexp.Regexp
	code, message string
}{
	{regexp.MustCompile(`^No matching script\.`), "NOSCRIPT", "No matching script."},
	{regexp.MustCompile(`no permissions to run the '(.+?)' command|can't run this command`), "NOPERM", "no permission to run this command"},
	{regexp.MustCompile(`(?i)no permissions to access (one of the keys|a key|the '.*' key)|can't access at least one of the keys`), "NOPERM", "no permission to access a key"},
	{regexp.MustCompile(`(?i)no permissions to access (one of the channels|a channel|the '.*' channel)|can't publish to the channel`), "NOPERM", "no permission to access a channel"},
	{regexp.MustCompile(`^Unknown (Redis )?command called from (Lua )?script`), "ERR", "unknown command called from script"},
	{regexp.MustCompile(`^Wrong number of args calling (Redis )?command [Ff]rom (Lua )?script`), "ERR", "wrong number of arguments calling a command from script"},
	{regexp.MustCompile(`^(Lua redis.* c|C)ommand arguments must be strings or integers`), "ERR", "command arguments must be strings or integers"},
	{regexp.MustCompile("^unknown command [`'](.*?)[`'], with args"), "ERR", "unknown command '$1'"},
	{regexp.MustCompile(`^invalid expire time in '?(\w+)`), "ERR", "invalid expire time in '$1' command"},
	{regexp.MustCompile(`^wrong number of arguments for MSET$`), "ERR", "wrong number of arguments for 'mset' command"},
	{regexp.MustCompile(`^Please specify at least one argument for`), "ERR", "a call needs at least one argument"},
	{regexp.MustCompile(`^This \w+ command is not allowed from script`), "ERR", "this command is not allowed from script"},
	{regexp.MustCompile(`^Script attempted to create global variable|^Attempt to modify a readonly table`), "ERR", "attempt to set a global variable or change a read-only table"},
	{regexp.MustCompile(`^MULTI calls can not be nested|^Command 'multi' not allowed inside a transaction`), "ERR", "MULTI is not allowed inside MULTI"},
	{regexp.MustCompile(`^WATCH inside MULTI is not allowed|^Command 'watch' not allowed inside a transaction`), "ERR", "WATCH is not allowed inside MULTI"},
}

// ParseError reads the text of a server's error.
func ParseError(raw string) Error {
	e := Error{Code: "ERR", Message: raw}
	e.cut(oldWrapper)
	if at := strings.LastIndex(e.Message, " script: "); at >= 0 { // a search from each byte would be slow
		ending := Error{Message: e.Message[at:], Line: e.Line}
		ending.cut(newWrapper)
		e.Message, e.Line = e.Message[:at]+ending.Message, ending.Line
	}
	e.cutCode()
	// A script's own code comes behind its position, or behind ERR when it is the whole message.
	if e.cut(luaPosition) || e.Code == "ERR" && !strings.Contains(e.Message, " ") {
		e.cutCode()
	}
	if e.cut(compileError) {
		e.Message, e.Compile = "script does not compile: "+e.Message, true
	}
	for i := 0; e.Code != "EXECABORT" && e.Code != "WRONGTYPE" && i < len(wordings); i++ {
		wording := wordings[i]
		if at := wording.pattern.FindStringSubmatchIndex(e.Message); at != nil {
			e.Code, e.Message = wording.code, string(wording.pattern.ExpandString(nil, wording.message, e.Message, at))
			break
		}
	}
	e.Message = strings.TrimSpace(e.Message)
	return e
}

// cut removes a wrapper from the message, and keeps the line that it names.
func (e *Error) cut(wrapper *regexp.Regexp) bool {
	match := wrapper.FindStringSubmatch(e.Message)
	if match == nil {
		return false
	}
	e.Message = strings.Replace(e.Message, match[0], "", 1)
	for _, digits := range match[1:] {
		if line, err := strconv.Atoi(digits); err == nil {
			e.Line = line
		}
	}
	return true
}

func (e *Error) cutCode() {
	if code := errorCode.FindString(e.Message); code != "" {
		e.Code, e.Message = strings.TrimSpace(code), e.Message[len(code):]
	}
}

var connectionText = regexp.MustCompile(`\bEOF\b|connection (reset|refused|closed|aborted)|broken pipe|i/o timeout|` +
	`deadline exceeded|closed network connection|in a bad state|forcibly closed|connection pool timeout`)

// ErrorOf puts an operation's error in one form. redis.Nil is a result, and gives nil.
func ErrorOf(err error) *Error {
	if errors.Is(err, redis.Nil) {
		err = besideNil(err)
	}
	if err == nil {
		return nil
	}
	var (
		fromServer redis.Error
		network    net.Error
	)
	message := err.Error()
	switch {
	case errors.As(err, &fromServer) && !errors.Is(err, redis.TxFailedErr):
		return new(ParseError(fromServer.Error()))
	case errors.As(err, &network), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF),
		errors.Is(err, context.DeadlineExceeded), connectionText.MatchString(message) && !serverCode.MatchString(message):
		return &Error{Message: addresses.ReplaceAllString(message, ""), Connection: true}
	}
	// Another client's error, or one that was wrapped as text.
	if at := serverCode.FindStringIndex(message); at != nil {
		return new(ParseError(message[at[0]:]))
	}
	return &Error{Message: message}
}

// besideNil finds an error that was joined to redis.Nil.
func besideNil(err error) error {
	if err == nil || !errors.Is(err, redis.Nil) {
		return err
	}
	if joined, isJoined := err.(interface{ Unwrap() []error }); isJoined {
		for _, part := range joined.Unwrap() {
			if other := besideNil(part); other != nil {
				return other
			}
		}
	}
	return besideNil(errors.Unwrap(err))
}

var (
	addresses  = regexp.MustCompile(` 127\.0\.0\.1:\d+(->127\.0\.0\.1:\d+)?`)
	serverCode = regexp.MustCompile(`\b(ERR|WRONGTYPE|NOPERM|OOM|NOSCRIPT|EXECABORT|CROSSSLOT|BUSY[A-Z]*|NOGROUP|TRYAGAIN) `)
)
