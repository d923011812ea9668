package node

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/status"
)

// Setup is what a test has done to its server beside the keys. It is safe for concurrent use.
type Setup struct {
	table command.Table

	mu sync.Mutex
	setup
}

type setup struct {
	scripts   map[string]script // by SHA1
	settings  [][]string        // changes to the configuration, the ACL and modules
	functions [][]string
	// needsRestart is set once the test has done what only a new server undoes.
	needsRestart bool
	ownPassword  bool // it has changed how the default user logs in
	// When its CLIENT PAUSE ends, for all commands and for writes.
	pausedAll, pausedWrites time.Time
}

type script struct {
	source string
	cached bool
}

// Note takes a request of ours that is taken to succeed.
func (s *Setup) Note(args []string) { s.follow(command.Name(args), args, "+OK\r\n", false) }

// follow takes an answered request.
func (s *Setup) follow(name string, args []string, reply resp.Reply, queued bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := command.ScriptText(name, args); at > 0 {
		loaded := !reply.IsError()
		if name != "SCRIPT" { // a script that fails as it runs stays cached
			loaded = command.CountsItsKeys(args) && !status.Rejects(reply, true)
		}
		s.learn(args[at], loaded && !queued)
		return
	}
	if reply.IsError() {
		return
	}
	switch {
	case name == "SCRIPT" && command.Upper(args, 1) == "FLUSH":
		for sha, known := range s.scripts {
			s.scripts[sha] = script{source: known.source}
		}
	case name == "FUNCTION":
		s.followFunction(args)
	case name == "CLIENT" && command.Upper(args, 1) == "UNPAUSE":
		s.pausedAll, s.pausedWrites = time.Time{}, time.Time{}
	case command.Reconfigures(name, args):
		s.reconfigure(name+" "+command.Upper(args, 1), args)
	}
	// What a module keeps beside the keys, such as an index, a flush may drop or leave.
	if spec := s.table.Spec(name, args); spec.Foreign && len(spec.Keys) == 0 {
		s.needsRestart, s.settings = true, append(s.settings, args)
	}
}

func (s *Setup) learn(source string, cached bool) {
	if s.scripts == nil {
		s.scripts = map[string]script{}
	}
	sha := command.SHA(source)
	s.scripts[sha] = script{source, cached || s.scripts[sha].cached}
}

func (s *Setup) reconfigure(withSub string, args []string) {
	s.needsRestart, s.ownPassword = true, s.ownPassword || setsDefaultPassword(withSub, args)
	if withSub == "CLIENT PAUSE" && len(args) > 2 {
		length, _ := time.ParseDuration(args[2] + "ms")
		s.pausedWrites = time.Now().Add(length)
		if command.Upper(args, 3) != "WRITE" {
			s.pausedAll = s.pausedWrites
		}
	}
	if IsSetting(args) {
		s.settings = append(s.settings, args)
	}
}

// IsSetting reports whether a request changes the configuration or the ACL in a way that another server can copy.
func IsSetting(args []string) bool {
	name := command.Name(args)
	isAddress := func(setting string) bool {
		return slices.Contains([]string{"port", "tls-port", "bind", "dir", "rewrite"}, strings.ToLower(setting))
	}
	return command.Reconfigures(name, args) && (name == "ACL" || name == "CONFIG" && !slices.ContainsFunc(args, isAddress))
}

// followFunction keeps what a new server must be sent to have the same functions.
func (s *Setup) followFunction(args []string) {
	switch command.Upper(args, 1) {
	case "LOAD":
		// An operation may load its library at each run.
		args = []string{"FUNCTION", "LOAD", "REPLACE", args[len(args)-1]}
		if n := len(s.functions); n == 0 || !slices.Equal(s.functions[n-1], args) {
			s.functions = append(s.functions, args)
		}
	case "DELETE", "RESTORE", "FLUSH":
		s.functions = append(s.functions, args)
	}
}

// Script is the text of a script that has crossed the tap, or empty, and whether the server has it.
func (s *Setup) Script(sha string) (source string, cached bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scripts[sha].source, s.scripts[sha].cached
}

// LoadScripts lists the requests that warm a cache as the test has.
func (s *Setup) LoadScripts() (requests [][]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, known := range s.scripts {
		if known.cached {
			requests = append(requests, []string{"SCRIPT", "LOAD", known.source})
		}
	}
	return requests
}

// Settings lists the requests by which the test has changed the configuration, the ACL and modules.
func (s *Setup) Settings() [][]string { return slices.Clip(s.copy().settings) }

// Reconfigured reports whether the test has done what emptying the server would not undo.
func (s *Setup) Reconfigured() bool { return s.copy().needsRestart }

func (s *Setup) copy() setup {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.setup
}

func (s *Setup) requireRestart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.needsRestart = true
}

// take returns all that the test has done, and starts anew.
func (s *Setup) take() setup {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.setup
	s.setup = setup{}
	return taken
}

// replay lists the requests that set a new server up alike, which is not paused.
func (s *Setup) replay() (functions, rest [][]string) {
	rest = s.LoadScripts()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pausedAll, s.pausedWrites = time.Time{}, time.Time{}
	return slices.Clone(s.functions), append(rest, s.settings...)
}

// pausedFor is how long the test's CLIENT PAUSE will keep us waiting.
func (s *Setup) pausedFor(toWrite bool) time.Duration {
	now := s.copy()
	if toWrite {
		return max(time.Until(now.pausedAll), time.Until(now.pausedWrites))
	}
	return time.Until(now.pausedAll)
}
