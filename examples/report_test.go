package examples

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/report"
)

// In CI, set the variable for the whole run and render afterwards:
//
//	REDISATOM_REPORT=out go test -count=1 ./...
//	go run github.com/redisatom/redisatom/verdict/report/cmd/redisatom-report out
func TestReport(t *testing.T) {
	dir := t.ArtifactDir() // go test -artifacts keeps it
	t.Setenv("REDISATOM_REPORT", dir)
	for _, c := range []struct {
		name     string
		ledger   probe.Value
		contract verdict.Contract
		kind     verdict.Kind
	}{
		{"list", probe.List("e0"), verdict.Contract{Result: 1}, verdict.Accept},
		{"string", probe.String("text"), verdict.Contract{Error: "not a list"}, verdict.Accept},
		{"hash", probe.Hash(map[string]string{"f": "v"}), verdict.Contract{}, verdict.Hold},
	} {
		t.Run(c.name, func(t *testing.T) {
			fx := fixture.New(t)
			fx.Seed(ledgerState("0", c.ledger, probe.Absent()))
			verdict.Expect(t, fx.Run(fixture.Script(guarded, ledgerKeys, "e1")), c.contract, c.kind)
		})
	}

	require.NoError(t, report.Render(dir))

	matrix, err := os.ReadFile(filepath.Join(dir, "report.md"))
	require.NoError(t, err)
	assert.Contains(t, string(matrix), "1 accepted and 2 passed")
	assert.FileExists(t, filepath.Join(dir, "report.html"))
	t.Logf("\n%s", matrix)
}
