package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// armed is a fault in a run.
type armed struct {
	inject.Fault
	matches   int
	fired     int    // guarded by tap.Mu
	why       string // it did not fire
	exhausted bool
}

// condition is a change to the server's settings that a replay must repeat.
type condition struct {
	step     int
	requests [][]string
}

func (r *run) arm() error {
	for _, f := range r.plan.Faults {
		r.faults = append(r.faults, &armed{Fault: f, why: "no request fitted its aim"})
		r.ev.Faults = append(r.ev.Faults, probe.Fault{Name: f.String()})
	}
	for _, f := range r.plan.Faults {
		if problem := r.s.rejects(f); problem != "" {
			return fmt.Errorf("fault %q: %s", f, problem)
		}
	}
	return nil
}

func (s *Session) rejects(f inject.Fault) string {
	switch {
	case f.Kind == 0:
		return "make one with a function of package fault"
	case f.Invalid != "":
		return f.Invalid
	case f.Kind == inject.Write && s.holdsConnection(f.Args):
		return "another client sends one command and leaves, so it cannot block, subscribe or change its connection; use EVAL for several commands"
	case s.remote == nil:
	case f.Kind >= inject.DenyCommand:
		return "it would change a URL server for everybody"
	case f.Kind == inject.Write:
		return s.remote.guard.Refuses(command.Name(f.Args), f.Args)
	case f.Kind == inject.Expire:
		return s.remote.guard.Refuses("DEL", []string{"DEL", f.Args[0]})
	}
	return ""
}

func (s *Session) holdsConnection(args []string) bool {
	name := command.Name(args)
	return s.tap.Table.Blocks(name, args) || command.IsHandshake(name, args) || strings.HasSuffix(name, "SUBSCRIBE") ||
		slices.Contains([]string{"MULTI", "WATCH", "MONITOR", "RESET", "QUIT", "SYNC", "PSYNC"}, name) ||
		slices.Contains([]string{"CLIENT REPLY", "SCRIPT DEBUG"}, name+" "+command.Upper(args, 1))
}

func isNoScript(reply resp.Reply) bool {
	return strings.HasPrefix(string(reply), "-NOSCRIPT No matching script")
}

// strike fires the faults that are aimed at a request.
func (w *wire) strike(st *step) {
	r, req := w.r, st.req
	// What follows a NOSCRIPT is the same request again, and takes over its faults.
	id := st.script
	if req.Name == "SCRIPT" && len(req.Args) == 3 {
		id = command.SHA(req.Args[2])
	}
	if cold := r.evalSHAs[id]; cold != nil && answered(cold.req) && isNoScript(cold.req.Reply) {
		if st.script != "" {
			delete(r.evalSHAs, id)
			w.loseReply(st, cold.losses...)
		}
		return
	}
	if strings.HasPrefix(req.Name, "EVALSHA") {
		r.evalSHAs[id] = st
	}
	if r.plan.Before != nil {
		r.plan.Before(&Point{Index: r.requests, Args: req.Args, Keys: st.keys, wire: w, step: st})
	}
	r.requests++
	var losses []*armed
	for _, f := range r.faults {
		if !f.fits(st) {
			continue
		}
		f.matches++
		switch first := max(f.Nth, 1); {
		case f.matches < first, f.matches > first && !f.Every:
		case f.matches-first >= inject.MaxFirings:
			f.exhausted = true
		case f.OnReply():
			losses = append(losses, f)
		default:
			w.fire(f)
		}
	}
	if !w.cut() {
		w.loseReply(st, losses...)
		return
	}
	for _, f := range losses { // there is no reply to take, so each waits for the next that fits
		f.matches--
	}
}

func (f *armed) fits(st *step) bool {
	name, want := st.req.Name, f.Command
	if strings.HasPrefix(name, "EVALSHA") || strings.HasPrefix(want, "EVALSHA") {
		name, want = strings.Replace(name, "SHA", "", 1), strings.Replace(want, "SHA", "", 1)
	}
	switch {
	case f.Op != 0 && f.Op != st.req.Conn.Port.Owner:
		return false
	case !f.Aimed() && f.OnReply():
		return st.write && !st.inMulti
	}
	return (want == "" || want == name) && (!f.ByKey || slices.Contains(st.keys, f.Key))
}

func (w *wire) loseReply(st *step, faults ...*armed) {
	if st.losses = append(st.losses, faults...); len(faults) == 0 {
		return
	}
	r, kind := w.r, faults[0].Kind
	w.loss = &loss{r: r, kind: kind}
	wait := cmp.Or(max(w.c.Port.Patience, 0), defaultReadTimeout)
	st.req.Lose = func(reply resp.Reply) bool {
		if isNoScript(reply) && strings.HasPrefix(st.req.Name, "EVALSHA") {
			return false
		}
		for _, f := range st.losses {
			if f.fired++; kind == inject.Silence && f.fired <= 8 {
				r.grace.Add(int64(wait))
			}
		}
		return true
	}
}

// fire carries out a fault that comes before a request.
func (w *wire) fire(f *armed) {
	r, s := w.r, w.r.s
	var err error
	switch f.Kind {
	case inject.Cut, inject.LoseServer:
		w.loss, r.serverLost = &loss{r: r, cut: true}, r.serverLost || f.Kind == inject.LoseServer
	default:
		w.pauseFor(func(*run) {
			err = r.intervene(f.String(), func() ([]probe.Change, error) { return w.apply(f.Fault) })
		})
	}
	s.tap.Mu.Lock()
	defer s.tap.Mu.Unlock()
	if err == nil {
		f.fired++
	} else {
		f.why = text.Line(err.Error())
	}
}

func (w *wire) apply(f inject.Fault) ([]probe.Change, error) {
	r, s := w.r, w.r.s
	var requests, undo [][]string
	switch f.Kind {
	case inject.Write:
		return s.rival(f.Args)
	case inject.Expire:
		return s.expire(f.Args[0])
	case inject.FlushScripts:
		s.tap.Mu.Lock()
		r.undo = append(r.undo, s.loadScripts()...)
		s.tap.Mu.Unlock()
		refused := s.control.Run([]string{"SCRIPT", "FLUSH"})
		changes, err := s.look(touched{}) // 6.2 counts that as a write
		return changes, errors.Join(refused, err)
	case inject.OutOfMemory:
		info := s.facts.server
		requests = [][]string{{"CONFIG", "SET", "maxmemory-policy", "noeviction"}, {"CONFIG", "SET", "maxmemory", "1"}}
		undo = [][]string{
			{"CONFIG", "SET", "maxmemory", strconv.FormatInt(info.MaxMemory, 10)},
			{"CONFIG", "SET", "maxmemory-policy", info.MaxMemoryPolicy},
		}
	default:
		s.tap.Mu.Lock()
		user := w.c.User
		s.tap.Mu.Unlock()
		rules := []string{"-" + strings.Replace(strings.ToLower(f.Args[0]), " ", "|", 1)}
		if f.Kind == inject.DenyKey {
			keys := []string{f.Args[0]}
			for _, earlier := range r.denials() {
				if earlier.Kind == inject.DenyKey {
					keys = append(keys, earlier.Args[0])
				}
			}
			rules = append([]string{"resetkeys"}, allKeysBut("~", keys)...)
		} else if rules[0] == "-eval" || rules[0] == "-evalsha" {
			rules = []string{"-eval", "-evalsha"}
		}
		if len(r.denials()) == 0 {
			requests = [][]string{{"ACL", "LOG", "RESET"}}
		}
		requests = append(requests, append([]string{"ACL", "SETUSER", user}, rules...))
		undo = [][]string{append([]string{"ACL", "SETUSER", user, "reset"}, strings.Fields(describe(s.node).acl[user])...)}
	}
	r.undo = append(undo, r.undo...) // the earliest is undone last
	r.conditions = append(r.conditions, condition{len(r.steps), requests})
	return nil, s.control.Run(requests...)
}

// rival runs a command as another client.
func (s *Session) rival(args []string) ([]probe.Change, error) {
	name := command.Name(args)
	if s.remote != nil { // a script of the rival's stays inside the prefix too
		if confined := s.remote.guard.Substitute(name, args); confined != nil {
			args = confined
		}
	}
	t := touched{all: command.IsScript(name)}
	s.touch(&t, s.home, name, args)
	s.selectDB(s.home)
	refused := s.adopt([][]string{args})
	changes, err := s.look(t)
	return changes, errors.Join(refused, err)
}

// expire ends a key as its TTL would: it is gone, and a WATCH on it aborts.
func (s *Session) expire(name string) ([]probe.Change, error) {
	if !s.mirror.values[name].Exists() {
		return nil, fmt.Errorf("key %s was absent", keyspace.Label(name))
	}
	return s.change([]string{name}, func(_, key string, send func(...string)) { send("PEXPIREAT", key, "1") })
}

// allKeysBut lists ACL patterns that together match every key that begins with
// prefix and goes on with none of rests. ACL has no negation, and allows no
// white space, so that matches any byte here.
func allKeysBut(prefix string, rests []string) (patterns []string) {
	if prefix != "~" && !slices.Contains(rests, "") {
		patterns = append(patterns, prefix)
	}
	branches, others := map[string][]string{}, ""
	for _, rest := range rests {
		if rest == "" {
			continue
		}
		next := "?"
		if strings.IndexByte(" \t\r\n\v\f\x00", rest[0]) < 0 {
			next, others = keyspace.Escape(rest[:1]), others+`\`+rest[:1]
		}
		branches[next] = append(branches[next], rest[1:])
	}
	switch {
	case len(branches) == 0:
		return append(patterns, prefix+"?*")
	case others != "":
		patterns = append(patterns, prefix+"[^"+others+"]*")
	}
	for _, next := range slices.Sorted(maps.Keys(branches)) {
		patterns = append(patterns, allKeysBut(prefix+next, branches[next])...)
	}
	return patterns
}

// denials lists the ACL faults that are in force. The caller has the turn.
func (r *run) denials() (denials []*armed) {
	for _, f := range r.faults {
		if (f.Kind == inject.DenyCommand || f.Kind == inject.DenyKey) && f.fired > 0 {
			denials = append(denials, f)
		}
	}
	return denials
}

// caused reports whether an entry of ACL LOG is this fault's doing.
func (f *armed) caused(entry resp.Reply) bool {
	reason, object := entry.Field("reason").Text(), entry.Field("object").Text()
	if f.Kind == inject.DenyKey {
		return reason == "key" && object == f.Args[0]
	}
	family := func(name string) string {
		name, _, _ = strings.Cut(strings.Replace(strings.ToLower(name), " ", "|", 1), "|")
		return strings.Replace(name, "evalsha", "eval", 1)
	}
	return reason == "command" && (strings.HasPrefix(f.Args[0], "@") || family(object) == family(f.Args[0]))
}

// asksACL reports whether a script could meet a denial without a log entry.
func (r *run) asksACL() bool {
	libraries := r.s.libraries()
	return slices.ContainsFunc(r.steps, func(st *step) bool {
		return st.script != "" && strings.Contains(r.s.scriptSource(st.script)+libraries[strings.ToLower(st.script)], "acl_check_cmd")
	})
}

// disarm undoes the faults, and settles whether each denial denied anything.
func (r *run) disarm() error {
	for _, f := range r.denials() {
		if !slices.ContainsFunc(r.s.control.Do("ACL", "LOG", "128").Items(), f.caused) && !r.asksACL() {
			f.fired, f.why = 0, "the operation met no denial"
		}
	}
	return r.s.control.Run(r.undo...)
}
