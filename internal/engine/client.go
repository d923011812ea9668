package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/goredis"
	"github.com/redisatom/redisatom/internal/tap"
)

// baseClient owns a connection pool, on a port that only it knows. It serves
// one test, which gets copies that share the pool and not each other's hooks.
type baseClient struct {
	port *tap.Port
	rdb  *redis.Client
	// These are set on a client with the default options, whose connections may serve the next test.
	lines *goredis.Lines
	lease *goredis.Lease
}

// clientOptions are the defaults, changed by the test's own.
func clientOptions(custom func(*redis.Options)) *redis.Options {
	if custom == nil {
		return defaultOptions
	}
	options := goredis.Defaults()
	custom(options)
	return options
}

var defaultOptions = goredis.Defaults()

// defaultReadTimeout is that of the go-redis release in use.
var defaultReadTimeout = func() time.Duration {
	stock := redis.NewClient(goredis.Defaults())
	defer stock.Close()
	return stock.Options().ReadTimeout
}()

func (s *Session) newBaseClient(role tap.Role) (*baseClient, error) {
	options, keep := *s.options, role == operationRole && s.config.Client == nil && s.remote == nil
	role.Patience = cmp.Or(options.ReadTimeout, defaultReadTimeout)
	port, err := s.tap.Listen(role)
	if err != nil {
		return nil, err
	}
	options.DB = s.home
	b := &baseClient{port: port}
	if keep {
		b.lines = goredis.NewLines(port.Addr())
	}
	return b.renewed(options), nil
}

// renewed makes a new client on the same port and lines.
func (b *baseClient) renewed(options redis.Options) *baseClient {
	next := &baseClient{port: b.port, lines: b.lines}
	if goredis.ToTap(&options, b.port.Addr()); b.lines != nil {
		next.lease = b.lines.Lend()
		options.Dialer = next.lease.Dial
	}
	next.rdb = redis.NewClient(&options)
	return next
}

func (b *baseClient) close() {
	if b != nil {
		_ = b.rdb.Close() // the test may have closed it
		b.port.Close()
		if b.lines != nil {
			b.lines.Close()
		}
	}
}

var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// closed asks without a round trip: the pool checks itself before the context.
func (b *baseClient) closed() bool { return errors.Is(b.rdb.Ping(cancelled).Err(), redis.ErrClosed) }

// copyAt returns a client that uses this pool, and gives addr as its address.
func (b *baseClient) copyAt(addr string) *redis.Client {
	original := b.rdb.Options()
	rdb := b.rdb.WithTimeout(original.ReadTimeout)
	rdb.Options().WriteTimeout = original.WriteTimeout
	goredis.SetAddr(rdb.Options(), addr)
	return rdb
}

// clientSet is a test's ways to the tap. It is guarded by Session.clients.
type clientSet struct {
	ports   map[int]*tap.Port // the address that each operation of a race is given, and at 0 the fixture's own
	pools   map[tap.Role]*baseClient
	retired []*baseClient // replaced, and perhaps still held by the code under test
	own     *redis.Client // what Client returns
}

// maxRetired bounds the open connections of an exploration that needs a new client for each run.
const maxRetired = 32

// reach returns the address for a role and, if asked, its pool. The caller holds Session.clients.
func (s *Session) reach(role tap.Role, withPool bool) (addr string, pool *baseClient, err error) {
	if s.tenant.Load() != s {
		return "", nil, ErrClosed
	}
	set := &s.clientSet
	if set.ports[role.Owner] == nil {
		if role.Owner == 0 && s.port != nil {
			set.ports[0], s.port = s.port, nil
		} else if set.ports[role.Owner], err = s.tap.Listen(tap.Role{Owner: role.Owner, Lent: role.Owner > 0}); err != nil {
			return "", nil, err
		}
	}
	if pool = set.pools[role]; withPool && (pool == nil || pool.closed()) {
		pool.close()
		if role == operationRole && s.config.Client == nil && s.warm != nil {
			pool, s.warm = s.warm, nil
		} else if pool, err = s.newBaseClient(role); err != nil {
			return "", nil, err
		}
		if set.pools[role] = pool; role == testRole {
			set.own = pool.copyAt(set.ports[0].Addr())
		}
	}
	return set.ports[role.Owner].Addr(), pool, nil
}

// The roles of the client that a plain run is given, and of the test's own.
var operationRole, testRole = tap.Role{Lent: true}, tap.Role{}

// lend returns the client for an operation of a race, counted from 1, or for 0 that of a plain run.
func (s *Session) lend(owner int) (*redis.Client, *baseClient, error) {
	s.clients.Lock()
	defer s.clients.Unlock()
	addr, pool, err := s.reach(tap.Role{Owner: owner, Lent: true}, true)
	if err != nil {
		return nil, nil, err
	}
	return pool.copyAt(addr), pool, nil
}

// Addr is the address at which any client reaches the server through the tap.
func (s *Session) Addr() (string, error) {
	s.meet()
	s.clients.Lock()
	defer s.clients.Unlock()
	addr, _, err := s.reach(testRole, false)
	return addr, err
}

// Client returns a client through the tap: the same one, until it is closed or retired.
func (s *Session) Client() (*redis.Client, error) {
	s.meet()
	s.clients.Lock()
	defer s.clients.Unlock()
	_, _, err := s.reach(testRole, true)
	return s.own, err
}

// retireClients has new clients made in place of those for which stale is true.
func (s *Session) retireClients(stale func(*baseClient) bool) {
	s.clients.Lock()
	defer s.clients.Unlock()
	for role, pool := range s.pools {
		if stale(pool) {
			s.retired = append(s.retired, pool)
			delete(s.pools, role)
		}
	}
	for len(s.retired) > maxRetired { // a service that was built once holds one of the first
		s.retired[maxRetired/2].close()
		s.retired = slices.Delete(s.retired, maxRetired/2, maxRetired/2+1)
	}
}

// caches reports whether a client keeps values, and so would hear of a change by the fixture too late.
func (s *Session) caches(pool *baseClient) bool {
	s.tap.Mu.Lock()
	defer s.tap.Mu.Unlock()
	return slices.ContainsFunc(s.tap.Conns(), func(c *tap.Conn) bool { return c.Port == pool.port && c.Tracking })
}

// poolAt finds the client of ours that a port belongs to, if any.
func (s *Session) poolAt(port *tap.Port) *baseClient {
	s.clients.Lock()
	defer s.clients.Unlock()
	if pool := s.pools[tap.Role{Owner: port.Owner, Lent: port.Lent}]; pool != nil && pool.port == port {
		return pool
	}
	if i := slices.IndexFunc(s.retired, func(pool *baseClient) bool { return pool.port == port }); i >= 0 {
		return s.retired[i]
	}
	return nil
}

// unaltered reports whether a client has n connections that are idle, and as new ones would be.
func (s *Session) unaltered(pool *baseClient, n int) bool {
	if stats := pool.rdb.PoolStats(); stats.TotalConns != stats.IdleConns || pool.port.Closed() {
		return false
	}
	s.tap.Mu.Lock()
	defer s.tap.Mu.Unlock()
	conns := slices.DeleteFunc(s.tap.Conns(), func(c *tap.Conn) bool { return c.Port != pool.port || c.Gone() })
	return len(conns) == n && !slices.ContainsFunc(conns, func(c *tap.Conn) bool {
		return c.Altered || c.Muted() || c.Multi != nil || c.Watches != nil || len(c.Pending()) > 0
	})
}

// closeClients ends all that the test was given.
func (s *Session) closeClients() {
	s.clients.Lock()
	defer s.clients.Unlock()
	for _, port := range s.ports {
		port.Close()
	}
	for _, pool := range s.pools {
		if pool.lease == nil || !pool.lease.End(func(n int) bool { return s.unaltered(pool, n) }) {
			pool.close()
			continue
		}
		_ = pool.rdb.Close() // the test may have closed it
		s.warm = pool
	}
	for _, pool := range s.retired {
		pool.close()
	}
}

// prepareClient gives the next test a port and a client ahead of time, if this test used them.
func (s *Session) prepareClient() (err error) {
	if s.warm != nil && s.warm == s.pools[operationRole] {
		s.warm = s.warm.renewed(*defaultOptions)
	}
	if s.port == nil && len(s.ports) > 0 {
		s.port, err = s.tap.Listen(testRole)
	}
	return err
}
