package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
)

// startHost starts a container whose first process is a shell that reads from
// us, with the image's own command as its arguments.
func (e dockerEngine) startHost(source Source, ports int) (_ *host, err error) {
	ctx, patience := newPatience()
	defer patience.end()
	pulling := false
	renamed := testcontainers.ReadConfig().Config.HubImageNamePrefix != ""
	if _, err := e.client.ImageInspect(ctx, source.Image); ctx.Err() != nil {
		return nil, errSilent
	} else if err != nil || renamed {
		pulling = true
		patience.timer.Reset(pullLimit)
	} else {
		patience.timer.Reset(createLimit)
	}
	h := &host{addrs: map[int]string{}, running: map[int]*Process{}}
	var exposed []string
	bindings := network.PortMap{}
	for i := range ports {
		exposed = append(exposed, fmt.Sprintf("%d/tcp", firstPort+i))
		if e.local() {
			// Left to choose, an older engine counts loopback's ports apart from the others. It would give
			// us a row of those that it then tries for the user's own containers, and it gives up after ten.
			port, err := freePort(32768, 61000)
			if err != nil {
				return nil, err
			}
			bindings[network.MustParsePort(exposed[i])] = []network.PortBinding{{HostIP: netip.MustParseAddr(e.host), HostPort: port}}
		}
	}
	var inspectErr error
	ctr, err := testcontainers.Run(ctx, source.Image,
		testcontainers.WithEnv(source.variables()),
		testcontainers.WithLogger(patience),
		testcontainers.WithExposedPorts(exposed...),
		testcontainers.WithConfigModifier(func(config *container.Config) {
			inspected, err := e.client.ImageInspect(ctx, config.Image)
			if inspectErr = err; err == nil {
				config.Cmd = takingArguments(slices.Concat(inspected.Config.Entrypoint, inspected.Config.Cmd))
			}
			config.Entrypoint = []string{"sh", "-s", "--"}
			config.OpenStdin, config.StdinOnce, config.AttachStdin = true, true, true
		}),
		testcontainers.WithHostConfigModifier(func(config *container.HostConfig) {
			config.AutoRemove, config.PortBindings = true, bindings
			config.Tmpfs = map[string]string{"/data": "", workDir: "mode=1777"}
			config.LogConfig.Type = "none"
		}),
		testcontainers.WithAdditionalLifecycleHooks(testcontainers.ContainerLifecycleHooks{
			PreCreates: []testcontainers.ContainerRequestHook{func(context.Context, testcontainers.ContainerRequest) error {
				patience.timer.Reset(createLimit)
				pulling = pulling && inspectErr != nil // a pull can fail half-way in silence
				return nil
			}},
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
			ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
			defer cancel()
			_ = testcontainers.TerminateContainer(ctr, testcontainers.StopContext(ctx), testcontainers.StopTimeout(0))
			if h.shell.Conn != nil {
				h.shell.Close()
			}
		}
	}()
	if err != nil {
		return nil, explain(cmp.Or(context.Cause(ctx), err), pulling, strings.Contains(err.Error(), "reaper"))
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

// takingArguments lets a command in a Dockerfile's shell form pass arguments on.
func takingArguments(command []string) []string {
	if n := len(command); n >= 3 && command[n-2] == "-c" {
		return append(command[:n-1], strings.TrimSpace(command[n-1])+` "$@"`, "sh")
	}
	return command
}

// explain names the step at which a container failed, and the ways out.
func explain(err error, pulling, ryuk bool) error {
	switch {
	case ryuk:
		return fmt.Errorf("Ryuk, which cleans up after Testcontainers, did not start: %w. "+ //nolint:staticcheck // a proper noun
			"Our containers end by themselves, so you can set TESTCONTAINERS_RYUK_DISABLED=true", err)
	case pulling:
		return fmt.Errorf("the pull failed: %w. "+
			"Check the name, run docker login or docker pull, or name a mirror in TESTCONTAINERS_HUB_IMAGE_NAME_PREFIX", err)
	}
	return err
}
