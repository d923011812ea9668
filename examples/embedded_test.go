package examples

import (
	_ "embed"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

//go:embed testdata/reserve.lua
var reserveScript string

func reserve(t *testing.T, src string, seats int) *probe.Evidence {
	fx := fixture.New(t)
	fx.Seed(probe.State{"free": probe.String("5")})
	return fx.Run(fixture.Script(src, []string{"free", "held"}, seats))
}

func TestEmbeddedScript(t *testing.T) {
	verdict.Require(t, reserve(t, reserveScript, 2), verdict.Contract{
		Result: 3,
		After:  probe.State{"free": probe.String("3"), "held": probe.String("2")},
	})
	verdict.Require(t, reserve(t, reserveScript, 6), verdict.Contract{Error: "SOLDOUT"})
}

func TestEmbeddedScriptWithWindowsLineEnds(t *testing.T) {
	src := strings.ReplaceAll(reserveScript, "\n", "\r\n")

	verdict.Require(t, reserve(t, src, 2), verdict.Contract{Result: 3})
}

func TestEmbeddedScriptWithAByteOrderMark(t *testing.T) {
	v := verdict.Expect(t, reserve(t, "\ufeff"+reserveScript, 2), verdict.Contract{}, verdict.Repair)

	assert.Contains(t, v.Reason, "byte order mark")
}
