package engine

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/server"
	"github.com/redisatom/redisatom/probe"
)

// replay explains a run's scripts. It repeats the run's writes on a spare
// server with instrumented copies, and trusts a copy only if it ran the same
// commands and ended the same way as the unmodified script.
type replay struct {
	ev         *probe.Evidence
	source     server.Source // none for a URL server
	table      command.Table
	home       int
	sent       []sent
	setup      [][]string
	conditions []condition

	once   sync.Once
	traced map[int]bool // the steps whose copy agreed
}

func (r *run) newReplay() *replay {
	source := r.s.source
	source.Cluster = false // a cluster takes seconds to start
	return &replay{
		ev: r.ev, source: source, table: r.s.tap.Table, home: r.s.home,
		sent: r.sent, setup: r.setup, conditions: r.conditions,
	}
}

func (p *replay) explain() {
	p.once.Do(func() {
		p.traced = map[int]bool{}
		last := -1
		for i, step := range p.ev.Steps {
			if script, _ := p.ev.Script(step); step.Outcome != "" && script.Source != "" && !wasRefused(step) {
				last = i
			}
		}
		var copies map[int]copyRun
		if last >= 0 && !p.ev.Server.Shared && p.ev.After != nil {
			copies, _ = p.run(last) // without a copy, the trace has what MONITOR showed
		}
		t := newTracer(p.ev)
		for i := range p.ev.Steps[:last+1] {
			step := &p.ev.Steps[i]
			if step.Script != "" && step.Outcome != "" && !wasRefused(*step) {
				p.traced[i] = t.trace(step, copies[i])
			}
		}
	})
}

// copyRun is what an instrumented copy did.
type copyRun struct {
	reply resp.Reply
	calls []copyCall
}

type copyCall struct {
	lua.Note
	name  string // of the command, if the server ran it
	keys  []string
	write bool
}

func (p *replay) run(last int) (copies map[int]copyRun, err error) {
	spare, err := openSource(p.source, Config{}, clientOptions(nil), p.home)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, spare.Close()) }()
	if err := p.prepare(spare); err != nil {
		return nil, err
	}
	nc, err := spare.dial()
	if err != nil {
		return nil, err
	}
	c := &replayConn{Conn: resp.NewConn(nc, patience), spare: spare}
	defer c.Close()
	copies, instrumented := map[int]copyRun{}, map[string]string{}
	for i, step := range p.ev.Steps[:last+1] {
		if err := p.intervene(spare, i); err != nil {
			return copies, err
		}
		name, args := step.Name(), p.sent[i].args
		script, _ := p.ev.Script(step)
		switch {
		case step.Outcome == "" || wasRefused(step) || name == "MIGRATE":
		case (name == "ACL" || name == "CONFIG") && command.Reconfigures(name, args) && !slices.ContainsFunc(args, isAddressSetting):
			_ = spare.adopt([][]string{args}) // it may have failed in the run too
		case script.Source != "":
			if script.Function == "" {
				if instrumented[script.SHA1] == "" {
					instrumented[script.SHA1] = lua.Instrument(script.Source)
					spare.scripts[command.SHA(instrumented[script.SHA1])] = cachedScript{}
				}
				args = append([]string{strings.Replace(name, "SHA", "", 1), instrumented[script.SHA1]}, args[2:]...)
			}
			c.become(step.DB, p.sent[i].login)
			spare.watch()
			reply := c.Do(args...)
			if c.Err() != nil {
				return copies, spare.breakDown(errStuck)
			}
			spare.unwatch()
			copies[i] = copyRun{reply, p.calls(spare, spare.monitor.take())}
		case p.table.Spec(name, args).Write:
			c.become(step.DB, p.sent[i].login)
			if p.table.Blocks(name, args) { // inside MULTI it answers at once
				_ = c.Run([]string{"MULTI"}, args, []string{"EXEC"})
			} else {
				c.Do(args...)
			}
		}
	}
	return copies, nil
}

// prepare gives the spare server the run's keys, functions and settings.
func (p *replay) prepare(spare *Session) error {
	state, named := p.ev.Before, Named(p.ev)
	if !slices.ContainsFunc(p.ev.Steps, p.readsUnnamedKeys) {
		state = probe.State{}
		for name := range named {
			state[name] = p.ev.Before[name]
		}
	}
	if err := spare.Put("", state); err != nil {
		return err
	}
	var requests [][]string
	for _, script := range p.ev.Scripts {
		if script.Function != "" && script.Source != "" {
			requests = append(requests, []string{"FUNCTION", "LOAD", "REPLACE", lua.Instrument(script.Source)})
		}
	}
	return spare.adopt(append(requests, p.setup...))
}

func (p *replay) readsUnnamedKeys(step probe.Step) bool {
	return slices.ContainsFunc(step.Calls, func(call probe.Call) bool {
		_, complete := p.table.Keys(command.Name(call.Args), call.Args)
		return !complete
	})
}

// intervene repeats what the faults did before a step.
func (p *replay) intervene(spare *Session, step int) error {
	state := probe.State{}
	for _, intervention := range p.ev.Interventions {
		for _, c := range intervention.Changes {
			if intervention.Step == step {
				state[c.Key] = c.After
			}
		}
	}
	if len(state) > 0 {
		if err := spare.Put("", state); err != nil {
			return err
		}
	}
	for _, condition := range p.conditions {
		if condition.step == step {
			if err := spare.adopt(condition.requests); err != nil {
				return err
			}
		}
	}
	return nil
}

// calls pairs each Note with the command before it, if the server ran one.
func (p *replay) calls(spare *Session, lines []executed) (calls []copyCall) {
	lines = slices.DeleteFunc(lines, func(line executed) bool { return !line.byScript })
	from := 0
	for i, line := range lines {
		note, isNote := lua.ParseNote(line.args)
		if !isNote {
			continue
		}
		call, args := copyCall{Note: note}, note.Args
		if i-from > lua.NoteOverhead {
			call.name, args = lines[i-2].name, lines[i-2].args
		}
		call.keys, _ = spare.names(line.db, command.Name(args), args)
		call.write = p.table.MayWrite(command.Name(args), args)
		calls, from = append(calls, call), i+1
	}
	return calls
}

// replayConn stands in for all the connections of a run.
type replayConn struct {
	*resp.Conn
	spare *Session
	db    int
	login []string
	setup int // how much of the spare's setup its user has been adapted to
}

// become takes on a request's database and user, who must be allowed what a copy adds.
func (c *replayConn) become(db int, login []string) {
	if !slices.Equal(c.login, login) || c.setup != len(c.spare.setup) {
		user := "default"
		if len(login) == 3 {
			user = login[1]
		}
		if c.login, c.setup = login, len(c.spare.setup); c.setup > 0 {
			c.spare.control.Do("ACL", "SETUSER", user, "+echo", "+info", "+select")
		}
		if login == nil {
			login = []string{"AUTH", "default", c.spare.process.Load().Password}
		}
		c.Do(login...)
	}
	if c.db != db {
		c.db = db
		c.Do("SELECT", strconv.Itoa(db))
	}
}
