// Package runner runs a Scenario on one test's server, and returns the raw log.
// It carries out faults and schedules, and draws no conclusion.
package runner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/clients"
	"github.com/redisatom/redisatom/internal/clock"
	"github.com/redisatom/redisatom/internal/node"
	"github.com/redisatom/redisatom/internal/server"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/topology"
	"github.com/redisatom/redisatom/probe"
)

// DefaultTimeout is how long an operation may run.
const DefaultTimeout = 10 * time.Second

// Config says which server a test wants, and which client.
type Config struct {
	Image, Binary, URL string
	Prefix             string
	Cluster, Replica   bool
	Sentinel           string   // the primary's name, if there is one
	Env                []string // for an image, as NAME=value
	Client             func(*redis.Options)
	Timeout            time.Duration
	Clock              time.Time // at which it stands, or zero
}

// Runner is one test's hold on a server. It is safe for concurrent use.
type Runner struct {
	// Notice says why the server is not the one that the test would usually get, or is empty.
	Notice string

	config   Config
	options  *redis.Options
	topology topology.Topology
	node     *node.Node   // the topology's primary
	reader   *node.Node   // and its replica, once that has an address
	clock    *clock.Clock // the primary's, or nil
	shared   bool
	clients  *clients.Set

	running sync.Mutex // one run at a time
	meeting sync.Once
	met     atomic.Bool // the server has been reached since it was handed out

	// turn is held to send requests, and to use the node. It guards what follows.
	turn         sync.Mutex
	closed       bool
	ledger       probe.State
	checkpointed time.Time // by the clock

	run        atomic.Pointer[run] // is changed only under the turn
	late       lateWrites
	background background
}

// Open takes an empty server, or an unused prefix of a URL server.
func Open(config Config) (*Runner, error) {
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // only a bubble's time has no monotonic reading
		return nil, errors.New("a testing/synctest bubble would hang on the server's sockets: use fixture.Clock and Advance outside one")
	}
	options := clients.Options(config.Client)
	if config.URL != "" {
		if config.Image != "" || config.Binary != "" || config.Cluster || config.Env != nil || config.Replica || !config.Clock.IsZero() {
			return nil, errors.New("URL cannot be combined with Image, Binary, Env, Cluster, Replica, Sentinel or Clock")
		}
		n, err := node.Share(config.URL, config.Prefix, options.TLSConfig)
		if err != nil {
			return nil, err
		}
		config.Prefix = n.Keys.Prefix
		return serve(n, config, options), nil
	}
	if config.Replica && (config.Cluster || !config.Clock.IsZero()) {
		return nil, errors.New("a Replica or a Sentinel cannot be combined with Cluster or Clock")
	}
	if config.Cluster && options.DB != 0 {
		return nil, fmt.Errorf("a cluster has only database 0, and ClientOptions selects %d", options.DB)
	}
	source, notice, err := server.Resolve(server.Source{
		Image: config.Image, Binary: config.Binary, Cluster: config.Cluster, Env: strings.Join(config.Env, "\x00"),
	})
	if err != nil {
		return nil, err
	}
	n, err := node.Own(source, options.DB)
	if err != nil {
		return nil, err
	}
	s := serve(n, config, options)
	s.Notice = notice
	if err := errors.Join(s.addReplica(), s.addClock(config.Clock)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Runner) addReplica() error {
	if !s.config.Replica {
		return nil
	}
	return s.topology.AddReplica()
}

func serve(n *node.Node, config Config, options *redis.Options) *Runner {
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	s := &Runner{
		config: config, options: options, topology: topology.Topology{Primary: n}, node: n, shared: n.Facts.Server.Shared,
		clients: clients.NewSet(n.Tap, &n.Stock, options, n.Keys.Home),
	}
	n.Serve(router{s})
	return s
}

func (s *Runner) addClock(start time.Time) (err error) {
	if !s.config.Clock.IsZero() {
		err = s.node.UseClock(start)
		s.clock = s.node.Clock
	}
	return err
}

// HasClock reports whether the server follows one.
func (s *Runner) HasClock() bool { return s.clock != nil }

// Now is the time by the clock, if there is one.
func (s *Runner) Now() time.Time {
	if s.clock == nil {
		return time.Now()
	}
	return s.clock.Now()
}

// Close gives the server back, or stops it. On a URL server it removes the
// test's keys. The error also names the writes that came after their runs.
func (s *Runner) Close() error {
	s.turn.Lock()
	if s.closed {
		s.turn.Unlock()
		return nil
	}
	s.closed = true
	s.background.end()
	quiet := s.node.Err() == nil && s.run.Load() == nil && s.node.Quiesce(time.Second)
	// The server may serve a blocked client after we have closed it.
	blocked := slices.ContainsFunc(s.node.Tap.Conns(), func(c tap.Status) bool { return len(c.Pending) > 0 || c.Debugging })
	if !quiet && s.shared {
		_ = s.node.Break(node.ErrStuck) // which ends a script of ours
	}
	s.turn.Unlock()
	return errors.Join(s.late.err(), s.node.Release(quiet && !blocked, s.clients.Close()), s.topology.Close())
}

// Fork opens a runner on another server with this one's configuration,
// scripts and functions, holding state.
func (s *Runner) Fork(state probe.State) (*Runner, error) {
	s.turn.Lock()
	if s.closed {
		s.turn.Unlock()
		return nil, clients.ErrClosed
	}
	n, setUp, err := s.node.Fork()
	s.turn.Unlock()
	if err != nil {
		return nil, err
	}
	fork := serve(n, s.config, s.options)
	if err = errors.Join(fork.addReplica(), fork.addClock(s.Now()), fork.Put(state)); err == nil {
		err = setUp()
	}
	if err != nil {
		return nil, errors.Join(err, fork.Close())
	}
	return fork, nil
}

// Spare takes an empty server like this one. It works also after Close.
func (s *Runner) Spare() (*node.Node, error) { return s.node.Spare(false) }

// Shared reports whether the server was given by URL.
func (s *Runner) Shared() bool { return s.shared }

// Prefix is what the test's keys begin with.
func (s *Runner) Prefix() string { return s.config.Prefix }

// Addr is the address at which any client reaches the server through the tap.
func (s *Runner) Addr() (string, error) {
	s.meet()
	return s.clients.Addr()
}

// Client returns the test's own client.
func (s *Runner) Client() (*redis.Client, error) {
	s.meet()
	return s.clients.Client()
}
