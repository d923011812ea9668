package socket_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/socket"
)

func TestASocketTellsSilenceDataAndTheEndApart(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	peer, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	accepted, err := listener.Accept()
	require.NoError(t, err)
	s := socket.Take(accepted)
	defer s.Close()

	_, err = s.ReadSoon(make([]byte, 8))
	assert.ErrorIs(t, err, socket.ErrLater)
	assert.True(t, s.IsQuiet())
	assert.Less(t, s.WriteNow(make([]byte, 64<<20)), 64<<20, "it does not wait for a peer that reads nothing")

	require.NoError(t, s.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err = s.Read(make([]byte, 8))
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, s.SetReadDeadline(time.Time{}))

	_, err = peer.Write([]byte("hello"))
	require.NoError(t, err)
	require.NoError(t, peer.(*net.TCPConn).CloseWrite())
	got, err := io.ReadAll(s)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(got))
	require.NoError(t, peer.Close())
}
