package report

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// Baseline checks the verdict as verdict.Require does, then compares the case
// with its file under testdata. A difference or a missing file stops the test.
//
// With REDISATOM_UPDATE=1 it writes the file instead, but only for a verdict
// that passed, and never over a file that it cannot read.
func Baseline(t testing.TB, ev *probe.Evidence, c verdict.Contract, opts ...Option) verdict.Verdict {
	t.Helper()
	root, pkg := record.Location()
	cfg := config{want: verdict.Accept, dir: filepath.Join(root, pkg, "testdata")}
	for _, opt := range opts {
		if err := opt(&cfg); err != nil {
			t.Fatalf("report.Baseline: %v", err)
		}
	}
	label := strings.TrimSuffix(t.Name()+"-"+cfg.name, "-")
	path := filepath.Join(cfg.dir, record.FileName(label, t.Name()+"\x00"+cfg.name)+".baseline.json")
	v := verdict.Classify(ev, c)
	if v.Err != nil || v.Untrusted {
		t.Fatalf("report.Baseline: there is nothing to pin, because %s", text.Line(v.Reason))
	}
	var why []any // a verdict that flips is best explained by what changed
	if v.Kind != cfg.want {
		if was, err := loadPin(path); err == nil {
			why = []any{"report.Baseline: " + compare(was, cfg.pin(t.Name(), ev, v), cfg.anyServer)}
		}
	}
	v = verdict.Expect(t, ev, c, cfg.want, why...)
	if err := cfg.check(t, path, cfg.pin(t.Name(), ev, v)); err != nil {
		headline, _, _ := strings.Cut(err.Error(), "\n")
		v.Record(record.Test{TB: t, About: record.About{Failure: "the baseline does not match: " + headline}})
		t.Fatalf("report.Baseline: %v", err)
	}
	return v
}

// inUse holds the paths that running tests have checked, so that one case never replaces another.
var inUse sync.Map

func (c config) check(t testing.TB, path string, now pin) error {
	t.Helper()
	if _, taken := inUse.LoadOrStore(path, true); taken {
		return errors.New("this test has already checked a baseline of this name: give each its own with report.Case")
	}
	t.Cleanup(func() { inUse.Delete(path) })

	was, err := loadPin(path)
	missing, update := errors.Is(err, fs.ErrNotExist), os.Getenv("REDISATOM_UPDATE") == "1"
	switch {
	case missing && !update:
		return fmt.Errorf("%s is missing: run the test with REDISATOM_UPDATE=1, then review the file and commit it", path)
	case missing:
	case err != nil:
		return fmt.Errorf("%w. It was left as it is", err)
	default:
		drift := compare(was, now, c.anyServer)
		if drift == "" {
			return nil
		} else if !update {
			return fmt.Errorf("%s\n  file  %s\n  next  once revalidated, run the test with REDISATOM_UPDATE=1", drift, path)
		}
	}
	data, err := text.Marshal(now)
	if err == nil {
		err = record.WriteFile(path, data)
	}
	if err == nil {
		t.Logf("report.Baseline: wrote %s", path)
	}
	return err
}

func loadPin(path string) (pin, error) {
	p, err := record.ReadFile[pin](path, pinFormat)
	if err == nil && (p.Test == "" || len(p.Behaviour.Verdict) == 0) {
		err = fmt.Errorf("%s is damaged: it names no test or no verdict", path)
	}
	return p, err
}
