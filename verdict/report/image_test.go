//go:build versions

package report_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/report"
)

func TestAnotherImageTagIsForOperationsToRevalidate(t *testing.T) {
	s, hold := newShelf(t), report.Expect(verdict.Hold)
	on := func(image string) *probe.Evidence {
		return runLedger(t, ledgerScript, probe.String("text"), fixture.Image(image))
	}
	s.pin(on("redis:7.4.7"), hold)
	assert.Empty(t, s.check(on("redis:7.4.7"), hold))

	for _, image := range []string{"redis:6.2.6", "valkey/valkey:9.1.0"} {
		failure := s.check(on(image), hold)

		assert.Contains(t, triggers(failure), "server version: operations")
		assert.NotRegexp(t, "script author|data owner|caller", failure)
		assert.Contains(t, failure, same)
	}
}
