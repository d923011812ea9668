package explore

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
)

// Option changes an exploration.
type Option func(*config)

type config struct {
	invariants  []func(probe.State) error
	checks      []func(probe.State, []Result) error
	classes     Class // all that are included
	named       Class // those of them that Include named
	tolerate    []string
	private     []string
	bestEffort  []string
	answers     func(Result) Answer
	setup       []fixture.Op
	settling    *settling
	depth       int
	anyRefusal  bool // a run with no fault may fail, as in a history
	parallel    bool
	budget      int
	preemptions int // -1 for any number
	accepted    []*waiver
	assumed     []*waiver
	err         error
}

const defaultBudget = 10_000

func newConfig(opts []Option) (*config, error) {
	c := &config{budget: defaultBudget, preemptions: -1, depth: defaultDepth}
	for _, opt := range opts {
		if c.require(opt != nil, "an option is nil"); opt != nil {
			opt(c)
		}
	}
	return c, c.err
}

func (c *config) require(ok bool, format string, args ...any) {
	if !ok {
		c.err = errors.Join(c.err, fmt.Errorf(format, args...))
	}
}

// Class is a kind of fault that is tried only on request.
type Class int

// The classes. Faults always tries Expiry, LostReplies, Crashes and Outages, and the
// rest on request. Races always tries Expiry, and those that follow it on request.
const (
	Denials          Class = 1 << iota // ACL denies each command
	OutOfMemory                        // memory runs out before each write
	BadArguments                       // an argument is missing, not a number, or a zero TTL
	LargeCollections                   // a collection that a script reads is past the limit of Lua's unpack
	Recovery                           // after an error, the fault is removed and the operation is called again
	Expiry                             // a key with a TTL expires at any point of a schedule
	LostReplies                        // one reply is lost at any point of a schedule
	Crashes                            // a caller dies after any request, or at any Step
	Outages                            // a request and its resends fail, and the next gets through
	Eviction                           // any key is evicted at any point, a private one too
	Delays                             // a write lands after its own resend
)

const (
	allClasses  = Delays<<1 - 1
	raceClasses = allClasses &^ (Expiry - 1)
)

var classNames = strings.Fields("Denials OutOfMemory BadArguments LargeCollections Recovery Expiry LostReplies Crashes Outages Eviction Delays")

// String is the name of the constant.
func (c Class) String() string {
	var names []string
	for i, name := range classNames {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// Include adds classes of faults. One that the exploration cannot try is an error.
func Include(classes ...Class) Option {
	return func(c *config) {
		for _, class := range classes {
			c.require(class > 0 && class&^allClasses == 0, "Include was given %d, which is no class", int(class))
			c.classes, c.named = c.classes|class, c.named|class
		}
	}
}

// All adds every class that the exploration can try.
func All() Option { return func(c *config) { c.classes = allClasses } }

// cannotTry is the error for classes that Include named in vain, or nil.
func (c *config) cannotTry(classes Class, why string) error {
	if c.named&classes == 0 {
		return nil
	}
	return fmt.Errorf("it cannot try %v, which explore.Include names: %s", c.named&classes, why)
}

// Invariant adds a rule that the state must keep, and must not change. Where a
// fault breaks it before the operation starts, the operation is not blamed.
func Invariant(rule func(probe.State) error) Option {
	return func(c *config) {
		c.require(rule != nil, "Invariant was given nil")
		c.invariants = append(c.invariants, rule)
	}
}

// Result is what one operation returned.
type Result struct {
	Value any
	Err   error
}

// Check is Invariant for a rule that also sees what each operation returned.
func Check(rule func(probe.State, []Result) error) Option {
	return func(c *config) {
		c.require(rule != nil, "Check was given nil")
		c.checks = append(c.checks, rule)
	}
}

// Tolerate lists the error codes that the code handles on purpose, such as BUSYGROUP.
func Tolerate(codes ...string) Option {
	return func(c *config) { c.tolerate = append(c.tolerate, codes...) }
}

// Setup runs op, with no fault, before each run. It is for state that lives in
// the process, such as a held lock's token.
func Setup(op fixture.Op) Option {
	return func(c *config) {
		c.require(op != nil, "Setup was given nil")
		c.setup = append(c.setup, op)
	}
}

// Parallel spreads the runs over a server for each core. The operations must
// use the client that they are given, and be safe to call concurrently. With
// Setup or on a URL server, runs stay one at a time.
func Parallel() Option { return func(c *config) { c.parallel = true } }

// Budget is the most faults or schedules to run; the default is 10,000. An
// exploration that needs more fails.
func Budget(runs int) Option {
	return func(c *config) {
		c.require(runs > 0, "Budget must be positive, not %d", runs)
		c.budget = runs
	}
}

// Preemptions bounds a search for races to the schedules that interrupt an
// operation at most n times. The report states the bound.
func Preemptions(n int) Option {
	return func(c *config) {
		c.require(n > 0, "Preemptions must be positive, not %d: with none there is no race", n)
		c.preemptions = n
	}
}

// Accept passes a known finding, by its ID or by the name of its subtest. A name
// covers those below it, so "partial/line-2" or "lost-reply" also covers harm that
// you have not seen: give the whole ID that the failure prints. An unfiltered run fails on an acceptance that matches nothing.
func Accept(name, reason string) Option {
	return func(c *config) { c.accepted = append(c.accepted, c.waiver("Accept", name, reason)) }
}

// Assume leaves out the faults under a subtest's name: "wrong-type/ledger"
// says that the key ledger always has its type. The summary lists it, and an
// assumption that matches nothing is an error.
func Assume(name, reason string) Option {
	return func(c *config) { c.assumed = append(c.assumed, c.waiver("Assume", name, reason)) }
}

// waiver is an acceptance or an assumption.
type waiver struct {
	option, name, reason string
	used                 atomic.Bool
}

func (c *config) waiver(option, name, reason string) *waiver {
	c.require(name != "", "%s needs a name", option)
	c.require(strings.TrimSpace(reason) != "", "%s(%q) needs a reason", option, name)
	return &waiver{option: option, name: name, reason: reason}
}

// covers reports whether a path is another, or lies above it.
func covers(path, other string) bool { return other == path || strings.HasPrefix(other, path+"/") }

// waive returns a waiver that covers one of the names, and marks all that do as used.
func waive(waivers []*waiver, names ...string) (found *waiver) {
	for _, w := range waivers {
		for _, name := range names {
			if covers(w.name, name) {
				w.used.Store(true)
				found = w
			}
		}
	}
	return found
}
