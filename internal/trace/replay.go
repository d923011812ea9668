// Package trace explains a run's scripts. It repeats the run's writes on a spare
// server, with an instrumented copy in place of each script. A verdict never rests on it.
package trace

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/node"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

type replay struct {
	log   *runlog.Log
	ev    *probe.Evidence
	spare *node.Node
	conn  *resp.Conn // stands in for all the connections of the run

	instrumented map[string]string // by the SHA1 of the script
	db           int
	login        []string
	adapted      int // how many of the spare's settings its user has been adapted to
}

// Replay repeats a run up to its step last, and gives the spare server back. It
// returns, by step, what each copy did as far as the replay got.
func Replay(spare *node.Node, log *runlog.Log, ev *probe.Evidence, last int) (copies map[int]runlog.Copy, err error) {
	p := &replay{log: log, ev: ev, spare: spare, instrumented: map[string]string{}}
	defer func() { err = errors.Join(err, spare.Release(err == nil, func() error { return nil })) }()
	if err := p.prepare(); err != nil {
		return nil, err
	}
	nc, err := spare.Dial()
	if err != nil {
		return nil, err
	}
	p.conn = resp.NewConn(nc, 10*time.Second)
	defer p.conn.Close()
	if spare.Clock != nil {
		p.conn.Substitute = spare.Clock.Own
	}
	copies = map[int]runlog.Copy{}
	for i, step := range ev.Steps[:last+1] {
		if err := p.intervene(i); err != nil {
			return copies, err
		}
		name, req := step.Name(), log.Requests[i]
		switch script, _ := ev.Script(step); {
		case !status.Ran(step) || name == "MIGRATE":
		case node.IsSetting(req.Args):
			_ = spare.Adopt(req.Args) // it may have failed in the run too
		case script.Source != "":
			if copies[i] = p.runCopy(req, script); p.conn.Err() != nil {
				return copies, spare.Break(node.ErrStuck)
			}
		case log.Table.Blocks(name, req.Args) && step.Write: // inside MULTI it answers at once
			p.become(req)
			_ = p.conn.Run([]string{"MULTI"}, req.Args, []string{"EXEC"})
		case log.Table.Spec(name, req.Args).Write:
			p.become(req)
			p.conn.Do(req.Args...)
		}
	}
	return copies, nil
}

// prepare gives the spare server the run's keys, functions and settings.
func (p *replay) prepare() error {
	if p.log.Server.Clock {
		if err := p.spare.UseClock(p.log.Clock); err != nil {
			return err
		}
	}
	state := p.log.Before
	if !slices.ContainsFunc(p.log.Commands, p.readsUnnamedKeys) {
		state = probe.State{}
		for name := range p.log.Named() {
			state[name] = p.log.Before[name]
		}
	}
	if err := p.put(state); err != nil {
		return err
	}
	var requests [][]string
	for _, script := range p.ev.Scripts {
		if script.Function != "" && script.Source != "" {
			requests = append(requests, []string{"FUNCTION", "LOAD", "REPLACE", lua.Instrument(script.Source)})
		}
	}
	return p.spare.Adopt(append(requests, p.log.Setup...)...)
}

func (p *replay) readsUnnamedKeys(c runlog.Command) bool {
	_, complete := p.log.Table.Keys(c.Name, c.Args)
	return c.ByScript && !complete
}

func (p *replay) put(state probe.State) error {
	_, err := p.spare.Keys.Look()
	if err == nil {
		_, err = p.spare.Keys.Put(state)
	}
	return err
}

// intervene repeats what the faults did before a step.
func (p *replay) intervene(step int) error {
	for _, intervention := range p.log.Interventions {
		if intervention.Step != step {
			continue
		}
		state := probe.State{}
		for _, c := range intervention.Changes {
			state[c.Key] = c.After
		}
		if err := p.put(state); err != nil {
			return err
		}
	}
	if settings := p.log.Settings[step]; settings != nil {
		return p.spare.Adopt(settings...)
	}
	return nil
}

func (p *replay) runCopy(req runlog.Request, script probe.Script) runlog.Copy {
	args := req.Args
	if script.Function == "" {
		if p.instrumented[script.SHA1] == "" {
			p.instrumented[script.SHA1] = lua.Instrument(script.Source)
		}
		args = append([]string{command.Family(req.Name()), p.instrumented[script.SHA1]}, args[2:]...)
		p.spare.Setup.Note(args)
	}
	p.become(req)
	var reply resp.Reply
	commands := p.spare.Keys.Observe(func() {
		if reply = p.conn.Do(args...); p.conn.Err() != nil {
			_ = p.spare.Break(node.ErrStuck) // so that nothing more waits for it
		}
	})
	return runlog.Copy{Answered: reply != "", Failed: reply.IsError(), Calls: p.calls(commands)}
}

// calls pairs each Note with the command before it, if the server ran one.
func (p *replay) calls(commands []runlog.Command) (calls []runlog.CopyCall) {
	commands = slices.DeleteFunc(commands, func(c runlog.Command) bool { return !c.ByScript })
	from := 0
	for i, c := range commands {
		note, isNote := lua.ParseNote(c.Args)
		if !isNote {
			continue
		}
		call, args := runlog.CopyCall{Line: note.Line, Column: note.Column, Wrote: note.Wrote, Failure: note.Failure, Args: note.Args}, note.Args
		if i-from > lua.NoteOverhead {
			call.Name, args = commands[i-2].Name, commands[i-2].Args
		}
		call.Keys, call.Write = p.log.Keys(c.DB, command.Name(args), args), p.log.Table.MayWrite(command.Name(args), args)
		calls, from = append(calls, call), i+1
	}
	return calls
}

// become takes on a request's database and user, who must be allowed what a copy adds.
func (p *replay) become(req runlog.Request) {
	if settings := len(p.spare.Setup.Settings()); !slices.Equal(p.login, req.Login) || p.adapted != settings {
		login, user := req.Login, "default"
		if len(login) == 3 {
			user = login[1]
		}
		if p.login, p.adapted = login, settings; settings > 0 {
			p.spare.Keys.Conn().Do("ACL", "SETUSER", user, "+echo", "+info", "+select")
		}
		if login == nil { // the default user has the password of the control connection, or none
			login = []string{"AUTH", "default", p.spare.Keys.Login[2]}
		}
		p.conn.Do(login...)
	}
	if p.db != req.DB {
		p.db = req.DB
		p.conn.Do("SELECT", strconv.Itoa(req.DB))
	}
}
