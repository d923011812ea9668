package explore

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/vary"
	"github.com/redisatom/redisatom/probe"
)

// The masks make all tokens alike, and all TTLs, and messages in any order. In
// a race it matters whose they are, and this file compares that.

// spot is where tokens end up: a key or a channel, or one operation's result.
type spot struct {
	label, part string
	op          int // from 1, for a result
}

var longWord = regexp.MustCompile(`[A-Za-z0-9+/=_-]{6,}`)

// tokens lists the words of a text that are made anew in each run. A number
// counts when it is too long to be a count, and is not the time.
func (s *raceSearch) tokens(text string) []string {
	return slices.DeleteFunc(longWord.FindAllString(text, -1), func(word string) bool {
		if strings.Trim(word, "0123456789-") == "" {
			nanoseconds, _ := strconv.ParseInt(word, 10, 64) // one that does not fit is no time either
			return len(word) < 18 || time.Since(time.Unix(0, nanoseconds)).Abs() < 7*24*time.Hour
		}
		return !strings.HasSuffix(s.masks.Label(word), "*")
	})
}

// authors maps each token to the one operation that had it without being told it.
func (s *raceSearch) authors(run schedule) map[string]int {
	authors, told := map[string]int{}, make([]strings.Builder, len(s.ops))
	uses := func(op int, text string) {
		for _, token := range s.tokens(text) {
			if author, known := authors[token]; strings.Contains(told[op].String(), token) {
				continue
			} else if authors[token] = op; known && author != op {
				authors[token] = -1
			}
		}
	}
	for _, step := range run.Evidence.Steps {
		if args := step.Args; !step.Handshake {
			if step.Script != "" {
				args = args[2:]
			}
			uses(step.Op, strings.Join(args, " "))
			told[step.Op].WriteString(string(step.Reply))
		}
	}
	for op, rendered := range run.Results {
		if run.results[op].failure() == nil {
			uses(op, rendered)
		}
	}
	return authors
}

// provenance says whose tokens each spot ends with.
func (s *raceSearch) provenance(run schedule) map[spot][]string {
	authors, spots := s.authors(run), map[spot][]string{}
	add := func(at spot, cells ...string) {
		var whose []int
		for _, token := range s.tokens(strings.Join(cells, " ")) {
			if author, known := authors[token]; known && author >= 0 {
				whose = append(whose, author)
			}
		}
		if slices.Sort(whose); whose != nil {
			spots[at] = append(spots[at], fmt.Sprint(whose))
			slices.Sort(spots[at])
		}
	}
	if len(authors) == 0 {
		return nil
	}
	for op, rendered := range run.Results {
		add(spot{op: op + 1}, rendered)
	}
	for _, c := range run.Changes {
		label := s.masks.Label(c.Key)
		add(spot{label: label}, c.Key)
		for part, cell := range parts(c.After) {
			add(spot{label: label, part: "." + s.masks.Label(part)}, c.Key, part, cell)
		}
	}
	for channel, payloads := range byChannel(run) {
		for i, payload := range payloads {
			add(spot{label: vary.Messages, part: fmt.Sprint(s.masks.Label(channel), " ", i)}, payload)
		}
	}
	return spots
}

// parts cuts a value into its cells, by position, field or member.
func parts(value probe.Value) map[string]string {
	cells := map[string]string{}
	switch value.Type() {
	case keyspace.String:
		cells[""] = value.Text()
	case keyspace.Hash:
		return value.Fields()
	case keyspace.List:
		for i, item := range value.Items() {
			cells[position(i)] = item
		}
	case keyspace.Stream:
		for i, entry := range value.Entries() {
			cells[position(i)] = strings.Join(entry.Fields, " ")
		}
	case keyspace.Set:
		for _, member := range value.Items() {
			cells[member] = ""
		}
	case keyspace.ZSet:
		for member := range value.Scores() {
			cells[member] = ""
		}
	}
	return cells
}

// position spells an index as something that no mask hides.
func position(i int) string { return string(rune(0x10000 + i)) }

func byChannel(run schedule) map[string][]string {
	payloads := map[string][]string{}
	for _, message := range run.Evidence.Published {
		payloads[message.Channel] = append(payloads[message.Channel], message.Payload)
	}
	return payloads
}

// misplaced lists the keys and the results that have, of two runs that the masks
// hold alike, another operation's token or TTL, or messages in another order.
func (s *raceSearch) misplaced(run schedule, reference serial) (keys []string, ops []int) {
	theirs := s.provenance(reference.schedule)
	for at, whose := range s.provenance(run) {
		switch {
		case len(theirs[at]) != len(whose) || slices.Equal(theirs[at], whose):
		case at.op == 0:
			keys = append(keys, at.label)
		default:
			ops = append(ops, at.op-1)
		}
	}
	sent := byChannel(reference.schedule)
	for channel, got := range byChannel(run) {
		if want := sent[channel]; !slices.Equal(got, want) && slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			keys = append(keys, vary.Messages)
		}
	}
	for label, ratio := range s.ttlRatios(run, reference.schedule) {
		if ratio > 2 && !s.jittered[label] {
			keys = append(keys, label)
		}
	}
	slices.Sort(keys)
	slices.Sort(ops)
	return slices.Compact(keys), slices.Compact(ops)
}

// ttlRatios says, of the keys whose TTLs in two runs differ by more than time explains, how many times the one is the other.
func (s *raceSearch) ttlRatios(a, b schedule) map[string]float64 {
	ratios := map[string]float64{}
	slack := time.Second + a.End.Sub(a.Start) + b.End.Sub(b.Start)
	for _, c := range a.Changes {
		other := b.Evidence.After[c.Key]
		x, y := c.After.TTL(), other.TTL()
		apart := time.Duration(keyspace.Value(c.After).Expiry().At-keyspace.Value(other).Expiry().At) * time.Millisecond
		if x > 0 && y > 0 && (x-y).Abs() > slack && apart.Abs() > slack {
			ratios[s.masks.Label(c.Key)] = float64(max(x, y)) / float64(min(x, y))
		}
	}
	return ratios
}

// learnFrom takes two runs of one schedule, which differ only by chance.
func (s *raceSearch) learnFrom(a, b schedule) {
	s.masks.Learn(a.Run, b.Run)
	if s.jittered == nil {
		s.jittered = map[string]bool{}
	}
	for label := range s.ttlRatios(a, b) {
		s.jittered[label] = true
	}
}
