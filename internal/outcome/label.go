package outcome

import (
	"slices"
	"sync"

	"github.com/redisatom/redisatom/internal/keyspace"
)

// Labels gives a key the same name in every run, with * for each part that varies. It is safe for concurrent use.
type Labels struct {
	mu        sync.RWMutex
	fixed     map[string]bool
	templates []template
}

// Learn takes runs of one scenario.
func (l *Labels) Learn(samples ...*Outcome) {
	names := (&learner{ties: map[string]int{}, namesOnly: true}).learn(parts(samples, func(o *Outcome) node {
		keys := o.Named()
		for i, name := range keys {
			keys[i] = keyOf(name)
		}
		return bagOf(leavesOf(keys)...)
	}))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fixed == nil {
		l.fixed = map[string]bool{}
	}
	for _, o := range samples {
		for _, name := range o.Named() {
			delete(l.fixed, keyOf(name))
		}
	}
	for _, form := range append(names.either, names) {
		for _, name := range form.items {
			l.add(name.template)
		}
	}
	for _, name := range names.items {
		if len(name.template.holes) == 0 {
			l.fixed[name.template.parts[0]] = true
		}
	}
}

// add keeps a template in place of those that it covers, unless another covers it.
func (l *Labels) add(t template) {
	if len(t.holes) > 0 && !slices.ContainsFunc(l.templates, func(other template) bool { return other.covers(t) }) {
		l.templates = slices.Insert(slices.DeleteFunc(l.templates, t.covers), 0, t)
	}
}

// covers reports whether a template fits whatever another does.
func (t template) covers(other template) bool {
	example := other.parts[0]
	for i, h := range other.holes {
		if example += "0z"; h.anyLength {
			example += "\x00z"
		}
		example += other.parts[i+1]
	}
	return t.split(example) != nil
}

// Of is the label of a key.
func (l *Labels) Of(name string) string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	db, key := keyspace.Locate(name, -1)
	for i := 0; i < len(l.templates) && !l.fixed[key]; i++ {
		if t := l.templates[i]; t.split(key) != nil {
			return keyspace.Name(db, -1, t.String())
		}
	}
	return name
}

// IsFixed reports whether a key has this name in every run.
func (l *Labels) IsFixed(name string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.fixed[keyOf(name)]
}
