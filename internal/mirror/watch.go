package mirror

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/probe"
)

// monitor collects MONITOR output. The control connection is a monitor only
// while an operation runs, so it never sees its own reads of the state.
type monitor struct {
	on       bool
	commands []runlog.Command // since Watch
	followed int              // how many of them the copy has followed
}

func (m *Mirror) addLine(frame resp.Reply) {
	_, rest, _ := strings.Cut(frame.Text(), " [")
	origin, quoted, _ := strings.Cut(rest, `] "`)
	number, client, _ := strings.Cut(origin, " ")
	db, _ := strconv.Atoi(number)
	_, port, _ := strings.Cut(client, ":") // a module's client has none
	args, err := resp.SplitArgs(`"` + quoted)
	if err != nil {
		return
	}
	line := runlog.Command{
		DB: db, Name: command.Name(args), Args: args,
		ByScript: client == "lua", ByModule: client != "lua" && (port == "" || port == "0"),
	}
	if m.Follow != nil {
		m.monitor.commands = m.Follow(m.monitor.commands, line)
	} else {
		m.monitor.commands = append(m.monitor.commands, line)
	}
}

// Commands lists what the server has been seen to run since Watch. Any round
// trip on the control connection brings it up to date.
func (m *Mirror) Commands() []runlog.Command { return m.monitor.commands }

// Watch makes the copy current, and starts to follow what the server runs.
func (m *Mirror) Watch() (st Status, err error) {
	defer func() { m.monitor.commands, m.monitor.followed = nil, 0 }()
	for attempt := 1; ; attempt++ {
		// Keys may keep expiring; that is no reason to read again.
		st = m.startMonitor()
		if m.current(st) || attempt > 1 && (m.Shared || st.writes == m.writes) {
			return st, m.conn.Err()
		}
		st, _ = m.stopMonitor(nil)
		if attempt > 3 {
			return st, ErrMoving
		}
		if _, err := m.refresh(st, touched{}); err != nil && !errors.Is(err, ErrMoving) {
			return st, err
		}
	}
}

// startMonitor returns the status just before it.
func (m *Mirror) startMonitor() Status {
	if m.Shared {
		return m.status(nil)
	}
	st := m.status(func() { m.conn.Send("MONITOR") })
	m.monitor.on = m.conn.Expect(1) == nil
	return st
}

// stopMonitor returns the status just after it.
func (m *Mirror) stopMonitor(likely likelyTypes) (Status, map[string]prefetched) {
	due := 0
	if m.monitor.on {
		m.conn.Send("RESET")
		m.conn.Send(m.Login...)
		m.monitor.on, m.selected, due = false, 0, 2
	}
	return m.statusAndKeys(likely, func() {
		if refused := m.conn.Expect(due); refused != nil && m.conn.Err() == nil {
			m.abandon(refused)
		}
	})
}

// Hints is what the caller of Pause knows beside MONITOR.
type Hints struct {
	Likely []string // keys that were probably written, to read at once
	// Blocked holds the blocking requests, which write long after MONITOR has shown them.
	Blocked []runlog.Command
	Hidden  bool // the server may have run what MONITOR hides, such as DEBUG
}

// Seen is what a pause found.
type Seen struct {
	Status
	Written, Expired []probe.Change
}

// Pause stops following the server, and brings the copy up to date.
func (m *Mirror) Pause(hints Hints) (seen Seen, err error) {
	asked, t := time.Now(), touched{all: hints.Hidden}
	seen.Status, t.known = m.stopMonitor(m.guess(hints.Likely))
	for _, commands := range [][]runlog.Command{m.monitor.commands[m.monitor.followed:], hints.Blocked} {
		for _, c := range commands {
			m.touch(&t, c.DB, c.Name, c.Args)
		}
	}
	m.monitor.followed = len(m.monitor.commands)
	changes, err := m.refresh(seen.Status, t)
	m.noteCreated(changes)
	read := seen.Now + time.Since(asked).Milliseconds() + 2 // keys go on expiring while they are read
	for _, c := range changes {
		before, after, now := keyspace.Of(c.Before), keyspace.Of(c.After), read
		if t.names[c.Key] {
			now = seen.Now
		}
		if at := before.Deadline(); at != 0 && at <= now && before.Lapse(now).Equal(after.Lapse(now)) {
			seen.Expired = append(seen.Expired, c)
		} else {
			seen.Written = append(seen.Written, c)
		}
	}
	return seen, err
}

// Resume follows the server again after a pause. It fails if somebody wrote meanwhile.
func (m *Mirror) Resume() error {
	if st := m.startMonitor(); !m.Shared && m.writes >= 0 && st.writes != m.writes && m.conn.Err() == nil {
		m.writes = -1
		return ErrMoving
	}
	return nil
}

// Observe lists what the server runs during f, without reading any key.
func (m *Mirror) Observe(f func()) []runlog.Command {
	m.startMonitor()
	m.monitor.commands, m.monitor.followed = nil, 0
	f()
	m.stopMonitor(nil)
	return m.monitor.commands
}
