package report

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/text"
)

// section is one part of a baseline. One with an owner is a condition of the
// test; the others are its behaviour.
type section struct {
	name, owner string
	lines       []string
}

func (p pin) sections() []section {
	c, b := p.Conditions, p.Behaviour
	return []section{
		{"script digest", "script author", c.Scripts},
		{"key types", "data owner", c.Types},
		{"starting values", "data owner", c.Values},
		{"keys or arguments", "caller", c.Requests},
		{"faults", "caller", c.Faults},
		{"client", "caller", c.Client},
		{"server version", "operations", c.Server},
		{"image", "operations", c.Image},
		{"ACL", "operations", c.ACL},
		{"config", "operations", c.Config},
		{"verdict", "", b.Verdict},
		{"result", "", b.Result},
		{"replies", "", b.Replies},
		{"transactions", "", b.Transactions},
		{"swallowed errors", "", b.Swallowed},
		{"writes", "", b.Writes},
		{"messages", "", b.Published},
	}
}

// compare explains how two baselines differ, and is empty when they do not.
func compare(was, now pin, anyWording bool) string {
	var triggers []string
	var conditions, behaviour strings.Builder
	old := was.sections()
	for i, s := range now.sections() {
		switch {
		case slices.Equal(old[i].lines, s.lines):
		case s.owner != "":
			triggers = append(triggers, s.name)
			conditions.WriteString("  " + s.name + " (to revalidate: " + s.owner + ")\n" + diff(old[i].lines, s.lines))
		default:
			behaviour.WriteString("  " + s.name + "\n" + diff(old[i].lines, s.lines))
		}
	}
	changed := strings.Join(triggers, ", ") + " changed"
	reworded := !anyWording && !slices.Equal(was.Wording, now.Wording)
	var headline string
	switch {
	case behaviour.Len() > 0 && triggers != nil:
		headline = changed + ", and the behaviour changed too"
	case behaviour.Len() > 0:
		headline = "the behaviour changed, and no pinned condition did: the calling code changed, or a value varies and needs report.Mask"
	case triggers != nil:
		headline = changed + ", and the behaviour is the same"
	case reworded:
		headline = "only the wording of an error changed, and the behaviour is the same"
	default:
		return ""
	}
	if reworded && behaviour.Len() == 0 {
		behaviour.WriteString("  error wording\n" + diff(was.Wording, now.Wording))
	}
	return headline + "\n" + conditions.String() + behaviour.String()
}

// diff shows the lines that went and came. A section is short, so it can afford to search.
func diff(was, now []string) string {
	for len(was) > 0 && len(now) > 0 && was[0] == now[0] {
		was, now = was[1:], now[1:]
	}
	var gone []string
	came := slices.Clone(now)
	for _, line := range was {
		if i := slices.Index(came, line); i >= 0 {
			came = slices.Delete(came, i, i+1)
		} else {
			gone = append(gone, line)
		}
	}
	if len(gone)+len(came) == 0 { // only their order differs
		gone, came = was, now
	}
	var out strings.Builder
	for _, line := range gone {
		out.WriteString("    - " + text.Line(line) + "\n")
	}
	for _, line := range came {
		out.WriteString("    + " + text.Line(line) + "\n")
	}
	return out.String()
}
