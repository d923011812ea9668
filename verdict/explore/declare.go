package explore

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Private declares that only this code writes the keys that fit these Redis glob
// patterns, so they get no wrong type and no malformed or missing value. They still expire.
//
// Private, BestEffort and Answers state facts about your code, and one list of them
// can serve every exploration: a pattern that fits no key is no error.
func Private(patterns ...string) Option {
	return func(c *config) { c.private = append(c.private, c.patterns("Private", patterns)...) }
}

// BestEffort declares that writes to the keys or channels that fit these patterns
// may be lost or repeated. A lost TTL and a broken invariant are still findings.
func BestEffort(patterns ...string) Option {
	return func(c *config) { c.bestEffort = append(c.bestEffort, c.patterns("BestEffort", patterns)...) }
}

func (c *config) patterns(option string, patterns []string) []string {
	c.require(len(patterns) > 0 && !slices.Contains(patterns, ""), "%s needs patterns that are not empty", option)
	return patterns
}

// Answer is what a result tells the caller.
type Answer int

// The answers.
const (
	Done    Answer = iota // the work was done
	Refused               // nothing was done
	Unknown               // either may be so; with no request or reply lost, this counts as Refused
)

// Answers declares what each result tells the caller, such as an HTTP status.
// A healthy run may then be a refusal, which must have no effect. A connection
// error that the operation returns is Unknown, unless this says Refused.
func Answers(answer func(Result) Answer) Option {
	return func(c *config) {
		c.require(answer != nil, "Answers was given nil")
		c.require(c.answers == nil, "Answers was given twice: one function must tell all results")
		c.answers = answer
	}
}

// declare gives the results of a run the answers that the test has declared.
func (c *config) declare(results []evidence.Result, ev *probe.Evidence) (err error) {
	defer func() { // it may well expect a value where a fault left an error
		if p := recover(); p != nil {
			err = fmt.Errorf("the function of explore.Answers panicked on the results %v: %s", results, text.Line(fmt.Sprint(p)))
		}
	}()
	for op := 0; c.answers != nil && op < len(results); op++ {
		r := results[op]
		absent := !slices.ContainsFunc(ev.Steps, func(step probe.Step) bool { return step.Op == op }) && r.Value == nil && r.Err == nil
		if absent || r.Told != nil && r.Told.Crash {
			continue
		}
		answer := c.answers(Result{r.Value, r.Err})
		if answer < Done || answer > Unknown {
			return fmt.Errorf("the function of explore.Answers returned %d, which is no Answer", answer)
		}
		results[op] = r.Declared(evidence.Done+evidence.Answer(answer), status.Unanswered(ev.Steps, op) >= 0)
	}
	return nil
}

// declaration is a line that would declare a finding away, and what it gives up.
type declaration struct {
	option  string
	args    []string
	givesUp string // with %s for what the arguments name
}

func (d declaration) line() string {
	if d.option == "" {
		return ""
	}
	return fmt.Sprintf("explore.%s(%s)", d.option, strings.Join(d.args, ", "))
}

func (d declaration) cost() string {
	return strings.Replace(d.givesUp, "%s", strings.Join(d.args, ", "), 1)
}

// with merges two declarations by one option that takes patterns.
func (d declaration) with(other declaration) declaration {
	d.args = slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.args, other.args))))
	return d
}

func (x *exploration) privately(key string) declaration {
	return declaration{"Private", x.patternsFor(key), "Wrong types, and malformed and missing values, are no longer tried in %s."}
}

func assuming(subtest string) declaration {
	return declaration{
		"Assume", []string{strconv.Quote(subtest), `"the work takes far less time than the TTL"`},
		"No schedule in which this key expires is tried.",
	}
}

func (x *exploration) excusing(e oracle.Excuse, r evidence.Result) (d declaration) {
	if len(e.BestEffort) > 0 {
		return declaration{"BestEffort", x.patternsFor(e.BestEffort...), "Only if you can do without them: any write to %s may then be lost or repeated."}
	}
	if e.Answer == evidence.Undeclared {
		return d
	}
	test := fmt.Sprintf("fmt.Sprint(r.Value) == %q", fmt.Sprint(r.Value))
	if v := reflect.ValueOf(r.Value); r.Err != nil {
		test = "r.Err != nil"
	} else if kind := v.Kind(); v.IsValid() && v.Type().PkgPath() == "" && (kind == reflect.Int || kind == reflect.String || kind == reflect.Bool) {
		test = fmt.Sprintf("r.Value == %#v", r.Value)
	} else if len(test) > 80 || strings.Contains(test, "0x") { // it is long, or holds an address
		test = "/* its status says that Redis failed */"
	}
	function := fmt.Sprintf("func(r explore.Result) explore.Answer { if %s { return explore.Unknown }; return explore.Done }", test)
	return declaration{"Answers", []string{function}, "This result then promises nothing: all of the work or none may have been done."}
}

// patternsFor gives quoted patterns that fit some keys in every run of the test.
func (x *exploration) patternsFor(keys ...string) (patterns []string) {
	for _, key := range keys {
		key, _ = outcome.Channel(key)
		label := x.labels.Of(key)
		_, name := keyspace.Locate(label, -1)
		name = outcome.Plain(strings.TrimPrefix(name, x.prefix), "\x00")
		if label != key || !x.labels.IsFixed(key) {
			name = varyingPart.ReplaceAllString(name, "\x00")
		}
		patterns = append(patterns, strconv.Quote(strings.ReplaceAll(keyspace.Escape(name), "\x00", "*")))
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}
