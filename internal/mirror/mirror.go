// Package mirror keeps a copy of one server's keys, and changes them for the
// fixture. The server's count of writes says whether the copy is current, and
// MONITOR says which keys to read again, so a run costs what it touches and not
// what the server holds.
//
// A Mirror owns the control connection, which goes past the tap. It is for one
// goroutine at a time.
package mirror

import (
	"errors"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/probe"
)

// Config describes the server, and the part of it that is mirrored.
type Config struct {
	Features keyspace.Features
	Table    command.Table
	Cluster  bool
	Home     int // the database that plain key names refer to
	// Shared is set for somebody else's server. It is never monitored or flushed,
	// its counters say nothing of our keys, and only those under Prefix are read.
	Shared bool
	Prefix string
	Login  []string // logs the control connection in again after MONITOR
}

// Mirror is the copy.
type Mirror struct {
	Config
	// Follow, if set, adds a line of MONITOR to the commands so far.
	Follow func([]runlog.Command, runlog.Command) []runlog.Command

	conn     *resp.Conn
	selected int // the connection's database

	values probe.State
	counts map[int]int // keys by database
	writes int64       // the server's count when values were true; -1 for never
	due    int64       // no TTL ends before this; 0 when none has been seen
	now    int64       // the server's clock at the last look
	since  int64       // no TTL was given before this
	looked time.Time   // our clock at the last look
	// invalid forces a full read. The count of writes would not do, since SAVE resets it.
	invalid bool

	checkpoint checkpoint
	monitor    monitor
	likely     likelyTypes
}

// New mirrors the server at the other end of conn, which has database db selected.
func New(conn *resp.Conn, db int) *Mirror {
	m := &Mirror{conn: conn, selected: db}
	conn.Aside = m.addLine
	m.restart(-1, 0)
	return m
}

// Inherit carries on from the mirror of a server that this one replaces.
func (m *Mirror) Inherit(old *Mirror) {
	login := m.Login
	m.Config, m.values, m.counts, m.since, m.checkpoint = old.Config, old.values, old.counts, old.since, old.checkpoint
	m.Login = login
}

// restart takes the server to be empty.
func (m *Mirror) restart(writes, now int64) {
	m.values, m.counts, m.checkpoint = probe.State{}, map[int]int{}, checkpoint{}
	m.writes, m.due, m.now, m.since, m.looked = writes, 0, now, now, time.Now()
	m.invalid = false
}

// Restart takes an empty server whose time may be another than at the last look.
func (m *Mirror) Restart() error {
	st := m.status(nil)
	if len(m.values) == 0 {
		m.writes = st.writes
	}
	m.now, m.since = st.Now, st.Now
	return m.conn.Err()
}

// Conn is the control connection, for requests that touch no key. The caller receives every reply.
func (m *Mirror) Conn() *resp.Conn { return m.conn }

// Invalidate makes the next look read every key.
func (m *Mirror) Invalidate() { m.invalid = true }

// Now is the server's clock at the last look, in Unix milliseconds.
func (m *Mirror) Now() int64 { return m.now }

// Get is a key's value at the last look.
func (m *Mirror) Get(name string) probe.Value { return m.at(m.values[name], m.now) }

func (m *Mirror) at(value probe.Value, now int64) probe.Value {
	if v := keyspace.Of(value); v.Deadline() != 0 {
		return keyspace.As[probe.Value](v.At(now))
	}
	return value
}

// State copies the named keys, or all for nil, with the time that their TTLs had left at the server's time now.
func (m *Mirror) State(names map[string]bool, now int64) probe.State {
	var state probe.State
	if names == nil {
		state = maps.Clone(m.values)
	} else {
		state = make(probe.State, len(names))
		for name := range names {
			if value, found := m.values[name]; found {
				state[name] = value
			}
		}
	}
	if m.due == 0 {
		return state
	}
	for name, value := range state {
		if v := keyspace.Of(value); v.Deadline() != 0 {
			state[name] = keyspace.As[probe.Value](v.At(now))
		}
	}
	return state
}

// Names lists the keys that a command in database db names, as a State names them.
func (m *Mirror) Names(db int, name string, args []string) (names []string, complete bool) {
	return keyspace.Names(m.Table, db, m.Home, name, args)
}

func (m *Mirror) store(db int, name string, value keyspace.Value) (probe.Change, bool) {
	m.noteDeadline(value.Deadline())
	was, now := m.values[name], keyspace.As[probe.Value](value)
	if was.Equal(now) && sameDeliveries(was, now) {
		return probe.Change{}, false
	}
	if m.values[name] = now; !was.Exists() {
		m.counts[db]++
	} else if !now.Exists() {
		delete(m.values, name)
		if m.counts[db]--; m.counts[db] == 0 {
			delete(m.counts, db)
		}
	}
	if m.checkpoint.drift != nil {
		m.checkpoint.drift[name] = true
	}
	return probe.Change{Key: name, Before: was, After: now}, len(value.Content().Delivered) == 0 || !was.Equal(now)
}

// sameDeliveries compares what is no change of a stream, and is kept all the same.
func sameDeliveries(a, b probe.Value) bool {
	return maps.Equal(keyspace.Of(a).Content().Delivered, keyspace.Of(b).Content().Delivered)
}

func (m *Mirror) noteDeadline(at int64) {
	if at != 0 && (m.due == 0 || at < m.due) {
		m.due = at
	}
}

// Status is the server's counters at one moment.
type Status struct {
	Now    int64 // in Unix milliseconds
	writes int64
	counts map[int]keyspace.Counts
	errors resp.Reply
}

// Writes is the server's count of writes, or -1.
func (s Status) Writes() int64 { return s.writes }

// ErrorsSince counts, by code, the errors that the server gave since an earlier status. It is nil if the server does not tell.
func (s Status) ErrorsSince(earlier Status) map[string]int {
	if !strings.HasPrefix(earlier.errors.Text(), "# Errorstats") || strings.Contains(string(s.errors), "ERRORSTATS_") {
		return nil
	}
	counts := map[string]int{}
	for sign, stats := range map[int]resp.Reply{-1: earlier.errors, 1: s.errors} {
		for line := range strings.FieldsSeq(stats.Text()) {
			if code, count, found := strings.Cut(strings.TrimPrefix(line, "errorstat_"), ":count="); found {
				n, _ := strconv.Atoi(count)
				counts[code] += sign * n
			}
		}
	}
	return counts
}

// ErrBusy is the error of a control connection whose server is held by a script.
var ErrBusy = errors.New("the server is busy")

// abandon gives up a connection on which the server has refused what it must not.
func (m *Mirror) abandon(refusal error) {
	if strings.HasPrefix(refusal.Error(), "BUSY") {
		refusal = ErrBusy
	}
	m.conn.Abandon(refusal)
}

// status asks for the counters, in one round trip with the requests that are
// queued. queued, if set, may queue more behind it, and must then receive the
// replies to those that came before it.
func (m *Mirror) status(queued func()) Status {
	c := m.conn
	c.Send("TIME")
	for _, section := range []string{"persistence", "keyspace", "errorstats"} {
		c.Send("INFO", section)
	}
	if queued != nil {
		queued()
	}
	now, persistence, counts, errorStats := c.Receive(), c.Receive(), c.Receive(), c.Receive()
	// A refusal must not read as an empty server.
	if refusal := c.Check(counts); refusal != nil && c.Err() == nil && !m.Shared {
		m.abandon(refusal)
	}
	return Status{keyspace.Millis(now), keyspace.Writes(persistence), keyspace.ParseCounts(counts), errorStats}
}

// Writes is the server's count of writes, or -1.
func (m *Mirror) Writes() int64 { return keyspace.Writes(m.conn.Do("INFO", "persistence")) }

// current reports whether the copy needs no reading.
func (m *Mirror) current(st Status) bool {
	if m.invalid {
		m.writes, m.invalid = -1, false
	}
	return !m.Shared && m.writes >= 0 && st.writes == m.writes && (m.due == 0 || m.due > st.Now) && m.agrees(st.counts)
}

// recent is how long we trust the last look. What follows one checks the count of writes all the same.
const recent = 20 * time.Millisecond

// Fresh reports whether the copy was current a moment ago, with no write through the tap since.
func (m *Mirror) Fresh() bool {
	return !m.Shared && m.writes >= 0 && !m.invalid && time.Since(m.looked) < recent &&
		(m.due == 0 || m.due > m.now+10*recent.Milliseconds())
}

func (m *Mirror) agrees(counts map[int]keyspace.Counts) bool {
	return maps.EqualFunc(m.counts, counts, func(n int, c keyspace.Counts) bool { return n == c.Keys })
}

// use selects a database, by a request that send queues.
func (m *Mirror) use(db int, send func(args ...string)) {
	if m.selected != db {
		m.selected = db
		send("SELECT", strconv.Itoa(db))
	}
}

func (m *Mirror) selectDB(db int) { m.use(db, func(args ...string) { m.conn.Do(args...) }) }

// Empty removes every key of a server of our own, runs requests, and resets its
// counters. It returns how many connections the server had accepted until then.
func (m *Mirror) Empty(requests ...[]string) (connections int64, err error) {
	c, sent := m.conn, 0
	send := func(args ...string) { c.Send(args...); sent++ }
	c.Send("INFO", "stats")
	m.use(0, send)
	if len(m.values) <= fewKeys {
		for key := range m.values {
			send("UNLINK", key)
		}
	}
	for _, args := range append(requests, []string{"CONFIG", "RESETSTAT"}) {
		send(args...)
	}
	c.Send("INFO", "keyspace")
	c.Send("TIME")
	c.Send("INFO", "persistence")
	connections, err = c.Receive().InfoInt("total_connections_received"), c.Expect(sent)
	left, now, writes := keyspace.ParseCounts(c.Receive()), keyspace.Millis(c.Receive()), keyspace.Writes(c.Receive())
	if len(left) > 0 && err == nil {
		err, writes = c.Run([]string{"FLUSHALL", "SYNC"}), m.Writes()
	}
	m.restart(writes, now)
	return connections, errors.Join(err, c.Err())
}

// fewKeys are quicker to remove one by one: FLUSHALL costs as much as a hundred DELs.
const fewKeys = 32
