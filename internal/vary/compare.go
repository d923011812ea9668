package vary

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/fate"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// Messages is the label under which published messages are compared.
const Messages = "(published messages)"

// shape is text with its random words hidden and its numbers set apart, since
// those are compared within a tolerance.
type shape struct {
	skeleton string
	numbers  []number
}

type number struct {
	text     string
	value    float64
	duration bool // in seconds
}

var (
	digits   = regexp.MustCompile(`\d+`)
	decimal  = regexp.MustCompile(`\d+(?:\.\d+)?(?:e[+-]\d\d?\b)?`)
	duration = regexp.MustCompile(`(?:^|[ \["])-?(?:\d+h)?(?:\d+m)?\d+(?:\.\d+)?(?:ns|µs|ms|s)(?:$|[ ,\]}"])`) // not a token's part
	dateTime = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?: [+-]\d{4} \w+(?: m=[+-][\d.]+)?)?`)
	streamID = regexp.MustCompile(`\b(\d{13})-\d+\b`)
)

func parse(s string) float64 {
	value, _ := strconv.ParseFloat(s, 64)
	return value
}

// sortMembers puts a JSON document in one form, since cjson's order is arbitrary.
func sortMembers(cell string) string {
	if !strings.HasPrefix(cell, "{") && !strings.HasPrefix(cell, "[") || isBinary(cell) || !json.Valid([]byte(cell)) {
		return cell
	}
	var doc any
	decoder := json.NewDecoder(strings.NewReader(cell))
	decoder.UseNumber()
	_ = decoder.Decode(&doc) // it is valid
	sorted, _ := json.Marshal(doc)
	return string(sorted)
}

func (m *Masks) shape(cells ...string) (s shape) {
	for _, cell := range cells {
		cell = m.hide(streamID.ReplaceAllString(dateTime.ReplaceAllString(sortMembers(cell), "*"), "$1"))
		s.skeleton += decimal.ReplaceAllStringFunc(cell, func(n string) string {
			s.numbers = append(s.numbers, number{text: n, value: parse(n)})
			return "#"
		}) + "\x00"
	}
	return s
}

func (m *Masks) resultShape(rendered string) shape {
	var durations []number
	rendered = eachBinary(sortQuoted(rendered), func(raw string) string { return strconv.Quote(m.hide(raw)) })
	s := m.shape(duration.ReplaceAllStringFunc(dateTime.ReplaceAllString(rendered, "*"), func(text string) string {
		d, _ := time.ParseDuration(strings.Trim(text, ` [],}"`))
		durations = append(durations, number{text, d.Seconds(), true})
		return "~"
	}))
	s.numbers = append(s.numbers, durations...)
	return s
}

func join(shapes []shape) (all shape) {
	var skeleton strings.Builder
	for _, s := range shapes {
		skeleton.WriteString(s.skeleton + "\x01")
		all.numbers = append(all.numbers, s.numbers...)
	}
	all.skeleton = skeleton.String()
	return all
}

func compareShapes(a, b shape) int {
	return cmp.Or(cmp.Compare(a.skeleton, b.skeleton),
		slices.CompareFunc(a.numbers, b.numbers, func(x, y number) int { return cmp.Compare(x.value, y.value) }))
}

// elements cuts a value into its items, each of one cell or more.
func elements(value probe.Value) (all [][]string) {
	v := keyspace.Value(value)
	switch value.Type() {
	case keyspace.None:
		return nil
	case keyspace.List, keyspace.Set:
		return slices.Collect(slices.Chunk(v.Items(), 1))
	case keyspace.Hash, keyspace.ZSet:
		return slices.Collect(slices.Chunk(v.Items(), 2))
	case keyspace.Stream:
		for _, entry := range value.Entries() {
			all = append(all, append([]string{entry.ID}, entry.Fields...))
		}
		for _, group := range value.Groups() {
			all = append(all, append([]string{group.Name, group.LastID}, group.Consumers...))
			for _, p := range group.Pending {
				all = append(all, []string{group.Name, p.ID, p.Consumer, strconv.Itoa(p.Deliveries)})
			}
		}
		return all
	}
	return [][]string{{v.Content().Body}}
}

// changedElements is the elements of a change, without those that a large
// value kept, so that the work follows the change and not the key.
func changedElements(c probe.Change) [][]string {
	before, after := elements(c.Before), elements(c.After)
	const small = 64
	if len(before) <= small {
		return append(before, after...)
	}
	return difference(before, after)
}

// difference is the elements that only one side has, each marked with its side.
func difference(before, after [][]string) (rest [][]string) {
	counts := make(map[string]int, len(before))
	for _, element := range before {
		counts[strings.Join(element, "\x00")]++
	}
	for _, element := range after {
		id := strings.Join(element, "\x00")
		if counts[id]--; counts[id] < 0 {
			rest = append(rest, append([]string{"+"}, element...))
		}
	}
	for _, element := range before {
		id := strings.Join(element, "\x00")
		if counts[id]--; counts[id] >= 0 {
			rest = append(rest, append([]string{"-"}, element...))
		}
	}
	return rest
}

// shapes groups a run's changes by label. Those that the other run made alike are left out.
func (m *Masks) shapes(run, other Run) map[string][]shape {
	theirs := make(map[string]probe.Value, len(other.Changes))
	for _, c := range other.Changes {
		theirs[c.Key] = c.After
	}
	byLabel := map[string][]shape{}
	for _, c := range run.Changes {
		twin, changed := theirs[c.Key]
		if changed && keyspace.Value(twin).SameContent(keyspace.Value(c.After)) && expiries(twin) == expiries(c.After) {
			continue
		}
		if !changed && Refreshed(c) {
			continue
		}
		label := m.label(c.Key)
		byLabel[label] = append(byLabel[label], m.changeShape(label, c))
	}
	for _, message := range run.Evidence.Published {
		byLabel[Messages] = append(byLabel[Messages], m.shape(message.Channel, message.Payload))
	}
	for _, shapes := range byLabel {
		slices.SortFunc(shapes, compareShapes)
	}
	return byLabel
}

// Refreshed reports whether a change only renews a TTL to about what it was.
// Whether that shows at all is up to the clock.
func Refreshed(c probe.Change) bool {
	return c.TTLOnly() && expiries(c.Before) == expiries(c.After) && !movedTTL(c)
}

func movedTTL(c probe.Change) bool {
	short, long := min(c.Before.TTL(), c.After.TTL()), max(c.Before.TTL(), c.After.TTL())
	return short > 0 && long-short > max(time.Second, long/4)
}

// expiries says whether a key has a TTL, and how many of its fields do.
func expiries(v probe.Value) string {
	return strconv.FormatBool(v.TTL() > 0) + strings.Repeat("f", len(keyspace.Value(v).Content().Fields))
}

func (m *Masks) changeShape(label string, c probe.Change) shape {
	all := elements(c.After)
	head := shape{skeleton: c.After.Type() + expiries(c.After) + strconv.Itoa(len(all))}
	if m.loose[label] {
		return head
	}
	if len(all) > 1000 {
		all = difference(elements(c.Before), all)
	}
	shapes := make([]shape, len(all))
	for i, element := range all {
		shapes[i] = m.shape(element...)
	}
	if typ := c.After.Type(); typ != keyspace.List && typ != keyspace.Stream {
		slices.SortFunc(shapes, compareShapes)
	}
	return join(append(shapes, head))
}

// Differ lists the labels of the keys that two runs left differently.
func (m *Masks) Differ(a, b Run) (labels []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	w := newWindow(a, b)
	x, y := m.shapes(a, b), m.shapes(b, a)
	for _, label := range slices.Sorted(maps.Keys(keysOf(x, y))) {
		if !slices.EqualFunc(x[label], y[label], func(p, q shape) bool { return m.alike(p, q, w) }) {
			labels = append(labels, label)
		}
	}
	labels = slices.Concat(labels, m.extendedInOne(a, b), m.endsApart(a, b))
	slices.Sort(labels)
	return slices.Compact(labels)
}

// extendedInOne lists the keys that both runs changed, where one moved the TTL far and the other left it.
func (m *Masks) extendedInOne(a, b Run) (labels []string) {
	theirs := make(map[string]probe.Change, len(b.Changes))
	for _, c := range b.Changes {
		theirs[c.Key] = c
	}
	kept := func(c probe.Change) bool {
		return c.Before.TTL() > 0 && keyspace.Value(c.Before).Expiry().Equal(keyspace.Value(c.After).Expiry())
	}
	for _, c := range a.Changes {
		if other, both := theirs[c.Key]; both && (kept(c) && movedTTL(other) || movedTTL(c) && kept(other)) {
			labels = append(labels, m.label(c.Key))
		}
	}
	return labels
}

// endsApart lists the keys that runs which compute TTLs from TTLs left with clearly different ones.
func (m *Masks) endsApart(a, b Run) (labels []string) {
	if !fate.ReadsTTL(a.Evidence) || !fate.ReadsTTL(b.Evidence) {
		return nil
	}
	w := newWindow(a, b)
	apart := time.Duration(max(w.most, -w.least) * float64(time.Second))
	for _, c := range a.Changes {
		x, y := keyspace.Value(c.After), keyspace.Value(b.Evidence.After[c.Key])
		if label := m.label(c.Key); !m.jittered[label] && (keyspace.Extended(x, y, apart) || keyspace.Extended(y, x, apart)) {
			labels = append(labels, label)
		}
	}
	return labels
}

// SameResult compares what one operation returned in two runs.
func (m *Masks) SameResult(a, b Run, op int) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if a.Results[op] == b.Results[op] || m.noisy[op] && isRich(a.Results[op]) && isRich(b.Results[op]) {
		return true
	}
	w := newWindow(a, b)
	w.inResult = true
	return m.alike(m.resultShape(a.Results[op]), m.resultShape(b.Results[op]), w)
}

// isRich reports whether a result is more than a refusal or an empty answer.
func isRich(rendered string) bool {
	return !strings.HasPrefix(rendered, "error ") && !slices.Contains([]string{"nil", "false", "0", `""`, "[]", "{}"}, rendered)
}

func (m *Masks) alike(a, b shape, w window) bool {
	if a.skeleton != b.skeleton {
		return false
	}
	const margin = 10 // on the widest gap among a few samples
	for i, x := range a.numbers {
		y := b.numbers[i]
		// Numbers that each came out the same in runs at different times are counts, however like timestamps.
		counts := x.text != y.text && unit(x.value) > 0 && m.stable[x.text] && m.stable[y.text]
		if spread := m.spread[place{a.skeleton, i}]; (counts || !w.explains(x, y)) && (spread == 0 || math.Abs(x.value-y.value) > margin*spread) {
			return false
		}
	}
	return true
}

// window bounds, in seconds, the time from a moment of one run to a moment of another.
type window struct {
	least, most float64
	readsClock  bool
	ticks       bool // the second may have changed in or between the runs
	order       int  // 1 if all of the first run came before the second, -1 if all after
	inResult    bool // a stored whole number is never taken for a TTL
}

func newWindow(a, b Run) window {
	const jitter = 0.002
	w := window{least: b.Start.Sub(a.End).Seconds() - jitter, most: b.End.Sub(a.Start).Seconds() + jitter, readsClock: readsClock(a) || readsClock(b)}
	// A server's clock may not be ours, and a caller may round to the nearest second.
	half := func(t time.Time) int64 { return t.UnixMilli() / 500 }
	w.ticks = w.readsClock || half(a.Start) != half(b.End) || half(b.Start) != half(a.End)
	if b.Start.After(a.End) {
		w.order = 1
	} else if a.Start.After(b.End) {
		w.order = -1
	}
	return w
}

func readsClock(run Run) bool {
	clock := func(args []string) bool {
		name := command.Name(args)
		return strings.HasSuffix(name, "TTL") || strings.HasSuffix(name, "TIME")
	}
	return slices.ContainsFunc(run.Evidence.Steps, func(step probe.Step) bool {
		return clock(step.Args) || slices.ContainsFunc(step.Calls, func(call probe.Call) bool { return clock(call.Args) })
	})
}

// unit is how many of a timestamp's units make a second, or 0 for no timestamp.
func unit(value float64) float64 {
	for _, scale := range []float64{1, 1e3, 1e6, 1e9} {
		if seconds := value / scale; seconds >= 1e8 && seconds < 1e10 {
			return scale
		}
	}
	return 0
}

func nearNow(value float64) bool {
	const year = 365 * 24 * 3600
	ahead := value/unit(value) - float64(time.Now().Unix())
	return ahead > -year && ahead < 20*year
}

// explains reports whether two numbers are equal, or differ only as the clock would make them.
func (w window) explains(a, b number) bool {
	gap, length := b.value-a.value, w.most-w.least
	whole := a.value == math.Trunc(a.value) && b.value == math.Trunc(b.value)
	switch scale := unit(a.value); {
	case a.text == b.text:
		return true
	case a.duration:
		return math.Abs(gap) <= length || whole && w.readsClock && math.Abs(gap) <= 1 && min(a.value, b.value) >= 10
	case scale > 0 && !whole: // a fraction may count from any epoch
		return gap/scale >= w.least && gap/scale <= w.most
	case scale > 0 && nearNow(a.value):
		backwards := gap*float64(w.order) < 0
		return (gap+1)/scale >= w.least && (gap-1)/scale <= w.most && !backwards && (scale > 1 || w.ticks)
	case !w.readsClock:
		return false
	case whole: // milliseconds left
		return min(a.value, b.value) >= 500 && math.Abs(gap) <= 1000*length && math.Abs(gap) <= a.value/10 && w.inResult
	}
	return math.Abs(gap) <= length
}
