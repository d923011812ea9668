package outcome

import (
	"cmp"
	"slices"
	"strings"
)

// Pattern is what some fault-free runs of one scenario have in common.
type Pattern struct {
	Samples []*Outcome
	// Coarse is set when it has milliseconds that are the same, which a slower run may show to differ.
	Coarse bool

	// Blurred is set when it has a hole of any length, in which a third run may show a form.
	Blurred bool
	// Exact is set when it has no hole, and so one run is as good as many.
	Exact bool

	effects shape
	results []shape
	traced  map[Cell]bool // the cells that are compared by their history
	formed  map[Cell]bool // those that vary, and have a form
}

// shape is a node of a Pattern.
type shape struct {
	kind     kind
	template template
	items    []shape
	// either holds the forms of a part whose runs differed in more than text. In a bag they cover the rest of its items.
	either []shape
}

type learner struct {
	ties            map[string]int // by the content of a hole in all samples
	traced, formed  map[Cell]bool
	coarse, blurred bool
	// namesOnly is set for labels, which decide nothing. There a reading of the clock is a hole before it has moved.
	namesOnly bool
}

// Learn makes the Pattern of one run or more.
func Learn(samples ...*Outcome) *Pattern {
	l := &learner{ties: map[string]int{}, traced: map[Cell]bool{}, formed: map[Cell]bool{}}
	p := &Pattern{Samples: samples, effects: l.learn(parts(samples, (*Outcome).effectsNode))}
	for op := range samples[0].Results {
		p.results = append(p.results, l.learn(parts(samples, func(o *Outcome) node { return o.results()[op] })))
	}
	p.Coarse, p.Exact, p.traced = l.coarse, len(l.ties) == 0, l.traced
	p.Blurred, p.formed = l.blurred && len(samples) < 3, l.formed
	return p
}

func (o *Outcome) effectsNode() node { return o.effects() }

func parts(outcomes []*Outcome, part func(*Outcome) node) []sample {
	samples := make([]sample, len(outcomes))
	for i, o := range outcomes {
		samples[i] = sample{part(o), o}
	}
	return samples
}

func (l *learner) tieOf(values []string, coarseClock bool) int {
	id := strings.Join(values, "\x00")
	if _, tied := l.ties[id]; tied {
		l.coarse = l.coarse || coarseClock
	} else {
		l.ties[id] = len(l.ties)
	}
	return l.ties[id]
}

func (l *learner) learn(samples []sample) shape {
	first := samples[0]
	switch groups := groupByForm(samples); {
	case first.kind == bag && !slices.ContainsFunc(samples, func(s sample) bool { return s.kind != bag }), isShuffled(samples):
		return l.learnBag(samples)
	case len(groups) > 1:
		var s shape
		for _, group := range groups {
			s.either = append(s.either, l.learn(group))
		}
		return s
	case first.kind == leaf:
		return shape{template: l.learnTemplate(samples)}
	}
	return l.learnItems(sequence, samples)
}

// learnItems pairs the items by their places.
func (l *learner) learnItems(k kind, samples []sample) shape {
	s, items := shape{kind: k, items: make([]shape, len(samples[0].items))}, make([]sample, len(samples))
	for i := range s.items {
		for j, from := range samples {
			items[j] = sample{from.items[i], from.of}
		}
		s.items[i] = l.learn(items)
	}
	return s
}

// groupByForm groups nodes by their kind and their number of items.
func groupByForm(samples []sample) (groups [][]sample) {
	for _, s := range samples {
		i := slices.IndexFunc(groups, func(g []sample) bool { return g[0].kind == s.kind && len(g[0].items) == len(s.items) })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], s)
	}
	return groups
}

// isShuffled reports whether sequences have the same items in differing orders, as when they come from a map.
func isShuffled(samples []sample) bool {
	first := samples[0]
	inOrder := func(s sample) bool {
		return slices.EqualFunc(s.items, first.items, func(a, b node) bool { return a.name() == b.name() })
	}
	if first.kind != sequence || !slices.ContainsFunc(samples, func(s sample) bool { return !inOrder(s) }) {
		return false
	}
	sorted := func(s sample) (items []string) {
		for _, item := range s.items {
			var leaves []string
			item.eachLeaf(func(text string) { leaves = append(leaves, text) })
			items = append(items, strings.Join(leaves, "\x00"))
		}
		slices.Sort(items)
		return items
	}
	want := sorted(first)
	return !slices.ContainsFunc(samples, func(s sample) bool { return !slices.Equal(sorted(s), want) })
}

// learnBag pairs the items that have the same name in all runs, and then the rest by what they have in common.
func (l *learner) learnBag(samples []sample) shape {
	byName, named, rests := make([]map[string][]node, len(samples)), slices.Clone(samples), slices.Clone(samples)
	for i, s := range samples {
		byName[i], named[i].items, rests[i].items = make(map[string][]node, len(s.items)), nil, nil
		for _, item := range s.items {
			byName[i][item.name()] = append(byName[i][item.name()], item)
		}
	}
	for _, item := range samples[0].items {
		name := item.name()
		if slices.ContainsFunc(byName, func(items map[string][]node) bool { return len(items[name]) == 0 }) {
			continue
		}
		for i, items := range byName {
			named[i].items, items[name] = append(named[i].items, items[name][0]), items[name][1:]
		}
	}
	for i, s := range samples {
		for _, item := range s.items {
			if left := byName[i][item.name()]; len(left) > 0 {
				rests[i].items, byName[i][item.name()] = append(rests[i].items, left[0]), left[1:]
			}
		}
	}
	s, groups := l.learnItems(bag, named), groupByForm(rests)
	for _, group := range groups {
		sortAlike(group)
		if rest := l.learnItems(bag, group); len(groups) == 1 {
			s.items = append(s.items, rest.items...)
		} else {
			s.either = append(s.either, rest)
		}
	}
	return s
}

// sortAlike puts the items of bags in an order that does not depend on their
// varying parts: by the tokens that all runs have, and then as they were first sent.
func sortAlike(samples []sample) {
	if len(samples[0].items) < 2 {
		return
	}
	runs := map[string]int{} // how many in a row, from the first, have each token
	for i, s := range samples {
		s.eachToken(func(token string) {
			if runs[token] == i {
				runs[token]++
			}
		})
	}
	type entry struct {
		node
		common string
	}
	for _, s := range samples {
		s.of.sortAsSent(s.items)
		entries := make([]entry, len(s.items))
		for i, item := range s.items {
			var common strings.Builder
			item.eachToken(func(token string) {
				if runs[token] == len(samples) && isWordByte(token[0]) && len(token) > 1 {
					common.WriteString(token + " ")
				}
			})
			entries[i] = entry{item, common.String()}
		}
		slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.common, b.common) })
		for i, e := range entries {
			s.items[i] = e.node
		}
	}
}

func (n node) eachToken(visit func(string)) {
	n.eachLeaf(func(text string) {
		for token := range tokens(text[:min(len(text), longText)]) {
			visit(token)
		}
	})
}

// sortAsSent orders items by when their names were first sent.
func (o *Outcome) sortAsSent(items []node) {
	by := o.sources().by
	slices.SortStableFunc(items, func(a, b node) int { return cmp.Compare(by[a.name()].first, by[b.name()].first) })
}
