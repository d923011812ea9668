package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/confine"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/mirror"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/secret"
	"github.com/redisatom/redisatom/internal/server"
	"github.com/redisatom/redisatom/internal/tap"
)

// shared is a prefix on a server that somebody else runs.
type shared struct {
	node    *Node
	options *redis.Options
	prefix  string
	claim   string // the server, database and prefix
	guard   *confine.Guard
	tracker tracker
}

// Share takes an unused prefix of the server at a URL, a random one if prefix is empty.
func Share(rawURL, prefix string, trust *tls.Config) (*Node, error) {
	options, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	if trust != nil && options.TLSConfig != nil {
		name := options.TLSConfig.ServerName
		options.TLSConfig = trust.Clone()
		options.TLSConfig.ServerName = cmp.Or(trust.ServerName, name)
	}
	options.DialTimeout = cmp.Or(options.DialTimeout, patience/2)
	prefix = cmp.Or(prefix, "redisatom:"+strings.ToLower(rand.Text()[:12])+":")
	n := &Node{Setup: &Setup{}}
	s := &shared{node: n, options: options, prefix: prefix, claim: fmt.Sprintf("%s/%d/%s", options.Addr, options.DB, prefix)}
	n.host, n.Tap = s, &tap.Tap{Router: n, Dial: s.Dial, DB: options.DB, User: cmp.Or(options.Username, "default")}
	s.tracker.dial, s.tracker.prefix = s.Dial, prefix
	if err := s.stake(); err != nil {
		return nil, err
	}
	if n.Keys, err = s.connect(); err == nil {
		if err = s.check(); err != nil {
			n.hangUp()
		}
	}
	if err != nil {
		s.leave()
		return nil, fmt.Errorf("the server at %s: %w", options.Addr, err)
	}
	s.tracker.connect()
	return n, nil
}

func parseURL(raw string) (*redis.Options, error) {
	const form = "write it as redis://user:password@host:port/db, with special characters percent-encoded"
	// The error's text would show the password, and a # would make a host of its first part.
	if _, err := url.Parse(raw); err != nil || strings.Contains(raw, "#") {
		return nil, errors.New("the URL does not parse: " + form)
	}
	options, err := redis.ParseURL(raw)
	if err != nil && strings.Contains(raw, "@") {
		return nil, errors.New("the URL has a wrong scheme, database or option: " + form)
	}
	return options, err
}

func (s *shared) connect() (*mirror.Mirror, error) {
	nc, err := s.Dial()
	if err != nil {
		return nil, err
	}
	keys := mirror.New(resp.NewConn(nc, patience), s.options.DB)
	keys.Shared, keys.Prefix, keys.Home = true, s.prefix, s.options.DB
	return keys, nil
}

func (s *shared) check() error {
	n, c := s.node, s.node.Keys.Conn()
	commands := c.Do("COMMAND")
	if err := c.Check(commands); err != nil {
		return fmt.Errorf("COMMAND is needed to tell which keys a request names: %w", err)
	}
	n.Facts.Server.Shared = true
	n.learn(command.Parse(commands))
	if n.Facts.Server.Cluster {
		return errors.New("it is a cluster node, and URL takes only a standalone server")
	}
	if err := server.CheckVersion(n.Facts.Server.Version); err != nil {
		return fmt.Errorf("it %w", err)
	}
	s.guard = confine.New(n.Tap.Table, s.prefix, s.options.DB)
	keys, err := keyspace.Scan(c, s.prefix)
	if len(keys) > 0 {
		return fmt.Errorf("prefix %q already has %d keys, which the fixture would remove: choose an unused one", s.prefix, len(keys))
	}
	if err == nil {
		_, err = n.Keys.Seed(nil, mirror.NoFlush)
	}
	return err
}

var claims struct {
	sync.Mutex
	held []string
}

// stake keeps two fixtures of this process from sharing keys.
func (s *shared) stake() error {
	claims.Lock()
	defer claims.Unlock()
	for _, held := range claims.held {
		if strings.HasPrefix(held, s.claim) || strings.HasPrefix(s.claim, held) {
			return fmt.Errorf("prefix %q overlaps that of a running test, %q", s.claim, held)
		}
	}
	claims.held = append(claims.held, s.claim)
	return nil
}

func (s *shared) leave() {
	claims.Lock()
	defer claims.Unlock()
	claims.held = slices.DeleteFunc(claims.held, func(held string) bool { return held == s.claim })
}

// Dial logs in and selects the database, so that the tap's clients need neither.
func (s *shared) Dial() (net.Conn, error) {
	o := s.options
	nc, err := redis.NewDialer(o)(context.Background(), o.Network, o.Addr)
	if err != nil {
		return nil, err
	}
	requests := [][]string{{"HELLO", "2"}}
	if o.Username != "" || o.Password != "" {
		requests[0] = append(requests[0], "AUTH", cmp.Or(o.Username, "default"), o.Password)
	}
	if o.DB != 0 {
		requests = append(requests, []string{"SELECT", strconv.Itoa(o.DB)})
	}
	switch nc, err = greet(nc, requests...); {
	case err == nil:
		return nc, nil
	case strings.Contains(err.Error(), "unknown command"):
		return nil, errors.New("it does not know HELLO, and 6.2 or later is needed")
	}
	return nil, errors.New(secret.Scrub(err.Error(), s.Secrets()))
}

func (s *shared) Admit(_ *tap.Conn, batch []*tap.Request) {
	for _, req := range batch {
		if reason := s.guard.Refuses(req.Name, req.Args); reason != "" {
			req.Refuse("ERR " + confine.Refused + reason)
		} else if req.Substitute = s.guard.Substitute(req.Name, req.Args); req.Substitute != nil || req.Name == "EXEC" {
			req.Rewrite = s.guard.Restorer()
		}
	}
}

func (s *shared) Refuses(args []string) ([]string, string) {
	name := command.Name(args)
	if confined := s.guard.Substitute(name, args); confined != nil {
		return confined, s.guard.Refuses(name, args)
	}
	return args, s.guard.Refuses(name, args)
}

func (s *shared) Secrets() []string {
	if s.options.Password == "" {
		return nil
	}
	return []string{s.options.Password}
}

func (s *shared) Outsiders() Outsiders { return &s.tracker }
func (*shared) settled(*tap.Request)   {}

func (*shared) Spare(bool) (*Node, error) { return nil, errors.New("a URL server has no spare") }

// stop ends an endless script of ours, and says how the server was left. A busy
// server answers every client but the script's own, so a request that stays
// unanswered shows whose script it is.
func (s *shared) stop(cause error) error {
	const stuck = "the server stopped answering"
	switch c := s.node.Keys.Conn(); {
	case !errors.Is(cause, ErrStuck):
		return cause
	case !strings.HasPrefix(string(c.Do("PING")), "-BUSY") || s.node.Quiesce(time.Second):
		return errors.New(stuck)
	case c.Do("SCRIPT", "KILL").IsError():
		return errors.New(stuck + ": an endless script of this test still holds it and cannot be killed, so tell the server's owner")
	}
	s.node.Quiesce(time.Second)
	return errors.New(stuck + " under an endless script of this test, which was killed")
}

// release removes the keys under the prefix, and no others.
func (s *shared) release(bool, func() error) error {
	defer s.leave()
	s.tracker.close()
	s.node.Stock.Close()
	s.node.hangUp()
	keys, err := s.connect() // the old connection may have timed out
	if err == nil {
		defer keys.Conn().Close()
		err = keyspace.Unlink(keys.Conn(), s.prefix)
	}
	if err != nil {
		return fmt.Errorf("remove the keys under %q: %w", s.prefix, err)
	}
	return nil
}
