package engine

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// pause stops monitoring and brings the mirror up to date. The caller has the turn.
func (r *run) pause(likely guesses) error {
	s := r.s
	if s.broken != nil {
		return s.broken
	}
	if !r.drain() && !s.quiesce(time.Second) || !s.ready(false) {
		return s.breakDown(errStuck)
	}
	r.noteOutsiders()
	asked := time.Now()
	var t touched
	r.last, t.seen = s.unwatchAndRead(likely)
	r.lines = append(r.lines, s.monitor.take()...)
	for _, line := range r.lines[r.seen:] {
		s.touch(&t, line.db, line.name, line.args)
	}
	r.seen = len(r.lines)
	s.tap.Mu.Lock()
	for _, req := range r.blocked {
		if s.touch(&t, req.Conn.DB, req.Name, req.Args); req.Reply != "" && req.DB != req.Conn.DB {
			s.touch(&t, req.DB, req.Name, req.Args)
		}
	}
	t.all = t.all || s.tainted // MONITOR hides DEBUG and its kin
	s.tap.Mu.Unlock()
	changes, err := s.refresh(r.last, t)
	r.remember(changes)
	s.noteCreated(changes)
	var own, expired []probe.Change
	read := r.last.now + time.Since(asked).Milliseconds() + 2 // keys go on expiring while they are read
	for _, c := range changes {
		before, after, now := keyspace.Value(c.Before), keyspace.Value(c.After), read
		if t.names[c.Key] {
			now = r.last.now
		}
		if at := before.Deadline(); at != 0 && at <= now && before.Lapse(now).Equal(after.Lapse(now)) {
			expired = append(expired, c)
		} else {
			own = append(own, c)
		}
	}
	r.own = append(r.own, own...)
	r.noteIntervention("its TTL ran out", expired)
	if s.remote != nil {
		r.noteUnexplained(own, t)
	}
	return s.checked(err)
}

// noteUnexplained finds the writes on a URL server that came while a request of
// ours was under way, to keys that no request named. A script may write any key.
func (r *run) noteUnexplained(changes []probe.Change, named touched) {
	if err := r.s.remote.missed(); err != nil {
		r.doubt("%v", err)
	}
	for _, st := range r.steps {
		if st.script != "" {
			return
		} else if st.write {
			named.add(st.keys...)
		}
	}
	for _, c := range changes {
		if !named.names[c.Key] {
			r.outsiders = append(r.outsiders, c.Key)
		}
	}
}

var ttlWord = regexp.MustCompile(`(?i)EXPIRE|SETEX|RESTORE|\b[EP]X(AT)?\b`)

// mayGiveTTL reports whether a request that names the key may have made it expire.
func (r *run) mayGiveTTL(key string) bool {
	return slices.ContainsFunc(r.steps, func(st *step) bool {
		script, _ := r.ev.Script(probe.Step{Script: st.script})
		return st.write && slices.Contains(st.keys, key) &&
			(slices.ContainsFunc(st.req.Args, ttlWord.MatchString) || st.script != "" && (script.Source == "" || ttlWord.MatchString(script.Source)))
	})
}

// resume monitors again after a pause.
func (r *run) resume() {
	s := r.s
	if s.broken != nil {
		return
	}
	s.remote.written()
	if st := s.watch(); s.remote == nil && s.mirror.writes >= 0 && st.writes != s.mirror.writes && s.control.Err() == nil {
		s.mirror.forget()
		r.doubt("%v", errMoving)
	}
}

func (r *run) remember(changes []probe.Change) {
	for _, c := range changes {
		if _, known := r.original[c.Key]; !known {
			r.original[c.Key] = c.Before
		}
	}
}

func (r *run) noteIntervention(cause string, changes []probe.Change) {
	if len(changes) > 0 {
		slices.SortStableFunc(changes, func(a, b probe.Change) int { return strings.Compare(a.Key, b.Key) })
		r.ev.Interventions = append(r.ev.Interventions, probe.Intervention{Step: len(r.steps), Cause: cause, Changes: changes})
	}
}

// between runs f with the operation's requests held back and the mirror current.
func (r *run) between(f func() error) error {
	err := r.pause(nil) // a wrong guess would count among the run's errors
	if err != nil {
		r.doubt("the state could not be read: %v", err)
	} else {
		err = r.s.checked(f())
	}
	r.resume()
	return err
}

// intervene makes a change that is not the operation's. The caller has the turn.
func (r *run) intervene(cause string, change func() ([]probe.Change, error)) error {
	return r.between(func() error {
		changes, err := change()
		r.remember(changes)
		r.noteIntervention(cause, changes)
		return err
	})
}

// noteOutsiders collects the writes on a URL server that came while no request of ours was under way.
func (r *run) noteOutsiders() {
	if r.s.remote == nil {
		return
	}
	r.s.tap.Mu.Lock()
	defer r.s.tap.Mu.Unlock()
	if !slices.ContainsFunc(r.s.tap.Conns(), func(c *tap.Conn) bool { return len(c.Pending()) > 0 }) {
		r.outsiders = append(r.outsiders, r.s.remote.written()...)
	}
}
