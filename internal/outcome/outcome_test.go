package outcome_test

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/probe"
)

var epoch = time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)

// at is the start of run n. Each takes 10 ms.
func at(n int) time.Time { return epoch.Add(time.Duration(n) * 1700 * time.Millisecond) }

// step is a command of an operation on the key that it names first.
func step(op int, args ...string) probe.Step {
	return probe.Step{Op: op, Args: args, Keys: args[1:2], Write: args[0] != "GET", Outcome: "+OK\r\n", Delivery: probe.Answered}
}

func run(n int, after probe.State, result any, steps ...probe.Step) *outcome.Outcome {
	ev := &probe.Evidence{Before: probe.State{}, After: after, Steps: steps}
	return outcome.Of(outcome.Run{Evidence: ev, Results: []evidence.Result{{Value: result}, {}}, Start: at(n), End: at(n).Add(10 * time.Millisecond)})
}

func learn(sample func(n int) *outcome.Outcome) *outcome.Pattern {
	return outcome.Learn(sample(0), sample(1), sample(2), sample(3))
}

func TestOnlyWhatVariesIsRelaxed(t *testing.T) {
	millis := func(n int, ahead time.Duration) string { return strconv.FormatInt(at(n).Add(ahead).UnixMilli(), 10) }
	bytes := func(n int) string { return string([]byte{byte(200 + n), byte(7 * n), byte(99 - n), byte(33 + n)}) }
	for name, value := range map[string]func(n, count int) string{
		"a constant":           func(_, count int) string { return strconv.Itoa(count) },
		"a date that is data":  func(_, count int) string { return epoch.AddDate(0, count, 0).Format(time.RFC3339) },
		"beside a token":       func(_, count int) string { return fmt.Sprintf("%s:%d", rand.Text(), count) },
		"beside base64":        func(n, count int) string { return fmt.Sprintf("%s count=%d", strings.Repeat("a+/", n), count) },
		"between random bytes": func(n, count int) string { return bytes(n) + string([]byte{0, byte(count)}) + bytes(n+9) },
		"a deadline":           func(n, count int) string { return millis(n, time.Duration(count)*time.Minute) },
		"a deadline as a date": func(n, count int) string { return at(n).Add(time.Duration(count) * time.Hour).Format(time.RFC3339Nano) },
		"a number with jitter": func(n, count int) string { return strconv.Itoa(count*1000 + n%3) },
		"at the end of a long text": func(_, count int) string {
			return strings.Repeat("word ", 20_000) + rand.Text() + " " + strconv.Itoa(count)
		},
		"JSON in any order": func(n, count int) string {
			if n > 3 {
				return fmt.Sprintf(`{"n":%d,"by":%q}`, count, rand.Text())
			}
			return fmt.Sprintf(`{"by":%q,"n":%d}`, rand.Text(), count)
		},
		"MessagePack in any order": func(n, count int) string {
			if n > 3 {
				return "\x82\xa1n" + string(byte(count)) + "\xa2by\xba" + rand.Text()
			}
			return "\x82\xa2by\xba" + rand.Text() + "\xa1n" + string(byte(count))
		},
	} {
		t.Run(name, func(t *testing.T) {
			stored := func(n, count int) *outcome.Outcome {
				return run(n, probe.State{"k": probe.String(value(n, count))}, nil)
			}
			p := learn(func(n int) *outcome.Outcome { return stored(n, 1) })
			assert.Empty(t, p.Compare(stored(5, 1), nil).Keys)
			assert.Equal(t, []string{"k"}, p.Compare(stored(5, 2), nil).Keys)
		})
	}
}

func TestATokenIsComparedByWhoSentIt(t *testing.T) {
	won := func(n, winner int) *outcome.Outcome {
		tokens := []string{rand.Text(), rand.Text()}
		return run(n, probe.State{"l": probe.List(tokens[winner])}, nil, step(0, "RPUSH", "l", tokens[0]), step(1, "RPUSH", "l", tokens[1]))
	}
	p := learn(func(n int) *outcome.Outcome { return won(n, 1) })
	assert.Empty(t, p.Compare(won(5, 1), nil).Keys)
	assert.Equal(t, []string{"l"}, p.Compare(won(5, 0), nil).Keys)
}

func TestCiphertextIsComparedByWhatItsWriterHadRead(t *testing.T) {
	updates := func(n int, overlap bool, bases map[outcome.Store]outcome.Basis) *outcome.Outcome {
		first, second := rand.Text(), rand.Text()
		steps := []probe.Step{step(0, "GET", "k"), step(0, "SET", "k", first), step(1, "GET", "k"), step(1, "SET", "k", second)}
		if overlap {
			steps[1], steps[2] = steps[2], steps[1]
		}
		o := run(n, probe.State{"k": probe.String(second)}, nil, steps...)
		o.Bases = bases
		return o
	}
	p := learn(func(n int) *outcome.Outcome { return updates(n, false, nil) })
	assert.Empty(t, p.Compare(updates(5, false, nil), nil).Keys)
	assert.Equal(t, []string{"k"}, p.Compare(updates(5, true, nil), nil).Keys)

	second := outcome.Store{Op: 1, Cell: outcome.Cell{Key: "k"}}
	_, reads := p.Traced()
	assert.Len(t, reads[second], 1)
	blind := map[outcome.Store]outcome.Basis{second: {Fresh: true}}
	assert.Empty(t, learn(func(n int) *outcome.Outcome { return updates(n, false, blind) }).Compare(updates(5, true, blind), nil).Keys)
}

func TestPlacesThatAlwaysAgreeMustAgree(t *testing.T) {
	versions := func(n int, apart time.Duration) *outcome.Outcome {
		stamp := func(d time.Duration) probe.Value { return probe.String(strconv.FormatInt(at(n).Add(d).UnixNano(), 10)) }
		return run(n, probe.State{"doc": stamp(0), "index": stamp(apart)}, nil)
	}
	p := learn(func(n int) *outcome.Outcome { return versions(n, 0) })
	assert.Empty(t, p.Compare(versions(5, 0), nil).Keys)
	assert.Len(t, p.Compare(versions(5, time.Microsecond), nil).Keys, 1)
}

func TestATTLIsWhatItsCommandGave(t *testing.T) {
	expiring := func(seconds int, left time.Duration) *outcome.Outcome {
		return run(0, probe.State{"k": probe.String("v").WithTTL(left)}, nil, step(0, "SET", "k", "v", "EX", strconv.Itoa(seconds)))
	}
	p := outcome.Learn(expiring(60, time.Minute))
	assert.Empty(t, p.Compare(expiring(60, time.Minute-8*time.Millisecond), nil).Keys)
	assert.Equal(t, []string{"k"}, p.Compare(expiring(61, 61*time.Second), nil).Keys)
}

func TestAResultIsComparedWhole(t *testing.T) {
	type money struct{ cents int }
	type service struct {
		sync.Mutex
		calls int
	}
	type answer struct {
		total *money
		owner *service
		next  *answer
		tags  map[string]any
	}
	answering := func(cents, calls int) *outcome.Outcome {
		a := &answer{total: &money{cents}, owner: &service{calls: calls}, tags: map[string]any{"a": 1, "b": []string{"x"}}}
		a.next = a
		return run(0, probe.State{}, a)
	}
	p := outcome.Learn(answering(1, 1))
	assert.Empty(t, p.Compare(answering(1, 2), nil).Results, "what it only points to is no part of it")
	assert.Equal(t, []int{0}, p.Compare(answering(2, 1), nil).Results)
}

func TestAKeyThatEndsInSeveralFormsIsReported(t *testing.T) {
	list := func(n int) *outcome.Outcome {
		return run(n, probe.State{"l": probe.List(strings.Fields("a a a a")[:n%2+1]...)}, nil)
	}
	assert.Equal(t, outcome.Difference{Irregular: []string{"l"}}, learn(list).Compare(list(1), nil))
}

func TestALabelHasAStarForWhatVaries(t *testing.T) {
	named := func(n int) *outcome.Outcome {
		return run(n, probe.State{}, nil, step(0, "GET", "job:"+rand.Text()+":log"), step(0, "GET", "job:all:log"))
	}
	var labels outcome.Labels
	labels.Learn(named(0), named(1))
	assert.Equal(t, "job:*:log", labels.Of("job:"+rand.Text()+":log"))
	assert.Equal(t, "job:all:log", labels.Of("job:all:log"))
	assert.Equal(t, probe.InDB(2, "job:*:log"), labels.Of(probe.InDB(2, "job:7:log")))
}

func TestATokenMayHoldASignThatNoEarlierOneDid(t *testing.T) {
	stored := func(n int, token string) *outcome.Outcome {
		return run(n, probe.State{"k": probe.String("by " + token + ".")}, nil)
	}
	p := learn(func(n int) *outcome.Outcome { return stored(n, "x"+rand.Text()[:9]) })
	assert.Empty(t, p.Compare(stored(5, "-bcd_fghij"), nil).Keys)
	assert.NotEmpty(t, p.Compare(stored(5, "abc and de-f"), nil).Keys)
}
