// Package verdict judges evidence against a contract: which writes stayed,
// whether the caller was told the truth, and what to do next.
//
// Facts come first: the Effect of the operation, and whether the caller was
// told of success, of a refusal, or nothing certain. The first row that fits
// gives the Kind.
//
//  1. The evidence cannot be trusted: Hold.
//  2. The caller got a connection error, and no write stayed in part or twice: Hold.
//  3. Something failed or was repeated, writes stayed that the contract does
//     not allow, and its Plan covers them: Reconcile.
//  4. The same, with no plan that covers them: Hold.
//  5. Any other mismatch with the contract: Repair.
//  6. A write's reply was lost, other writes followed in place of a resend, and
//     the contract does not say what should result: Hold.
//  7. Otherwise: Accept.
//
// Accept holds for the script, server, inputs and state that were tested. It
// says nothing of durability, or of effects outside Redis.
package verdict

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// Kind is what to do. The zero Kind is no verdict.
type Kind int

// The kinds.
const (
	Accept    Kind = iota + 1 // the operation did as its contract says
	Repair                    // the code is wrong, and no failure left writes behind
	Hold                      // stop: neither retry nor undo blindly
	Reconcile                 // writes stayed, and an approved plan corrects them
)

// String is the kind in capitals.
func (k Kind) String() string {
	if k < Accept || k > Reconcile {
		return "NO VERDICT"
	}
	return [...]string{"ACCEPT", "REPAIR", "HOLD", "RECONCILE"}[k-1]
}

// GoString is String, so that testify prints kinds by name.
func (k Kind) GoString() string { return k.String() }

// Effect is how much of the operation's work stayed.
type Effect int

// The effects.
const (
	Unknown  Effect = iota // the evidence cannot say
	None                   // nothing stayed
	Complete               // all of it stayed, once
	Partial                // some of it stayed
	Repeated               // a write applied more than once
)

// String is the effect in lower case.
func (e Effect) String() string {
	if e < None || e > Repeated {
		return "unknown"
	}
	return [...]string{"none", "complete", "partial", "repeated"}[e-1]
}

// GoString is String, so that testify prints effects by name.
func (e Effect) GoString() string { return e.String() }

// Contract is what the operation should do. The empty contract means that it
// succeeds, and that no command inside it fails.
type Contract struct {
	// Result, if set, is what success returns. 1 equals int64(1), and redis.Nil
	// declares a nil reply.
	Result any
	// Error, if set, means that the operation must be refused with an error that
	// contains this text. It never excuses a write.
	Error string
	// After, if set, is how these keys end; the operation changes no other. A
	// value with no TTL requires none.
	After probe.State
	// Ignore lists the keys that may change although After is set, as Redis glob patterns.
	Ignore []string
	// Invariant, if set, must hold of the state afterwards.
	Invariant func(probe.State) error
	// Tolerate lists the error codes that the code handles on purpose, such as BUSYGROUP.
	Tolerate []string
	// MaxAttempts, if set, is how many times the operation may send EXEC.
	MaxAttempts int
	// Plan, if set, turns Hold into Reconcile when it covers all that stayed.
	Plan *Plan
}

// Plan is an approved correction of the writes that a failure leaves. The
// correction is a new write, which can fail; see explore.Rehearse.
type Plan struct {
	ApprovedBy, Reason string
	// Covers is each key that the failure may change, with the value that it leaves.
	Covers probe.State
	// Channels lists those on which it may have published.
	Channels []string
	// After is how keys must end once corrected.
	After probe.State
}

func (c Contract) check() error {
	switch p := c.Plan; {
	case c.Result != nil && c.Error != "":
		return errors.New("it declares both a Result and an Error, and an operation gives only one")
	case len(c.Ignore) > 0 && c.After == nil:
		return errors.New("it has Ignore and no After, and without After any key may change")
	case c.MaxAttempts < 0:
		return errors.New("its MaxAttempts is negative")
	case p == nil:
	case strings.TrimSpace(p.ApprovedBy) == "":
		return errors.New("its plan has no approver: set ApprovedBy")
	case strings.TrimSpace(p.Reason) == "":
		return errors.New("its plan has no reason: set Reason")
	case len(p.After) == 0:
		return errors.New("its plan does not say what state must result: set After")
	}
	return nil
}

// checkKeys refuses a key that was never read, of which anything would seem true.
func (c Contract) checkKeys(prefix string) error {
	for _, key := range slices.Sorted(maps.Keys(c.After)) {
		if !strings.HasPrefix(key, prefix) {
			return fmt.Errorf("its After names key %s, outside the fixture's prefix %q: name it with fx.Key", keyspace.Label(key), prefix)
		}
	}
	return nil
}

// Verdict is the judgement of one run. Its String is the failure text.
type Verdict struct {
	Kind   Kind
	Effect Effect
	Reason string
	// Retained lists the operation's changes that stayed.
	Retained []probe.Change
	// Damaged names the keys that did not end as they should, where that is known.
	Damaged []string
	// Fix is what to change in the code or the test. It is empty for Accept.
	Fix string
	// Owner is who acts: "operations", "caller", "data owner", "service team" or "script author".
	// Next is what they do: the Fix, or for Hold and Reconcile what to do if it happens in production.
	Owner, Next string
	Notes       []string
	// Replay is the command that runs only this case, where one is known.
	Replay string
	// Err is set when the contract itself is wrong. Kind is then Hold, and every check fails.
	Err error
	// Untrusted is set when the evidence shows nothing for certain. Kind is then Hold, and every check fails.
	Untrusted bool
	// Evidence is what was judged.
	Evidence *probe.Evidence

	contract  Contract
	invariant string // "held", or how it broke
}
