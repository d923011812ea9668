package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/redisatom/redisatom/internal/tap"
)

// baseClient owns a connection pool, on a port that only it knows. Tests get
// copies, which share the pool and not each other's hooks.
type baseClient struct {
	port *tap.Port
	rdb  *redis.Client
}

// clientOptions are go-redis's defaults without the waits between retries,
// changed by the test's own.
func clientOptions(custom func(*redis.Options)) *redis.Options {
	options := &redis.Options{
		MinRetryBackoff: -1, MaxRetryBackoff: -1, ReadBufferSize: 4096, WriteBufferSize: 32 << 10, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if custom != nil {
		custom(options)
	}
	return options
}

const defaultReadTimeout = 5 * time.Second // go-redis's

func (s *Session) newBaseClient(owner int) (*baseClient, error) {
	options := *s.options
	timeout := options.ReadTimeout
	if timeout == 0 {
		timeout = defaultReadTimeout
	}
	port, err := s.tap.Listen(owner, timeout)
	if err != nil {
		return nil, err
	}
	// Production settings must not lead to production.
	options.Network, options.Addr, options.NodeAddress = "tcp", port.Addr(), ""
	options.Dialer, options.TLSConfig, options.DB = nil, nil, s.home
	return &baseClient{port, redis.NewClient(&options)}, nil
}

func (b *baseClient) close() {
	if b != nil {
		_ = b.rdb.Close() // the test may have closed it
		b.port.Close()
	}
}

var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// closed asks without a round trip: the pool checks itself before the context.
func (b *baseClient) closed() bool { return errors.Is(b.rdb.Ping(cancelled).Err(), redis.ErrClosed) }

// endpoint is how one operation reaches the tap: by a client, or by an address
// that no other test is given.
type endpoint struct {
	base   *baseClient
	public *tap.Port
	lease  *lease
}

// endpoint returns that of an operation in a race, counted from 1, or for 0 the fixture's own.
func (s *Session) endpoint(owner int) (_ *endpoint, err error) {
	s.meet()
	s.clients.Lock()
	defer s.clients.Unlock()
	if s.tenant.Load() != s {
		return nil, ErrClosed
	}
	e := s.endpoints[owner]
	if e == nil {
		e = &endpoint{lease: &lease{}}
		if owner == 0 && s.port != nil {
			e.public, s.port = s.port, nil
		} else if e.public, err = s.tap.Listen(owner, 0); err != nil {
			return nil, err
		}
		if owner == 0 && s.config.Client == nil {
			e.base, s.warm = s.warm, nil
		}
		s.endpoints[owner] = e
	}
	if e.base == nil || e.base.closed() {
		e.base.close()
		if e.base, err = s.newBaseClient(owner); err != nil {
			return nil, err
		}
	}
	return &endpoint{e.base, e.public, e.lease}, nil
}

func (e *endpoint) client() *redis.Client {
	original := e.base.rdb.Options()
	rdb := e.base.rdb.WithTimeout(original.ReadTimeout)
	options := rdb.Options() // the copy's own
	options.WriteTimeout, options.Addr, options.NodeAddress = original.WriteTimeout, e.public.Addr(), e.public.Addr()
	rdb.AddHook(e.lease)
	return rdb
}

// Addr is the address at which any client reaches the server through the tap.
func (s *Session) Addr() (string, error) {
	e, err := s.endpoint(0)
	if err != nil {
		return "", err
	}
	return e.public.Addr(), nil
}

// Client returns a client through the tap: the same one, until it is closed.
func (s *Session) Client() (*redis.Client, error) {
	e, err := s.endpoint(0)
	if err != nil {
		return nil, err
	}
	s.clients.Lock()
	defer s.clients.Unlock()
	if s.clientBase != e.base {
		s.client, s.clientBase = e.client(), e.base
	}
	return s.client, nil
}

// closeEndpoints keeps the fixture's own pool for the next test, if this test
// left it as it found it and holds no part of it. Whatever was built on Client
// may close it late, and no hook sees that.
func (s *Session) closeEndpoints() {
	s.clients.Lock()
	defer s.clients.Unlock()
	for owner, e := range s.endpoints {
		e.lease.ended.Store(true)
		e.public.Close()
		if owner == 0 && s.config.Client == nil && e.base != nil && s.clientBase != e.base && e.lease.active.Load() == 0 && s.unaltered(e.base) {
			s.warm = e.base
		} else {
			e.base.close()
		}
	}
}

// prepareClient opens the next test's port ahead of time, if this test used one.
func (s *Session) prepareClient() bool {
	var err error
	if s.port == nil && len(s.endpoints) > 0 {
		s.port, err = s.tap.Listen(0, 0)
	}
	return err == nil
}

func (s *Session) unaltered(base *baseClient) bool {
	if stats := base.rdb.PoolStats(); stats.TotalConns != stats.IdleConns || stats.PubSubStats.Active > 0 {
		return false
	}
	s.tap.Mu.Lock()
	defer s.tap.Mu.Unlock()
	for _, c := range s.tap.Conns() {
		if c.Port == base.port && (c.Altered || c.Muted() || c.Multi != nil || c.Watches != nil) {
			return false
		}
	}
	return true
}

// lease is the hook that stops a test's copies of a client when the test ends.
type lease struct {
	active atomic.Int32
	ended  atomic.Bool
}

var errLeaseEnded = fmt.Errorf("redisatom: this client's test has ended: %w", redis.ErrClosed)

func (l *lease) during(send func() error, cmds ...redis.Cmder) error {
	l.active.Add(1)
	defer l.active.Add(-1)
	if !l.ended.Load() {
		return send()
	}
	for _, cmd := range cmds {
		cmd.SetErr(errLeaseEnded)
	}
	return errLeaseEnded
}

func (l *lease) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l *lease) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return l.during(func() error { return next(ctx, cmd) }, cmd)
	}
}

func (l *lease) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return l.during(func() error { return next(ctx, cmds) }, cmds...)
	}
}
