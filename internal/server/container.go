package server

import (
	"bufio"
	"fmt"
	"io"
	"regexp"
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
// "$@" is the image's own command. It is told of the configuration both by
// arguments and by REDIS_ARGS, which redis-stack takes in their place.
// The lines of the configuration are ours, and hold no single quote.
const serve = `(dir=%s; mkdir -m 777 $dir && printf '%%s\n' '%s' >$dir/conf && ` +
	`(umask 0; printf '%%s\n' '%s' >$dir/` + nodesFile + `) && ` +
	`REDIS_ARGS="$REDIS_ARGS --include $dir/conf" "$@" --include $dir/conf >$dir/log 2>&1; ` +
	`set -f; set -- $(tail -c %d $dir/log); rm -rf $dir; printf '%%s\n' "%d $*") </dev/null &`

// host is a container that runs many servers. Its first process is a shell
// that reads our commands, so starting a server costs a line of text, and the
// container ends and removes itself when our end of the line closes.
type host struct {
	shell   client.HijackedResponse
	addrs   map[int]string   // published address by inner port
	running map[int]*Process // by inner port; guarded by the fleet
	// starting is held while a server starts, since an entrypoint may rewrite files that all share, as Bitnami's does.
	starting sync.Mutex
}

// fleet is the containers of one image with one environment.
type fleet struct {
	starting sync.Mutex // a burst of tests shares one new container

	mu    sync.Mutex
	hosts []*host
}

var fleets memo[Source, *fleet]

func startInContainer(p *Process, source Source) error {
	f, _ := fleets.get(Source{Image: source.Image, Env: source.Env}, func() (*fleet, error) { return &fleet{}, nil })
	docker, err := engine()
	if err != nil {
		return err
	}
	h, port := f.claim(p)
	if h == nil {
		if h, port, err = f.grow(docker, source, p); err != nil {
			return engineFailure{fmt.Errorf("start a container of image %q: %w", source.Image, err)}
		}
	}
	p.Network, p.Addr, p.Locked = "tcp", h.addrs[port], !docker.local()
	dir := workDir + "/" + strconv.Itoa(port)
	lines := []string{"port " + strconv.Itoa(port), "bind 0.0.0.0", "protected-mode no", "daemonize no", `logfile ""`}
	for _, setting := range p.settings(dir, source.Cluster) {
		lines = append(lines, setting[0]+` "`+strings.Join(setting[1:], `" "`)+`"`)
	}
	h.starting.Lock()
	p.started = h.starting.Unlock
	h.run(fmt.Sprintf(serve, dir, strings.Join(lines, "' '"), strings.Join(nodes(), "' '"), tailSize, port))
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

var portTaken = regexp.MustCompile(`address already in use|port is already allocated|[Pp]orts are not available`)

// grow gives p a port of a new container, or of one that was being started.
func (f *fleet) grow(docker dockerEngine, source Source, p *Process) (*host, int, error) {
	f.starting.Lock()
	defer f.starting.Unlock()
	if h, port := f.claim(p); h != nil {
		return h, port, nil
	}
	// Each published port slows the start, and the first test waits for it: 2, 8, then 32.
	f.mu.Lock()
	ports := 2 << (2 * min(len(f.hosts), 2))
	f.mu.Unlock()
	h, err := docker.startHost(source, ports)
	for attempt := 1; err != nil && attempt < 20 && portTaken.MatchString(err.Error()); attempt++ {
		h, err = docker.startHost(source, ports)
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
