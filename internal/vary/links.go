package vary

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// relinked lists the keys whose tokens stand in other places too, and not in
// the same ones in both runs. Two callers that each get a token look alike once
// tokens are hidden; whether it is the one that was stored still differs.
func (m *Masks) relinked(a, b Run) (labels []string) {
	if len(a.Results) < 2 || len(m.forms) == 0 {
		return nil
	}
	var answered []int // the operations that returned no error in either run
	for op := range min(len(a.Results), len(b.Results)) {
		if isRich(a.Results[op]) && isRich(b.Results[op]) && !m.noisy[op] {
			answered = append(answered, op)
		}
	}
	x, y := m.links(a, answered), m.links(b, answered)
	for label := range x {
		if !slices.Equal(x[label], y[label]) {
			labels = append(labels, label)
		}
	}
	for label := range y {
		if x[label] == nil {
			labels = append(labels, label)
		}
	}
	return labels
}

// links maps each key's label to the sets of places that share a token with it.
func (m *Masks) links(run Run, ops []int) map[string][]string {
	const result = "\x00result "
	places := map[string]map[string]bool{} // by token
	note := func(place string, cells ...string) {
		for _, cell := range cells {
			for _, w := range word.FindAllString(cell, -1) {
				// What hide keeps of a word is a prefix, which the token may have in only one place.
				if kept, hidden := strings.CutSuffix(m.hide(w), "*"); hidden && !isBinary(cell) {
					token := strings.TrimSuffix(w[len(kept):], `\`)
					if places[token] == nil {
						places[token] = map[string]bool{}
					}
					places[token][place] = true
				}
			}
		}
	}
	for _, op := range ops {
		note(result+strconv.Itoa(op), run.Results[op])
	}
	for _, c := range run.Changes {
		if label := m.label(c.Key); c.After.Exists() && !m.loose[label] {
			note(label, c.Key)
			for _, element := range difference(elements(c.Before), elements(c.After)) {
				if element[0] == "+" {
					note(label, element[1:]...)
				}
			}
		}
	}
	links := map[string][]string{}
	for _, set := range places {
		shared := slices.Sorted(maps.Keys(set))
		for i := 0; len(shared) > 1 && i < len(shared); i++ {
			if !strings.HasPrefix(shared[i], result) {
				links[shared[i]] = append(links[shared[i]], strings.Join(shared, "\x01"))
			}
		}
	}
	for _, sets := range links {
		slices.Sort(sets)
	}
	return links
}
