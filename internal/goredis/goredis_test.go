package goredis_test

import (
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/goredis"
)

func TestProductionsOptionsDoNotLeadToProduction(t *testing.T) {
	options := &redis.Options{Network: "unix", Addr: "/production.sock", TLSConfig: &tls.Config{}, MaxRetries: 7}

	goredis.ToTap(options, func() (net.Conn, error) { return nil, io.ErrClosedPipe })

	_, err := options.Dialer(t.Context(), options.Network, options.Addr)
	assert.ErrorIs(t, err, io.ErrClosedPipe)
	assert.Nil(t, options.TLSConfig)
	assert.Equal(t, 7, options.MaxRetries)
}

func TestALoginKeepsTheCredentialsAndNeverRetries(t *testing.T) {
	login := goredis.Login(&redis.Options{Username: "app", Password: "secret", DB: 2, MaxRetries: 7})
	assert.Equal(t, []string{"app", "secret"}, []string{login.Username, login.Password})
	assert.Equal(t, []int{2, -1}, []int{login.DB, login.MaxRetries})
}
