// Package vary learns what differs between runs that should be alike, such as
// tokens and time, so that other runs can be compared without it.
package vary

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// Run is one run as far as a comparison cares.
type Run struct {
	Start, End time.Time
	Evidence   *probe.Evidence
	Changes    []probe.Change
	Results    []string // rendered, one an operation
}

// Masks is what has been learnt. The zero value knows only the clock.
type Masks struct {
	mu       sync.RWMutex
	stable   map[string]bool     // words and binary values that alike runs share
	forms    []form              // of the words that they do not
	binary   bool                // a binary value varied
	numbered bool                // a number in a key's name did
	short    [shortestToken]bool // so did a word of this length, which elsewhere is too short to hide
	spread   map[place]float64
	loose    map[string]bool // labels of keys whose content varies beyond that
	wanders  map[string]bool // labels of keys that hold a number with a spread
	jittered map[string]bool // labels of keys whose TTL is drawn by chance
	noisy    map[int]bool    // operations whose result does
}

// form describes a kind of random word.
type form struct {
	prefix string
	length int
}

// place is one number in a shape.
type place struct {
	skeleton string
	index    int
}

const shortestToken = 6

var (
	word    = regexp.MustCompile(`\d+\.\d+(?:e[+-]\d\d?)?\b|[A-Za-z0-9+/=_\\-]+`)
	counted = regexp.MustCompile(`^[A-Za-z_/\\-]*[0-9._/\\-]+$`) // compared as numbers
)

// Learn takes runs of one operation from one state, which differ only by chance.
func (m *Masks) Learn(runs ...Run) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stable == nil {
		m.stable, m.spread, m.loose, m.noisy = map[string]bool{}, map[place]float64{}, map[string]bool{}, map[int]bool{}
		m.wanders, m.jittered = map[string]bool{}, map[string]bool{}
	}
	seen := map[string]int{}
	for _, run := range runs {
		for w := range vocabulary(run) {
			seen[w]++
		}
	}
	var varying []string
	for w, n := range seen {
		switch {
		case n == len(runs):
			m.stable[w] = true
		case isBinary(w):
			m.binary = true
		case len(w) >= shortestToken && !counted.MatchString(w):
			varying = append(varying, w)
		}
	}
	m.learnForms(varying)
	for _, run := range runs {
		for _, step := range run.Evidence.Steps {
			for _, key := range slices.Concat(step.Keys, calledKeys(step)) {
				m.learnName(key)
			}
		}
	}
	for _, other := range runs[1:] {
		m.learnRest(runs[0], other)
	}
}

// learnName notes what still varies in a key's name once its tokens are hidden.
func (m *Masks) learnName(key string) {
	_, bare := keyspace.Locate(key, -1)
	for _, w := range word.FindAllString(m.hide(dateTime.ReplaceAllString(bare, "*")), -1) {
		switch {
		case m.stable[w]:
		case counted.MatchString(w):
			m.numbered = m.numbered || digits.MatchString(w)
		case len(w) < shortestToken && !strings.ContainsAny(w[len(w)-1:], "-_/"): // not the prefix of a token
			m.short[len(w)] = true
		}
	}
}

func calledKeys(step probe.Step) (keys []string) {
	for _, call := range step.Calls {
		keys = append(keys, call.Keys...)
	}
	return keys
}

// learnForms keeps a prefix, such as "job-", that two random words share.
func (m *Masks) learnForms(words []string) {
	slices.Sort(words)
	for i, w := range words {
		shared := 0
		for _, neighbour := range words[max(i-1, 0):min(i+2, len(words))] {
			if neighbour != w {
				shared = max(shared, commonPrefix(w, neighbour))
			}
		}
		// Time-ordered IDs share their first digits only for a while.
		prefix := w[:shared]
		if digit := strings.IndexAny(prefix, "0123456789"); digit >= 0 {
			prefix = prefix[:digit]
		}
		f := form{prefix[:strings.LastIndexAny(prefix, "-_/")+1], len(w)}
		if !slices.Contains(m.forms, f) {
			m.forms = append(m.forms, f)
		}
	}
	slices.SortStableFunc(m.forms, func(a, b form) int { return len(b.prefix) - len(a.prefix) })
}

func commonPrefix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// learnRest learns how far numbers wander, and gives up on what differs otherwise.
func (m *Masks) learnRest(a, b Run) {
	w, wandered := newWindow(a, b), false
	learn := func(x, y shape) bool {
		if x.skeleton != y.skeleton {
			return false
		}
		for i := range x.numbers {
			if at := (place{x.skeleton, i}); !w.explains(x.numbers[i], y.numbers[i]) {
				m.spread[at] = max(m.spread[at], spreadOf(x.numbers[i].value, y.numbers[i].value))
				wandered = true
			}
		}
		return true
	}
	for i := range min(len(a.Results), len(b.Results)) {
		if !learn(m.resultShape(a.Results[i]), m.resultShape(b.Results[i])) {
			m.noisy[i] = true
		}
	}
	for _, label := range m.endsApart(a, b) {
		m.jittered[label] = true
	}
	x, y := m.shapes(a, b), m.shapes(b, a)
	for label := range keysOf(x, y) {
		if wandered = false; !slices.EqualFunc(x[label], y[label], learn) {
			m.loose[label] = true
		}
		m.wanders[label] = m.wanders[label] || wandered
	}
}

// spreadOf is the gap between two samples, which has no bound for a long random number.
func spreadOf(a, b float64) float64 {
	if gap := math.Abs(a - b); gap < 1e6 || gap < max(a, b)/1000 {
		return gap
	}
	return math.Inf(1)
}

func keysOf(x, y map[string][]shape) map[string][]shape {
	all := maps.Clone(x)
	maps.Copy(all, y)
	return all
}

// vocabulary is every word of the requests, the results and the changed keys.
func vocabulary(run Run) map[string]bool {
	words := map[string]bool{}
	add := func(cells ...string) {
		for _, cell := range cells {
			if isBinary(cell) {
				words[cell] = true
				continue
			}
			for _, w := range word.FindAllString(dateTime.ReplaceAllString(sortMembers(cell), ""), -1) {
				words[w] = true
			}
		}
	}
	for _, rendered := range run.Results {
		add(eachBinary(duration.ReplaceAllString(sortQuoted(rendered), ""), func(raw string) string { words[raw] = true; return "" }))
	}
	for _, step := range run.Evidence.Steps {
		if step.Script != "" {
			add(step.Args[2:]...)
		} else if !step.Handshake {
			add(step.Args...)
		}
		for _, call := range step.Calls {
			add(call.Args...)
		}
	}
	for _, message := range run.Evidence.Published {
		add(message.Channel, message.Payload)
	}
	for _, c := range run.Changes {
		add(c.Key)
		for _, element := range changedElements(c) {
			add(element...)
		}
	}
	return words
}

func isBinary(s string) bool {
	return !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return r < ' ' && r != '\n' && r != '\r' && r != '\t' })
}

var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// eachBinary replaces the binary strings that a rendered result quotes.
func eachBinary(rendered string, replace func(raw string) string) string {
	return quoted.ReplaceAllStringFunc(rendered, func(literal string) string {
		if raw, err := strconv.Unquote(literal); err == nil && isBinary(raw) {
			return replace(raw)
		}
		return literal
	})
}

// sortQuoted sorts the JSON documents that a rendered result quotes.
func sortQuoted(rendered string) string {
	return quoted.ReplaceAllStringFunc(rendered, func(literal string) string {
		if raw, err := strconv.Unquote(literal); err == nil && sortMembers(raw) != raw {
			return strconv.Quote(sortMembers(raw))
		}
		return literal
	})
}

// hide replaces the random words of a cell.
func (m *Masks) hide(cell string) string {
	if m.binary && isBinary(cell) && !m.stable[cell] {
		return "*"
	}
	if len(m.forms) == 0 {
		return cell
	}
	return word.ReplaceAllStringFunc(cell, func(w string) string {
		if m.stable[w] || strings.Contains(w, ".") || len(w) >= 10 && nearNow(parse(w)) {
			return w
		}
		for _, f := range m.forms {
			slack := f.length / 4
			if len(w) >= max(f.length-slack, shortestToken) && len(w) <= f.length+slack && strings.HasPrefix(w, f.prefix) {
				return f.prefix + "*"
			}
		}
		return w
	})
}

// Label is a key's name with * for what varies, and so is the same in every run.
func (m *Masks) Label(key string) string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.label(key)
}

func (m *Masks) label(key string) string {
	db, bare := keyspace.Locate(key, -1)
	label := word.ReplaceAllStringFunc(m.hide(dateTime.ReplaceAllString(bare, "*")), func(w string) string {
		if len(w) < shortestToken && m.short[len(w)] && !m.stable[w] {
			return "*"
		}
		return digits.ReplaceAllStringFunc(w, func(n string) string {
			if len(n) >= 9 && nearNow(parse(n)) || !m.stable[w] && m.numbered {
				return "*"
			}
			return n
		})
	})
	if db >= 0 {
		return keyspace.Qualify(db, label)
	}
	return label
}

// Blurred reports whether a key varies so that Differ can miss a change in it.
func (m *Masks) Blurred(key string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	label := m.label(key)
	return m.loose[label] || m.wanders[label]
}

// Unstable lists what varies too freely to be compared in full.
func (m *Masks) Unstable() (keys []string, results bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Sorted(maps.Keys(m.loose)), len(m.noisy) > 0
}

// Rebind returns key as it would be named in a run that sent now where another sent then.
func Rebind(key string, then, now []string) string {
	for i := range min(len(then), len(now)) {
		if then[i] == key {
			return now[i]
		}
	}
	for i := range min(len(then), len(now)) {
		a, b := word.FindAllString(then[i], -1), word.FindAllString(now[i], -1)
		for j := 0; len(a) == len(b) && j < len(a); j++ {
			from := strings.LastIndexAny(a[j][:commonPrefix(a[j], b[j])], "-_/") + 1
			if a[j] != b[j] {
				key = strings.Replace(key, a[j][from:], b[j][from:], 1)
			}
		}
	}
	return key
}
