package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// neverReached marks a call that no run of its script made, in any record.
const neverReached probe.CallOutcome = "never reached"

// outcomes lists the marks of a line, the gravest first.
var outcomes = []probe.CallOutcome{probe.Failed, probe.Swallowed, probe.Stayed, neverReached, probe.NotRun, probe.Ran, probe.Unseen}

// script is a script or a library, with what all the records say of it.
type script struct {
	SHA1  string
	Cases int
	lines []string
	runs  int
	marks marks
}

// site is a call in the source. A line may hold several.
type site struct {
	line, column int
	command      string
}

// marks counts, for each call, the runs in which it had each outcome.
type marks map[site]map[probe.CallOutcome]int

func (m marks) add(at site, outcome probe.CallOutcome) {
	if m[at] == nil {
		m[at] = map[probe.CallOutcome]int{}
	}
	m[at][outcome]++
}

// listing is a script with the marks of one case.
type listing struct {
	Script *script
	marks  marks
	errors map[int]string // by line
}

// markScripts gathers a run's marks, and adds them to those of all runs.
func markScripts(ev *probe.Evidence, all map[string]*script) (listings []listing) {
	byID, bySHA := map[string]listing{}, map[string]listing{}
	for _, s := range ev.Scripts {
		sha := text.Clip(cmp.Or(s.SHA1, s.Function), 40)
		if all[sha] == nil {
			all[sha] = &script{SHA1: sha, marks: marks{}}
		}
		if all[sha].lines == nil && s.Source != "" {
			s.Source = strings.TrimRight(s.Source, " \t\r\n")
			all[sha].lines = s.Lines()
		}
		if _, listed := bySHA[sha]; !listed {
			bySHA[sha] = listing{all[sha], marks{}, map[int]string{}}
			listings = append(listings, bySHA[sha])
		}
		byID[s.ID()] = bySHA[sha]
	}
	for _, step := range ev.Steps {
		if l, known := byID[step.Script]; known && step.Script != "" {
			l.mark(step)
		}
	}
	return listings
}

func (l listing) mark(step probe.Step) {
	type mark struct {
		site
		outcome probe.CallOutcome
	}
	seen, blamed := map[mark]bool{}, false
	add := func(at site, outcome probe.CallOutcome, err *probe.Error) {
		if m := (mark{at, outcome}); at.line > 0 && !seen[m] {
			seen[m] = true
			l.marks.add(at, outcome)
			l.Script.marks.add(at, outcome)
		}
		if err != nil {
			l.errors[at.line] = text.Clip(err.String(), 200)
		}
	}
	for _, call := range step.Calls {
		add(site{call.Line, call.Column, command.Name(call.Args)}, call.Outcome, call.Error)
		blamed = blamed || call.Outcome == probe.Failed
	}
	if !blamed && len(step.Errors) == 1 { // an error of Lua's own belongs to no call
		add(site{line: step.Errors[0].Line}, probe.Failed, &step.Errors[0])
	}
	if len(step.Calls) > 0 || step.Outcome != "" && step.Runs > 0 && !status.Uncached(step) {
		l.Script.runs++
	}
}

// tally is how many runs gave a call an outcome.
type tally struct {
	Kind string
	N    int
}

// sourceLine is a line of a script, or with Skipped a gap.
type sourceLine struct {
	Number      int
	Text, Error string
	Marks       []tally
	Skipped     int
}

// Lines marks the script by this case alone.
func (l listing) Lines() []sourceLine { return l.Script.list(l.marks, l.errors, 40) }

// Lines marks the script by all of its runs.
func (s *script) Lines() []sourceLine { return s.list(s.marks, nil, 2000) }

// Short is the digest as failure texts give it.
func (s *script) Short() string { return s.SHA1[:min(len(s.SHA1), 7)] }

// Usage counts the cases and the runs.
func (s *script) Usage() string {
	return text.Count(s.runs, "run") + " in " + text.Count(s.Cases, "case")
}

func (s *script) list(m marks, errors map[int]string, most int) (out []sourceLine) {
	byLine := map[int]map[probe.CallOutcome]int{}
	for at, counts := range m {
		if byLine[at.line] == nil {
			byLine[at.line] = map[probe.CallOutcome]int{}
		}
		for outcome, n := range counts {
			if outcome == probe.NotRun && s.marks[at][outcome] == s.runs {
				outcome, n = neverReached, 1
			}
			byLine[at.line][outcome] = max(byLine[at.line][outcome], n)
		}
	}
	rank := func(i int) text.Rank {
		if gravest := slices.IndexFunc(outcomes, func(o probe.CallOutcome) bool { return byLine[i+1][o] > 0 }); gravest < 0 {
			return text.Dispensable
		} else if outcomes[gravest] != neverReached {
			return status.Rank(string(outcomes[gravest]))
		}
		return text.Ordinary
	}
	for i, skipped := range text.Choose(len(s.lines), most, rank) {
		line := sourceLine{Number: i + 1, Text: text.Clip(strings.ReplaceAll(s.lines[i], "\t", "    "), 400), Error: errors[i+1], Skipped: skipped}
		for _, outcome := range outcomes {
			if n := byLine[i+1][outcome]; n > 0 {
				line.Marks = append(line.Marks, tally{string(outcome), n})
			}
		}
		out = append(out, line)
	}
	return out
}
