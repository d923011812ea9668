package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
)

// Option narrows a Snapshot.
type Option func(*keyspace.Scope)

// Keys reads only the named keys.
func Keys(keys ...string) Option {
	return func(s *keyspace.Scope) { s.Named, s.Keys = true, append(s.Keys, keys...) }
}

// Prefix reads only the keys that begin with prefix, which is not a pattern.
func Prefix(prefix string) Option {
	return func(s *keyspace.Scope) { s.Prefix = prefix }
}

// Snapshot reads the client's database at one instant, on a connection of its
// own, and changes nothing. A cluster or a ring is read node by node, each at
// one instant. More than 2,000,000 keys or 1 GiB is an error.
func Snapshot(ctx context.Context, rdb redis.UniversalClient, opts ...Option) (State, error) {
	var scope keyspace.Scope
	for _, opt := range opts {
		opt(&scope)
	}
	if scope.Named && scope.Prefix != "" {
		return nil, errors.New("probe.Snapshot: give Keys or Prefix, not both")
	}
	var (
		mu    sync.Mutex
		state State
	)
	err := eachNode(ctx, rdb, scope, func(ctx context.Context, node *redis.Client, scope keyspace.Scope) error {
		keys, values, err := readNode(ctx, node.Options(), scope)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if state == nil {
			state = make(State, len(keys))
		}
		for i, value := range values {
			if value.Exists() {
				state[keys[i]] = Value(value)
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("probe.Snapshot: %w", errors.Join(ctx.Err(), err))
	}
	return state, nil
}

func eachNode(ctx context.Context, rdb redis.UniversalClient, scope keyspace.Scope,
	read func(context.Context, *redis.Client, keyspace.Scope) error,
) error {
	switch rdb := rdb.(type) {
	case *redis.Client:
		return read(ctx, rdb, scope)
	case *redis.Ring:
		return rdb.ForEachShard(ctx, func(ctx context.Context, node *redis.Client) error { return read(ctx, node, scope) })
	case *redis.ClusterClient:
		return rdb.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
			own := keyspace.Scope{Named: scope.Named, Prefix: scope.Prefix}
			for _, key := range scope.Keys {
				master, err := rdb.MasterForKey(ctx, key)
				if err != nil {
					return err
				}
				if master.Options().Addr == node.Options().Addr {
					own.Keys = append(own.Keys, key)
				}
			}
			return read(ctx, node, own)
		})
	}
	return fmt.Errorf("a %T has no address to read from: pass the *redis.Client, *redis.ClusterClient or *redis.Ring behind it", rdb)
}

// readNode lets go-redis dial and log in as the user's client would, then
// takes the connection over.
func readNode(ctx context.Context, user *redis.Options, scope keyspace.Scope) ([]string, []keyspace.Value, error) {
	var conn net.Conn
	client := redis.NewClient(&redis.Options{
		Network: user.Network, Addr: user.Addr, DB: user.DB, OnConnect: user.OnConnect,
		Username: user.Username, Password: user.Password,
		CredentialsProvider:          user.CredentialsProvider,
		CredentialsProviderContext:   user.CredentialsProviderContext,
		StreamingCredentialsProvider: user.StreamingCredentialsProvider,
		Dialer: func(ctx context.Context, network, addr string) (_ net.Conn, err error) {
			conn, err = user.Dialer(ctx, network, addr)
			return conn, err
		},
		Protocol: 2, MaxRetries: -1, DialerRetries: 1, PoolSize: 2, PipelinePoolSize: -1,
		ReadBufferSize: 1024, WriteBufferSize: 1024, DisableIdentity: true, ContextTimeoutEnabled: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	defer func() { _ = client.Close() }()
	if err := client.Do(ctx, "HELLO", "2").Err(); err != nil {
		return nil, nil, err
	}
	c := resp.NewConn(conn, time.Minute)
	defer context.AfterFunc(ctx, c.Close)()
	return keyspace.Instant(c, user.DB, scope)
}
