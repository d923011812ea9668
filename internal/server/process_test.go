package server

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/resp"
)

func defaultSource(t *testing.T) Source {
	t.Helper()
	source, _, err := Resolve(Source{})
	require.NoError(t, err)
	return source
}

// started starts a server, and logs in at the first try.
func started(t *testing.T, source Source) (*Process, *resp.Conn) {
	t.Helper()
	p, err := Start(source)
	require.NoError(t, err)
	t.Cleanup(p.Stop)
	c := dialed(t, p)
	require.NoError(t, c.Run([]string{"AUTH", ControlUser, p.Password}))
	return p, c
}

func dialed(t *testing.T, p *Process) *resp.Conn {
	t.Helper()
	nc, err := p.Dial()
	require.NoError(t, err)
	c := resp.NewConn(nc, 30*time.Second)
	t.Cleanup(c.Close)
	return c
}

func setting(c *resp.Conn, name string) string { return c.Do("CONFIG", "GET", name).Item(1).Text() }

func TestAServerIsPrivateOrHasAPassword(t *testing.T) {
	for name, cluster := range map[string]bool{"alone": false, "cluster": true} {
		t.Run(name, func(t *testing.T) {
			source := defaultSource(t)
			source.Cluster = cluster
			p, c := started(t, source)
			host, _, _ := net.SplitHostPort(p.Addr)
			ip, _ := netip.ParseAddr(host)

			switch {
			case p.Network == "unix":
				assert.Equal(t, "0", setting(c, "port"))
				folder, err := os.Stat(filepath.Dir(p.Addr))
				require.NoError(t, err)
				assert.Equal(t, os.FileMode(0o700), folder.Mode().Perm())
			case source.Binary != "":
				assert.Equal(t, "127.0.0.1", setting(c, "bind"))
			case ip.IsLoopback():
				assert.Equal(t, "PONG", dialed(t, p).Do("PING").Text())
			default:
				assert.Contains(t, dialed(t, p).Do("PING").Text(), "NOAUTH")
			}
		})
	}
}

func TestAServerKeepsNothingOnDisk(t *testing.T) {
	source := defaultSource(t)
	p, c := started(t, source)
	assert.Equal(t, resp.Reply("$0\r\n\r\n"), c.Do("CONFIG", "GET", "save").Item(1))
	assert.Equal(t, "no", setting(c, "appendonly"))
	dir := setting(c, "dir")
	require.NoError(t, c.Run([]string{"SET", "key", "value"}, []string{"SAVE"}))

	_, neighbour := started(t, source)
	p.Stop()
	_, successor := started(t, source)

	assert.Equal(t, resp.Reply(":0\r\n"), neighbour.Do("DBSIZE"))
	assert.Equal(t, resp.Reply(":0\r\n"), successor.Do("DBSIZE"))
	assert.NoDirExists(t, dir)
}

func TestStopEndsOnlyItsOwnServerEvenInAScriptThatHasWritten(t *testing.T) {
	source := defaultSource(t)
	p, busy := started(t, source)
	_, neighbour := started(t, source)
	other := dialed(t, p)
	require.NoError(t, other.Run([]string{"AUTH", ControlUser, p.Password}, []string{"CONFIG", "SET", "lua-time-limit", "1"}))
	busy.Send("EVAL", "redis.call('SET', 'key', 1) redis.log(redis.LOG_WARNING, string.rep('x', 1e6)) while true do end", "0")
	busy.Flush()
	for other.Do("PING").Text() == "PONG" {
		runtime.Gosched()
	}
	require.Contains(t, other.Do("PING").Text(), "BUSY")

	p.Stop()

	assert.True(t, p.gone())
	assert.Empty(t, busy.Receive())
	assert.NotErrorIs(t, busy.Err(), os.ErrDeadlineExceeded)
	assert.Equal(t, "PONG", neighbour.Do("PING").Text())
}
