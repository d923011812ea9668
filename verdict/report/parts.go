package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/text"
)

// These are the parts that both files open with.

// NeedsAction lists the cases that fail their tests.
func (r *run) NeedsAction() []*testCase { return r.standing(needsAction) }

// Accepted lists the failures that their tests know of.
func (r *run) Accepted() []*testCase { return r.standing(accepted) }

// Passed lists the cases in which nothing went wrong.
func (r *run) Passed() []*testCase { return r.standing(passed) }

func (r *run) standing(s standing) []*testCase {
	return slices.DeleteFunc(slices.Clone(r.Cases), func(c *testCase) bool { return c.standing != s })
}

// gap is something that explorations left out.
type gap struct {
	What  string
	Tests []string
}

// Where names the tests, or counts them.
func (g gap) Where() string {
	if len(g.Tests) > 3 {
		return text.Count(len(g.Tests), "test")
	}
	return strings.Join(g.Tests, ", ")
}

// NotCovered lists each gap once.
func (r *run) NotCovered() (gaps []gap) {
	places := map[string]int{}
	for _, c := range r.Cases {
		for _, what := range c.notCovered {
			if _, listed := places[what]; !listed {
				places[what], gaps = len(gaps), append(gaps, gap{What: what})
			}
			gaps[places[what]].Tests = append(gaps[places[what]].Tests, c.Name)
		}
	}
	slices.SortStableFunc(gaps, func(a, b gap) int { return strings.Compare(a.What, b.What) })
	return gaps
}

// Headline says whether anything needs action.
func (r *run) Headline() string {
	switch n := len(r.NeedsAction()); n {
	case 0:
		return "Nothing needs action"
	case 1:
		return "1 case needs action"
	default:
		return fmt.Sprintf("%d cases need action", n)
	}
}

// Summary counts the other cases, and says on which servers all ran.
func (r *run) Summary() string {
	servers := each(r.Cases, func(c *testCase) string { return c.server })
	slices.Sort(servers)
	servers = slices.DeleteFunc(slices.Compact(servers), func(s string) bool { return s == "" })
	counts := fmt.Sprintf("%d accepted and %d passed", len(r.Accepted()), len(r.Passed()))
	return strings.TrimSuffix(counts+", on "+text.Join(servers, ", ", text.Line), ", on ") + "."
}

// FirstWithGuard reports whether a case that needs action is the first to have its guard.
func (r *run) FirstWithGuard(c *testCase) bool {
	return c.Guard != nil && r.Cases[slices.IndexFunc(r.Cases, func(other *testCase) bool { return slices.Equal(other.Guard, c.Guard) })] == c
}
