package probe_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
)

func TestASnapshotOfManyKeysMissesNoType(t *testing.T) {
	values := []probe.Value{
		probe.String("v"), probe.Hash(map[string]string{"f": "v"}), probe.List("a", "b").WithTTL(time.Hour), probe.Set("m"),
		probe.ZSet(map[string]float64{"m": 1}), probe.Stream(probe.Entry{ID: "1-1", Fields: []string{"f", "v"}}),
	}
	ledger := probe.State{}
	for i := range 1200 {
		ledger[fmt.Sprint("k", i)] = values[i%len(values)]
	}
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		fx := fixture.New(t, server)
		fx.Seed(ledger)
		rdb, want := fx.Client(), maps.Clone(ledger)
		assert.Empty(t, probe.Diff(want, mustSnapshot(t, rdb)))

		// The server still counts a key whose TTL has ended, until it comes across it.
		require.NoError(t, sendLines(t, rdb, "PEXPIRE k0 1;PEXPIRE k1 1;PEXPIRE k5 1"))
		for start := rdb.Time(t.Context()).Val(); rdb.Time(t.Context()).Val().Sub(start) < 3*time.Millisecond; {
			require.NoError(t, rdb.Ping(t.Context()).Err())
		}
		for _, key := range []string{"k0", "k1", "k5"} {
			delete(want, key)
		}
		assert.Empty(t, probe.Diff(want, mustSnapshot(t, rdb)))

		if err := sendLines(t, rdb, "VADD odd VALUES 2 1 0 a"); err != nil {
			assert.ErrorContains(t, err, "unknown command")
			return
		}
		got := mustSnapshot(t, rdb)
		assert.True(t, got["odd"].Opaque())
		delete(got, "odd")
		assert.Empty(t, probe.Diff(want, got))
	})
}
