package server

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxSocketPath is the room for a socket's path on macOS; Linux has a little more.
const maxSocketPath = 103

// home is a private folder for sockets, and the reaper that ends every server
// when this process ends.
var home = sync.OnceValues(func() (*reaper, error) {
	dir, err := os.MkdirTemp("", "redisatom")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("make a folder for servers (is TMPDIR right?): %w", err)
	}
	return newReaper(dir)
})

func startLocal(p *Process, source Source) error {
	reaper, err := home()
	if err != nil {
		return err
	}
	// The test that set TMPDIR may have ended, and taken the folder with it.
	if err := os.MkdirAll(reaper.dir, 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(reaper.dir, "")
	if err != nil {
		return err
	}
	p.Network, p.Addr = "unix", filepath.Join(dir, "s")
	flags := []string{"--port", "0", "--unixsocket", p.Addr}
	if source.Cluster || len(p.Addr) > maxSocketPath || runtime.GOOS == "windows" {
		port, err := freePort(10000, 20000) // it and a cluster's bus, 10000 above it, lie below the ephemeral range
		if err != nil {
			return err
		}
		p.Network, p.Addr = "tcp", "127.0.0.1:"+port
		flags = []string{"--port", port, "--bind", "127.0.0.1"}
	}
	for _, setting := range p.settings(dir, source.Cluster) {
		flags = append(append(flags, "--"+setting[0]), setting[1:]...)
	}
	if source.Cluster {
		if err := os.WriteFile(filepath.Join(dir, nodesFile), []byte(strings.Join(nodes(), "\n")+"\n"), 0o600); err != nil {
			return err
		}
	}
	cmd := exec.Command(source.Binary, flags...)
	if source.Env != "" {
		cmd.Env = append(os.Environ(), strings.Split(source.Env, "\x00")...)
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = dir, &p.output, &p.output, time.Second
	if err := reaper.start(cmd); err != nil {
		return fmt.Errorf("start %s: %w", source.Binary, err)
	}
	go func() {
		_ = cmd.Wait() // it ends by being killed
		_ = os.RemoveAll(dir)
		close(p.exited)
	}()
	p.kill = func() {
		_ = cmd.Process.Kill() // a script that has written outlasts SIGTERM
		<-p.exited
	}
	return nil
}

// freePort picks at random a port of a range that nobody listens on, so that
// waiting for our server does not disturb another.
func freePort(from, to int) (port string, err error) {
	for range 100 {
		port = strconv.Itoa(from + rand.IntN(to-from))
		var l net.Listener
		if l, err = net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, l.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}
