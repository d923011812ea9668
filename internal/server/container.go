package server

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"
)

const (
	firstPort = 6379
	workDir   = "/redisatom"
)

// serve runs one server to its end, in a folder of its own so that none loads
// another's dump, then prints one line: its port and the end of its output.
// "$@" is the image's own command. The flags are ours and hold no quote.
const serve = `(set -f; set -- $({ mkdir -m 777 %[1]s && "$@" '%[2]s'; } 2>&1 | tail -c %[3]d); ` +
	`rm -rf %[1]s; printf '%%s\n' "%[4]d $*") </dev/null &`

// host is a container that runs many servers. Its first process is a shell
// that reads our commands, so starting a server costs a line of text, and the
// container ends and removes itself when our end of the line closes.
type host struct {
	shell   client.HijackedResponse
	addrs   map[int]string   // published address by inner port
	running map[int]*Process // by inner port; guarded by the fleet
}

// fleet is the containers of one image.
type fleet struct {
	starting sync.Mutex // a burst of tests shares one new container

	mu    sync.Mutex
	hosts []*host
}

var fleets memo[string, *fleet]

func startInContainer(p *Process, source Source) error {
	f, _ := fleets.get(source.Image, func() (*fleet, error) { return &fleet{}, nil })
	docker, err := engine()
	if err != nil {
		return err
	}
	h, port := f.claim(p)
	if h == nil {
		if h, port, err = f.grow(docker, source.Image, p); err != nil {
			return fmt.Errorf("start a container of image %q: %w", source.Image, err)
		}
	}
	p.Network, p.Addr, p.Locked = "tcp", h.addrs[port], !docker.local()
	dir := workDir + "/" + strconv.Itoa(port)
	flags := append([]string{"--port", strconv.Itoa(port), "--protected-mode", "no"}, p.flags(dir, source.Cluster)...)
	h.run(fmt.Sprintf(serve, dir, strings.Join(flags, "' '"), tailSize, port))
	p.kill = func() {
		// One that never gave its process id keeps its port until the container ends.
		if p.pid <= 0 || p.gone() {
			return
		}
		h.run(fmt.Sprintf("kill -9 %d", p.pid))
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

// claim gives p a free port, if a container has one.
func (f *fleet) claim(p *Process) (*host, int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.hosts {
		for port := firstPort; port < firstPort+len(h.addrs); port++ {
			if h.running[port] == nil {
				h.running[port] = p
				return h, port
			}
		}
	}
	return nil, 0
}

// grow gives p a port of a new container, or of one that was being started.
func (f *fleet) grow(docker dockerEngine, image string, p *Process) (*host, int, error) {
	f.starting.Lock()
	defer f.starting.Unlock()
	if h, port := f.claim(p); h != nil {
		return h, port, nil
	}
	// Each published port slows the start, and the first test waits for it: 2, 8, then 32.
	f.mu.Lock()
	ports := 2 << (2 * min(len(f.hosts), 2))
	f.mu.Unlock()
	h, err := docker.startHost(image, ports)
	// An engine hands out ephemeral ports in turn, whether or not another program has one.
	for attempt := 1; err != nil && attempt < 20 && strings.Contains(err.Error(), "address already in use"); attempt++ {
		h, err = docker.startHost(image, ports)
	}
	if err != nil {
		return nil, 0, err
	}
	h.running[firstPort] = p
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hosts = append(f.hosts, h)
	go f.follow(h)
	return h, firstPort, nil
}

// follow reads the container's output to its end, and frees each server's port as it exits.
func (f *fleet) follow(h *host) {
	lines, sink := io.Pipe()
	go func() {
		_, err := stdcopy.StdCopy(sink, io.Discard, h.shell.Reader)
		sink.CloseWithError(err)
	}()
	for scanner := bufio.NewScanner(lines); scanner.Scan(); {
		number, output, _ := strings.Cut(scanner.Text(), " ")
		port, _ := strconv.Atoi(number)
		f.release(h, port, output)
	}
	_ = lines.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retire(h)
}

func (f *fleet) release(h *host, port int, output string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := h.running[port]; p != nil {
		delete(h.running, port)
		_, _ = io.WriteString(&p.output, output)
		close(p.exited)
	}
	// One empty container is kept for the next server.
	if len(h.running) == 0 && slices.ContainsFunc(f.hosts, func(other *host) bool {
		return other != h && len(other.running) == 0
	}) {
		f.retire(h)
	}
}

func (f *fleet) retire(h *host) {
	h.shell.Close()
	f.hosts = slices.DeleteFunc(f.hosts, func(other *host) bool { return other == h })
	for _, p := range h.running {
		close(p.exited)
	}
	clear(h.running)
}
