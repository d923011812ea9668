package internal_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/redisatom/redisatom/"

// Each package is in one layer, as docs/architecture.md shows them.
var (
	base    = strings.Fields("advice clock command confine goredis inject keyspace lazy lua prelude record resp result runlog secret socket status text probe")
	pure    = strings.Fields("evidence outcome oracle mutate guard search")
	effects = strings.Fields("server server/which tap clients mirror node feed topology resend runner trace")
	judges  = strings.Fields("verdict verdict/report verdict/report/cmd/redisatom-report")
	joins   = strings.Fields("harness fixture fixture/fault verdict/explore testkit")
)

func TestDataFlowsOneWay(t *testing.T) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./internal/...", "./probe", "./fixture/...", "./verdict/...")
	list.Dir = ".."
	out, err := list.Output()
	require.NoError(t, err)
	short := func(path string) string { return strings.TrimPrefix(strings.TrimPrefix(path, module), "internal/") }
	seen := 0
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		name := short(paths[0])
		var allowed []string
		switch {
		case name == "internal", name == "measure": // the brute force shares no code with the product
		case slices.Contains(base, name):
			allowed = base
		case slices.Contains(pure, name):
			allowed = slices.Concat(base, pure)
		case slices.Contains(effects, name):
			allowed = slices.Concat(base, effects)
		case slices.Contains(judges, name):
			allowed = slices.Concat(base, judges)
		case slices.Contains(joins, name):
			allowed = slices.Concat(base, pure, effects, judges, joins)
		default:
			t.Errorf("%s is in no layer", name)
		}
		for _, path := range paths[1:] {
			if strings.HasPrefix(path, module) {
				assert.Contains(t, allowed, short(path), "%s depends on it", name)
			}
		}
		seen++
	}
	assert.Greater(t, seen, len(base)+len(pure)+len(effects))
}
