package report

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/text"
)

// Render reads the records in dir and its subfolders, and writes two files
// there. report.md is an acceptance matrix that fits a pull request comment.
// report.html adds each script with its lines marked, state diffs,
// transactions and timelines, and needs no other file.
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
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		// A failing test's record is also among its artifacts, under the same name.
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, record.Suffix) || seen[entry.Name()] {
			return err
		}
		seen[entry.Name()] = true
		rec, err := record.Load(filepath.Join(dir, path))
		if err != nil {
			return err
		}
		c := newCase(rec, path)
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
	slices.SortFunc(r.Cases, func(a, b *testCase) int {
		return cmp.Or(cmp.Compare(a.Package, b.Package), cmp.Compare(a.Name, b.Name), cmp.Compare(a.order, b.order), cmp.Compare(a.File, b.File))
	})
	type test struct{ pkg, name string }
	total, nth, byRun := map[test]int{}, map[test]int{}, map[string]*testCase{}
	for _, c := range r.Cases {
		total[test{c.Package, c.Name}]++
		if byRun[c.runID] == nil {
			byRun[c.runID] = c
		}
	}
	for _, c := range r.Cases {
		if t := (test{c.Package, c.Name}); total[t] > 1 {
			nth[t]++
			c.Name += fmt.Sprintf(" (%d)", nth[t])
		}
		if original := byRun[c.CorrectsID]; c.CorrectsID != "" && original != nil {
			c.Corrects, original.Corrections = original, append(original.Corrections, c)
		}
	}
	slices.SortStableFunc(r.Cases, func(a, b *testCase) int { return cmp.Compare(a.urgency(), b.urgency()) })
	for i, c := range r.Cases {
		c.Number = i + 1
		for _, l := range c.Listings {
			if l.Script.Cases++; l.Script.Cases == 1 {
				r.Scripts = append(r.Scripts, l.Script)
			}
		}
	}
}

// tally is how many cases have a verdict.
type tally struct {
	Kind string
	N    int
}

// Tallies counts the cases of each kind that occurs.
func (r *run) Tallies() (tallies []tally) {
	counts := map[string]int{}
	for _, c := range r.Cases {
		counts[c.Kind]++
	}
	for _, kind := range []string{"HOLD", "RECONCILE", "REPAIR", "ACCEPT"} {
		if counts[kind] > 0 {
			tallies = append(tallies, tally{kind, counts[kind]})
		}
	}
	return tallies
}

// Summary says how many cases there are, and on which servers they ran.
func (r *run) Summary() string {
	servers := each(r.Cases, func(c *testCase) string { return c.server })
	slices.Sort(servers)
	servers = slices.DeleteFunc(slices.Compact(servers), func(s string) bool { return s == "" })
	return strings.TrimSuffix(text.Count(len(r.Cases), "case")+" on "+text.Join(servers, ", ", text.Line), " on ")
}
