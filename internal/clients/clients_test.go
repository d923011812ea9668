package clients_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/clients"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/testkit"
)

type passAll struct{}

func (passAll) Route(c *tap.Conn, batch []*tap.Request) { c.Send(batch...) }
func (passAll) Settled(*tap.Request)                    {}

func TestTheNextTestGetsTheConnectionAndTheLastOneLosesIt(t *testing.T) {
	n, outsider := testkit.Node(t)
	n.Serve(passAll{})
	n.Stock.Close()
	var lent []*redis.Client
	var accepted []int64
	for range 2 {
		set := clients.NewSet(n.Tap, &n.Stock, clients.Options(nil), 0)
		rdb, _, err := set.Lend(0)
		require.NoError(t, err)
		require.NoError(t, rdb.Ping(t.Context()).Err())
		lent, accepted = append(lent, rdb), append(accepted, outsider.Do("INFO", "stats").InfoInt("total_connections_received"))
		require.NoError(t, set.Close()())
		_, err = set.Addr()
		assert.ErrorIs(t, err, clients.ErrClosed)
	}
	assert.Error(t, lent[0].Ping(t.Context()).Err())
	assert.NotEqual(t, lent[0].Options().Addr, lent[1].Options().Addr)
	assert.Equal(t, accepted[0], accepted[1])
}
