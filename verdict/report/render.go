package report

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/record"
)

// Render reads the records in dir and its subfolders, and writes two files
// there. report.md fits a pull request comment: what needs action, what is
// accepted and why, what passed, and what was not covered. report.html adds
// each case's script lines, requests and keys, and needs no other file.
//
// The same records give the same bytes. With no record, or one that is damaged
// or newer than this package, it writes nothing and returns an error.
func Render(dir string) error {
	r, err := load(dir)
	if err != nil {
		return err
	}
	page, err := r.html()
	if err != nil {
		return err
	}
	return errors.Join(
		record.WriteFile(filepath.Join(dir, "report.md"), r.markdown()),
		record.WriteFile(filepath.Join(dir, "report.html"), page),
	)
}

// run is all the records of a folder.
type run struct {
	Cases   []*testCase
	Scripts []*script
}

// load keeps of each record only what is shown, so that large states are in memory one at a time.
func load(dir string) (*run, error) {
	r, scripts, seen := &run{}, map[string]*script{}, map[string]bool{}
	if _, err := os.ReadDir(dir); err != nil {
		return nil, fmt.Errorf("no folder of records: %w", err)
	}
	err := fs.WalkDir(os.DirFS(dir), ".", func(file string, entry fs.DirEntry, err error) error {
		// A failing test's record is also among its artifacts, under the same name.
		if err != nil || entry.IsDir() || !strings.HasSuffix(file, record.Suffix) || seen[entry.Name()] {
			return err
		}
		seen[entry.Name()] = true
		rec, err := record.Load(filepath.Join(dir, file))
		if err != nil {
			return err
		}
		c := newCase(rec, file)
		c.Listings = markScripts(rec.Evidence, scripts)
		r.Cases = append(r.Cases, c)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(r.Cases) == 0 {
		return nil, fmt.Errorf("%s holds no records: run go test -count=1 with REDISATOM_REPORT set to that folder (a cached test writes none)", dir)
	}
	r.arrange()
	return r, nil
}

// arrange names the cases, puts first those that need action, and links them.
func (r *run) arrange() {
	r.dropSuperseded()
	top := func(c *testCase) string { name, _, _ := strings.Cut(c.Name, "/"); return c.Package + " " + name }
	slices.SortFunc(r.Cases, func(a, b *testCase) int {
		return cmp.Or(cmp.Compare(top(a), top(b)), cmp.Compare(a.order, b.order), cmp.Compare(a.File, b.File))
	})
	type test struct{ pkg, name string }
	total, nth, byRun := map[test]int{}, map[test]int{}, map[string]*testCase{}
	for _, c := range r.Cases {
		if c.Finding == nil && c.standing != unlisted { // an ID tells findings apart
			total[test{c.Package, c.Name}]++
		}
		if byRun[c.runID] == nil {
			byRun[c.runID] = c
		}
	}
	for _, c := range r.Cases {
		if t := (test{c.Package, c.Name}); total[t] > 1 && c.Finding == nil && c.standing != unlisted {
			nth[t]++
			c.Name += fmt.Sprintf(" (%d)", nth[t])
		}
		if original := byRun[c.CorrectsID]; c.CorrectsID != "" && original != nil {
			c.Corrects, original.Corrections = original, append(original.Corrections, c)
		}
	}
	slices.SortStableFunc(r.Cases, func(a, b *testCase) int { return cmp.Compare(a.standing, b.standing) })
	for i, c := range r.Cases {
		c.Number = i + 1
		for _, l := range c.Listings {
			if l.Script.Cases++; l.Script.Cases == 1 {
				r.Scripts = append(r.Scripts, l.Script)
			}
		}
	}
}

// dropSuperseded keeps, of the records of a run whose test then failed, the one that says most.
func (r *run) dropSuperseded() {
	failedRuns, explained := map[string]bool{}, map[string]bool{}
	for _, c := range r.Cases {
		if c.standing == needsAction && c.failure != record.FailedLater {
			for name := c.Package + " " + c.Name; name != "." && !explained[name]; name = path.Dir(name) {
				explained[name] = true
			}
		}
	}
	r.Cases = slices.DeleteFunc(r.Cases, func(c *testCase) bool { return c.failure == record.FailedLater && explained[c.Package+" "+c.Name] })
	for _, c := range r.Cases {
		failedRuns[c.Name+c.runID] = failedRuns[c.Name+c.runID] || c.failure != ""
	}
	r.Cases = slices.DeleteFunc(r.Cases, func(c *testCase) bool { return c.standing > needsAction && failedRuns[c.Name+c.runID] })
}
