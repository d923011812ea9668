package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/goredis"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
)

// Option narrows a Snapshot.
type Option func(*scope)

type scope = keyspace.Scope

// Keys reads only the named keys.
func Keys(keys ...string) Option {
	return func(s *scope) { s.Named, s.Keys = true, append(s.Keys, keys...) }
}

// Prefix reads only the keys that begin with prefix, which is not a pattern.
func Prefix(prefix string) Option {
	return func(s *scope) { s.Prefix = prefix }
}

// Snapshot reads the client's database at one instant, on a connection of its
// own, and changes nothing. A cluster or a ring is read node by node, each at
// one instant; a ring leaves out the shards that it holds to be down. More than
// 2,000,000 keys or 1 GiB is an error.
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
	nodes, err := layoutOf(ctx, rdb)
	if err != nil {
		return nil, fmt.Errorf("probe.Snapshot: %w", err)
	}
	err = nodes.each(ctx, func(ctx context.Context, node *redis.Client) error {
		scope, err := nodes.share(node, scope)
		if err != nil {
			return err
		}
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
			if !value.Exists() {
				continue
			}
			if _, twice := state[keys[i]]; twice { // a ring that was resharded keeps stale copies
				if nodes.owner == nil {
					return fmt.Errorf("two shards hold key %s, and this go-redis release does not tell which it uses", keyspace.Label(keys[i]))
				}
				if owned, _ := nodes.owns(node, keys[i]); !owned {
					continue
				}
			}
			state[keys[i]] = valueOf(value)
		}
		return nil
	})
	if err == nil && state == nil {
		err = errors.New("the client has no server that is up")
	}
	if err != nil {
		return nil, fmt.Errorf("probe.Snapshot: %w", cmp.Or(ctx.Err(), err))
	}
	return state, nil
}

// layout is how a client spreads its keys over servers.
type layout struct {
	each  func(context.Context, func(context.Context, *redis.Client) error) error
	owner func(key string) (*redis.Client, error) // nil if the client does not tell
}

// shardFinder is a ring of go-redis 9.9 or later.
type shardFinder interface {
	GetShardClientForKey(key string) (*redis.Client, error)
}

func layoutOf(ctx context.Context, rdb redis.UniversalClient) (layout, error) {
	switch rdb := rdb.(type) {
	case *redis.Client:
		return layout{
			func(ctx context.Context, read func(context.Context, *redis.Client) error) error {
				return read(ctx, rdb)
			},
			func(string) (*redis.Client, error) { return rdb, nil },
		}, nil
	case *redis.Ring:
		ring := layout{each: rdb.ForEachShard}
		if rdb, tells := redis.UniversalClient(rdb).(shardFinder); tells {
			ring.owner = rdb.GetShardClientForKey
		}
		return ring, nil
	case *redis.ClusterClient:
		return layout{rdb.ForEachMaster, func(key string) (*redis.Client, error) { return rdb.MasterForKey(ctx, key) }}, nil
	}
	return layout{}, fmt.Errorf("a %T has no address to read from: pass the *redis.Client, *redis.ClusterClient or *redis.Ring behind it", rdb)
}

// owns reports whether the client would look for key on node.
func (l layout) owns(node *redis.Client, key string) (bool, error) {
	if l.owner == nil {
		return true, nil
	}
	owner, err := l.owner(key)
	return err == nil && (owner == node || owner.Options().Addr == node.Options().Addr), err
}

// share narrows named keys to those of one node.
func (l layout) share(node *redis.Client, scope keyspace.Scope) (keyspace.Scope, error) {
	named := scope.Keys
	scope.Keys = nil
	for _, key := range named {
		if owned, err := l.owns(node, key); err != nil {
			return scope, err
		} else if owned {
			scope.Keys = append(scope.Keys, key)
		}
	}
	return scope, nil
}

// readNode lets go-redis dial and log in as the user's client would, then
// takes the connection over.
func readNode(ctx context.Context, user *redis.Options, scope keyspace.Scope) ([]string, []keyspace.Value, error) {
	var conn net.Conn
	options := goredis.Login(user)
	options.Dialer = func(ctx context.Context, network, addr string) (_ net.Conn, err error) {
		conn, err = user.Dialer(ctx, network, addr)
		return conn, err
	}
	client := redis.NewClient(options)
	hangUp := func() { _ = client.Close() } // which closes conn
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	if err := client.Do(ctx, "HELLO", "2").Err(); err != nil {
		return nil, nil, err
	}
	return keyspace.Instant(resp.NewConn(conn, time.Minute), user.DB, scope)
}
