package engine

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// findScripts looks up the text of each script and function that was called. The caller has the turn.
func (r *run) findScripts() {
	var libraries map[string]string
	seen := map[string]bool{"": true}
	for _, st := range r.steps {
		if seen[st.script] {
			continue
		}
		seen[st.script] = true
		script := probe.Script{SHA1: st.script, Source: st.req.Args[1]}
		if strings.HasPrefix(st.req.Name, "EVALSHA") {
			script.Source = r.s.scriptSource(st.script)
		} else if strings.HasPrefix(st.req.Name, "FCALL") {
			if libraries == nil {
				libraries = r.s.libraries()
			}
			if script = (probe.Script{Function: st.script, Source: libraries[strings.ToLower(st.script)]}); script.Source != "" {
				script.SHA1 = command.SHA(script.Source)
			}
		}
		script.Prelude = r.s.remote != nil && !st.forbidden && script.Source != ""
		r.ev.Scripts = append(r.ev.Scripts, script)
	}
}

// collect copies into the evidence all that may change once the turn is given up.
func (r *run) collect() {
	s, ev := r.s, r.ev
	var doubts []string
	s.tap.Mu.Lock()
	r.settleTimeouts()
	ev.Steps = make([]probe.Step, len(r.steps))
	for i, st := range r.steps {
		ev.Steps[i] = r.publicStep(st)
		r.sent = append(r.sent, sent{st.req.Args, st.req.Login})
		if c := st.req.Conn; !st.handshake || ev.Client.Protocol == 0 {
			r.client = c
			ev.Client = probe.Client{Library: strings.TrimSpace(c.Library + " " + c.Version), Protocol: c.Protocol, DB: c.DB, User: c.User}
		}
		if st.debugged || st.req.Conn.Debugging {
			doubts = append(doubts, "the operation ran under SCRIPT DEBUG, which can discard its writes")
		}
	}
	open := map[int]bool{}
	for c, track := range r.conns {
		if dirt := r.dirt(c); dirt != "" {
			open[track.number] = true
			ev.Dirty = append(ev.Dirty, fmt.Sprintf("connection %d was left in %s", track.number, dirt))
		}
	}
	for i, f := range r.faults {
		if ev.Faults[i].Fired, ev.Faults[i].Exhausted = f.fired, f.exhausted; f.fired == 0 {
			doubts = append(doubts, fmt.Sprintf("fault %q did not fire: %s", f.Fault, f.why))
		}
	}
	s.tap.Mu.Unlock()
	for _, doubt := range doubts {
		r.doubt("%s", doubt)
	}
	slices.Sort(ev.Dirty)
	r.doubtRefusals()
	r.describeClient()
	r.resolveTransactions(open)
	r.attribute()
	r.collectStates()
}

func (r *run) publicStep(st *step) probe.Step {
	req := st.req
	out := probe.Step{
		Op: max(req.Conn.Port.Owner-1, 0), Conn: st.conn, DB: req.DB, Args: req.Args, Reply: probe.Reply(req.Reply),
		Handshake: st.handshake, Queued: req.Queued, Pipelined: req.Pipelined, Write: st.write, Script: st.script,
		Delivery: probe.Answered, Resend: st.first != nil, Repeated: st.repeated,
	}
	if out.Resend {
		out.First = st.first.req.Index - 1
	}
	switch {
	case st.forbidden:
		out.Delivery = probe.Forbidden
	case req.Done == nil:
		out.Delivery, out.DB, out.Queued = probe.NotSent, req.Conn.DB, st.inMulti
	case req.Reply == "":
		out.Delivery, out.DB, out.Queued = probe.Unanswered, req.Conn.DB, st.inMulti
	case req.Lost:
		out.Delivery = probe.ReplyLost
	}
	out.Keys, _ = r.s.names(out.DB, req.Name, req.Args)
	if !out.Queued && !st.forbidden {
		out.Outcome = out.Reply
	}
	if req.Name != "EXEC" || req.Reply.IsError() {
		out.Errors = parseErrors(req.Reply)
	}
	return out
}

func parseErrors(reply resp.Reply) (parsed []probe.Error) {
	if strings.Contains(string(reply), "\n-") || strings.Contains(string(reply), "\n!") || reply.IsError() {
		for _, raw := range reply.Errors() {
			parsed = append(parsed, probe.ParseError(raw))
		}
	}
	return parsed
}

var passwordHash = regexp.MustCompile(` ?#[0-9a-f]{64}`)

func (r *run) describeClient() {
	client := &r.ev.Client
	client.ACL = passwordHash.ReplaceAllString(r.s.facts.acl[client.User], "")
	if state, rules, _ := strings.Cut(client.ACL, " "); client.User == "default" && r.s.locked() {
		client.ACL = state + " nopass " + rules
	}
	if r.client == nil {
		return
	}
	if pool := r.s.poolAt(r.client.Port); pool != nil {
		o := pool.rdb.Options()
		client.Library = "go-redis " + redis.Version()
		client.Retry = &probe.Retry{Max: o.MaxRetries, MinBackoff: o.MinRetryBackoff, MaxBackoff: o.MaxRetryBackoff, ReadTimeout: o.ReadTimeout}
	}
}

// attribute gives each script the commands that MONITOR showed under it, and
// finds the writes that no request through the tap explains.
func (r *run) attribute() {
	ev, table := r.ev, r.s.tap.Table
	identity := func(args []string) string {
		if command.Name(args) == "MIGRATE" { // MONITOR hides its password
			return "MIGRATE"
		}
		return string(resp.Array(args...))
	}
	// A refused request may have no line, so those that ran have first claim.
	ran, refused := map[string][]int{}, map[string][]int{}
	for i, step := range ev.Steps {
		if step.Outcome == "" && step.Delivery != probe.Unanswered || !step.Write && step.Script == "" {
			continue
		}
		if id := identity(step.Args); wasRefused(step) {
			refused[id] = append(refused[id], i)
		} else {
			ran[id] = append(ran[id], i)
		}
		if r.s.remote != nil && command.IsPublish(step.Name()) && len(step.Errors) == 0 && len(step.Args) == 3 {
			ev.Published = append(ev.Published, probe.Message{Channel: step.Args[1], Payload: step.Args[2]})
		}
	}
	for _, req := range r.blocked {
		if r.stepOf(req) == nil {
			refused[identity(req.Args)] = append(refused[identity(req.Args)], -1)
		}
	}
	claim := func(id string, first, second map[string][]int) (int, bool) {
		for _, queues := range []map[string][]int{first, second} {
			if queue := queues[id]; len(queue) > 0 {
				queues[id] = queue[1:]
				return queue[0], true
			}
		}
		return -1, false
	}
	owner, ours := -1, true
	for i, line := range r.lines {
		if line.byModule {
			continue
		}
		if !line.byScript {
			if !table.MayWrite(line.name, line.args) && !command.IsScript(line.name) {
				continue
			}
			if id := identity(line.args); i+1 < len(r.lines) && r.lines[i+1].byScript {
				owner, ours = claim(id, ran, refused)
			} else {
				owner, ours = claim(id, refused, ran)
			}
		}
		write := table.Spec(line.name, line.args).Write || command.IsPublish(line.name)
		keys, _ := r.s.names(line.db, line.name, line.args)
		switch {
		case !ours && write:
			safe, _ := command.Redact(line.name, line.args)
			r.doubt("another client, past the tap, sent %s", text.Command(safe))
		case command.IsPublish(line.name) && len(line.args) == 3:
			ev.Published = append(ev.Published, probe.Message{Channel: line.args[1], Payload: line.args[2]})
		}
		if line.byScript && owner >= 0 {
			ev.Steps[owner].Calls = append(ev.Steps[owner].Calls, probe.Call{Args: line.args, Keys: keys, Write: write, Outcome: probe.Ran})
		}
	}
}

// wasRefused reports whether the server turned a request away before it ran.
func wasRefused(step probe.Step) bool {
	if !resp.Reply(step.Outcome).IsError() || len(step.Calls) > 0 {
		return false
	}
	e := step.Errors[0]
	if step.Script == "" && retried.MatchString(string(step.Outcome)) { // a script can return these itself
		return true
	}
	return e.Line == 0 && slices.Contains([]string{"NOSCRIPT", "NOPERM", "NOAUTH", "OOM", "BUSY", "CROSSSLOT", "EXECABORT"}, e.Code) ||
		strings.HasPrefix(e.Message, "unknown command '") || strings.HasPrefix(e.Message, "script does not compile")
}

func (r *run) collectStates() {
	ev, m := r.ev, &r.s.mirror
	var names map[string]bool
	if r.plan.Narrow {
		names = Named(ev)
		for name := range r.original {
			names[name] = true
		}
	}
	if ev.After != nil {
		ev.After = m.state(names)
	}
	now := m.now
	m.now = r.first.now
	ev.Before = m.state(names)
	m.now = now
	for name, was := range r.original {
		if ev.Before[name] = probe.Value(keyspace.Value(was).At(r.first.now)); !was.Exists() {
			delete(ev.Before, name)
		}
	}
}

// Named returns the keys that the requests and their scripts named.
func Named(ev *probe.Evidence) map[string]bool {
	var t touched
	t.add()
	for _, step := range ev.Steps {
		t.add(step.Keys...)
		for _, call := range step.Calls {
			t.add(call.Keys...)
		}
	}
	return t.names
}

// assemble completes the evidence from what collect copied.
func (r *run) assemble() {
	ev := r.ev
	if !slices.ContainsFunc(ev.Steps, func(step probe.Step) bool { return !step.Handshake }) {
		reason := "it must use the client that it is given, fx.Client() or fx.Addr()"
		if ev.Err != nil {
			reason += "; it returned " + text.Line(ev.Err.Error())
		}
		r.doubt("the operation sent no request through the tap: %s", reason)
	}
	r.countRuns()
	r.markRedone()
	r.doubtUnmatchedTimeouts()
	r.doubtOutsiders()
	replay := r.newReplay()
	ev.Explainer = replay.explain
	r.findSwallowed(replay)
	// Whether a script that was tried again had written before it failed takes a trace.
	if slices.ContainsFunc(ev.Steps, func(step probe.Step) bool {
		return step.Runs > 1 && len(step.Errors) > 0 && len(step.Calls) > 0
	}) {
		replay.explain()
	}
	ev.Error = probe.ErrorOf(ev.Err)
	r.redact()
	ev.Transactions = r.transactions()
}

// countRuns counts each request with its resends, and clears Repeated where no earlier run wrote.
func (r *run) countRuns() {
	steps := r.ev.Steps
	runs, wrote := make([]int, len(steps)), make([]bool, len(steps))
	family := func(i int) int {
		if steps[i].Resend {
			return steps[i].First
		}
		return i
	}
	for i, st := range r.steps { // a resent block is a resend of each of its commands
		for j := 0; st.first != nil && j < len(st.block) && j < len(st.first.block); j++ {
			queued := &steps[st.block[j].req.Index-1]
			queued.Resend, queued.First = true, st.first.block[j].req.Index-1
		}
		step := &steps[i]
		step.Repeated = step.Repeated && wrote[family(i)]
		if step.Outcome != "" && !wasRefused(*step) {
			aborted := st.block != nil && resp.Reply(step.Outcome).IsNil()
			silent := step.Script != "" && r.s.remote == nil && !slices.ContainsFunc(step.Calls, func(c probe.Call) bool { return c.Write }) ||
				step.Script == "" && resp.Reply(step.Outcome).IsError()
			wrote[family(i)] = wrote[family(i)] || !aborted && !silent
		}
	}
	for i, step := range steps {
		if step.Outcome != "" && !wasRefused(step) {
			runs[family(i)]++
		}
	}
	for i := range steps {
		steps[i].Runs = runs[family(i)]
	}
}

// doubtOutsiders reports the writes on a URL server that were not the operation's.
func (r *run) doubtOutsiders() {
	ev := r.ev
	if r.s.remote == nil || ev.After == nil {
		return
	}
	for _, key := range r.outsiders {
		before := keyspace.Value(ev.Before[key])
		expired := before.Deadline() != 0 && before.Deadline() <= r.last.now+1 || !ev.After[key].Exists() && r.mayGiveTTL(key)
		if !expired {
			r.doubt("another client wrote key %s during the operation", keyspace.Label(key))
		}
	}
}

// sent is a request with its passwords, which only a replay sees.
type sent struct{ args, login []string }
