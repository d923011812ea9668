package runner

import (
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/secret"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// collect copies into the log all that may change once the turn is given up.
func (r *run) collect(stateIsKnown bool) {
	log := r.log
	r.resends.Finish()
	log.Commands, log.Scripts = r.node.Keys.Commands(), r.scripts()
	log.Requests = make([]runlog.Request, len(r.steps))
	var last *tap.Conn
	debugged := false
	for i, st := range r.steps {
		log.Requests[i], debugged = r.request(st), debugged || st.debugged
		log.OwnClient = log.OwnClient || r.clients.IsOwn(st.Conn.Port)
		if !st.Handshake || last == nil {
			last = st.Conn
		}
	}
	if last != nil {
		log.Client = r.describeClient(last.Status())
		debugged = debugged || last.Status().Debugging
	}
	if debugged {
		r.doubt("the operation ran under SCRIPT DEBUG, which can discard its writes")
	}
	for _, c := range r.dirtyConnections() {
		if !r.endsWithItsCaller(c) {
			log.Dirty = append(log.Dirty, runlog.Dirt{Conn: r.resends.Number(c.Conn), In: r.dirt(c)})
		}
	}
	if len(log.Scripts) > 0 && stateIsKnown {
		if log.Errors = r.last.ErrorsSince(r.first); log.Errors != nil {
			log.Errors["BUSY"] -= int(r.busy.Load())
		}
	}
	r.collectStates(stateIsKnown)
	log.Outsiders = slices.DeleteFunc(log.Outsiders, r.mayHaveExpired)
}

func (r *run) request(st *step) runlog.Request {
	out := runlog.Request{Changed: st.changed && st.First != nil, Step: probe.Step{
		Op: st.Op, Conn: st.Number, Node: st.Conn.Port.Node, DB: database(st.Request.Request), Args: st.Args,
		Handshake: st.Handshake, Queued: st.InMulti, Pipelined: st.Pipelined, Write: st.Write, Script: st.Script,
	}}
	if st.First != nil {
		out.Resend, out.First = true, st.First.Index-1
	}
	for _, queued := range st.Block {
		out.Block = append(out.Block, queued.Index-1)
	}
	out.Keys = r.log.Keys(out.DB, st.Name, st.Args)
	switch {
	case !st.Sent():
		out.Delivery = probe.NotSent
		return out
	case !st.Answered() || st.Reply == "":
		out.Delivery = probe.Unanswered
		return out
	case st.forbidden:
		out.Delivery = probe.Forbidden
	case st.Lost() || st.GivenUp:
		out.Delivery = probe.ReplyLost
	default:
		out.Delivery = probe.Answered
	}
	out.Reply, out.Queued, out.Login = probe.Reply(st.Reply), st.Queued, st.Login
	return out
}

// scripts looks up the text of each script and function that was called.
func (r *run) scripts() (scripts []probe.Script) {
	var libraries map[string]string
	seen := map[string]bool{"": true}
	for _, st := range r.steps {
		if seen[st.Script] {
			continue
		}
		seen[st.Script] = true
		script := probe.Script{SHA1: st.Script, Source: st.Args[1]}
		if strings.HasPrefix(st.Name, "EVALSHA") {
			script.Source, _ = r.node.Setup.Script(st.Script)
		} else if strings.HasPrefix(st.Name, "FCALL") {
			if libraries == nil {
				libraries = r.node.Libraries()
			}
			if script = (probe.Script{Function: st.Script, Source: libraries[strings.ToLower(st.Script)]}); script.Source != "" {
				script.SHA1 = command.SHA(script.Source)
			}
		}
		script.Prelude = (r.shared || r.HasClock()) && !st.forbidden && script.Source != ""
		scripts = append(scripts, script)
	}
	return scripts
}

func (r *run) describeClient(c tap.Status) probe.Client {
	client := probe.Client{
		Library: strings.TrimSpace(c.Library + " " + c.Version), Protocol: c.Protocol, DB: c.DB, User: c.User,
		ACL: secret.Hash.ReplaceAllString(r.node.ACL(c.User), ""),
	}
	if pool := r.clients.At(c.Conn.Port); pool != nil {
		o := pool.Options()
		client.Library = "go-redis " + redis.Version()
		client.Retry = &probe.Retry{
			Max:         o.MaxRetries,
			MinBackoff:  o.MinRetryBackoff,
			MaxBackoff:  o.MaxRetryBackoff,
			ReadTimeout: o.ReadTimeout,
		}
	}
	return client
}

func (r *run) collectStates(afterIsKnown bool) {
	log, keys := r.log, r.node.Keys
	var names map[string]bool
	if r.Narrow {
		names = log.Named()
		for name := range r.original {
			names[name] = true
		}
	}
	if afterIsKnown {
		log.After = keys.State(names, r.last.Now)
	}
	log.Before = keys.State(names, r.first.Now)
	for name, was := range r.original {
		if log.Before[name] = keyspace.As[probe.Value](keyspace.Of(was).At(r.first.Now)); !was.Exists() {
			delete(log.Before, name)
		}
	}
}

var ttlWord = regexp.MustCompile(`(?i)EXPIRE|SETEX|RESTORE|\b[EP]X(AT)?\b`)

// mayHaveExpired reports whether what seems another client's write on a URL server may have been the end of a TTL.
func (r *run) mayHaveExpired(key string) bool {
	if deadline := keyspace.Of(r.log.Before[key]).Deadline(); deadline != 0 && deadline <= r.last.Now+1 {
		return true
	}
	return !r.log.After[key].Exists() && slices.ContainsFunc(r.steps, func(st *step) bool {
		source, _ := r.node.Setup.Script(st.Script)
		return st.Write && slices.Contains(st.Keys, key) &&
			(slices.ContainsFunc(st.Args, ttlWord.MatchString) || st.Script != "" && (source == "" || ttlWord.MatchString(source)))
	})
}
