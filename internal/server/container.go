package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	tcredis "github.com/testcontainers/testcontainers-go/modules/redis"
)

const (
	firstPort = 6379
	workDir   = "/redisatom"
	exitMark  = "redisatom-exited "
)

type dockerEngine struct {
	client client.APIClient
	host   string // where its published ports are
}

var engine = sync.OnceValues(func() (_ dockerEngine, err error) {
	defer func() { // Testcontainers panics on some hosts that have no engine
		if p := recover(); p != nil {
			err = fmt.Errorf("%v", p)
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	provider, err := testcontainers.NewDockerProvider()
	if err == nil {
		err = provider.Health(ctx)
	}
	if err != nil {
		return dockerEngine{}, err
	}
	host, err := provider.DaemonHost(ctx)
	if host == "localhost" {
		host = "127.0.0.1"
	}
	return dockerEngine{provider.Client(), host}, err
})

func (e dockerEngine) local() bool { return e.host == "127.0.0.1" }

// host is a container that runs many servers. Its first process is a shell
// that reads our commands, so starting a server costs a line of text, and the
// container ends and removes itself when our end of the line closes.
type host struct {
	image  string
	shell  client.HijackedResponse
	output tail
	addrs  map[int]string // published address by inner port

	running map[int]*Process // guarded by hosts
}

var hosts struct {
	sync.Mutex
	all      []*host
	starting sync.Mutex // a burst of tests shares one new container
}

func startInContainer(p *Process, source Source) error {
	docker, err := engine()
	if err != nil {
		return err
	}
	h, port, err := claimPort(docker, source.Image, p)
	if err != nil {
		return fmt.Errorf("start a container of image %q: %w", source.Image, err)
	}
	p.Network, p.Addr, p.Locked, p.output = "tcp", h.addrs[port], !docker.local(), &h.output
	flags := append([]string{"--port", strconv.Itoa(port), "--protected-mode", "no"}, p.flags(workDir, source.Cluster)...)
	// "$@" is the image's own command. The flags are ours and hold no quote.
	h.run(fmt.Sprintf(`("$@" '%s'; echo; echo %s%d) </dev/null 2>&1 &`, strings.Join(flags, "' '"), exitMark, port))
	p.kill = func() {
		select {
		case <-p.exited:
			return
		default:
		}
		if p.pid == "" { // it never answered
			h.shell.Close()
		}
		h.run("kill -9 " + p.pid)
		select {
		case <-p.exited:
		case <-time.After(startLimit):
		}
	}
	return nil
}

func (h *host) run(line string) {
	_, _ = io.WriteString(h.shell.Conn, line+"\n") // a dead shell shows as exited servers
}

func claimPort(docker dockerEngine, image string, p *Process) (*host, int, error) {
	hosts.starting.Lock()
	defer hosts.starting.Unlock()
	ports := 2 // each published port slows the start, and the first test waits for it
	hosts.Lock()
	for _, h := range hosts.all {
		for port := range h.addrs {
			if h.image == image && h.running[port] == nil {
				h.running[port] = p
				hosts.Unlock()
				return h, port, nil
			}
		}
		if h.image == image {
			ports = min(ports*4, 64)
		}
	}
	hosts.Unlock()
	h, err := startHost(docker, image, ports)
	if err != nil {
		return nil, 0, err
	}
	h.running = map[int]*Process{firstPort: p}
	hosts.Lock()
	hosts.all = append(hosts.all, h)
	hosts.Unlock()
	go h.follow()
	return h, firstPort, nil
}

func startHost(docker dockerEngine, image string, ports int) (_ *host, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute) // it may pull the image
	defer cancel()
	h := &host{image: image, addrs: map[int]string{}}
	var exposed []string
	bindings := network.PortMap{}
	for i := range ports {
		exposed = append(exposed, fmt.Sprintf("%d/tcp", firstPort+i))
		if docker.local() {
			bindings[network.MustParsePort(exposed[i])] = []network.PortBinding{{HostIP: netip.MustParseAddr(docker.host)}}
		}
	}
	var inspectErr error
	ctr, err := tcredis.Run(ctx, image,
		testcontainers.WithLogger(log.New(io.Discard, "", 0)),
		testcontainers.WithExposedPorts(exposed[1:]...),
		testcontainers.WithConfigModifier(func(config *container.Config) {
			inspected, err := docker.client.ImageInspect(ctx, config.Image)
			if inspectErr = err; err == nil {
				config.Cmd = slices.Concat(inspected.Config.Entrypoint, inspected.Config.Cmd)
			}
			config.Entrypoint = []string{"sh", "-s", "--"}
			config.OpenStdin, config.StdinOnce, config.AttachStdin = true, true, true
		}),
		testcontainers.WithHostConfigModifier(func(config *container.HostConfig) {
			config.AutoRemove, config.PortBindings = true, bindings
			config.Tmpfs = map[string]string{"/data": "", workDir: "mode=1777"}
		}),
		testcontainers.CustomizeRequestOption(func(request *testcontainers.GenericContainerRequest) error {
			request.WaitingFor = nil // no server runs yet; each is awaited by PING
			return nil
		}),
		testcontainers.WithAdditionalLifecycleHooks(testcontainers.ContainerLifecycleHooks{
			PreStarts: []testcontainers.ContainerHook{func(ctx context.Context, c testcontainers.Container) error {
				attached, err := docker.client.ContainerAttach(context.WithoutCancel(ctx), c.GetContainerID(),
					client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
				h.shell = attached.HijackedResponse
				return errors.Join(inspectErr, err)
			}},
		}),
	)
	defer func() {
		if err != nil {
			_ = testcontainers.TerminateContainer(ctr, testcontainers.StopTimeout(0))
		}
	}()
	if err != nil {
		return nil, err
	}
	// Some engines publish ports a moment after the start.
	return h, (&Process{}).poll(func() error {
		inspected, err := ctr.Inspect(ctx)
		for i := 0; i < ports && err == nil; i++ {
			published := inspected.NetworkSettings.Ports[network.MustParsePort(exposed[i])]
			if len(published) == 0 {
				return fmt.Errorf("port %s is not published", exposed[i])
			}
			h.addrs[firstPort+i] = net.JoinHostPort(docker.host, published[0].HostPort)
		}
		return err
	})
}

// follow reads the container's output to its end, and frees each server's port as it exits.
func (h *host) follow() {
	lines, sink := io.Pipe()
	go func() {
		_, err := stdcopy.StdCopy(sink, sink, h.shell.Reader)
		sink.CloseWithError(err)
	}()
	for scanner := bufio.NewScanner(lines); scanner.Scan(); {
		number, exited := strings.CutPrefix(scanner.Text(), exitMark)
		if port, err := strconv.Atoi(number); exited && err == nil {
			h.release(port)
		} else {
			_, _ = fmt.Fprintln(&h.output, scanner.Text())
		}
	}
	_ = lines.Close()
	hosts.Lock()
	defer hosts.Unlock()
	h.retire()
}

func (h *host) release(port int) {
	hosts.Lock()
	defer hosts.Unlock()
	if p := h.running[port]; p != nil {
		delete(h.running, port)
		close(p.exited)
	}
	// One empty container to an image is kept for the next server.
	if len(h.running) == 0 && slices.ContainsFunc(hosts.all, func(other *host) bool {
		return other != h && other.image == h.image && len(other.running) == 0
	}) {
		h.retire()
	}
}

func (h *host) retire() {
	h.shell.Close()
	hosts.all = slices.DeleteFunc(hosts.all, func(other *host) bool { return other == h })
	for _, p := range h.running {
		close(p.exited)
	}
	clear(h.running)
}
