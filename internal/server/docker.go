package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	tcredis "github.com/testcontainers/testcontainers-go/modules/redis"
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

// startHost starts a container whose first process is a shell that reads from
// us, with the image's own command as its arguments.
func (e dockerEngine) startHost(image string, ports int) (_ *host, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute) // it may pull the image
	defer cancel()
	h := &host{addrs: map[int]string{}, running: map[int]*Process{}}
	var exposed []string
	bindings := network.PortMap{}
	for i := range ports {
		exposed = append(exposed, fmt.Sprintf("%d/tcp", firstPort+i))
		if e.local() {
			bindings[network.MustParsePort(exposed[i])] = []network.PortBinding{{HostIP: netip.MustParseAddr(e.host)}}
		}
	}
	var inspectErr error
	ctr, err := tcredis.Run(ctx, image,
		testcontainers.WithLogger(log.New(io.Discard, "", 0)),
		testcontainers.WithExposedPorts(exposed[1:]...),
		testcontainers.WithConfigModifier(func(config *container.Config) {
			inspected, err := e.client.ImageInspect(ctx, config.Image)
			if inspectErr = err; err == nil {
				config.Cmd = slices.Concat(inspected.Config.Entrypoint, inspected.Config.Cmd)
			}
			config.Entrypoint = []string{"sh", "-s", "--"}
			config.OpenStdin, config.StdinOnce, config.AttachStdin = true, true, true
		}),
		testcontainers.WithHostConfigModifier(func(config *container.HostConfig) {
			config.AutoRemove, config.PortBindings = true, bindings
			config.Tmpfs = map[string]string{"/data": "", workDir: "mode=1777"}
			config.LogConfig.Type = "none"
		}),
		testcontainers.CustomizeRequestOption(func(request *testcontainers.GenericContainerRequest) error {
			request.WaitingFor = nil // no server runs yet; each is awaited by PING
			return nil
		}),
		testcontainers.WithAdditionalLifecycleHooks(testcontainers.ContainerLifecycleHooks{
			// Attached before the start, the container cannot run without a line to us.
			PreStarts: []testcontainers.ContainerHook{func(ctx context.Context, c testcontainers.Container) error {
				attached, err := e.client.ContainerAttach(context.WithoutCancel(ctx), c.GetContainerID(),
					client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true})
				h.shell = attached.HijackedResponse
				return errors.Join(inspectErr, err)
			}},
		}),
	)
	defer func() {
		if err != nil {
			_ = testcontainers.TerminateContainer(ctr, testcontainers.StopTimeout(0))
			if h.shell.Conn != nil {
				h.shell.Close()
			}
		}
	}()
	if err != nil {
		return nil, err
	}
	// Some engines publish ports a moment after the start.
	return h, poll(nil, func() error {
		inspected, err := ctr.Inspect(ctx)
		if err != nil {
			return final{err}
		}
		for i, port := range exposed {
			published := inspected.NetworkSettings.Ports[network.MustParsePort(port)]
			if len(published) == 0 {
				return fmt.Errorf("port %s is not published", port)
			}
			h.addrs[firstPort+i] = net.JoinHostPort(e.host, published[0].HostPort)
		}
		return nil
	})
}
