// Package goredis prepares go-redis clients: their options and connections. It works with every
// v9 release, so it names the fields that only later ones have by text.
package goredis

import (
	"context"
	"encoding/json"
	"net"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// quiet leaves out of the handshake all that is optional. Early releases misspell DisableIdentity.
const quiet = `"DisableIdentity": true, "DisableIndentity": true, "MaintNotificationsConfig": {"Mode": "disabled"}`

// set gives values to those of the fields that this release has.
func set(options *redis.Options, fields string) *redis.Options {
	if err := json.Unmarshal([]byte("{"+fields+"}"), options); err != nil {
		panic("redisatom: this go-redis release has changed the type of an option: " + err.Error())
	}
	return options
}

// Defaults are go-redis's own, without the waits between retries.
func Defaults() *redis.Options {
	options := &redis.Options{MinRetryBackoff: -1, MaxRetryBackoff: -1}
	return set(options, quiet+`, "ReadBufferSize": 4096, "WriteBufferSize": 32768`)
}

// inProcess is the address for which a client takes a connection of ours.
const inProcess = "127.0.0.1:0"

// ToTap makes options lead to dial and nowhere else, so that production's settings do not lead to production.
// A client that copies them and sets an address dials that.
func ToTap(options *redis.Options, dial func() (net.Conn, error)) {
	options.Network, options.TLSConfig = "tcp", nil
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr == inProcess {
			return dial()
		}
		return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, addr)
	}
	SetAddr(options, inProcess)
}

// SetAddr changes the address that options give.
func SetAddr(options *redis.Options, addr string) {
	options.Addr = addr
	if field := reflect.ValueOf(options).Elem().FieldByName("NodeAddress"); field.IsValid() {
		field.SetString(addr)
	}
}

// Login gives the options of one RESP2 connection that logs in as user's client does, and is never tried again.
func Login(user *redis.Options) *redis.Options {
	options := &redis.Options{Protocol: 2, MaxRetries: -1, PoolSize: 2, ContextTimeoutEnabled: true}
	for _, name := range []string{
		"Network", "Addr", "Dialer", "DB", "OnConnect", "Username", "Password",
		"CredentialsProvider", "CredentialsProviderContext", "StreamingCredentialsProvider",
	} {
		if field := reflect.ValueOf(user).Elem().FieldByName(name); field.IsValid() {
			reflect.ValueOf(options).Elem().FieldByName(name).Set(field)
		}
	}
	return set(options, quiet+`, "DialerRetries": 1, "PipelinePoolSize": -1, "ReadBufferSize": 1024, "WriteBufferSize": 1024`)
}
