package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/socket"
)

// ControlUser is an ACL user on every server, so that snapshots still work
// when a test takes the default user's rights away.
const ControlUser = "redisatom"

// AnnouncedPort is the port that a cluster node gives as its own. The tap puts
// its port in its place; no slot has this number.
const AnnouncedPort = "65001"

const startLimit = 30 * time.Second

// Process is one running server.
type Process struct {
	Network, Addr string
	// Password is that of ControlUser, and when Locked that of the default user too.
	Password string
	Locked   bool

	pid    int64 // as the server sees it
	exited chan struct{}
	output tail
	kill   func()
	// started is called once the server answers, or never will.
	started func()
}

// Start starts an empty server, and returns once it answers.
func Start(source Source) (*Process, error) {
	if p, ready := tried.LoadAndDelete(source); ready {
		return p.(*Process), nil
	}
	start := startLocal
	if source.Image != "" {
		start = startInContainer
	}
	for attempt := 1; ; attempt++ {
		p := &Process{Password: rand.Text(), exited: make(chan struct{}), started: func() {}}
		if err := start(p, source); err != nil {
			return nil, err
		}
		err := p.await(source)
		p.started()
		if err == nil {
			return p, nil
		}
		p.Stop()
		// Somebody can take a free port before the server binds it.
		if output := p.output.String(); attempt == 5 || !strings.Contains(strings.ToLower(output), "already in use") {
			return nil, fmt.Errorf("%s did not start as a Redis or Valkey server of 6.2 or later: %w; its output ended: %q",
				source, err, p.redact(output, source))
		}
	}
}

// redact takes out of a server's output its password, and the long values of its variables, which may hold others.
func (p *Process) redact(output string, source Source) string {
	for _, value := range source.variables() {
		for word := range strings.FieldsSeq(value) {
			if len(word) > len("false") && !strings.HasPrefix(word, "--") {
				output = strings.ReplaceAll(output, word, "(redacted)")
			}
		}
	}
	return strings.ReplaceAll(output, p.Password, "(redacted)")
}

// Stop kills the server and waits until it is gone.
func (p *Process) Stop() { p.kill() }

func (p *Process) gone() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Dial opens a connection that has not logged in.
func (p *Process) Dial() (net.Conn, error) {
	conn, err := net.DialTimeout(p.Network, p.Addr, 10*time.Second)
	if err != nil {
		return nil, err
	}
	return socket.Take(conn), nil
}

// settings lists a server's configuration, one directive with its arguments each.
func (p *Process) settings(dir string, cluster bool) [][]string {
	password := ""
	if p.Locked {
		password = p.Password
	}
	settings := [][]string{
		{"save", ""}, {"appendonly", "no"}, {"dir", dir}, {"loglevel", "warning"}, {"crash-log-enabled", "no"},
		{"requirepass", password}, {"user", ControlUser, "on", ">" + p.Password, "~*", "&*", "+@all"},
	}
	if cluster {
		settings = append(settings, []string{"cluster-enabled", "yes"},
			[]string{"cluster-announce-ip", "127.0.0.1"}, []string{"cluster-announce-port", AnnouncedPort})
	}
	return settings
}

// await waits for a login and a PING, since a container's port accepts
// connections before its server does.
func (p *Process) await(source Source) error {
	var c *resp.Conn
	err := poll(p.exited, func() error {
		nc, err := p.Dial()
		if err != nil {
			return err
		}
		c = resp.NewConn(nc, 5*time.Second)
		if err = c.Run([]string{"AUTH", ControlUser, p.Password}, []string{"PING"}); err != nil {
			c.Close()
			if source.Image != "" && c.Err() == nil && !strings.HasPrefix(err.Error(), "LOADING") {
				return final{fmt.Errorf("the image's command passes on neither its arguments nor REDIS_ARGS: %w", err)}
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	defer c.Close()
	info := c.Do("INFO", "server")
	p.pid = info.InfoInt("process_id")
	if err := CheckVersion(info.Info("redis_version")); err != nil {
		return fmt.Errorf("it %w", err)
	}
	if !source.Cluster {
		return c.Err()
	}
	return p.takeOver(c)
}

// final is an error that waiting will not mend.
type final struct{ error }

func poll(exited <-chan struct{}, ready func() error) error {
	for start := time.Now(); ; {
		err := ready()
		if err == nil || errors.As(err, &final{}) {
			return err
		}
		waited := time.Since(start)
		if waited > startLimit {
			return fmt.Errorf("no answer in %v: %w", startLimit, err)
		}
		select {
		case <-exited:
			return errors.New("it exited")
		case <-time.After(min(waited/8+200*time.Microsecond, 50*time.Millisecond)):
		}
	}
}

const tailSize = 600

// tail keeps the end of what a server prints.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(len(t.text)-tailSize, 0):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(string(t.text))
}
