// Package record stores a case's evidence and verdict as a JSON file that
// opens with no server.
package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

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
	Contract Contract
	Result   string `json:",omitempty"` // rendered
	Err      string `json:",omitempty"`
	Evidence *probe.Evidence
}

// Verdict is verdict.Verdict as text.
type Verdict struct {
	Kind, Effect, Reason string
	Owner, Next, Replay  string         `json:",omitempty"`
	Notes                []string       `json:",omitempty"`
	Retained             []probe.Change `json:",omitempty"`
}

// Contract is verdict.Contract as data.
type Contract struct {
	Result, Error string      `json:",omitempty"`
	After         probe.State `json:",omitzero"`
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

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// Save writes the record into dir under a name of its own. A run that is
// judged alike twice is saved once, and no file is ever replaced.
func Save(dir string, r Record) error {
	r.Format = Format
	identity, err := text.Marshal(Record{Package: r.Package, Test: r.Test, Verdict: r.Verdict, Contract: r.Contract, Result: r.Evidence.ID})
	if err != nil {
		return err
	}
	name := unsafeInName.ReplaceAllString(r.Test, "_")
	path := filepath.Join(dir, fmt.Sprintf("%.80s-%.8x%s", name, sha256.Sum256(identity), Suffix))
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := text.Marshal(r)
	if err != nil {
		return err
	}
	return WriteFile(path, data)
}

// WriteFile replaces a file in one step, so that no reader sees half of it.
func WriteFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".redisatom-*")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Chmod(0o644), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}

// ReadFile decodes a record or a baseline whose format is at most newest.
func ReadFile[T any](path string, newest int) (v T, err error) {
	data, err := os.ReadFile(path) //nolint:gosec // the user's own file
	if err != nil {
		return v, err
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	var head struct{ Format int }
	switch err = json.Unmarshal(data, &head); {
	case err == nil && head.Format > newest:
		return v, fmt.Errorf("%s has format %d, and this redisatom reads up to %d: upgrade redisatom", path, head.Format, newest)
	case err == nil && head.Format < 1:
		err = errors.New("it names no format")
	case err == nil:
		v, err = text.Unmarshal[T](data)
	}
	if err != nil {
		return v, fmt.Errorf("%s is damaged, or is not JSON in UTF-8: %w", path, err)
	}
	return v, nil
}

// Load reads one record.
func Load(path string) (Record, error) {
	r, err := ReadFile[Record](path, Format)
	if err == nil && (r.Evidence == nil || r.Verdict.Kind == "") {
		err = fmt.Errorf("%s is damaged: it has no evidence or no verdict", path)
	}
	return r, err
}

// Dir is the folder that REDISATOM_REPORT names, or empty. A relative one
// starts at the module's root, so that all packages of a test run share it.
func Dir() string {
	dir := os.Getenv("REDISATOM_REPORT")
	if dir == "" || filepath.IsAbs(dir) {
		return dir
	}
	root, _ := Location()
	return filepath.Join(root, dir)
}

// Location gives the root of the module under test, and the package's folder
// in it, such as "./store". go test starts in that folder.
var Location = func() func() (root, pkg string) {
	start, _ := os.Getwd()
	return sync.OnceValues(func() (string, string) {
		for root := start; filepath.Dir(root) != root; root = filepath.Dir(root) {
			if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
				return root, "." + filepath.ToSlash(strings.TrimPrefix(start, root))
			}
		}
		return start, "."
	})
}()
