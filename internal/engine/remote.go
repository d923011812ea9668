package engine

import (
	"cmp"
	"context"
	"crypto/rand"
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
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/server"
	"github.com/redisatom/redisatom/internal/tap"
)

// remote is a server that somebody else runs.
type remote struct {
	options *redis.Options
	claim   string // the server, database and prefix
	guard   *confine.Guard

	// tracker hears of every write under the prefix, whoever made it. It is
	// nil where the server does not allow CLIENT TRACKING.
	tracking    sync.Mutex
	tracker     *resp.Conn
	invalidated []string
	flushed     bool // somebody emptied a database; the server does not say which
}

var claims struct {
	sync.Mutex
	held []string
}

func parseURL(raw string) (*redis.Options, error) {
	// The error's text would show the password, and a # would make a host of its first part.
	if _, err := url.Parse(raw); err != nil || strings.Contains(raw, "#") {
		return nil, errors.New("the URL does not parse: write it as redis://user:password@host:port/db, with special characters percent-encoded")
	}
	options, err := redis.ParseURL(raw)
	if err != nil && strings.Contains(raw, "@") {
		return nil, errors.New("the URL has a wrong scheme, database or option: write it as redis://user:password@host:port/db, with special characters percent-encoded")
	}
	return options, err
}

func openRemote(config Config, client *redis.Options) (*Session, error) {
	if config.Image != "" || config.Binary != "" || config.Cluster || config.Env != nil {
		return nil, errors.New("URL cannot be combined with Image, Binary, Env or Cluster")
	}
	options, err := parseURL(config.URL)
	if err != nil {
		return nil, err
	}
	if custom := client.TLSConfig; custom != nil && options.TLSConfig != nil {
		name := options.TLSConfig.ServerName
		options.TLSConfig = custom.Clone()
		options.TLSConfig.ServerName = cmp.Or(custom.ServerName, name)
	}
	options.DialTimeout = cmp.Or(options.DialTimeout, patience/2)
	config.Prefix = cmp.Or(config.Prefix, "redisatom:"+strings.ToLower(rand.Text()[:12])+":")
	n := &node{selected: options.DB, remote: &remote{
		options: options, claim: fmt.Sprintf("%s/%d/%s", options.Addr, options.DB, config.Prefix),
	}}
	n.tap = &tap.Tap{Router: n, Dial: n.dial, DB: options.DB, User: cmp.Or(options.Username, "default")}
	if err := n.remote.stake(); err != nil {
		return nil, err
	}
	if err = n.connectRemote(); err == nil {
		if err = n.checkRemote(config.Prefix); err != nil {
			n.control.Close()
		}
	}
	if err != nil {
		n.remote.leave()
		return nil, fmt.Errorf("the server at %s: %w", options.Addr, err)
	}
	n.remote.track(config.Prefix)
	return n.admit(config, client, options.DB), nil
}

func (n *node) connectRemote() error {
	nc, err := n.remote.dial()
	if err == nil {
		n.control = resp.NewConn(nc, patience)
	}
	return err
}

func (n *node) checkRemote(prefix string) error {
	n.facts, n.since = describe(n), keyspace.Millis(n.control.Do("TIME"))
	commands := n.control.Do("COMMAND")
	if err := n.control.Check(commands); err != nil {
		return fmt.Errorf("COMMAND is needed to tell which keys a request names: %w", err)
	}
	if n.facts.server.Cluster {
		return errors.New("it is a cluster node, and URL takes only a standalone server")
	}
	if err := server.CheckVersion(n.facts.server.Version); err != nil {
		return fmt.Errorf("it %w", err)
	}
	n.tap.Table, n.tap.PushesWhenQuiet = command.Parse(commands), n.facts.pushesWhenQuiet
	n.remote.guard = confine.New(n.tap.Table, prefix, n.selected)
	keys, err := keyspace.Scan(n.control, prefix)
	if len(keys) > 0 {
		return fmt.Errorf("prefix %q already has %d keys, which the fixture would remove: choose an unused one", prefix, len(keys))
	}
	return err
}

// stake keeps two fixtures of this process from sharing keys.
func (r *remote) stake() error {
	claims.Lock()
	defer claims.Unlock()
	for _, held := range claims.held {
		if strings.HasPrefix(held, r.claim) || strings.HasPrefix(r.claim, held) {
			return fmt.Errorf("prefix %q overlaps that of a running test, %q", r.claim, held)
		}
	}
	claims.held = append(claims.held, r.claim)
	return nil
}

func (r *remote) leave() {
	claims.Lock()
	defer claims.Unlock()
	claims.held = slices.DeleteFunc(claims.held, func(held string) bool { return held == r.claim })
}

// dial logs in and selects the database, so that the tap's clients need neither.
func (r *remote) dial() (net.Conn, error) {
	o := r.options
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
	if nc, err = greet(nc, requests...); err != nil && strings.Contains(err.Error(), "unknown command") {
		return nil, errors.New("it does not know HELLO, and 6.2 or later is needed")
	} else if err != nil {
		return nil, errors.New(scrub(err.Error(), []string{o.Password}))
	}
	return nc, nil
}

func (r *remote) track(prefix string) {
	nc, err := r.dial()
	if err != nil {
		return
	}
	c := resp.NewConn(nc, patience)
	c.Aside = func(push resp.Reply) {
		r.invalidated, r.flushed = append(r.invalidated, push.Item(1).Strings()...), r.flushed || push.Item(1).IsNil()
	}
	if c.Run([]string{"HELLO", "3"}, []string{"CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", prefix}) != nil {
		c.Close()
		return
	}
	r.tracking.Lock()
	defer r.tracking.Unlock()
	r.tracker = c
}

// listen forgets what was written so far, and replaces a tracker that the server has dropped.
func (r *remote) listen(prefix string) {
	if r.written(); r != nil && r.missed() != nil && r.tracker.Err() != nil {
		r.tracker.Close()
		r.track(prefix)
	}
}

// missed says why written may have left a write out since this was last called.
func (r *remote) missed() error {
	r.tracking.Lock()
	defer r.tracking.Unlock()
	flushed := r.flushed
	switch r.flushed = false; {
	case flushed:
		return errors.New("another client flushed a database of the server during the operation")
	case r.tracker != nil && r.tracker.Err() != nil:
		return errors.New("the server closed the connection that hears of other clients' writes")
	}
	return nil
}

// killScript ends an endless script of ours, and says how the server was left.
// A busy server answers every client but the script's own, so a request that
// stays unanswered shows whose script it is.
func (s *Session) killScript() error {
	const stuck = "the server stopped answering"
	if !strings.HasPrefix(string(s.control.Do("PING")), "-BUSY") || s.quiesce(time.Second) {
		return errors.New(stuck)
	}
	if s.control.Do("SCRIPT", "KILL").IsError() && s.control.Do("FUNCTION", "KILL").IsError() {
		return errors.New(stuck + ": an endless script of this test still holds it and cannot be killed, so tell the server's owner")
	}
	s.quiesce(time.Second)
	return errors.New(stuck + " under an endless script of this test, which was killed")
}

// written returns the keys that were written since it was last called.
func (r *remote) written() (keys []string) {
	if r == nil {
		return nil
	}
	r.tracking.Lock()
	defer r.tracking.Unlock()
	if r.tracker == nil {
		return nil
	}
	r.tracker.Do("PING")
	keys, r.invalidated = r.invalidated, nil
	return keys
}

// closeRemote removes the keys under the prefix, and no others.
func (s *Session) closeRemote() error {
	defer s.remote.leave()
	s.turn.Lock()
	defer s.turn.Unlock()
	if s.remote.tracker != nil {
		s.remote.tracker.Close()
	}
	s.discard()
	err := s.connectRemote() // the old connection may have timed out
	if err == nil {
		defer s.control.Close()
		err = keyspace.Unlink(s.control, s.config.Prefix)
	}
	if err != nil {
		return fmt.Errorf("remove the keys under %q: %w", s.config.Prefix, err)
	}
	return nil
}
