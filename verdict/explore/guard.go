package explore

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/guard"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// searchAndGuard adds to the search a guard for each script that bad data stops half-way.
func (s *faultSearch) searchAndGuard(x *exploration) error {
	if err := s.search(x); err != nil {
		return err
	}
	byScript := map[string][]*found{}
	for _, f := range x.findings {
		if f.BadData && f.harm.Script != "" && f.harm.Failure != nil {
			byScript[f.harm.Script] = append(byScript[f.harm.Script], f)
		}
	}
	for _, id := range sortedKeys(byScript) {
		script, _ := byScript[id][0].Evidence.Script(probe.Step{Script: id})
		g, whyNot := s.writeGuard(script, byScript[id])
		var err error
		if whyNot == "" {
			whyNot, err = s.prove(script, g)
		}
		if err != nil {
			return err
		} else if whyNot != "" {
			x.leaveOut("a guard for %s: %s", status.ScriptName(id), whyNot)
		}
	}
	return nil
}

func (s *faultSearch) writeGuard(script probe.Script, findings []*found) (_ Guard, whyNot string) {
	g, possible := guard.New(script)
	if !possible {
		return Guard{}, "its beginning was not found"
	}
	for _, f := range findings {
		for _, bad := range f.spoilt {
			at := slices.IndexFunc(bad.ev.Steps, func(step probe.Step) bool { return step.Script == script.ID() && status.Ran(step) })
			if bad.need != nil && at >= 0 {
				g.Require(bad.ev.Steps[at], bad.key, *bad.need)
			}
		}
	}
	if g.Lines() == "" {
		whyNot = cmp.Or(text.Join(g.NotCovered(), "; ", text.Line), "no check of a type, a number or an argument would refuse this data")
	}
	return Guard{Script: script.ID(), Lines: g.Lines(), Source: g.Source(), NotCovered: g.NotCovered()}, whyNot
}

// exploreWith explores the operation with another text in place of a script's. It gives nil if that cannot be explored.
func (s *faultSearch) exploreWith(script probe.Script, source string) (other *faultSearch, err error) {
	l := s.labs[0]
	if script.Function != "" { // the operation may not load its library itself
		defer func() { err = l.loadLibrary(script.Source) }()
		if l.loadLibrary(source) != nil {
			return nil, nil
		}
	}
	l.swap, other = map[string]string{script.SHA1: source}, &faultSearch{op: s.op}
	defer func() { l.swap = nil }()
	if other.search(s.within(l)) != nil || len(other.problems) > 0 {
		return nil, nil
	}
	return other, nil
}

// prove offers a guard if the operation has fewer findings with it, and no new one.
func (s *faultSearch) prove(script probe.Script, g Guard) (whyNot string, _ error) {
	guarded, err := s.exploreWith(script, g.Source)
	if err != nil || guarded == nil || !s.behavesAlike(guarded) {
		return "it would change what a healthy run does", err
	}
	before, after := harmsBySubtest(slices.Concat(s.findings, s.passed)), harmsBySubtest(guarded.findings)
	for at := range after {
		if !before[at] && slices.Contains(s.report.Tried, at.subtest) {
			return "it would do harm in " + at.subtest, nil
		}
	}
	for _, f := range s.findings {
		if !f.BadData || !slices.ContainsFunc(f.Evidence.Scripts, func(other probe.Script) bool { return other.ID() == script.ID() }) {
			continue
		}
		stays := func(name string) bool { return after[harmIn{name, string(f.harm.Class)}] }
		if !stays(f.Name) && !slices.ContainsFunc(f.Also, stays) {
			g.Removes = append(g.Removes, f.ID)
		} else if !slices.ContainsFunc(g.NotCovered, func(gap string) bool { return strings.Contains(gap, " "+keyspace.Label(f.spoilt[0].key)+",") }) {
			g.NotCovered = append(g.NotCovered, "the case in which "+f.Fault)
		}
	}
	if len(g.Removes) == 0 {
		return "the findings would stay, as they do when an earlier request has already written", nil
	}
	s.report.Guards = append(s.report.Guards, g)
	return "", nil
}

func (s *faultSearch) behavesAlike(guarded *faultSearch) bool {
	fits := func() bool {
		d := s.healthy.latest().Compare(guarded.healthy.latest().Sample(), nil)
		return len(d.Keys)+len(d.Results) == 0
	}
	return fits() || s.sampleMore(s.labs[0], false) == nil && fits() // something may have drifted, such as the minute
}

// harmIn is a class of harm in a subtest. An ID would not do, since a guard moves the lines of its script.
type harmIn struct{ subtest, class string }

func harmsBySubtest(findings []*found) map[harmIn]bool {
	harms := map[harmIn]bool{}
	for _, f := range findings {
		for _, name := range append([]string{f.Name}, f.Also...) {
			harms[harmIn{name, string(f.harm.Class)}] = true
		}
	}
	return harms
}

func (l *lab) loadLibrary(source string) error {
	load := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return nil, rdb.FunctionLoadReplace(ctx, source).Err()
	}
	run, _ := l.Play(runner.Scenario{Ops: []runner.Op{load}, Narrow: true})
	return run.Evidence.Err
}
