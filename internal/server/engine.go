package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
)

// answerLimit is how long an engine may take over a question.
const answerLimit = 10 * time.Second

var errSilent = errors.New("the Docker engine does not answer in time: restart it, or stop it")

type dockerEngine struct {
	client client.APIClient
	host   string // where its published ports are
}

func (e dockerEngine) local() bool { return e.host == "127.0.0.1" }

// engineFailure is the failure of an engine that is there, as against one that is absent, or an unfit image.
type engineFailure struct{ error }

func (f engineFailure) Unwrap() error { return f.error }

var engine = sync.OnceValues(func() (dockerEngine, error) {
	adoptContext()
	wanted := os.Getenv("DOCKER_HOST")
	type answer struct {
		engine dockerEngine
		err    error
	}
	answered := make(chan answer, 1)
	go func() { // Testcontainers looks with no deadline
		found, err := findEngine()
		answered <- answer{found, err}
	}()
	select {
	case a := <-answered:
		if a.err != nil && wanted != "" {
			a.err = engineFailure{fmt.Errorf("the Docker engine at %s cannot be used: %w", withoutLogin(wanted), a.err)}
		}
		return a.engine, a.err
	case <-time.After(answerLimit):
		return dockerEngine{}, engineFailure{errSilent}
	}
})

func findEngine() (_ dockerEngine, err error) {
	defer func() { // Testcontainers panics on some hosts that have no engine
		if p := recover(); p != nil {
			err = fmt.Errorf("%v", p)
		}
	}()
	provider, err := testcontainers.NewDockerProvider()
	if err == nil {
		err = provider.Health(context.Background())
	}
	if err != nil {
		return dockerEngine{}, err
	}
	host, err := provider.DaemonHost(context.Background())
	if host == "localhost" {
		host = "127.0.0.1"
	}
	return dockerEngine{provider.Client(), host}, err
}

// adoptContext leads Testcontainers to the engine of the current Docker context, as
// Colima sets one. It reads no context itself, and can be told only by variables.
// Where the usual socket is there, the user's own Testcontainers keeps to that.
func adoptContext() {
	const usual = "/var/run/docker.sock"
	if _, err := os.Stat(usual); err == nil || os.Getenv("DOCKER_HOST") != "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "docker", "context", "inspect", "--format", "{{.Name}} {{.Endpoints.docker.Host}}").Output()
	name, host, _ := strings.Cut(strings.TrimSpace(string(out)), " ")
	if name == "default" || host == "" {
		return
	}
	_ = os.Setenv("DOCKER_HOST", host)
	// Elsewhere the engine runs in a virtual machine, and Ryuk must mount the socket that it has there.
	if override := "TESTCONTAINERS_DOCKER_SOCKET_OVERRIDE"; runtime.GOOS != "linux" && os.Getenv(override) == "" {
		_ = os.Setenv(override, usual)
	}
}

func withoutLogin(host string) string { return host[strings.LastIndex(host, "@")+1:] }

// Past these, an engine is taken to hang. Ryuk's image may be pulled while a container is created.
const (
	pullLimit   = 5 * time.Minute
	createLimit = 30 * time.Second
)

// patience bounds the start of one container, and ends it at the first failed
// pull, which Testcontainers would try again for minutes. It is its logger.
type patience struct {
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func newPatience() (context.Context, *patience) {
	ctx, cancel := context.WithCancelCause(context.Background())
	return ctx, &patience{time.AfterFunc(answerLimit, func() { cancel(errSilent) }), cancel}
}

func (p *patience) Printf(format string, args ...any) {
	if strings.HasPrefix(format, "Failed to pull image") && len(args) == 1 {
		p.cancel(fmt.Errorf("%v", args[0]))
	}
}

func (p *patience) end() {
	p.timer.Stop()
	p.cancel(nil)
}
