package outcome

import (
	"slices"
	"strings"
)

// template is a leaf of a Pattern: fixed text, with a hole before each later part.
type template struct {
	parts []string // one more than holes
	holes []*hole
}

// sample is a part of one fault-free run.
type sample struct {
	node
	of *Outcome
}

func (t template) String() string { return strings.Join(t.parts, "*") }

// learnTemplate aligns the texts of some leaves.
func (l *learner) learnTemplate(samples []sample) template {
	all := make([]string, len(samples))
	for i, s := range samples {
		all[i] = s.text
	}
	b := templateBuilder{learner: l, samples: samples, template: template{parts: []string{""}}}
	head, tail := len(all[0]), len(all[0])
	for _, other := range all[1:] {
		if len(all[0]) > longText && other != all[0] { // most of a long text is passed over at once
			h, t := sharedEnds(all[0], other)
			head, tail = min(head, max(h-64, 0)), min(tail, max(t-64, 0))
		}
	}
	switch {
	case len(all[0]) <= longText:
		head, tail = 0, 0
	case head == len(all[0]):
		return template{parts: all[:1]}
	}
	middles, long := make([][]string, len(all)), false
	for i := range all {
		if all[i] = all[i][head : len(all[i])-tail]; len(all[i]) > longArgument {
			long = true
		} else {
			middles[i] = slices.Collect(tokens(all[i]))
		}
	}
	b.addText(samples[0].text[:head])
	if long {
		b.addHole(all, true)
	} else {
		b.align(middles)
	}
	b.addText(samples[0].text[len(samples[0].text)-tail:])
	t := b.finish()
	if slices.ContainsFunc(t.holes, func(h *hole) bool { return h.history != "" }) {
		l.traced[*samples[0].cell] = true
	}
	if at := samples[0].cell; at != nil && len(t.holes) > 0 {
		l.formed[*at] = strings.Join(t.parts, "") != "" || !t.holes[0].anyLength
	}
	return t
}

type templateBuilder struct {
	*learner
	template
	samples []sample
	fixed   strings.Builder // the part in hand
}

func (b *templateBuilder) addText(s string) { b.fixed.WriteString(s) }

func (b *templateBuilder) finish() template {
	b.parts[len(b.parts)-1] = b.fixed.String()
	b.fixed.Reset()
	return b.template
}

func column(rows [][]string, at func(row []string) string) []string {
	values := make([]string, len(rows))
	for i, row := range rows {
		values[i] = at(row)
	}
	return values
}

func allEqual(values []string) bool {
	return !slices.ContainsFunc(values, func(v string) bool { return v != values[0] })
}

// inStep reports whether the tokens at one place are the same, or are all words.
func inStep(values []string) bool {
	return allEqual(values) || !slices.ContainsFunc(values, func(v string) bool { return !isWordByte(v[0]) })
}

// align adds rows of tokens. Where they do not run in step, it looks for a text that all have, and else makes one hole of them.
func (b *templateBuilder) align(rows [][]string) {
	shortest := len(slices.MinFunc(rows, func(x, y []string) int { return len(x) - len(y) }))
	regular := !slices.ContainsFunc(rows, func(row []string) bool { return len(row) != shortest })
	for i := 0; regular && i < shortest; i++ {
		regular = inStep(column(rows, func(row []string) string { return row[i] }))
	}
	if regular {
		for i := range shortest {
			b.addToken(column(rows, func(row []string) string { return row[i] }))
		}
		return
	}
	head, tail := 0, 0
	for head < shortest && allEqual(column(rows, func(row []string) string { return row[head] })) {
		head++
	}
	for tail < shortest-head && allEqual(column(rows, func(row []string) string { return row[len(row)-1-tail] })) {
		tail++
	}
	cut := func(part func(row []string, i int) []string) [][]string {
		parts := make([][]string, len(rows))
		for i, row := range rows {
			parts[i] = part(row, i)
		}
		return parts
	}
	if head+tail > 0 {
		b.align(cut(func(row []string, _ int) []string { return row[:head] }))
		b.align(cut(func(row []string, _ int) []string { return row[head : len(row)-tail] }))
		b.align(cut(func(row []string, _ int) []string { return row[len(row)-tail:] }))
	} else if at := anchor(rows); at != nil {
		b.align(cut(func(row []string, i int) []string { return row[:at[i]] }))
		b.align(cut(func(row []string, i int) []string { return row[at[i]:] }))
	} else {
		b.alignBytes(column(rows, func(row []string) string { return strings.Join(row, "") }))
	}
}

// alignBytes adds texts that have no words in common. Those of one length may still have bytes in common, as records do.
func (b *templateBuilder) alignBytes(texts []string) {
	if len(texts) < 3 || b.namesOnly || slices.ContainsFunc(texts, func(s string) bool { return len(s) != len(texts[0]) }) {
		b.addHole(texts, true)
		return
	}
	fixed := func(at int) bool {
		return !slices.ContainsFunc(texts, func(s string) bool { return s[at] != texts[0][at] })
	}
	for from, to := 0, 1; from < len(texts[0]); to++ {
		if to < len(texts[0]) && fixed(to) == fixed(from) {
			continue
		}
		parts := make([]string, len(texts))
		for i, s := range texts {
			parts[i] = s[from:to]
		}
		if fixed(from) {
			b.addText(parts[0])
		} else {
			b.addHole(parts, true)
			b.holes[len(b.holes)-1].length = to - from
		}
		from = to
	}
}

// anchor finds in each row the first word that all have, and that is too long to be there by chance.
func anchor(rows [][]string) []int {
	places := make([]map[string]int, len(rows))
	for i, row := range rows {
		places[i] = map[string]int{}
		for at, token := range slices.Backward(row) {
			places[i][token] = at
		}
	}
	for _, token := range rows[0] {
		var at []int
		for i := 0; len(token) >= 3 && i < len(rows); i++ {
			if place, has := places[i][token]; has {
				at = append(at, place)
			}
		}
		if len(at) == len(rows) {
			return at
		}
	}
	return nil
}

func (b *templateBuilder) addToken(values []string) {
	offset, tick, isClock := b.clock(values, false)
	mayBeClock := isClock && !offset.meet(interval{}).empty()
	if !allEqual(values) || mayBeClock && b.namesOnly {
		b.addHole(values, false)
		if length := len(values[0]); length >= 8 && !slices.ContainsFunc(values, func(v string) bool { return len(v) != length }) {
			b.holes[len(b.holes)-1].length = length
		}
		return
	}
	b.addText(values[0])
	b.coarse = b.coarse || mayBeClock && tick < 1
}
