package examples

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/report"
)

// pinLedger holds a script to the baseline under testdata. AnyServer lets one
// file serve whichever server you have. A service would leave it out and pin
// its production image, so that a new tag calls for revalidation too.
func pinLedger(t testing.TB, script string) {
	fx := fixture.New(t)
	fx.Seed(ledgerState("0", probe.List("e0"), probe.Absent()))

	ev := fx.Run(fixture.Script(script, ledgerKeys, "e1"))

	report.Baseline(t, ev, verdict.Contract{Result: 1}, report.AnyServer())
}

func TestBaseline(t *testing.T) { pinLedger(t, plain) }

func TestBaselineAfterOneByteIsEdited(t *testing.T) {
	t.Setenv("REDISATOM_UPDATE", "")

	failure := testkit.Watch(t, func(t testing.TB) {
		pinLedger(asTestBaseline{t}, strings.Replace(plain, "LPUSH", "RPUSH", 1))
	}).Text()

	assert.Contains(t, failure, "script digest changed, and the behaviour changed too")
	assert.Contains(t, failure, "script digest (to revalidate: script author)")
	t.Logf("TestBaseline would fail with:\n\n%s", failure)
}

// asTestBaseline borrows that test's name, and so its file.
type asTestBaseline struct{ testing.TB }

func (asTestBaseline) Name() string { return "TestBaseline" }
