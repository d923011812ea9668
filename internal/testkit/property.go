package testkit

import (
	"flag"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// Property checks prop on a fixed seed, unless -rapid.seed gives another.
func Property(t *testing.T, prop func(*rapid.T)) {
	t.Helper()
	seed.Do(func() {
		if flag.Lookup("rapid.seed").Value.String() == "0" {
			_ = flag.Set("rapid.seed", "20270102")
		}
		_ = flag.Set("rapid.nofailfile", "true")
	})
	rapid.Check(t, prop)
}

var seed sync.Once
