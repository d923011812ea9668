package runner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/clients"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/secret"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// faults is the state of a run's faults.
type faults struct {
	armed      []*armed
	sent       []inject.Request // that faults could be aimed at
	progress   chan struct{}    // is closed at the next of those, for a fault that waits
	evalSHAs   map[string]*step // the latest by SHA1, whose fallback is the same request
	serverLost bool
	outage     *outage
	delayed    []*delayed
	orphans    []*tap.Conn // see isOrphan
	failovers  int
}

// armed is a fault in a run.
type armed struct {
	inject.Fault
	matches   int
	fired     atomic.Int32
	why       string // it did not fire
	exhausted bool
}

func (r *run) arm() (err error) {
	for _, f := range r.Faults {
		r.faults.armed = append(r.faults.armed, &armed{Fault: f, why: "no request fitted its aim"})
		r.log.Faults = append(r.log.Faults, probe.Fault{Name: f.String()})
		if problem := r.topology.Rejects(f); problem != "" && err == nil {
			err = fmt.Errorf("fault %q: %s", f, problem)
		}
	}
	return err
}

// strike fires the faults that are aimed at a request.
func (w *wire) strike(st *step) {
	if len(w.faults.armed) == 0 || w.isFallback(st) {
		return
	}
	request := inject.Request{Name: st.Name, Script: st.Script, Args: st.Args, Keys: st.Keys}
	if w.faults.sent = append(w.faults.sent, request); w.faults.progress != nil {
		close(w.faults.progress)
		w.faults.progress = nil
	}
	var losses []*armed
	for _, f := range w.faults.armed {
		if !f.fits(st) || f.Fits != nil && !f.Fits(request) {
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
			w.fire(f, st)
		}
	}
	if !w.loss.cuts() {
		w.loseReply(st, losses...)
		return
	}
	for _, f := range losses { // there is no reply to take, so each waits for the next that fits
		f.matches--
	}
}

// isFallback recognises what follows a NOSCRIPT. It is the same request again, and takes over its faults.
func (w *wire) isFallback(st *step) bool {
	id := st.Script
	if st.Name == "SCRIPT" && len(st.Args) == 3 {
		id = command.SHA(st.Args[2])
	}
	if cold := w.faults.evalSHAs[id]; cold != nil && cold.Answered() && status.NoScript(cold.Reply) {
		if st.Script != "" {
			delete(w.faults.evalSHAs, id)
			w.loseReply(st, cold.losses...)
		}
		return true
	}
	if strings.HasPrefix(st.Name, "EVALSHA") {
		if w.faults.evalSHAs == nil {
			w.faults.evalSHAs = map[string]*step{}
		}
		w.faults.evalSHAs[id] = st
	}
	return false
}

func (f *armed) isFor(op int) bool { return f.Op == 0 || f.Op == op+1 }

func (f *armed) fits(st *step) bool {
	switch {
	case f.AtStep || f.AtEnd || !f.isFor(st.Op):
		return false
	case f.OnWrite():
		return st.Write && !st.InMulti
	}
	return (f.Command == "" || command.Family(f.Command) == command.Family(st.Name)) && (!f.ByKey || slices.Contains(st.Keys, f.Key))
}

func (w *wire) loseReply(st *step, faults ...*armed) {
	if st.losses = append(st.losses, faults...); len(faults) == 0 {
		return
	}
	r, kind := w.run, faults[0].Kind
	w.loss = &loss{run: r, kind: kind}
	wait := cmp.Or(max(w.conn.Port.Patience, 0), clients.DefaultReadTimeout())
	st.Lose = func(reply resp.Reply) bool {
		if status.NoScript(reply) && strings.HasPrefix(st.Name, "EVALSHA") {
			return false
		}
		for _, f := range st.losses {
			if f.fired.Add(1) <= 8 && kind == inject.Silence {
				r.grace.Add(int64(wait))
			}
			if a := r.actors[st.Op].Load(); f.Kind == inject.Crash && a != nil {
				a.crash()
			}
		}
		return true
	}
}

// fire carries out a fault that comes before a request.
func (w *wire) fire(f *armed, st *step) {
	var err error
	switch f.Kind {
	case inject.Cut, inject.LoseServer:
		w.letOthersPass(f.Patient)
		w.loss = &loss{run: w.run, cut: true}
		w.faults.serverLost = w.faults.serverLost || f.Kind == inject.LoseServer
	case inject.Outage:
		w.loss = &loss{run: w.run, cut: true}
		w.beginOutage(st)
	case inject.Delay:
		w.delay()
	case inject.Failover:
		w.settle()
		err = w.failOver(w.conn)
	case inject.Rewrite:
		st.Args = f.Edit(slices.Clone(st.Args))
	case inject.Misinform:
		st.Rewrite = func(resp.Reply) resp.Reply { return resp.Reply(f.Reply) }
	default:
		w.settle()
		err = w.intervene(cmp.Or(f.Cause, f.String()), func() ([]probe.Change, error) { return w.apply(f.Fault) })
	}
	f.settle(err)
}

// settle counts a firing, or notes why there was none.
func (f *armed) settle(err error) {
	if err == nil {
		f.fired.Add(1)
	} else {
		f.why = text.Line(err.Error())
	}
}

// letOthersPass waits until other goroutines have brought the requests before this one to n, or send no more.
func (w *wire) letOthersPass(n int) {
	for more := true; more && len(w.faults.sent) <= n; {
		w.settle()
		if w.faults.progress == nil {
			w.faults.progress = make(chan struct{})
		}
		progress := w.faults.progress
		w.yield(func() {
			select {
			case <-progress:
			case <-time.After(250 * time.Millisecond):
				more = false
			}
		})
	}
}

func (w *wire) apply(f inject.Fault) ([]probe.Change, error) {
	if f.Kind == inject.Replace {
		state := f.Change(w.faults.sent, w.node.Keys.Get)
		if len(state) == 0 {
			return nil, errors.New("its key was not found")
		}
		return w.node.Keys.Put(state)
	}
	changes, settings, err := w.topology.Apply(f, w.conn.Status().User)
	if len(settings) > 0 {
		if w.log.Settings == nil {
			w.log.Settings = map[int][][]string{}
		}
		w.log.Settings[len(w.steps)] = append(w.log.Settings[len(w.steps)], settings...)
	}
	return changes, err
}

// disarm undoes the faults, and writes what became of each into the log.
func (r *run) disarm() error {
	r.log.Faults = nil
	for _, f := range r.faults.armed {
		denies := f.Kind == inject.DenyCommand || f.Kind == inject.DenyKey
		if denies && f.fired.Load() > 0 && r.node.Err() == nil && !r.topology.Denied(f.Fault) && !r.asksACL() {
			f.fired.Store(0)
			f.why = "the operation met no denial"
		}
		_, secrets := secret.Redact(command.Name(f.Args), f.Args)
		r.log.Secrets = append(r.log.Secrets, secrets...)
		fired := int(f.fired.Load())
		if fired == 0 && f.Optional {
			continue
		}
		r.log.Faults = append(r.log.Faults, probe.Fault{Name: cmp.Or(f.Cause, f.String()), Fired: fired, Exhausted: f.exhausted})
		if fired == 0 {
			r.doubtQuoting(fmt.Sprintf("fault %q did not fire: ", f.Fault), f.why)
		}
	}
	return r.topology.Heal()
}

// asksACL reports whether a script could meet a denial without a log entry.
func (r *run) asksACL() bool {
	return slices.ContainsFunc(r.scripts(), func(script probe.Script) bool { return strings.Contains(script.Source, "acl_check_cmd") })
}
