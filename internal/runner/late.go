package runner

import (
	"errors"
	"slices"
	"sync"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/secret"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// lateWrites is what the clients of runs wrote while no run was under way.
type lateWrites struct {
	mu    sync.Mutex
	first []string // in words
	count int
}

func (l *lateWrites) add(req *tap.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count++; len(l.first) < text.MaxItems {
		safe, _ := secret.Redact(req.Name, req.Args)
		l.first = append(l.first, probe.Step{Args: safe, Script: command.ScriptID(req.Name, req.Args)}.String())
	}
}

// full reports whether the test fails already, with as many examples as are shown.
func (l *lateWrites) full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.first) == text.MaxItems
}

func (l *lateWrites) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count == 0 {
		return nil
	}
	return errors.New("an operation's client wrote after its run had ended, so no verdict covers this: " +
		text.JoinFirst(l.first, l.count, "; ", text.Line) +
		". Have the operation wait for its goroutines, or use fx.Client() for work outside a run")
}

// sendBetweenRuns sends a batch that no run covers. If it comes from an
// operation's client, the state before and after tells whether it wrote.
func (s *Runner) sendBetweenRuns(c *tap.Conn, batch []*tap.Request) {
	n := s.node
	n.Admit(c, batch)
	writes := slices.DeleteFunc(slices.Clone(batch), func(req *tap.Request) bool {
		return req.Refused || !n.Tap.Table.MayWrite(req.Name, req.Args) || n.Tap.Table.Blocks(req.Name, req.Args) && !c.InMulti()
	})
	if exec := slices.IndexFunc(batch, func(req *tap.Request) bool { return req.Name == "EXEC" }); exec >= 0 && len(writes) == 0 {
		writes = batch[exec : exec+1] // its block may have come earlier
	}
	if len(writes) > 0 {
		n.Keys.Invalidate()
	}
	if !c.Port.Lent || len(writes) == 0 {
		c.Send(batch...)
		return
	}
	_, known := s.changesSinceLastLook()
	c.Send(batch...)
	changed, stillKnown := s.changesSinceLastLook()
	for _, req := range writes {
		idle := req.Answered() && (command.Idle(req.Name, req.Args, req.Reply) || status.Rejects(req.Reply, command.IsScript(req.Name)))
		if !idle && (changed || !known || !stillKnown || s.mayPublish(req)) {
			s.late.add(req)
		}
	}
}

// changesSinceLastLook reports whether a key has been written, and whether that could be told.
func (s *Runner) changesSinceLastLook() (changed, known bool) {
	if s.late.full() || s.node.Err() != nil || !s.node.Quiesce(s.config.Timeout) {
		return false, false
	}
	changes, err := s.node.Keys.Look()
	now := s.node.Keys.Now()
	return slices.ContainsFunc(changes, func(c probe.Change) bool {
		return !keyspace.Of(c.Before).Lapse(now).Equal(keyspace.Of(c.After).Lapse(now))
	}), s.node.Checked(err) == nil
}

func (s *Runner) mayPublish(req *tap.Request) bool {
	source, _ := s.node.Setup.Script(command.ScriptID(req.Name, req.Args))
	return command.IsPublish(req.Name) ||
		slices.ContainsFunc(lua.Sites(source), func(site lua.Site) bool { return command.IsPublish(site.Command) })
}

// settledLate takes an answered request that no run covers.
func (s *Runner) settledLate(req *tap.Request) {
	served := req.Blocks && req.Reply != "" && !req.Reply.IsNil() && !req.Reply.IsError()
	if served && req.Conn.Port.Lent && s.node.Tap.Table.MayWrite(req.Name, req.Args) {
		s.late.add(req)
	}
}
