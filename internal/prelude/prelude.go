// Package prelude sends scripts behind a line of Lua, and keeps their digests as their authors know them.
package prelude

import (
	_ "embed"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/resp"
)

// shared takes the place of SHARED in a prelude.
//
//go:embed shared.lua
var shared string

// Scripts is those of one test. It is not safe for concurrent use.
type Scripts struct {
	line    string
	digests map[string]string // of each script behind the prelude, by its own
}

// Line makes a prelude one line. It takes pairs of a word in it and the Lua that takes its place.
func Line(source string, pairs ...string) string {
	return strings.NewReplacer(append(pairs, "SHARED", lua.OneLine(shared))...).Replace(lua.OneLine(source))
}

// New takes a prelude from Line.
func New(line string) *Scripts { return &Scripts{line, map[string]string{}} }

// Substitute returns what is sent for a request that holds or names a script, and nil for any other. A call
// gets last as its last arguments, for the prelude to take, so a server caches one copy of a script.
// A digest whose text has not been seen becomes one that no script has, so the server answers as a cold cache would.
func (s *Scripts) Substitute(name string, args []string, last ...string) []string {
	textAt := command.ScriptText(name, args)
	from, to := command.ScriptDigests(name, args)
	if textAt == 0 && from == to {
		return nil
	}
	args = slices.Clone(args)
	if textAt > 0 {
		digest := command.SHA(args[textAt])
		args[textAt] = lua.WithPrelude(args[textAt], s.line)
		s.digests[digest] = command.SHA(args[textAt])
	}
	for i := from; i < to; i++ {
		if wrapped, seen := s.digests[strings.ToLower(args[i])]; seen {
			args[i] = wrapped
		} else {
			args[i] = command.NoSuchScript
		}
	}
	// More arguments could make up for keys that are missing.
	if command.IsScript(name) && command.CountsItsKeys(args) {
		args = append(args, last...)
	}
	return args
}

// Restorer returns what gives a reply the digests of the user's own scripts.
func (s *Scripts) Restorer() func(resp.Reply) resp.Reply {
	var pairs []string
	for own, wrapped := range s.digests {
		pairs = append(pairs, wrapped, own)
	}
	replacer := strings.NewReplacer(pairs...)
	return func(reply resp.Reply) resp.Reply { return resp.Reply(replacer.Replace(string(reply))) }
}
