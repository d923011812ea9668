package measure

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Told is what an operation means its result to say.
type Told int

// What a caller can be told.
const (
	Done Told = iota
	Refused
	Unknown
)

// call is one run of an operation.
type call struct {
	Operation
	ctx     context.Context
	me      string
	chance  Chance
	seen    []string // the answers to its reads
	written string   // and to its last write
}

var errRefused = errors.New("refused")

// Run runs the operation with that index.
func (p Program) Run(ctx context.Context, rdb *redis.Client, op int, chance Chance) (value any, told Told, err error) {
	c := &call{Operation: p.Ops[op], ctx: ctx, me: "op" + strconv.Itoa(op), chance: chance}
	switch c.Style {
	case "script":
		err = c.script(rdb)
	case "watch":
		err = c.watch(rdb)
	case "lock":
		err = c.locked(rdb)
	default:
		err = c.body(rdb)
	}
	switch {
	case err == nil && (c.Result == "raw" || c.Result == "count") && len(c.Writes) == 1 && noMeansNothing(c.Writes[0]) && isNo(c.written):
		return c.success(), Refused, nil // it hands on the server's word that nothing was done
	case err == nil:
		return c.success(), Done, nil
	case !errors.Is(err, errRefused) && c.OnError == "return":
		return nil, Unknown, err
	case c.Result == "error" || c.Result == "raw":
		return nil, Refused, errRefused
	}
	return map[string]any{"bool": false, "count": -999, "word": "declined", "struct": status{}}[c.Result], Refused, nil
}

type status struct {
	ok   bool
	data string
}

func (c *call) success() any {
	data := strings.Join(c.seen, " ")
	if len(c.Writes) > 0 {
		data = c.written
	}
	return map[string]any{"bool": true, "count": number(data), "word": "done", "struct": status{true, data}, "raw": data}[c.Result]
}

type client interface {
	Process(context.Context, redis.Cmder) error
	Pipeline() redis.Pipeliner
	TxPipeline() redis.Pipeliner
}

func (c *call) command(words []string) *redis.Cmd {
	read := ""
	if len(c.seen) > 0 {
		read = c.seen[0]
	}
	amount := 2
	if c.Values == "random" {
		amount = c.chance.Number
	}
	token := c.chance.Token
	if c.Values == "constant" || c.Values == "date" {
		token = c.me
	}
	fill := strings.NewReplacer("$plus", strconv.Itoa(number(read)+1), "$amount", strconv.Itoa(amount), "$me", c.me, "$token", token,
		"$new", encode(c.Values, 10+int(c.me[2]-'0'), c.chance), "$next", encode(c.Values, decode(c.Values, read)+1, c.chance))
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = fill.Replace(word)
	}
	return redis.NewCmd(c.ctx, args...)
}

// answer is a reply as text. A nil is empty, and so is an error that the operation ignores.
func (c *call) answer(cmd *redis.Cmd) (string, error) {
	switch err := cmd.Err(); {
	case err == nil && (cmd.Name() == "xadd" || cmd.Name() == "publish"): // their answers depend on the time, and on who listens
		return "added", nil
	case err == nil && cmd.Val() != nil:
		return fmt.Sprint(cmd.Val()), nil
	case errors.Is(err, redis.TxFailedErr), err != nil && !errors.Is(err, redis.Nil) && c.OnError != "ignore":
		return "", err
	}
	return "", nil
}

func (c *call) do(rdb client, words ...string) (string, error) {
	cmd := c.command(words)
	_ = rdb.Process(c.ctx, cmd) // cmd holds the error
	return c.answer(cmd)
}

func isNo(answer string) bool { return answer == "" || answer == "0" }

func (c *call) body(rdb client) (err error) {
	c.seen = nil
	for _, words := range c.Reads {
		answer, err := c.do(rdb, words...)
		if c.seen = append(c.seen, answer); err != nil {
			return err
		}
	}
	if c.Guard == "empty" && isNo(c.seen[0]) || c.Guard == "present" && !isNo(c.seen[0]) || c.Guard == "low" && number(c.seen[0]) < 1 {
		return errRefused
	}
	for i := range c.Lookups {
		if _, err := c.do(rdb, "GET", "setting"+strconv.Itoa(i)); err != nil {
			return err
		}
	}
	if c.Style != "plain" && c.Style != "lock" && len(c.Writes) > 0 {
		return c.writeAtOnce(rdb)
	}
	for i, words := range c.Writes {
		if c.written, err = c.do(rdb, words...); err != nil {
			return err
		} else if i == 0 && c.StopAtNo && isNo(c.written) {
			return errRefused
		}
	}
	return nil
}

func (c *call) writeAtOnce(rdb client) (err error) {
	pipe := rdb.TxPipeline()
	if c.Style == "pipeline" {
		pipe = rdb.Pipeline()
	}
	var cmds []*redis.Cmd
	for _, words := range c.Writes {
		cmds = append(cmds, c.command(words))
		_ = pipe.Process(c.ctx, cmds[len(cmds)-1]) // it only queues
	}
	if _, err := pipe.Exec(c.ctx); err != nil && !errors.Is(err, redis.Nil) {
		cmds[0].SetErr(err)
	}
	for _, cmd := range cmds {
		if c.written, err = c.answer(cmd); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) watch(rdb *redis.Client) error {
	for range c.Retries + 1 {
		err := rdb.Watch(c.ctx, func(tx *redis.Tx) error { return c.body(tx) }, c.Reads[0][1])
		if !errors.Is(err, redis.TxFailedErr) {
			return err
		}
	}
	return errRefused
}

func (c *call) locked(rdb *redis.Client) error {
	for range c.Retries + 1 {
		taken, err := rdb.SetNX(c.ctx, "lock", c.chance.Token, time.Minute).Result()
		if err != nil {
			return err
		} else if taken {
			defer rdb.Eval(
				c.ctx,
				`if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end`,
				[]string{"lock"},
				c.chance.Token,
			)
			return c.body(rdb)
		}
	}
	return errRefused
}

// script does in Lua what body does.
func (c *call) script(rdb *redis.Client) error {
	source := `local function text(r) if type(r) == 'table' then return r.ok or tostring(r[1] or '') end return r and tostring(r) or '' end
local seen, written = {}, ''
local function first() return #(seen[1] or '') < 10 and tonumber(seen[1] or '') or 0 end
`
	var args []any
	call := func(words []string) string {
		var parts []string
		for i, arg := range c.command(words).Args() {
			if words[i] == "$plus" || words[i] == "$next" {
				parts = append(parts, "first() + 1")
			} else if args = append(args, arg); strings.Contains(words[i], "$") {
				parts = append(parts, fmt.Sprintf("ARGV[%d]", len(args)))
			} else {
				parts, args = append(parts, "'"+words[i]+"'"), args[:len(args)-1]
			}
		}
		return "text(redis.call(" + strings.Join(parts, ", ") + "))"
	}
	for _, words := range c.Reads {
		source += "seen[#seen + 1] = " + call(words) + "\n"
	}
	if test := map[string]string{"empty": "seen[1] == '' or seen[1] == '0'", "present": "seen[1] ~= '' and seen[1] ~= '0'", "low": "first() < 1"}[c.Guard]; test != "" {
		source += "if " + test + " then return 'no' end\n"
	}
	for i, words := range c.Writes {
		if source += "written = " + call(words) + "\n"; words[0] == "XADD" || words[0] == "PUBLISH" {
			source += "written = 'added'\n"
		}
		if i == 0 && c.StopAtNo {
			source += "if written == '' or written == '0' then return 'no' end\n"
		}
	}
	if len(c.Writes) == 0 {
		source += "written = table.concat(seen, ' ')\n"
	}
	answer, err := c.answer(rdb.Eval(c.ctx, source+"return written", nil, args...))
	if c.written, c.seen = answer, []string{answer}; answer == "no" {
		return errRefused
	}
	return err
}
