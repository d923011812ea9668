package testkit

import (
	"testing"
	"time"

	"github.com/redisatom/redisatom/internal/node"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/server"
)

// Node gives a test an empty server that no runner holds, and a connection to it past the tap.
func Node(t *testing.T) (*node.Node, *resp.Conn) {
	t.Helper()
	source, _, err := server.Resolve(server.Source{})
	if err != nil {
		t.Fatal(err)
	}
	n, err := node.Own(source, 0)
	if err != nil {
		t.Fatal(err)
	}
	nc, err := n.Dial()
	if err != nil {
		t.Fatal(err)
	}
	c := resp.NewConn(nc, 10*time.Second)
	t.Cleanup(func() {
		c.Close()
		_ = n.Release(false, nil) // only a URL server can fail at that
	})
	return n, c
}
