package clock

import (
	"hash/maphash"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runlog"
)

// mark begins the prelude's notes to MONITOR.
const mark = "redisatom-clock"

// monitor turns what MONITOR shows back into what clients and scripts wrote.
type monitor struct {
	seed    maphash.Seed
	written map[uint64][]string // by the hash of what was sent
	hiding  bool                // the calls belong to a command that was sent as a script
	// The next call is shown with these arguments, if it has this name.
	name string
	args []string
}

func newMonitor() monitor { return monitor{seed: maphash.MakeSeed(), written: map[uint64][]string{}} }

func (m *monitor) hash(args []string) uint64 {
	return maphash.String(m.seed, string(resp.Array(args...)))
}

// Sent notes what went in place of a request.
func (c *Clock) Sent(substitute, written []string) { c.seen.written[c.seen.hash(substitute)] = written }

// Follow adds a line of MONITOR to the commands so far.
func (c *Clock) Follow(commands []runlog.Command, line runlog.Command) []runlog.Command {
	m := &c.seen
	name := m.name
	m.name = ""
	switch {
	case !line.ByScript:
		m.hiding = len(line.Args) > 1 && line.Args[1] == lines().caller
		if written := m.written[m.hash(line.Args)]; written != nil {
			line.Args = written
		}
	case m.hiding:
		return commands
	case line.Name == "ECHO" && len(line.Args) == 2 && strings.HasPrefix(line.Args[1], mark+" "):
		return commands[:max(len(commands)-m.readNote(line.Args[1]), 0)]
	case line.Name == name:
		line.Args = m.args
	}
	line.Name = command.Name(line.Args)
	return append(commands, line)
}

// readNote takes the mark, a count of helpers, a name, and each argument behind its length.
func (m *monitor) readNote(note string) (helpers int) {
	words := append(strings.SplitN(note, " ", 4), "", "")
	m.name, m.args = words[2], nil
	for rest := words[3]; rest != ""; {
		length, tail, _ := strings.Cut(rest, ":")
		n, _ := strconv.Atoi(length)
		n = min(max(n, 0), len(tail))
		m.args, rest = append(m.args, tail[:n]), strings.TrimPrefix(tail[n:], " ")
	}
	helpers, _ = strconv.Atoi(words[1])
	return max(helpers, 0)
}
