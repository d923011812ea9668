package outcome

import (
	"iter"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A leaf is split into tokens, so that a part that varies does not hide its
// neighbours. How a token looks decides only where it ends, never whether it is compared.

func isDigit(b byte) bool    { return '0' <= b && b <= '9' }
func isWordByte(b byte) bool { return isDigit(b) || 'a' <= b|0x20 && b|0x20 <= 'z' }

var (
	date   = regexp.MustCompile(`^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?`)
	number = regexp.MustCompile(`^(\d+\.\d+|\d{13}-\d+)\b`) // a decimal, or the ID of a stream entry
)

// firstToken is a date, a number, a word, or else one byte.
func firstToken(s string) string {
	end, digits := 0, true
	for ; end < len(s) && isWordByte(s[end]); end++ {
		digits = digits && isDigit(s[end])
	}
	if digits && end > 0 && end < len(s) && (s[end] == '-' || s[end] == '.') {
		end = max(end, len(date.FindString(s)), len(number.FindString(s)))
	}
	return s[:min(max(end, 1), len(s))]
}

func tokens(s string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := s; rest != ""; {
			token := firstToken(rest)
			if rest = rest[len(token):]; !yield(token) {
				return
			}
		}
	}
}

// sharedEnds measures the bytes that two texts begin and end with alike, in whole words.
func sharedEnds(a, b string) (head, tail int) {
	const block = 4 << 10
	most := min(len(a), len(b))
	for head+block <= most && a[head:head+block] == b[head:head+block] {
		head += block
	}
	for head < most && a[head] == b[head] {
		head++
	}
	splits := func(s string, at int) bool { return at > 0 && at < len(s) && isWordByte(s[at-1]) && isWordByte(s[at]) }
	for limit := head - longText; head > limit && (splits(a, head) || splits(b, head)); {
		head--
	}
	for tail+block <= most-head && a[len(a)-tail-block:len(a)-tail] == b[len(b)-tail-block:len(b)-tail] {
		tail += block
	}
	for tail < most-head && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	for limit := tail - longText; tail > max(limit, 0) && (splits(a, len(a)-tail) || splits(b, len(b)-tail)); {
		tail--
	}
	return head, tail
}

// interval is a range of numbers.
type interval struct{ low, high float64 }

func (i interval) meet(j interval) interval { return interval{max(i.low, j.low), min(i.high, j.high)} }
func (i interval) empty() bool              { return i.low > i.high }

// clockOffset takes a token as a reading of the clock, and says by how many seconds it
// may be ahead of the time at which the run made it. tick is the length of its last digit.
func (o *Outcome) clockOffset(token string, wholeSeconds bool) (offset interval, tick float64, readable bool) {
	const slack = 0.002 // a server's clock is cached
	seconds, tick, readable := clockReading(token)
	if wholeSeconds {
		seconds, tick = math.Floor(seconds), 1
	}
	start, end := float64(o.Start.UnixMicro())/1e6, float64(o.End.UnixMicro())/1e6
	return interval{seconds - end - slack, seconds + tick - start + slack}, tick, readable
}

// clockReading reads a date, or a number whose first ten digits are Unix seconds.
func clockReading(token string) (seconds, tick float64, readable bool) {
	if len(token) < 8 || !isDigit(token[0]) {
		return 0, 0, false
	}
	if token[4] == '-' {
		_, fraction, _ := strings.Cut(token, ".")
		tick = math.Pow10(-strings.IndexFunc(fraction+"Z", func(r rune) bool { return !isDigit(byte(r)) }))
		t, err := time.Parse(time.RFC3339, token[:min(10, len(token))]+"T"+token[min(11, len(token)):])
		if err != nil {
			t, err = time.ParseInLocation(time.DateTime, strings.Replace(token, "T", " ", 1), time.Local)
		}
		return float64(t.UnixMicro()) / 1e6, tick, err == nil
	}
	token, _, _ = strings.Cut(token, "-")
	whole, fraction, _ := strings.Cut(token, ".")
	value, err := strconv.ParseFloat(token, 64)
	scale := math.Pow10(min(10-len(whole), 0))
	return value * scale, scale * math.Pow10(-len(fraction)), err == nil && len(whole) >= 8 && len(whole) <= 19
}
