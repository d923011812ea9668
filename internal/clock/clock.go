// Package clock has a server follow a clock that stands still until it is set.
//
// All of the arithmetic is in one Lua prelude. Scripts and functions run behind it, and any
// other command that tells or takes a time is sent as a script that calls it.
package clock

import (
	_ "embed"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/prelude"
	"github.com/redisatom/redisatom/internal/resp"
)

var (
	//go:embed api.lua
	api string
	//go:embed script.lua
	script string
	//go:embed library.lua
	library string
)

type preludes struct {
	script, library string
	caller          string // the whole script that calls one command
}

var lines = sync.OnceValue(func() preludes {
	body := prelude.Line(api,
		"STRETCH", strconv.Itoa(Stretch), "MARK", strconv.Quote(mark), "REFUSED", strconv.Quote(refused), "REASON", strconv.Quote(reason))
	p := preludes{script: prelude.Line(script, "API", body), library: prelude.Line(library, "API", body)}
	p.caller = lua.WithPrelude("return redis.pcall(unpack(ARGV))", p.script)
	return p
})

// Stretch is how many of the server's milliseconds stand for one of the clock's, in a key's deadline and in an idle time.
const Stretch = 1000

// timed holds the commands that the prelude changes, beside those of withOptions.
var timed = strings.Fields(`TIME EXPIRE PEXPIRE EXPIREAT PEXPIREAT TTL PTTL EXPIRETIME PEXPIRETIME SETEX PSETEX RESTORE
	HEXPIRE HPEXPIRE HEXPIREAT HPEXPIREAT HTTL HPTTL HEXPIRETIME HPEXPIRETIME XCLAIM XAUTOCLAIM XPENDING`)

var withOptions = strings.Fields("SET GETEX INCREX MSETEX HSETEX HGETEX")

// refused lists what would show the server's own time.
const (
	refused = " XINFO CONSUMERS, OBJECT IDLETIME,"
	reason  = " cannot follow fixture.Clock"
)

// Clock is safe for concurrent use only in Now.
type Clock struct {
	table     command.Table
	now       atomic.Int64 // in Unix milliseconds
	scripts   *prelude.Scripts
	libraries map[string]string // each text as it was written, by what was sent
	seen      monitor
}

// New makes a clock for a server with these commands.
func New(start time.Time, table command.Table) *Clock {
	c := &Clock{table: table, seen: newMonitor(), scripts: prelude.New(lines().script), libraries: map[string]string{}}
	c.Set(start)
	return c
}

// Now is the time, to a millisecond.
func (c *Clock) Now() time.Time { return time.UnixMilli(c.now.Load()) }

// Set moves the clock. The caller removes the keys that are due.
func (c *Clock) Set(to time.Time) { c.now.Store(to.UnixMilli()) }

// Refuses says why a request would be left on the server's own time, or is empty.
func (c *Clock) Refuses(name string, args []string) string {
	withSub := name + " " + command.Upper(args, 1)
	switch {
	case withSub == "FUNCTION RESTORE":
		return withSub + reason + ": use FUNCTION LOAD"
	case strings.Contains(refused, " "+withSub+","):
		return withSub + reason
	case name == "XREADGROUP" && command.Operand{Index: 4, Keyword: "CLAIM"}.Find(args) != nil:
		return "XREADGROUP CLAIM" + reason + ": use XAUTOCLAIM"
	case name == "MIGRATE":
		return name + reason
	}
	return ""
}

// Substitute returns what is sent in place of a request, or nil.
func (c *Clock) Substitute(name string, args []string) []string {
	now := strconv.FormatInt(c.now.Load(), 10)
	if Calls(c.table, name, args) {
		return slices.Concat([]string{"EVAL", lines().caller, "0"}, args, []string{now})
	}
	switch last := len(args) - 1; {
	case strings.HasPrefix(name, "FCALL") && command.CountsItsKeys(args):
		return append(slices.Clip(args), now)
	case name == "FUNCTION" && command.Upper(args, 1) == "LOAD" && last > 1:
		sent := lua.WithPrelude(args[last], lines().library)
		c.libraries[sent] = args[last]
		return append(args[:last:last], sent)
	}
	return c.scripts.Substitute(name, args, now)
}

// Calls reports whether a command is sent as a script. One that the server would refuse outright is not.
func Calls(table command.Table, name string, args []string) bool {
	isTime := func(arg string) bool {
		return len(arg) <= 4 && slices.Contains([]string{"EX", "PX", "EXAT", "PXAT"}, strings.ToUpper(arg))
	}
	follows := slices.Contains(timed, name) || name == "XADD" && slices.Contains(args, "*") ||
		slices.Contains(withOptions, name) && slices.ContainsFunc(args, isTime)
	return follows && table.Spec(name, args).Takes(len(args))
}

// Own is Substitute for a request of ours, whose times of pending entries are the server's own.
func (c *Clock) Own(args []string) []string {
	if name := command.Name(args); name != "XCLAIM" && name != "XPENDING" {
		if other := c.Substitute(name, args); other != nil {
			return other
		}
	}
	return args
}

// Restorer returns what gives a reply the digests and the libraries that the user wrote.
func (c *Clock) Restorer() func(resp.Reply) resp.Reply {
	var pairs []string
	for sent, written := range c.libraries {
		pairs = append(pairs, string(resp.Bulk(sent)), string(resp.Bulk(written)))
	}
	digests, libraries := c.scripts.Restorer(), strings.NewReplacer(pairs...)
	return func(reply resp.Reply) resp.Reply { return digests(resp.Reply(libraries.Replace(string(reply)))) }
}

// Postpone gives a blocking request a timeout that the server never reaches, and says when the
// real one ends. It returns nil for a request with none, or with one that the server will refuse.
func (c *Clock) Postpone(name string, args []string) (substitute []string, ends time.Time) {
	at, unit := command.Timeout(name, args)
	if at == 0 {
		return nil, ends
	}
	n, err := strconv.ParseFloat(args[at], 64)
	const never = 30 * 365 * 24 * time.Hour
	if err != nil || unit == time.Millisecond && strings.Trim(args[at], "0123456789") != "" || !(n > 0 && n < float64(never/unit)) {
		return nil, ends
	}
	substitute = slices.Clone(args)
	substitute[at] = strconv.FormatFloat(n+float64(never/unit), 'f', -1, 64)
	return substitute, c.Now().Add(time.Duration(math.Round(n * float64(unit))))
}
