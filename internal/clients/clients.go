// Package clients gives a test its ways to the tap: addresses that no other test
// is given, and go-redis clients of its own.
package clients

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/goredis"
	"github.com/redisatom/redisatom/internal/tap"
)

// ErrClosed reports the use of a fixture after its test.
var ErrClosed = errors.New("the fixture's test has ended")

// Options are the default options, changed by the test's own.
func Options(custom func(*redis.Options)) *redis.Options {
	if custom == nil {
		return defaults
	}
	options := goredis.Defaults()
	custom(options)
	return options
}

var defaults = goredis.Defaults()

// DefaultReadTimeout is that of the go-redis release in use.
var DefaultReadTimeout = sync.OnceValue(func() time.Duration {
	stock := redis.NewClient(goredis.Defaults())
	defer stock.Close()
	return stock.Options().ReadTimeout
})

// Pool owns a client's connections, on a port that only it knows. A test gets
// copies, which share the connections and not each other's hooks.
type Pool struct {
	port *tap.Port
	rdb  *redis.Client
	// These are set on a client with the default options, whose connections may serve the next test.
	lines *goredis.Lines
	lease *goredis.Lease
}

func newPool(port *tap.Port, lines *goredis.Lines, options redis.Options) *Pool {
	p := &Pool{port: port, lines: lines}
	dial := func() (net.Conn, error) { return pipeTo(port) }
	if lines != nil {
		p.lease = lines.Lend()
		dial = p.lease.Dial
	}
	goredis.ToTap(&options, dial)
	p.rdb = redis.NewClient(&options)
	return p
}

func pipeTo(port *tap.Port) (goredis.Conn, error) {
	pipe, err := port.Pipe()
	if err != nil {
		return nil, err
	}
	return pipe, nil
}

// Hang makes each call of the client fail, and leaves the tap's side of its connections open.
func (p *Pool) Hang() { _ = p.rdb.Close() } // the test may have closed it

// Close ends the client and its connections. A nil Pool has none.
func (p *Pool) Close() {
	if p == nil {
		return
	}
	p.Hang()
	p.port.Close()
	if p.lines != nil {
		p.lines.Close()
	}
}

// Options are those of the client, with go-redis's defaults filled in.
func (p *Pool) Options() *redis.Options { return p.rdb.Options() }

var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// closed asks without a round trip: the pool checks itself before the context.
func (p *Pool) closed() bool { return errors.Is(p.rdb.Ping(cancelled).Err(), redis.ErrClosed) }

// copyAt returns a client that uses this pool, and gives addr as its address.
func (p *Pool) copyAt(addr string) *redis.Client {
	rdb := p.rdb.WithTimeout(p.Options().ReadTimeout)
	rdb.Options().WriteTimeout = p.Options().WriteTimeout
	goredis.SetAddr(rdb.Options(), addr)
	p.port.SetAddr(addr)
	return rdb
}

// Stock is what one test leaves for the next on the same tap, so that it need not wait for them.
type Stock struct {
	port  *tap.Port
	pools map[tap.Role]*Pool
}

// Close drops the stock.
func (s *Stock) Close() {
	if s.port != nil {
		s.port.Close()
	}
	for _, p := range s.pools {
		p.Close()
	}
	*s = Stock{}
}

// Set is one test's ports and clients. It is safe for concurrent use.
type Set struct {
	tap     *tap.Tap
	options *redis.Options
	db      int

	mu      sync.Mutex
	stock   *Stock
	ports   map[int]*tap.Port    // the address that each operation is given, and at ownAddr the fixture's own
	moved   bool                 // operations are no longer given the fixture's own
	former  []*tap.Port          // addresses that operations were given, and have dialled
	nodes   map[string]*tap.Port // the address of each node beside the primary
	pools   map[tap.Role]*Pool
	retired []*Pool       // replaced, and perhaps still held by the code under test
	own     *redis.Client // what Client returns
	closed  bool
}

// NewSet makes clients with options from Options, which select db.
func NewSet(t *tap.Tap, stock *Stock, options *redis.Options, db int) *Set {
	return &Set{tap: t, stock: stock, options: options, db: db, ports: map[int]*tap.Port{}, pools: map[tap.Role]*Pool{}}
}

// testRole is that of the test's own client.
var testRole tap.Role

// ownAddr stands among the owners of addresses for the test itself.
const ownAddr = -1

func (s *Set) addr(owner int) (_ string, err error) {
	if owner == 0 && !s.moved {
		owner = ownAddr
	}
	switch {
	case s.closed:
		return "", ErrClosed
	case s.ports[owner] != nil:
	case owner == ownAddr && s.stock.port != nil:
		s.ports[ownAddr], s.stock.port = s.stock.port, nil
	default:
		port, err := s.tap.Listen(tap.Role{Owner: max(owner, 0), Lent: owner > 0})
		if err != nil {
			return "", err
		}
		s.ports[owner] = port
	}
	return s.ports[owner].Addr(), nil
}

// pool returns the open pool of a role, and whether it is new.
func (s *Set) pool(role tap.Role) (_ *Pool, isNew bool) {
	if p := s.pools[role]; p != nil && !p.closed() {
		return p, false
	}
	s.pools[role].Close()
	reusable := role.Owner == 0 && s.options == defaults && s.db == 0
	if p := s.stock.pools[role]; reusable && p != nil {
		delete(s.stock.pools, role)
		s.pools[role] = p
		return p, true
	}
	options, patient := *s.options, role
	options.DB, patient.Patience = s.db, cmp.Or(options.ReadTimeout, DefaultReadTimeout())
	port := s.tap.Unlisted(patient, "")
	var lines *goredis.Lines
	if reusable {
		lines = goredis.NewLines(func() (goredis.Conn, error) { return pipeTo(port) })
	}
	s.pools[role] = newPool(port, lines, options)
	return s.pools[role], true
}

// Addr is the address at which any client reaches the server.
func (s *Set) Addr() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addr(ownAddr)
}

// List gives a node beside the primary an address on its tap, unless it has one.
func (s *Set) List(t *tap.Tap, node string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return "", ErrClosed
	}
	if s.nodes[node] == nil {
		port, err := t.Listen(tap.Role{Node: node})
		if err != nil {
			return "", err
		}
		if s.nodes == nil {
			s.nodes = map[string]*tap.Port{}
		}
		s.nodes[node] = port
	}
	return s.nodes[node].Addr(), nil
}

// Listed is the address that List has given a node, or empty.
func (s *Set) Listed(node string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.nodes[node] == nil {
		return ""
	}
	return s.nodes[node].Addr()
}

// Client returns the test's own client: the same one, until it is closed or retired.
func (s *Set) Client() (*redis.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	addr, err := s.addr(ownAddr)
	if err != nil {
		return nil, err
	}
	if p, isNew := s.pool(testRole); isNew {
		s.own = p.copyAt(addr)
	}
	return s.own, nil
}

// Lend returns the client for an operation of a race, counted from 1, or for 0 that of a plain run.
func (s *Set) Lend(owner int) (*redis.Client, *Pool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	addr, err := s.addr(owner)
	if err != nil {
		return nil, nil, err
	}
	p, _ := s.pool(tap.Role{Owner: owner, Lent: true})
	return p.copyAt(addr), p, nil
}

// MoveOn gives later operations other addresses, so that nothing which a library keeps by address carries over to them.
func (s *Set) MoveOn() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moved = true
	for owner, port := range s.ports {
		if owner == ownAddr {
			continue
		}
		if delete(s.ports, owner); port.Used() {
			s.former = append(s.former, port)
		} else {
			port.Close()
		}
	}
	s.former = trim(s.former)
}

// MoveBack gives plain runs the fixture's own address again.
func (s *Set) MoveBack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moved = false
}

// trim bounds what an exploration leaves from each run. A service that was built once holds one of the first.
func trim[T interface{ Close() }](all []T) []T {
	const most = 32
	for len(all) > most {
		all[most/2].Close()
		all = slices.Delete(all, most/2, most/2+1)
	}
	return all
}

// At finds the client of ours that a port belongs to, if any.
func (s *Set) At(port *tap.Port) *Pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range append([]*Pool{s.pools[tap.Role{Owner: port.Owner, Lent: port.Lent}]}, s.retired...) {
		if p != nil && p.port == port {
			return p
		}
	}
	return nil
}

// IsOwn reports whether a port is not one that its present user was given: it is the test's own, or was another operation's.
func (s *Set) IsOwn(port *tap.Port) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.pools[testRole]
	return port.Node != "" || own != nil && own.port == port || s.moved && port == s.ports[ownAddr] || port.Shared.Load() || slices.Contains(s.former, port)
}

// Foreign reports whether a client other than ours has connected.
func (s *Set) Foreign() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, port := range s.ports {
		if port.Used() {
			return true
		}
	}
	return len(s.former) > 0
}

// RetireAll has every client replaced, for when their connections have closed:
// on Windows a pool does not notice that.
func (s *Set) RetireAll() {
	s.retire(func(*Pool) bool { return true })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stock.Close()
}

// RetireCaching has the clients replaced that keep values, and so would hear of a change too late.
func (s *Set) RetireCaching() {
	for _, c := range s.tap.Conns() {
		if c.Tracking {
			s.retire(func(p *Pool) bool { return p.port == c.Conn.Port })
		}
	}
}

func (s *Set) retire(stale func(*Pool) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for role, p := range s.pools {
		if stale(p) {
			s.retired = append(s.retired, p)
			delete(s.pools, role)
		}
	}
	s.retired = trim(s.retired)
}

// Close ends all that the test was given. It returns what makes the stock
// ready for the next test, which may run in the background.
func (s *Set) Close() (restock func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, port := range slices.AppendSeq(slices.AppendSeq(s.former, maps.Values(s.ports)), maps.Values(s.nodes)) {
		port.Close()
	}
	for _, p := range s.retired {
		p.Close()
	}
	var kept []tap.Role
	for role, p := range s.pools {
		if p.lease != nil && p.lease.End(func(n int) bool { return s.asNew(p, n) }) {
			if p.Hang(); s.stock.pools == nil {
				s.stock.pools = map[tap.Role]*Pool{}
			}
			kept, s.stock.pools[role] = append(kept, role), p
		} else {
			p.Close()
		}
	}
	return func() (err error) {
		for _, role := range kept {
			s.stock.pools[role] = newPool(s.stock.pools[role].port, s.stock.pools[role].lines, *defaults)
		}
		if s.stock.port == nil && len(s.ports) > 0 {
			s.stock.port, err = s.tap.Listen(testRole)
		}
		return err
	}
}

// asNew reports whether a client has n connections that are idle, and as new ones would be.
func (s *Set) asNew(p *Pool, n int) bool {
	if stats := p.rdb.PoolStats(); stats.TotalConns != stats.IdleConns || p.port.Closed() {
		return false
	}
	conns := slices.DeleteFunc(s.tap.Conns(), func(c tap.Status) bool { return c.Conn.Port != p.port || c.Gone })
	return len(conns) == n && !slices.ContainsFunc(conns, func(c tap.Status) bool {
		return c.Altered || c.Muted || c.Multi != nil || c.Watches != nil || len(c.Pending) > 0
	})
}
