//go:build versions

package examples

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// A regression test keeps an incident as it happened, on the release that production ran.
func TestIncidentOnProductionsRelease(t *testing.T) {
	fx := fixture.New(t, fixture.Image("redis:7.4.7"))
	fx.Seed(ledgerState("0", probe.String("not-a-list"), probe.Absent()))

	incident := fx.Run(fixture.Script(plain, ledgerKeys, "e1"))
	fx.Reset()
	mended := fx.Run(fixture.Script(guarded, ledgerKeys, "e1"))

	assert.Equal(t, "7.4.7", incident.Server.Version)
	assert.Equal(t, verdict.Partial, verdict.Expect(t, incident, verdict.Contract{}, verdict.Hold).Effect)
	verdict.Require(t, mended, verdict.Contract{Error: "ledger is not a list"})
}
