package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// follow notes what an answered request did to the server beside its keys.
func (s *Session) follow(req *tap.Request) {
	failed := req.Reply.IsError()
	switch sub := req.Name; {
	case (sub == "EVAL" || sub == "EVAL_RO") && len(req.Args) > 1:
		s.learnScript(req, req.Args[1], command.CountsItsKeys(req.Args) && (!failed || ranAndFailed(req)))
	case sub == "SCRIPT" && !failed && command.Upper(req.Args, 1) == "LOAD" && len(req.Args) > 2:
		s.learnScript(req, req.Args[2], !req.Queued)
	case sub == "SCRIPT" && !failed && command.Upper(req.Args, 1) == "FLUSH":
		for sha, script := range s.scripts {
			s.scripts[sha] = cachedScript{source: script.source}
		}
	case sub == "FUNCTION" && !failed:
		s.followFunction(req.Args)
	case sub == "CLIENT" && !failed && command.Upper(req.Args, 1) == "UNPAUSE":
		s.paused = pause{}
	case !failed && command.Reconfigures(req.Name, req.Args):
		s.tainted = true
		if setsDefaultPassword(req.Name, req.Args) {
			s.ownPassword.Store(true)
		}
		if command.Upper(req.Args, 1) == "PAUSE" && len(req.Args) > 2 {
			length, _ := time.ParseDuration(req.Args[2] + "ms")
			if s.paused.writes = time.Now().Add(length); command.Upper(req.Args, 3) != "WRITE" {
				s.paused.all = s.paused.writes
			}
		}
		if req.Name == "ACL" || req.Name == "CONFIG" && !slices.ContainsFunc(req.Args, isAddressSetting) {
			s.setup = append(s.setup, req.Args)
		}
	}
	// What a module keeps beside the keys, such as an index, a flush may drop or leave.
	if spec := s.tap.Table.Spec(req.Name, req.Args); !failed && spec.Foreign && len(spec.Keys) == 0 {
		s.tainted, s.setup = true, append(s.setup, req.Args)
	}
	if s.run == nil && s.tap.Table.MayWrite(req.Name, req.Args) {
		s.strayed.Store(true)
	}
	// Valkey's scripts stay broken after a cross-slot failure in one of them.
	s.tainted = s.tainted || s.source.Cluster && s.facts.server.Product == "valkey" && command.IsScript(req.Name)
}

// followFunction keeps what a new server must be sent to have the same functions.
func (s *Session) followFunction(args []string) {
	switch command.Upper(args, 1) {
	case "LOAD":
		// An operation may load its library at each run.
		args = []string{"FUNCTION", "LOAD", "REPLACE", args[len(args)-1]}
		if n := len(s.functions); n > 0 && slices.Equal(s.functions[n-1], args) {
			return
		}
		s.functions = append(s.functions, args)
	case "DELETE", "RESTORE", "FLUSH":
		s.functions = append(s.functions, args)
	}
}

// isAddressSetting recognises the settings that two servers cannot share.
func isAddressSetting(name string) bool {
	return slices.Contains([]string{"port", "tls-port", "bind", "dir", "rewrite"}, strings.ToLower(name))
}

// ranAndFailed reports whether an error came from a script that the server had compiled.
func ranAndFailed(req *tap.Request) bool {
	return !wasRefused(probe.Step{Outcome: probe.Reply(req.Reply), Errors: parseErrors(req.Reply)})
}

func (s *Session) learnScript(req *tap.Request, source string, cached bool) {
	sha := command.SHA(source)
	if cached && !req.Queued {
		delete(s.leftovers, sha)
	}
	s.scripts[sha] = cachedScript{source, cached || s.scripts[sha].cached}
}

// scriptSource is the text of a script that has crossed the tap, or empty.
func (s *Session) scriptSource(sha string) string {
	s.tap.Mu.Lock()
	defer s.tap.Mu.Unlock()
	return s.scripts[sha].source
}

// loadScripts lists the requests that warm a cache as the test has. The caller holds tap.Mu.
func (s *Session) loadScripts() (requests [][]string) {
	for _, script := range s.scripts {
		if script.cached {
			requests = append(requests, []string{"SCRIPT", "LOAD", script.source})
		}
	}
	return requests
}

// adopt runs requests on the control connection as if the test had sent them.
func (s *Session) adopt(requests [][]string) error {
	s.tap.Mu.Lock()
	for _, args := range requests {
		s.follow(&tap.Request{Args: args, Name: command.Name(args), Reply: "+OK\r\n"})
	}
	s.tap.Mu.Unlock()
	return s.control.Run(requests...)
}

// libraries maps each function to its library's text.
func (s *Session) libraries() map[string]string {
	sources := map[string]string{}
	if s.facts.features.Functions {
		for library := range s.control.Do("FUNCTION", "LIST", "WITHCODE").All() {
			for function := range library.Field("functions").All() {
				sources[strings.ToLower(function.Field("name").Text())] = library.Field("library_code").Text()
			}
		}
	}
	return sources
}
