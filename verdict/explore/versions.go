package explore

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/harness"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/runner"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Difference is one way in which servers behaved differently in one run.
type Difference struct {
	Run    int    // which call of Fixture.Run, from 1
	Aspect string // "caller saw", "failed commands", "transactions", "published", or "key" and its name
	// Seen is what each server did, by the name of its subtest.
	Seen map[string]string
}

// String has a line for each server.
func (d Difference) String() string {
	var rows [][]string
	for _, server := range sortedKeys(d.Seen) {
		rows = append(rows, []string{server, d.Seen[server]})
	}
	return fmt.Sprintf("run %d, %s:\n%s", d.Run, d.Aspect, text.Columns("  ", rows))
}

// Versions runs body as a subtest on each server, given as fixture.Image or
// fixture.Binary, with opts for every fixture. It logs and returns where their
// runs differ in behaviour: errors compare by code and not by wording, and what
// looks like a token or a time is left aside. A difference does not fail the
// test; assert on the result if it should.
func Versions(t *testing.T, servers []fixture.Option, body func(t *testing.T, fx *fixture.Fixture), opts ...fixture.Option) []Difference {
	t.Helper()
	if len(servers) < 2 {
		t.Fatalf("explore.Versions: it takes two servers or more, not %d", len(servers))
	}
	runs, names := map[string][]map[string]string{}, text.Unique{}
	for _, server := range servers {
		if server == nil {
			t.Fatal("explore.Versions: a server is nil")
		}
		var config runner.Config
		if err := server(&config); err != nil || config.Image+config.Binary == "" {
			t.Fatalf("explore.Versions: each server must be a fixture.Image or a fixture.Binary (%v)", err)
		}
		name := names.Name(strings.ReplaceAll(cmp.Or(config.Image, filepath.Base(config.Binary)), "/", "_"))
		started, finished := false, false
		t.Run(name, func(t *testing.T) {
			started = true
			defer func() { finished = true }()
			fx := fixture.New(t, append(slices.Clone(opts), server)...)
			runs[name] = nil
			harness.Of(fx).Observe = func(run harness.Run) { runs[name] = append(runs[name], behaviour(run.Evidence)) }
			if body(t, fx); len(runs[name]) == 0 {
				t.Error("explore.Versions: the body never called fx.Run, so there is nothing to compare")
			}
		})
		if started && !finished {
			t.Fatal("explore.Versions: the body must not call t.Parallel, since its runs are compared when it returns")
		}
	}
	differences := compareServers(runs)
	for _, d := range differences {
		t.Logf("the servers differ in %v", d)
	}
	if len(differences) == 0 {
		t.Logf("%s behaved alike", text.Count(len(runs), "server"))
	}
	return differences
}

var errorInResult = regexp.MustCompile(`error "(?:[^"\\]|\\.)*"`)

// behaviour describes a run by aspect, in words that no server's wording enters.
func behaviour(ev *probe.Evidence) map[string]string {
	aspects := map[string]string{}
	add := func(aspect, seen string) { aspects[aspect] = strings.TrimPrefix(aspects[aspect]+"; "+seen, "; ") }
	switch {
	case ev.After == nil:
		add("caller saw", "the server stopped")
		return aspects
	case ev.Error != nil && ev.Error.Connection:
		add("caller saw", "a connection error")
	case ev.Error != nil:
		add("caller saw", "error "+cmp.Or(ev.Error.Code, ev.Error.String()))
	default:
		add("caller saw", errorInResult.ReplaceAllStringFunc(result.Render(result.Of(ev.Result, ev.Err)), func(quoted string) string {
			raw, _ := strconv.Unquote(strings.TrimPrefix(quoted, "error "))
			return "error " + probe.ParseError(raw).Code
		}))
	}
	for _, step := range ev.Steps {
		for _, err := range step.Errors {
			if !step.Handshake {
				add("failed commands", status.Word(step)+" with "+err.Code)
			}
		}
	}
	for _, err := range ev.Swallowed {
		add("failed commands", "a pcall with "+err.Code)
	}
	for _, tx := range ev.Transactions {
		add("transactions", string(tx.Outcome))
	}
	for _, message := range ev.Published {
		add("published", text.Quote(message.Payload)+" on "+text.Word(message.Channel))
	}
	for _, c := range ev.Retained() {
		add("key "+keyspace.Label(outcome.Plain(c.Key, "*")), outcome.Describe(c.After))
	}
	for aspect, seen := range aspects {
		if !strings.HasPrefix(aspect, "key ") {
			aspects[aspect] = outcome.Plain(seen, "*")
		}
	}
	return aspects
}

func compareServers(runs map[string][]map[string]string) (differences []Difference) {
	for i := 0; ; i++ {
		aspects := map[string]bool{}
		for _, all := range runs {
			if i < len(all) {
				for aspect := range all[i] {
					aspects[aspect] = true
				}
			}
		}
		if len(aspects) == 0 {
			return differences
		}
		for _, aspect := range sortedKeys(aspects) {
			d, distinct := Difference{Run: i + 1, Aspect: aspect, Seen: map[string]string{}}, map[string]bool{}
			for server, all := range runs {
				switch d.Seen[server] = "no such run"; {
				case i >= len(all):
				case strings.HasPrefix(aspect, "key "):
					d.Seen[server] = cmp.Or(all[i][aspect], "unchanged")
				default:
					d.Seen[server] = cmp.Or(all[i][aspect], "none")
				}
				distinct[d.Seen[server]] = true
			}
			if len(distinct) > 1 {
				differences = append(differences, d)
			}
		}
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
