package tap

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPortThatAClientUsedIsNotHandedOutAgain(t *testing.T) {
	dialled := make(chan struct{})
	tap := &Tap{Dial: func() (net.Conn, error) {
		dialled <- struct{}{}
		return nil, net.ErrClosed
	}}
	seen := map[string]bool{}
	for range 1000 { // left to itself, the system repeats a port within a few hundred
		port, err := tap.Listen(0, 0)
		require.NoError(t, err)
		require.False(t, seen[port.Addr()])
		seen[port.Addr()] = true
		client, err := net.Dial("tcp", port.Addr())
		require.NoError(t, err)
		<-dialled
		require.NoError(t, client.Close())
		port.Close()
	}
}
