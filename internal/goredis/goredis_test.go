package goredis_test

import (
	"crypto/tls"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/goredis"
)

func TestProductionsOptionsDoNotLeadToProduction(t *testing.T) {
	options := &redis.Options{Network: "unix", Addr: "/production.sock", TLSConfig: &tls.Config{}, MaxRetries: 7}

	goredis.ToTap(options, "127.0.0.1:1")

	assert.Equal(t, []string{"tcp", "127.0.0.1:1"}, []string{options.Network, options.Addr})
	assert.Nil(t, options.TLSConfig)
	assert.Equal(t, 7, options.MaxRetries)
}

func TestALoginKeepsTheCredentialsAndNeverRetries(t *testing.T) {
	login := goredis.Login(&redis.Options{Username: "app", Password: "secret", DB: 2, MaxRetries: 7})
	assert.Equal(t, []string{"app", "secret"}, []string{login.Username, login.Password})
	assert.Equal(t, []int{2, -1}, []int{login.DB, login.MaxRetries})
}
