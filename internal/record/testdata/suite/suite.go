// Package suite is a user's tests, two of which fail. Two packages run it under the same names.
package suite

import (
	"testing"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict"
)

// Run judges five runs in four parallel subtests.
func Run(t *testing.T) {
	incr := fixture.Multi(fixture.Cmd{"INCR", "n"})
	for name, body := range map[string]func(*testing.T, *fixture.Fixture){
		"a:b": func(t *testing.T, fx *fixture.Fixture) { verdict.Require(t, fx.Run(incr), verdict.Contract{}) },
		"A/B": func(t *testing.T, fx *fixture.Fixture) {
			verdict.Require(t, fx.Run(incr), verdict.Contract{})
			verdict.Require(t, fx.Run(incr), verdict.Contract{})
		},
		"fails": func(t *testing.T, fx *fixture.Fixture) { verdict.Require(t, fx.Run(incr), verdict.Contract{Result: 7}) },
		"fails-later": func(t *testing.T, fx *fixture.Fixture) {
			verdict.Require(t, fx.Run(incr), verdict.Contract{})
			t.Error("another assertion")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			body(t, fixture.New(t))
		})
	}
}
