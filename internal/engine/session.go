// Package engine holds a server for one test, and runs operations on it with
// faults and schedules. It never fails a test: what goes wrong in a run enters
// the evidence.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/server"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/probe"
)

// DefaultTimeout is how long an operation may run.
const DefaultTimeout = 10 * time.Second

// ErrClosed reports the use of a session after its test.
var ErrClosed = errors.New("the fixture's test has ended")

// Config says which server a test wants, and which client.
type Config struct {
	Image, Binary, URL string
	Prefix             string
	Cluster            bool
	Env                []string // for an image, as NAME=value
	Client             func(*redis.Options)
	Timeout            time.Duration
}

// Session is one test's hold on a server.
type Session struct {
	// Observe, if set, is given the evidence of each run.
	Observe func(*probe.Evidence)
	// Notice says why the server is not the one that the test would usually get, or is empty.
	Notice string

	*node
	config  Config
	options *redis.Options
	home    int // the database that plain key names refer to

	running sync.Mutex // one run at a time

	clients sync.Mutex
	clientSet

	// turn is held to send requests, and to use the control connection.
	turn    sync.Mutex
	mirror  mirror
	monitor monitor
	ledger  probe.State
	broken  error // why the server was stopped

	// strayed is set by a write outside a run, since SAVE starts the server's count of writes anew.
	strayed atomic.Bool
	met     atomic.Bool // the server has been reached since it was handed out
	meeting sync.Once

	// The rest is guarded by tap.Mu; run also by turn.
	run       *run
	scripts   map[string]cachedScript
	setup     [][]string // the test's changes to the configuration and the ACL
	functions [][]string // and to the functions
	tainted   bool       // it did what only a new server undoes
	paused    pause
	late      lateWrites
}

// pause is when the test's CLIENT PAUSE ends, for all commands and for writes.
type pause struct{ all, writes time.Time }

type cachedScript struct {
	source string
	cached bool
}

// Open takes an empty server, or an unused prefix of a URL server.
func Open(config Config) (*Session, error) {
	options := clientOptions(config.Client)
	if config.URL != "" {
		return openRemote(config, options)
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
	s, err := openSource(source, config, options, options.DB)
	if err == nil {
		s.Notice = notice
	}
	return s, err
}

func openSource(source server.Source, config Config, options *redis.Options, home int) (*Session, error) {
	n, err := acquire(source)
	if err != nil {
		return nil, err
	}
	if home != 0 && n.control.Run([]string{"SELECT", strconv.Itoa(home)}, []string{"SELECT", "0"}) != nil {
		n.discard()
		return nil, fmt.Errorf("the server has no database %d, which ClientOptions selects", home)
	}
	return n.admit(config, options, home), nil
}

func (n *node) admit(config Config, options *redis.Options, home int) *Session {
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	s := &Session{
		node: n, config: config, options: options, home: home,
		clientSet: clientSet{ports: map[int]*tap.Port{}, pools: map[tap.Role]*baseClient{}}, scripts: map[string]cachedScript{},
		mirror: newMirror(n.writes, n.since),
	}
	s.mirror.looked = n.begun
	n.control.Aside = s.monitor.add
	n.tenant.Store(s)
	return s
}

// Close gives the server back, or stops it. On a URL server it removes the
// session's keys. The error also names the writes that came after their runs.
func (s *Session) Close() error {
	s.turn.Lock()
	if s.tenant.Load() != s {
		s.turn.Unlock()
		return nil
	}
	quiet := s.broken == nil && s.run == nil && s.quiesce(time.Second)
	s.tap.Mu.Lock()
	s.tenant.Store(nil)
	// The server may serve a blocked client after we have closed it.
	blocked := slices.ContainsFunc(s.tap.Conns(), func(c *tap.Conn) bool { return len(c.Pending()) > 0 || c.Debugging })
	reusable, functions := quiet && !blocked && !s.tainted, s.functions != nil
	late := s.late.err()
	s.tap.Mu.Unlock()
	if !quiet && s.remote != nil {
		_ = s.breakDown(errStuck) // which ends a script of ours
	}
	s.turn.Unlock()

	s.closeClients()
	switch {
	case s.remote != nil:
		return errors.Join(late, s.closeRemote())
	case reusable:
		recycle(s.node, func() bool {
			return s.clean(s.mirror.values, !s.keepScripts(s.scripts), functions) && s.prepareClient() == nil
		})
	default:
		s.discard()
	}
	return late
}

// quiesce waits for the replies that are due. The caller has the turn.
func (s *Session) quiesce(limit time.Duration) bool {
	if s.tap.Quiesce(cancelled.Done()) {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return s.tap.Quiesce(ctx.Done())
}

// ready waits for the replies that are due, and reports whether the server will
// then serve us in good time. The caller has the turn.
func (s *Session) ready(toWrite bool) bool {
	limit := min(max(s.config.Timeout, time.Second), patience)
	if !s.quiesce(limit) {
		return false
	}
	s.tap.Mu.Lock()
	defer s.tap.Mu.Unlock()
	return time.Until(s.paused.all) < limit && (!toWrite || time.Until(s.paused.writes) < limit)
}

// breakDown stops a server that is dead or stuck. Seed starts another.
func (s *Session) breakDown(cause error) error {
	if s.broken == nil {
		if s.remote != nil && errors.Is(cause, errStuck) {
			cause = s.killScript()
		}
		s.broken, s.monitor = cause, monitor{}
		s.stop()
	}
	return s.broken
}

// revive replaces a server that broke down with one that is set up alike, and empty.
func (s *Session) revive() error {
	if s.broken == nil {
		return nil
	}
	if err := s.reconnect(); err != nil {
		return err
	}
	s.control.Aside, s.broken = s.monitor.add, nil
	s.mirror.forget()
	s.retireClients(func(*baseClient) bool { return true }) // on Windows a pool does not notice that its connections have closed
	s.warm.close()
	s.warm = nil
	if s.remote != nil {
		return nil
	}
	s.tap.Mu.Lock()
	functions, requests := slices.Clone(s.functions), append(s.loadScripts(), s.setup...)
	s.paused = pause{}
	s.tap.Mu.Unlock()
	_ = s.control.Run(functions...) // one that was queued in MULTI may have failed then too
	return s.control.Run(requests...)
}

func (s *Session) reconnect() error {
	if s.remote != nil {
		return s.connectRemote()
	}
	return s.start()
}

// Fork opens a session on another server with this one's configuration,
// scripts and functions, holding state.
func (s *Session) Fork(state probe.State) (*Session, error) {
	fork, err := openSource(s.source, s.config, s.options, s.home)
	if err != nil {
		return nil, err
	}
	s.turn.Lock()
	var libraries map[string]string
	if s.tenant.Load() == s { // else the server is another test's
		libraries = s.libraries()
	}
	s.turn.Unlock()
	s.tap.Mu.Lock()
	setup, requests := slices.Clone(s.setup), s.loadScripts()
	s.tap.Mu.Unlock()
	for _, source := range libraries {
		requests = append(requests, []string{"FUNCTION", "LOAD", "REPLACE", source})
	}
	if err = fork.Put("", state); err == nil {
		err = fork.adopt(append(requests, setup...))
	}
	if err != nil {
		return nil, errors.Join(err, fork.Close())
	}
	return fork, nil
}

// Shared reports whether the server was given by URL.
func (s *Session) Shared() bool { return s.remote != nil }

// Prefix is what the session's keys begin with.
func (s *Session) Prefix() string { return s.config.Prefix }

// Table describes the server's commands.
func (s *Session) Table() command.Table { return s.tap.Table }

// Handle is what a fixture.Fixture is made of, so that package explore can
// reach the session without the fixture exporting it.
type Handle struct {
	session *Session
	t       testing.TB
}

// NewHandle pairs a session with its test.
func NewHandle(session *Session, t testing.TB) *Handle { return &Handle{session, t} }

// Open returns the session and its test.
func (h *Handle) Open() (*Session, testing.TB) { return h.session, h.t }
