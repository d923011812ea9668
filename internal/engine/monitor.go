package engine

import (
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
)

// monitor collects MONITOR output. The control connection is a monitor only
// while an operation runs, so it never sees its own reads of the state.
type monitor struct {
	on    bool
	lines []executed
}

// executed is one command that the server ran.
type executed struct {
	db       int
	byScript bool
	byModule bool // as a part of one of its own commands
	name     string
	args     []string
}

func (m *monitor) add(frame resp.Reply) {
	_, rest, _ := strings.Cut(frame.Text(), " [")
	origin, quoted, _ := strings.Cut(rest, `] "`)
	number, client, _ := strings.Cut(origin, " ")
	db, _ := strconv.Atoi(number)
	_, port, _ := strings.Cut(client, ":") // a module's client has none
	if args, err := resp.SplitArgs(`"` + quoted); err == nil {
		m.lines = append(m.lines, executed{db, client == "lua", client != "lua" && (port == "" || port == "0"), command.Name(args), args})
	}
}

// take returns the lines that have arrived.
func (m *monitor) take() (lines []executed) {
	lines, m.lines = m.lines, nil
	return lines
}

// watch starts MONITOR, and returns the status just before it.
func (s *Session) watch() status {
	s.askStatus()
	if s.remote != nil {
		return s.readStatus()
	}
	s.control.Send("MONITOR")
	st := s.readStatus()
	s.monitor.on = s.control.Expect(1) == nil
	return st
}

// unwatch ends MONITOR, and returns the status just after it.
func (s *Session) unwatch() status {
	st, _ := s.unwatchAndRead(nil)
	return st
}

// unwatchAndRead is unwatch with a forecast of the likely keys.
func (s *Session) unwatchAndRead(likely guesses) (status, map[string]foreseen) {
	replies := 0
	if s.monitor.on {
		s.control.Send("RESET")
		s.control.Send(s.login()...)
		s.monitor.on, s.selected, replies = false, 0, 2
	}
	s.askStatus()
	forecast := s.askForecast(likely)
	if err := s.control.Expect(replies); err != nil {
		s.control.Abandon(err)
	}
	st := s.readStatus()
	return st, s.readForecast(forecast, st)
}

// names lists the keys that a command names, as a State names them.
func (s *Session) names(db int, name string, args []string) (names []string, complete bool) {
	names, complete = s.tap.Table.Keys(name, args)
	for i, key := range names {
		names[i] = keyspace.Name(db, s.home, key)
	}
	return names, complete
}

// touch adds the keys that a command may have written.
func (s *Session) touch(t *touched, db int, name string, args []string) {
	if spec := s.tap.Table.Spec(name, args); spec.Write || spec.Foreign {
		names, complete := s.names(db, name, args)
		t.add(names...)
		t.all = t.all || !complete
	}
	if t.writes += s.tap.Table.MostWrites(name, args); name == "EXEC" && !s.facts.features.Functions {
		t.writes++ // 6.2 counts the block too
	}
}
