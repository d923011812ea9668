package report_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/report"
)

const ledgerScript = `local n = redis.call('INCR', KEYS[1])
redis.call('LPUSH', KEYS[2], ARGV[1])
redis.call('SET', KEYS[3], 'done')
return n`

var ledgerKeys = []string{"counter", "ledger", "marker"}

func ledger(value probe.Value) probe.State {
	return probe.State{"counter": probe.String("0"), "ledger": value}
}

func runOn(t *testing.T, state probe.State, op fixture.Op, opts ...fixture.Option) *probe.Evidence {
	t.Helper()
	fx := fixture.New(t, opts...)
	fx.Seed(state)
	return fx.Run(op)
}

func runLedger(t *testing.T, src string, value probe.Value, opts ...fixture.Option) *probe.Evidence {
	t.Helper()
	return runOn(t, ledger(value), fixture.Script(src, ledgerKeys, "e1"), opts...)
}

// rerun is one run of a test of that name.
type rerun struct {
	testing.TB
	name     string
	cleanups []func()
}

func (r *rerun) Name() string        { return r.name }
func (r *rerun) Cleanup(f func())    { r.cleanups = append(r.cleanups, f) }
func (r *rerun) Logf(string, ...any) {}

// as runs body as a whole test, and returns its failure text.
func as(t *testing.T, name string, body func(t testing.TB)) string {
	t.Helper()
	test := &rerun{name: name}
	spy := testkit.Watch(t, func(spy testing.TB) { test.TB = spy; body(test) })
	for _, cleanup := range test.cleanups {
		cleanup()
	}
	return spy.Text()
}

// shelf is a folder of baselines for the test TestCase.
type shelf struct {
	t   *testing.T
	dir string
}

func newShelf(t *testing.T) shelf {
	t.Setenv("REDISATOM_REPORT", "")
	return shelf{t, t.TempDir()}
}

func (s shelf) with(update string, ev *probe.Evidence, opts ...report.Option) string {
	s.t.Helper()
	s.t.Setenv("REDISATOM_UPDATE", update)
	return as(s.t, "TestCase", func(t testing.TB) {
		report.Baseline(t, ev, verdict.Contract{}, append(opts, report.Dir(s.dir))...)
	})
}

func (s shelf) check(ev *probe.Evidence, opts ...report.Option) string {
	s.t.Helper()
	return s.with("", ev, opts...)
}

func (s shelf) pin(ev *probe.Evidence, opts ...report.Option) string {
	s.t.Helper()
	require.Empty(s.t, s.with("1", ev, opts...))
	return read(s.t, s.file())
}

func (s shelf) files() []string {
	files, err := filepath.Glob(filepath.Join(s.dir, "*"))
	require.NoError(s.t, err)
	return files
}

func (s shelf) file() string {
	s.t.Helper()
	require.Len(s.t, s.files(), 1)
	return s.files()[0]
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}
