package explore

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/engine"
	"github.com/redisatom/redisatom/internal/fate"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// The classes of findings, with which their IDs begin.
const (
	partial   = "partial"
	twice     = "applied-twice"
	misled    = "misled"
	noTTL     = "no-ttl"
	dirty     = "dirty-connection"
	invariant = "invariant"
	recovery  = "recovery"
	untrusted = "untrusted"
)

// harm is what a trial showed.
type harm struct {
	class string
	site
	// certain is set when it does not rest on a comparison with the healthy run.
	certain bool
	// These replace the plain verdict's, which knows no healthy run.
	effect       verdict.Effect
	reason, next string
	also         string // a second harm of the same cause
}

// site is where in the operation a harm arose.
type site struct {
	name   string
	script string
	line   int
	write  bool // what failed there could have written
}

func (h harm) id() string    { return strings.TrimSuffix(h.class+"/"+h.name, "/") }
func (h harm) cause() string { return h.id() + " " + h.script }

// symptoms is a trial beside the healthy run.
type symptoms struct {
	*trial
	told       *probe.Error
	failure    *site    // the first command that failed
	differ     []string // the keys that did not end as in the healthy run
	stayed     bool
	sameResult bool
	answers    string // the two results, in words
}

// isUnfired recognises the doubt about a fault that did not fire, which an exploration judges by itself.
func isUnfired(doubt string) bool { return strings.Contains(doubt, "did not fire") }

func (s *faultSearch) judge(t *trial) (harms []harm) {
	ev := t.Evidence
	if doubts := slices.DeleteFunc(slices.Clone(ev.Doubts), isUnfired); len(doubts) > 0 {
		return []harm{{class: untrusted, site: site{name: strings.Split(t.name, "/")[0]}, certain: true}}
	}
	if len(ev.Swallowed) > 0 {
		ev.Explain() // only the trace says which call it was
	}
	reference := s.healthy.reference.Load()
	y := symptoms{
		trial: t, told: ev.Error, failure: s.firstFailure(ev),
		differ:     slices.DeleteFunc(s.masks.Differ(reference.Run, t.Run), func(label string) bool { return s.onlyLeased(t, label) }),
		stayed:     len(ev.Published) > 0 || slices.ContainsFunc(t.Changes, func(c probe.Change) bool { return !s.leased(c) && !t.refreshed(c) && !t.takenBack(c) }),
		sameResult: ev.Error == nil && s.masks.SameResult(reference.Run, t.Run, 0),
		answers:    fmt.Sprintf("the caller got %s, where a healthy run gives %s", t.results[0].short(), reference.results[0].short()),
	}
	h := s.judgeAgainstHealthy(y)
	if t.state {
		h = s.judgeAlone(y)
	}
	keys := s.lostTTLs(t)
	switch lost := text.Join(keys, ", ", keyspace.Label) + " should expire, and has no TTL"; {
	case h != nil && len(keys) > 0:
		h.also = lost
	case len(keys) > 0:
		h = &harm{class: noTTL, site: site{name: s.nameOf(keys[0])}, certain: true, reason: lost,
			next: "Give the key its TTL in the script or MULTI block that can create it, on every path."}
	case h == nil && t.broken != "":
		h = &harm{class: invariant, site: site{name: strings.Split(t.name, "/")[0]}, certain: true, reason: t.broken,
			next: "Mend the code so that the invariant holds under this fault, or state an assumption."}
	}
	if h != nil {
		harms = append(harms, *h)
	}
	if len(ev.Dirty) > 0 {
		harms = append(harms, harm{class: dirty, certain: true, reason: strings.Join(ev.Dirty, "; "),
			next: fate.DirtyAdvice})
	}
	return harms
}

// judgeAgainstHealthy judges a fault that leaves the right outcome what it was:
// all of the healthy run's work, or none of it, and a caller who knows which.
func (s *faultSearch) judgeAgainstHealthy(y symptoms) *harm {
	complete, honest := len(y.differ) == 0, y.told != nil && y.told.Connection
	resent := s.resendSite(y.Evidence)
	switch repeated := slices.IndexFunc(y.Evidence.Steps, func(step probe.Step) bool { return step.Repeated }); {
	case repeated >= 0 && (!complete && y.stayed || s.repeatsUnseen(y, repeated)):
		return &harm{class: twice, site: s.stepSite(y.Evidence.Steps[repeated]), effect: verdict.Repeated}
	case !complete && y.stayed:
		return s.partial(y)
	case honest || y.sameResult && complete:
		return nil
	case resent != nil && !y.sameResult:
		return &harm{class: misled, site: *resent, reason: "the caller was misled by the answer to a resend: " + y.answers,
			effect: map[bool]verdict.Effect{true: verdict.Complete, false: verdict.None}[y.stayed],
			next:   "Make the resend recognise its own first run and answer alike, for instance by a token that the first run stores."}
	case complete && y.stayed:
		return y.misledThoughDone()
	case y.sameResult && !s.fillsCache(y):
		return y.misledThoughUndone()
	}
	return nil
}

// judgeAlone judges a fault after which another outcome can be the right one.
func (s *faultSearch) judgeAlone(y symptoms) *harm {
	complete := len(y.differ) == 0 || y.faultCase.key != nil && y.change == nil && slices.Equal(y.differ, []string{y.faultCase.key.label})
	refused := !y.sameResult && y.told == nil && refuses(y.results[0].value())
	switch {
	case !y.stayed && y.failure != nil && y.sameResult && len(y.differ) > 0 && !s.fillsCache(y):
		return y.misledThoughUndone()
	case !y.stayed:
		return nil
	case y.told != nil && complete && y.change == nil && y.faultCase.key != nil && !s.healthy.ends[y.faultCase.key.label].Exists():
		return nil // it truthfully says that its lock had expired
	case y.told != nil && complete && y.failure == nil:
		return y.misledThoughDone()
	case y.told != nil, !complete && y.failure != nil && (y.failure.write || refused), !complete && y.typed && refused:
		return s.partial(y)
	case !complete && (refused && y.overdrawn() || s.stoppedShort(y, refused)):
		return s.partial(y)
	}
	return nil
}

// site is the failed command, or else a place of the given name.
func (y symptoms) site(otherwise string) site {
	if y.failure != nil {
		return *y.failure
	}
	return site{name: otherwise}
}

func (y symptoms) misledThoughDone() *harm {
	return &harm{class: misled, site: y.site("work-done"), effect: verdict.Complete,
		reason: "the caller was misled, since the work was done: " + y.answers,
		next:   "Report a connection error as one (wrap it with %w), and do not let a step after the last write turn success into a refusal."}
}

func (y symptoms) misledThoughUndone() *harm {
	return &harm{class: misled, site: y.site("work-not-done"), effect: verdict.None,
		reason: "the caller was told success, though the work was not done", next: "Return the error to the caller."}
}

func (s *faultSearch) partial(y symptoms) *harm {
	h := &harm{class: partial, effect: verdict.Partial, certain: y.failure != nil && y.told != nil}
	h.reason = "part of the writes stayed: " + text.Join(y.differ, ", ", keyspace.Label) + " did not end as in a healthy run"
	switch {
	case y.failure != nil:
		h.site = *y.failure
	case y.state:
		h.name, h.next = "refusal-after-write", "Repair: make every check that can refuse before the first write."
	default:
		h.name, h.next = "between-requests", "Repair: send these writes as one script or one MULTI block."
	}
	return h
}

// leased reports whether a change is only a lock that the healthy run takes and
// releases. Left behind with its TTL, it heals by itself.
func (s *faultSearch) leased(c probe.Change) bool {
	label := s.masks.Label(c.Key)
	return !c.Before.Exists() && c.After.TTL() > 0 && s.healthy.ttls[label] > 0 && !s.healthy.ends[label].Exists()
}

func (s *faultSearch) onlyLeased(t *trial, label string) bool {
	return slices.ContainsFunc(t.Changes, func(c probe.Change) bool { return s.masks.Label(c.Key) == label && s.leased(c) })
}

// lostTTLs lists the keys that the operation left without the TTL that a healthy run gives them.
func (s *faultSearch) lostTTLs(t *trial) (keys []string) {
	for _, c := range t.Changes {
		label := s.masks.Label(c.Key)
		end := s.healthy.ends[label]
		if c.After.Exists() && c.After.TTL() == 0 && s.healthy.ttls[label] > 0 && (end.TTL() > 0 || !end.Exists()) {
			keys = append(keys, c.Key)
		}
	}
	return keys
}

func (s *faultSearch) stepSite(step probe.Step) site {
	at := site{name: commandName(step), script: step.Script, write: step.Write}
	if len(step.Keys) > 0 {
		at.name += "-" + s.nameOf(step.Keys[0])
	}
	return at
}

// firstFailure finds the first command that failed, and was neither tolerated
// nor made up for. A failed write comes before a failed read.
func (s *faultSearch) firstFailure(ev *probe.Evidence) *site {
	var sites []site
	counts := func(err probe.Error) bool { return !slices.Contains(s.tolerate, err.Code) }
	traced := false
	for at, step := range ev.Steps {
		for i, call := range step.Calls {
			if call.Outcome != probe.Swallowed {
				continue
			}
			mended := slices.ContainsFunc(step.Calls[i+1:], func(later probe.Call) bool {
				return later.Outcome == probe.Stayed && slices.Equal(later.Args, call.Args)
			})
			if traced = true; counts(*call.Error) && !mended {
				sites = append(sites, site{fmt.Sprintf("line-%d", call.Line), step.Script, call.Line, call.Write})
			}
		}
		if step.Name() == "EXEC" && step.Outcome != "" && step.Outcome.Value() == nil && !slices.ContainsFunc(ev.Steps[at+1:], carriesOn) {
			sites = append(sites, site{name: "aborted-EXEC", write: true})
		}
		i := slices.IndexFunc(step.Errors, counts)
		if i < 0 || step.Handshake || step.Errors[i].Code == "NOSCRIPT" && !step.Pipelined && !step.Queued {
			continue
		}
		if slices.ContainsFunc(ev.Steps[at+1:], func(later probe.Step) bool {
			return later.Outcome != "" && len(later.Errors) == 0 && slices.Equal(later.Args, step.Args)
		}) {
			continue
		}
		failed := s.stepSite(step)
		if failed.line = step.Errors[i].Line; failed.line > 0 {
			failed.name = fmt.Sprintf("line-%d", failed.line)
		}
		sites = append(sites, failed)
	}
	if len(sites) == 0 && !traced && slices.ContainsFunc(ev.Swallowed, counts) {
		return &site{name: "swallowed", write: true}
	} else if len(sites) == 0 {
		return nil
	}
	return &sites[max(slices.IndexFunc(sites, func(at site) bool { return at.write }), 0)]
}

func carriesOn(step probe.Step) bool { return !step.Handshake && step.Name() != "UNWATCH" }

// resendSite finds a write whose resend was answered otherwise than its first run.
func (s *faultSearch) resendSite(ev *probe.Evidence) *site {
	for _, step := range ev.Steps {
		if step.Resend && step.Write && step.Outcome != "" && step.Outcome != ev.Steps[step.First].Outcome {
			return new(s.stepSite(step))
		}
	}
	return nil
}

// recover removes the fault, calls the operation again as a caller that got an
// error would, and compares the two runs together with one healthy run.
func (s *faultSearch) recover(l *lab, t *trial) (*trial, []harm, error) {
	touchedTarget := slices.ContainsFunc(t.Changes, func(c probe.Change) bool { return c.Key == t.key || s.leased(c) })
	if t.Evidence.Error == nil || touchedTarget || t.faultCase.key != nil && t.change == nil {
		return t, nil, nil
	}
	if t.change != nil {
		if err := l.session.Put("", probe.State{t.key: t.original}); err != nil {
			return nil, nil, err
		}
	}
	second := s.runOnce(l, time.Now(), engine.Plan{})
	if second.Evidence.After == nil {
		return nil, nil, fmt.Errorf("the call after the fault cannot be judged: %s", strings.Join(second.Evidence.Doubts, "; "))
	}
	before, after := probe.State{}, probe.State{}
	for _, c := range slices.Concat(t.Changes, second.Changes) {
		if _, seen := after[c.Key]; !seen {
			before[c.Key] = c.Before
		}
		after[c.Key] = c.After
	}
	both := second.Run
	both.Start, both.Changes = t.Start, probe.Diff(before, after)
	both.Evidence = &probe.Evidence{Steps: second.Evidence.Steps, Published: slices.Concat(t.Evidence.Published, second.Evidence.Published)}
	differ := s.masks.Differ(s.healthy.reference.Load().Run, both)
	if len(differ) == 0 {
		return t, nil, nil
	}
	retried := *t.faultCase
	retried.words += ", and the caller tries again once it is over"
	h := harm{class: recovery, site: site{name: s.nameOf(differ[0])}, effect: verdict.Partial,
		reason: fmt.Sprintf("after the error %s and a second call, %s did not end as after one healthy run",
			text.Quote(t.Evidence.Error.String()), text.Join(differ, ", ", keyspace.Label)),
		next: "Repair: give each event an idempotency key, and in one script check it and apply the event."}
	if len(t.Changes) > 0 && len(second.Changes) > 0 {
		h.effect = verdict.Repeated
	}
	return &trial{outcome: second, faultCase: &retried}, []harm{h}, nil
}

// findings gives each harm its verdict: the plain one where that already says it.
func (s *faultSearch) findings(t *trial, harms []harm) (all []found) {
	ev := t.Evidence
	for _, h := range harms {
		all = append(all, found{cause: h.cause(), Finding: Finding{ID: h.id(), Fault: t.words, Line: h.line, Evidence: ev}, judge: func() verdict.Verdict {
			ev.Explain()
			v := h.amend(verdict.Classify(ev, verdict.Contract{Tolerate: s.tolerate}))
			if h.also != "" {
				v.Reason += "; " + h.also
			}
			return v
		}})
	}
	return all
}

func (h harm) amend(v verdict.Verdict) verdict.Verdict {
	held := h.effect == verdict.Partial || h.effect == verdict.Repeated
	if h.class == untrusted || held && h.class != recovery && v.Kind == verdict.Hold && v.Effect == h.effect {
		return v
	}
	if v.Kind == verdict.Accept {
		v.Notes = v.Notes[:len(v.Notes)-1] // what an acceptance holds for
	}
	if h.effect != verdict.Unknown {
		v.Effect = h.effect
	}
	switch v.Reason, v.Next = h.reason, h.next; {
	case held:
		v.Kind, v.Owner = verdict.Hold, "service team"
		v.Next = strings.TrimSpace(fate.HoldAdvice + " " + h.next)
	case v.Kind != verdict.Hold:
		if v.Kind, v.Owner = verdict.Repair, "caller"; h.script != "" {
			v.Owner = "script author"
		}
	}
	return v
}
