// Package record stores a case's evidence and verdict as a JSON file that
// opens with no server.
package record

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Format is the version of the record format. The field names of Record and of
// the probe types in it are that format.
const Format = 1

// Suffix ends the name of every record file.
const Suffix = ".record.json"

// Record is one case.
type Record struct {
	Format  int
	Package string
	Test    string
	Order   int64 // among the records of one test process

	Verdict  Verdict
	Expected string `json:",omitempty"` // the kind that the test asked for, if it asked
	Contract Contract
	Result   string `json:",omitempty"` // rendered
	Err      string `json:",omitempty"`
	Evidence *probe.Evidence
	// Earlier is the first attempt, when Evidence was judged as its retry.
	Earlier *probe.Evidence `json:",omitempty"`
	About
}

// About is what a test knows of a verdict beside the verdict itself.
type About struct {
	// Failure says why the test failed although this verdict was as it wanted.
	Failure     string       `json:",omitempty"`
	Finding     *Finding     `json:",omitempty"`
	Exploration *Exploration `json:",omitempty"`
}

// FailedLater is the Failure of a test that gave no other.
const FailedLater = "the test failed after this verdict, on a check of its own"

// Finding is set on the record of a finding.
type Finding struct {
	ID, Fault            string
	Accepted             string `json:",omitempty"` // the reason
	Declaration, GivesUp string `json:",omitempty"`
	Guard                string `json:",omitempty"` // lines of Lua
}

// Exploration is set on the one record of a whole exploration, whose evidence is a fault-free run.
type Exploration struct {
	Summary    string
	Findings   int
	NotCovered []string `json:",omitempty"`
}

// Test is a test whose records say more, and may stand for one of its subtests.
type Test struct {
	testing.TB
	About
	Subtest string
}

// Verdict is verdict.Verdict as text.
type Verdict struct {
	Kind, Effect, Reason string
	Owner, Next, Replay  string         `json:",omitempty"`
	Fix                  string         `json:",omitempty"`
	Damaged              []string       `json:",omitempty"`
	Notes                []string       `json:",omitempty"`
	Retained             []probe.Change `json:",omitempty"`
}

// Contract is verdict.Contract as data.
type Contract struct {
	Result, Error string      `json:",omitempty"`
	After         probe.State `json:",omitzero"`
	Ignore        []string    `json:",omitempty"`
	Invariant     string      `json:",omitempty"` // "held", or how it broke
	Tolerate      []string    `json:",omitempty"`
	MaxAttempts   int         `json:",omitempty"`
	Plan          *Plan       `json:",omitempty"`
}

// Plan is verdict.Plan.
type Plan struct {
	ApprovedBy, Reason string
	Covers             probe.State
	Channels           []string
	After              probe.State
}

// Save writes the record into dir under a name of its own. A run that is
// judged alike twice is saved once, and no file is ever replaced.
func Save(dir string, r Record) error {
	r.Format = Format
	identity := Record{Package: r.Package, Test: r.Test, Verdict: r.Verdict, Contract: r.Contract, Result: r.Evidence.ID, About: r.About}
	if r.Evidence.ID == "" { // nothing else tells two such runs apart
		identity.Order = r.Order
	}
	id, err := text.Marshal(identity)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, FileName(r.Test, string(id))+Suffix)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := text.Marshal(r)
	if err != nil {
		return err
	}
	return WriteFile(path, data)
}

// Load reads one record. Its indexes can be followed without a check.
func Load(path string) (Record, error) {
	r, err := ReadFile[Record](path, Format)
	if err != nil {
		return r, err
	}
	if err := r.validate(); err != nil {
		return r, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return r, nil
}

func (r Record) validate() error {
	ev := r.Evidence
	if ev == nil {
		return errors.New("it has no evidence")
	}
	if !slices.Contains([]string{"ACCEPT", "REPAIR", "HOLD", "RECONCILE"}, r.Verdict.Kind) {
		return fmt.Errorf("its verdict is %s", text.Quote(r.Verdict.Kind))
	}
	for i, step := range ev.Steps {
		if !whole(step) || step.Op < 0 || len(ev.Race) > 0 && step.Op >= len(ev.Race) {
			return fmt.Errorf("request %d is incomplete, or belongs to no operation", i+1)
		}
	}
	for i, tx := range ev.Transactions {
		if tx.Multi < 0 || max(tx.Multi, tx.Exec) >= len(ev.Steps) || slices.ContainsFunc(tx.Commands, func(s probe.Step) bool { return !whole(s) }) {
			return fmt.Errorf("transaction %d names a request that is not there", i+1)
		}
	}
	return nil
}

func whole(step probe.Step) bool {
	return len(step.Args) > 1 || len(step.Args) == 1 && step.Script == ""
}
