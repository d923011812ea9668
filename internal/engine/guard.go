package engine

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/text"
)

// harmless lists the commands without keys that a URL server may be sent, each
// with the subcommands that it is limited to.
var harmless = map[string][]string{
	"ECHO": nil, "TIME": nil, "INFO": nil, "QUIT": nil, "WAIT": nil, "WAITAOF": nil, "ROLE": nil,
	"MULTI": nil, "EXEC": nil, "DISCARD": nil, "UNWATCH": nil,
	"SCRIPT": {"LOAD", "EXISTS"}, "FUNCTION": {"LIST"}, "CLIENT": {"REPLY"}, "ACL": {"WHOAMI"},
}

// guard turns a request that a URL server must not see into an error reply.
func (s *Session) guard(req *tap.Request) (reason string) {
	if reason = s.forbids(req.Name, req.Args); reason == "" {
		reason = s.forbidsScript(req)
	}
	if reason != "" {
		// An arity error keeps the reply in its place, and aborts an open MULTI.
		req.Substitute = []string{"ECHO"}
		req.Override = resp.Error("ERR redisatom did not send this to the URL server: " + reason)
	}
	return reason
}

func (s *Session) forbids(name string, args []string) string {
	prefix := s.config.Prefix
	keys, complete := s.tap.Table.Keys(name, args)
	what, pattern := "key", keyspace.Escape(prefix)
	subcommands, listed := harmless[name]
	switch {
	case name == "SELECT" && command.Upper(args, 1) != strconv.Itoa(s.home):
		return fmt.Sprintf("SELECT would leave database %d", s.home)
	case command.IsHandshake(name, args), listed && (subcommands == nil || slices.Contains(subcommands, command.Upper(args, 1))):
		return ""
	case command.IsPublish(name):
		keys, what = args[1:min(2, len(args))], "channel"
	case name == "PSUBSCRIBE" || name == "KEYS":
		keys, what, prefix = args[1:], "pattern", pattern
	case strings.HasSuffix(name, "UNSUBSCRIBE"):
	case strings.HasSuffix(name, "SUBSCRIBE"):
		keys, what = args[1:], "channel"
	case name == "SCAN":
		what, prefix = "pattern", pattern
		for i := 2; i+1 < len(args); i += 2 {
			if command.Upper(args, i) == "MATCH" {
				keys = append(keys, args[i+1])
			}
		}
		if keys == nil {
			return "SCAN needs a MATCH under the prefix " + text.Quote(s.config.Prefix)
		}
	case !s.tap.Table[name].Known:
		return "the server does not list the command " + text.Word(name)
	case strings.HasPrefix(name, "SORT") && len(keys) > 0:
		keys = append(keys, command.SortPatterns(args)...)
	case !complete || len(keys) == 0 && !command.IsScript(name):
		return text.Word(name) + " can reach beyond the fixture's keys"
	}
	for _, key := range keys {
		if !strings.HasPrefix(key, prefix) {
			return fmt.Sprintf("%s names %s %s, outside the prefix %s (use fx.Key)", text.Word(name), what, text.Word(key), text.Quote(s.config.Prefix))
		}
	}
	return ""
}

// forbidsScript checks the calls that a script spells out. What it computes cannot be checked.
func (s *Session) forbidsScript(req *tap.Request) string {
	var source string
	switch {
	case len(req.Args) < 3:
	case req.Name == "SCRIPT" && command.Upper(req.Args, 1) == "LOAD":
		source = req.Args[2]
	case strings.HasPrefix(req.Name, "EVALSHA"):
		source = s.scriptSource(strings.ToLower(req.Args[1]))
	case strings.HasPrefix(req.Name, "EVAL"):
		source = req.Args[1]
	}
	for _, site := range spelledOut(source, req) {
		if reason := s.forbidsCall(site); reason != "" {
			return fmt.Sprintf("at line %d of the script, %s", site.Line, reason)
		}
	}
	return ""
}

func (s *Session) forbidsCall(site lua.Site) string {
	own, spec := s.config.Prefix, s.tap.Table[site.Command]
	if site.Command == "KEYS" || site.Command == "SCAN" {
		own = keyspace.Escape(own)
	}
	// The literals may be the whole call. If not, stand a key of our own in for what follows.
	padded := append(slices.Clone(site.Literals), own, own, own)
	if !strings.HasPrefix(site.Stem, s.config.Prefix) && !strings.HasPrefix(s.config.Prefix, site.Stem) && !strings.HasPrefix(site.Stem, own) {
		padded[len(site.Literals)] = site.Stem + "..."
	}
	keys, _ := s.tap.Table.Keys(site.Command, padded)
	switch {
	case !spec.Known || len(keys) == 0 && spec.Movable || s.forbids(site.Command, site.Literals) == "":
		return ""
	case site.Command == "SCAN": // its MATCH may be yet to come
		padded = append(padded[:len(site.Literals)+len(site.Literals)%2], "MATCH", own)
	}
	return s.forbids(site.Command, padded)
}

var (
	argumentUse = regexp.MustCompile(`(,\s*)(KEYS|ARGV)\[(\d+)\]`)
	// reassigns matches a script that changes its own keys or arguments.
	reassigns = regexp.MustCompile(`(KEYS|ARGV)(\[[^\]]*\])?\s*=[^=]|table\.(remove|insert)\(\s*(KEYS|ARGV)`)
)

// spelledOut lists a script's calls, counting the keys and arguments that it
// passes on untouched among the literals.
func spelledOut(source string, req *tap.Request) []lua.Site {
	if !strings.HasPrefix(req.Name, "EVAL") || source == "" || reassigns.MatchString(source) {
		return lua.Sites(source)
	}
	const mark = "\x00"
	count, _ := strconv.Atoi(req.Args[2])
	count = min(max(count, 0), len(req.Args)-3)
	given := map[string][]string{mark + "KEYS": req.Args[3 : 3+count], mark + "ARGV": req.Args[3+count:]}
	sites := lua.Sites(argumentUse.ReplaceAllString(source, "$1'"+mark+"$2 $3'"))
	resolve := func(literal string) (value string, passed bool) {
		name, index, _ := strings.Cut(literal, " ")
		list, passed := given[name]
		if n, _ := strconv.Atoi(index); !passed {
			return literal, false
		} else if n >= 1 && n <= len(list) {
			value = list[n-1]
		}
		return value, true
	}
	for i, site := range sites {
		sites[i].Stem, _ = resolve(site.Stem)
		for j, literal := range site.Literals {
			value, passed := resolve(literal)
			if site.Literals[j] = value; passed && value == "" { // an empty or missing argument usually switches its branch off
				sites[i].Literals, sites[i].Stem = site.Literals[:j], ""
				break
			}
		}
	}
	return sites
}

// scriptSource is the text of a script that has crossed the tap, or empty.
func (s *Session) scriptSource(sha string) string {
	s.tap.Mu.Lock()
	defer s.tap.Mu.Unlock()
	if script, found := s.scripts[sha]; found {
		return script.source
	}
	stored, _ := remoteScripts.Load(sha)
	source, _ := stored.(string)
	return source
}
