package measure_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/measure"
	"github.com/redisatom/redisatom/internal/server"
	"github.com/redisatom/redisatom/verdict/explore"
)

var (
	from     = flag.Uint64("from", 0, "the first seed")
	programs = flag.Uint64("programs", 300, "how many programs to judge")
)

// found is what the explorer finds where the oracle looks too: in races with no fault, and under faults of the network.
func found(t *testing.T, fx *fixture.Fixture, p measure.Program) (ids []string, err error) {
	fx.Seed(nil)
	for _, words := range p.Seed {
		var args []any
		for _, word := range words {
			args = append(args, word)
		}
		require.NoError(t, fx.Client().Do(t.Context(), args...).Err())
	}
	var ops []fixture.Op
	for op := range p.Ops {
		ops = append(ops, func(ctx context.Context, rdb *redis.Client) (any, error) {
			value, _, err := p.Run(ctx, rdb, op, measure.Real(op))
			return value, err
		})
	}
	var report explore.Report
	if len(ops) > 1 {
		report, err = explore.FindRaces(fx, ops)
	} else {
		report, err = explore.FindFaults(fx, ops[0])
	}
	for _, f := range report.Findings {
		if slices.ContainsFunc(append(f.Also, f.Name), func(name string) bool {
			return strings.HasPrefix(name, "no-fault") || strings.HasPrefix(name, "lost-reply") || strings.HasPrefix(name, "server-lost")
		}) {
			ids = append(ids, f.ID+": "+f.Verdict.Reason)
		}
	}
	return ids, err
}

func TestTheExplorerAgreesWithBruteForce(t *testing.T) {
	source, _, err := server.Resolve(server.Source{})
	require.NoError(t, err)
	process, err := server.Start(source)
	require.NoError(t, err)
	defer process.Stop()
	password := ""
	if process.Locked {
		password = process.Password
	}
	oracle, fx := measure.NewOracle(t.Context(), process.Dial, password), fixture.New(t)
	defer oracle.Close()

	var plain, encrypted tally
	for seed := *from; seed < *from+*programs; seed++ {
		p, counts := measure.Generate(seed), &plain
		if p.Encrypted() {
			counts = &encrypted
		}
		if len(p.Ops) == 1 && oracle.Refuses(p) { // the explorer rightly refuses a healthy run that returns an error
			counts.Unhealthy++
			continue
		}
		harm, err := oracle.Harm(p)
		require.NoError(t, err)
		ids, err := found(t, fx, p)
		if err != nil {
			ids = append(ids, fmt.Sprint("error: ", err))
		}
		if !counts.agree(p, harm != "", ids) {
			t.Logf("seed %d: brute force finds %q, and the explorer %q\n%v", seed, harm, ids, p)
		}
	}
	t.Logf("without ciphertext: %+v; with it: %+v", plain, encrypted)
	require.Greater(t, min(plain.Harmful, plain.Harmless), int(*programs)/5, "the programs are of both kinds")
	assert.Zero(t, plain.MissedConstant)
	assert.LessOrEqual(t, plain.Missed+encrypted.Missed, (plain.Harmful+encrypted.Harmful)/500)
	// To replace ciphertext after reading it cannot be told from building on it, and is reported.
	assert.LessOrEqual(t, plain.FalseAlarms, plain.Harmless/500)
}

type tally struct{ Harmful, Missed, MissedConstant, Harmless, FalseAlarms, Unhealthy int }

// agree counts a program. An error or an unproven key is no find, and is a false alarm.
func (c *tally) agree(p measure.Program, harmful bool, ids []string) bool {
	if !harmful {
		c.Harmless++
		c.FalseAlarms += min(len(ids), 1)
		return len(ids) == 0
	}
	c.Harmful++
	if slices.ContainsFunc(ids, func(id string) bool { return !strings.HasPrefix(id, "unproven") && !strings.HasPrefix(id, "error") }) {
		return true
	}
	if c.Missed++; p.Constant() {
		c.MissedConstant++
	}
	return false
}
