package tap

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAClosedPortStaysTakenWhileAClientKeepsDiallingIt(t *testing.T) {
	dials := make(chan struct{}, 4*maxRetired)
	tap := &Tap{Dial: func() (net.Conn, error) {
		dials <- struct{}{}
		return nil, net.ErrClosed
	}}
	visit := func(port *Port) {
		if client, err := net.Dial("tcp", port.Addr()); err == nil { // the reset may come first
			_, _ = io.ReadAll(client)
			_ = client.Close()
		}
	}
	useAndClose := func() *Port {
		port, err := tap.Listen(Role{})
		require.NoError(t, err)
		visit(port)
		port.Close()
		return port
	}
	dialled, forgotten := useAndClose(), useAndClose()
	for range maxRetired {
		visit(dialled)
		useAndClose()
	}
	assert.Len(t, dials, 2+maxRetired, "a closed port leads to no server")
	assert.ErrorIs(t, forgotten.listener.Close(), net.ErrClosed)
	assert.NoError(t, dialled.listener.Close())
}
