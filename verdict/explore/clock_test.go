package explore_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

// A lease is a score, and its reaper compares that with TIME.
func TestALeaseThatIsReadFromTIMERunsOutUnderSettle(t *testing.T) {
	const (
		take = "local job = redis.call('LPOP', KEYS[1]) if job then redis.call('ZADD', KEYS[2], redis.call('TIME')[1] + 30, job) end return 1"
		reap = "for _, job in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, redis.call('TIME')[1])) do " +
			"redis.call('ZREM', KEYS[2], job) redis.call('RPUSH', KEYS[1], job) end return 1"
	)
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		start := time.Unix(1_600_000_000, 0)
		explored := func(opts ...fixture.Option) (explore.Report, *fixture.Fixture) {
			fx := seeded(t, probe.State{"jobs": probe.List("a", "b")}, append(opts, server)...)
			report, err := explore.FindFaults(fx, evalsha(take, "jobs leases"), allPrivate, explore.Settle(time.Minute, evalsha(reap, "jobs leases")),
				rule(func(s probe.State) bool { return !s["leases"].Exists() }, "a job is still leased"), explore.Assume("lost-reply", "it reorders"))
			if len(opts) > 0 {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, "a job is still leased")
			}
			return report, fx
		}
		explored()
		report, fx := explored(fixture.Clock(start))
		assert.Empty(t, report.Findings)
		assert.True(t, start.Equal(fx.Now()), "an exploration leaves the clock where it was")
	})
}

func TestAClockChangesNoFinding(t *testing.T) {
	for _, s := range commandSpecimens() {
		t.Run(s.name, func(t *testing.T) {
			report, _ := s.explore(t, fixture.Clock(time.Now()), s.faulty)
			assert.True(t, slices.ContainsFunc(report.Findings, s.matches), report)
			report, _ = s.explore(t, fixture.Clock(time.Now()), s.twin)
			assert.Empty(t, report.Findings)
		})
	}
}
