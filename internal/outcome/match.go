package outcome

import (
	"slices"
	"strconv"
	"strings"
)

// Difference is where an Outcome does not fit a Pattern.
type Difference struct {
	// Keys names them as the Outcome does, or else as the Pattern does. Channel tells a channel among them.
	Keys []string
	// Results lists the operations whose results differ.
	Results []int
	// Irregular lists the keys, whether they fit or not, that ended in several forms without any fault.
	Irregular []string
}

// Compare finds where an Outcome differs. It passes over the results for which skip, if set, is true.
func (p *Pattern) Compare(o *Outcome, skip func(op int) bool) (d Difference) {
	m := &matcher{Outcome: o, bound: map[int]string{}}
	missing, extra := m.pairUp(p.effects.items, o.effects().items, &d.Irregular)
	if len(p.effects.either) > 0 {
		for _, item := range extra {
			d.Irregular = append(d.Irregular, item.name())
		}
		if m.fitsAny(p.effects.either, bagOf(extra...)) {
			extra = nil
		} else if len(extra) == 0 {
			missing = append(missing, p.effects.either[0].items...)
		}
	}
	for _, item := range extra {
		d.Keys = append(d.Keys, item.name())
	}
	for _, s := range missing {
		name := s.name()
		if len(name.holes) == 0 || !slices.ContainsFunc(extra, func(n node) bool { return name.split(n.name()) != nil }) {
			d.Keys = append(d.Keys, name.String())
		}
	}
	slices.Sort(d.Keys)
	d.Keys = slices.Compact(d.Keys)
	for op, s := range p.results {
		if (skip == nil || !skip(op)) && !m.try(s, o.results()[op]) {
			d.Results = append(d.Results, op)
		}
	}
	return d
}

// SameResult reports whether one operation's result fits, whatever else does.
func (p *Pattern) SameResult(o *Outcome, op int) bool {
	return (&matcher{Outcome: o, bound: map[int]string{}}).fits(p.results[op], o.results()[op])
}

// name is the first leaf.
func (s shape) name() template {
	for len(s.items)+len(s.either) > 0 {
		s = append(s.items[:len(s.items):len(s.items)], s.either...)[0]
	}
	if s.template.parts == nil {
		return template{parts: []string{""}}
	}
	return s.template
}

type matcher struct {
	*Outcome
	bound     map[int]string // the content of each tie so far
	trail     []int          // the ties, in the order in which they were bound
	irregular int            // how many parts with several forms have been met
}

// try is fits that leaves nothing bound when it fails.
func (m *matcher) try(s shape, n node) bool {
	from := len(m.trail)
	if m.fits(s, n) {
		return true
	}
	for _, tie := range m.trail[from:] {
		delete(m.bound, tie)
	}
	m.trail = m.trail[:from]
	return false
}

func (m *matcher) fitsAny(forms []shape, n node) bool {
	m.irregular++
	return slices.ContainsFunc(forms, func(s shape) bool { return m.try(s, n) })
}

func (m *matcher) fits(s shape, n node) bool {
	switch {
	case s.kind == bag && n.kind != leaf:
		missing, extra := m.pairUp(s.items, n.items, nil)
		if len(s.either) > 0 {
			return m.fitsAny(s.either, bagOf(extra...)) && len(missing) == 0
		}
		return len(missing)+len(extra) == 0
	case s.kind != bag && len(s.either) > 0:
		return m.fitsAny(s.either, n)
	case s.kind != n.kind:
		return false
	case s.kind == leaf:
		return m.fitsText(s.template, n)
	}
	return slices.EqualFunc(s.items, n.items, m.fits)
}

// pairUp pairs the items of a bag with shapes, and returns what is left of each.
func (m *matcher) pairUp(shapes []shape, items []node, irregular *[]string) (missing []shape, extra []node) {
	byName, taken := make(map[string][]int, len(items)), make([]bool, len(items))
	for i, item := range items {
		byName[item.name()] = append(byName[item.name()], i)
	}
	try := func(s shape, item node) bool {
		met := m.irregular
		fits := m.try(s, item)
		if irregular != nil && m.irregular > met {
			*irregular = append(*irregular, item.name())
		}
		return fits
	}
	var open []shape // whose names are not known beforehand
	for _, s := range shapes {
		name, known := m.fill(s.name())
		if !known || s.kind == bag || len(s.either) > 0 {
			open = append(open, s)
		} else if i := slices.IndexFunc(byName[name], func(i int) bool { return !taken[i] && try(s, items[i]) }); i >= 0 {
			taken[byName[name][i]] = true
		} else {
			missing = append(missing, s)
		}
	}
	for i, item := range items {
		if !taken[i] {
			extra = append(extra, item)
		}
	}
	if len(open) > 0 && len(extra) > 1 {
		m.sortAsSent(extra)
	}
	for _, s := range open {
		switch i := slices.IndexFunc(extra, func(item node) bool { return try(s, item) }); {
		case i < 0:
			missing = append(missing, s)
		case i == 0:
			extra = extra[1:]
		default:
			extra = slices.Delete(extra, i, i+1)
		}
	}
	return missing, extra
}

// fill gives a template's text, if all its holes are bound.
func (m *matcher) fill(t template) (filled string, known bool) {
	filled = t.parts[0]
	for i, h := range t.holes {
		content, bound := m.bound[h.tie]
		if !bound {
			return "", false
		}
		filled += content + t.parts[i+1]
	}
	return filled, true
}

func (m *matcher) fitsText(t template, n node) bool {
	contents := t.split(n.text)
	for decimals := 0; contents == nil && m.drifting != nil && decimals < 3 && len(n.text) < longText; decimals++ {
		contents = t.split(m.rounded(n.text, decimals))
	}
	for i, content := range contents {
		if !m.fitsHole(t.holes[i], content, n) {
			return false
		}
	}
	return contents != nil
}

// rounded rounds the fractions that drift.
func (o *Outcome) rounded(s string, decimals int) string {
	var out strings.Builder
	for token := range tokens(s) {
		if n, isNumber := decimal(token); isNumber && o.drifting[token] {
			token = strconv.FormatFloat(n, 'f', decimals, 64)
		}
		out.WriteString(token)
	}
	return out.String()
}

// split gives the content of each hole, or nil if the fixed parts do not fit.
func (t template) split(s string) []string {
	rest, begins := strings.CutPrefix(s, t.parts[0])
	if !begins || len(t.holes) == 0 && rest != "" {
		return nil
	}
	contents, budget := make([]string, len(t.holes)), 100*len(t.holes) // a hole of any length can end in many places
	var fill func(i int, rest string) bool
	fill = func(i int, rest string) bool {
		if budget--; i == len(t.holes) || budget < 0 {
			return i == len(t.holes) && rest == ""
		}
		next := t.parts[i+1]
		endsAt := func(end int) bool {
			contents[i] = rest[:end]
			return strings.HasPrefix(rest[end:], next) && fill(i+1, rest[end+len(next):])
		}
		switch {
		case !t.holes[i].anyLength:
			length := t.holes[i].length // a token of a fixed length may hold a - or a _ that no earlier one did
			return rest != "" && isWordByte(rest[0]) && endsAt(len(firstToken(rest))) || length > 0 && length <= len(rest) && endsAt(length)
		case t.holes[i].length > 0:
			return t.holes[i].length <= len(rest) && endsAt(t.holes[i].length)
		case i == len(t.holes)-1:
			return len(next) <= len(rest) && endsAt(len(rest)-len(next))
		}
		for end := 0; end <= len(rest) && budget > 0; end++ {
			if endsAt(end) {
				return true
			}
		}
		return false
	}
	if !fill(0, rest) {
		return nil
	}
	return contents
}

func (m *matcher) fitsHole(h *hole, content string, in node) bool {
	if bound, isBound := m.bound[h.tie]; isBound && bound != content {
		return false
	} else if !isBound {
		m.bound[h.tie], m.trail = content, append(m.trail, h.tie)
	}
	return m.fitsClock(h, content) && m.fitsSize(h, content) && m.fitsOrigin(h, content, in)
}

func (o *Outcome) fitsClock(h *hole, content string) bool {
	offset, _, readable := o.clockOffset(content, h.wholeSeconds)
	return !h.isClock || readable && !offset.meet(h.offset).empty()
}

func (o *Outcome) fitsSize(h *hole, content string) bool {
	n, isNumber := decimal(content)
	return h.size == everything || isNumber && !h.size.meet(interval{n - o.drift(), n + o.drift()}).empty()
}

func (o *Outcome) fitsOrigin(h *hole, content string, in node) bool {
	if h.owners != 0 && h.owners&o.source(content, in).owners == 0 {
		return false
	}
	if h.stores > 1 && (in.cell == nil || o.Stores(*in.cell) < h.stores) {
		return false
	}
	if h.history == "" {
		return true
	}
	history, _ := o.history(content, in)
	return history == h.history
}

// drift is how many milliseconds a TTL may have run down before the run read it.
func (o *Outcome) drift() float64 {
	if !o.readsTTL {
		return 0
	}
	return float64(o.End.Sub(o.Start).Milliseconds())
}
