//go:build docker

package server

import (
	"strconv"
	"sync"
	"testing"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/testcontainers/testcontainers-go"

	"github.com/redisatom/redisatom/internal/resp"
)

// containers counts an image's containers. Each test here has its image to itself.
func containers(image string) int {
	f, _ := fleets.get(Source{Image: image}, nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.hosts)
}

func TestABurstOfServersSharesContainersAndGivesThemBack(t *testing.T) {
	const image = "redis:7.4.7-alpine"
	servers := make([]*Process, 50)
	var wg sync.WaitGroup
	for i := range servers {
		wg.Go(func() {
			var err error
			servers[i], err = Start(Source{Image: image})
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	require.NotContains(t, servers, (*Process)(nil))
	assert.Contains(t, []int{3, 4}, containers(image))

	for i, p := range servers {
		c := dialed(t, p)
		require.NoError(t, c.Run([]string{"AUTH", ControlUser, p.Password}, []string{"SET", strconv.Itoa(i), "mine"}))
		assert.Equal(t, resp.Reply(":1\r\n"), c.Do("DBSIZE"))
	}
	for _, p := range servers {
		p.Stop()
	}
	assert.Equal(t, 1, containers(image))
}

// A published port accepts connections before its server is there.
func TestAContainedServerAnswersAsSoonAsItIsGiven(t *testing.T) {
	for range 10 {
		p, c := started(t, Source{Image: "valkey/valkey:9.1.0"})
		assert.Equal(t, "PONG", c.Do("PING").Text())
		p.Stop()
	}
}

// containerOf finds the container that this session runs of an image.
func containerOf(t *testing.T, image string) (client.APIClient, string) {
	t.Helper()
	docker, err := engine()
	require.NoError(t, err)
	f, _ := fleets.get(Source{Image: image}, nil)
	f.mu.Lock()
	addr := f.hosts[0].addrs[firstPort]
	f.mu.Unlock()
	list, err := docker.client.ContainerList(t.Context(), client.ContainerListOptions{
		Filters: client.Filters{}.Add("label", "org.testcontainers.sessionId="+testcontainers.SessionID()).Add("ancestor", image),
	})
	require.NoError(t, err)
	for _, item := range list.Items {
		for _, port := range item.Ports {
			if addr == docker.host+":"+strconv.Itoa(int(port.PublicPort)) {
				return docker.client, item.ID
			}
		}
	}
	require.FailNow(t, "no container publishes "+addr)
	return nil, ""
}

func TestAContainerIsPublishedOnLoopbackUnlessLockedAndWritesOnlyToMemory(t *testing.T) {
	const image = "redis:7.2.11"
	p, c := started(t, Source{Image: image})
	require.NoError(t, c.Run([]string{"SET", "key", "value"}, []string{"SAVE"}))
	docker, id := containerOf(t, image)

	inspected, err := docker.ContainerInspect(t.Context(), id, client.ContainerInspectOptions{})
	require.NoError(t, err)
	changes, err := docker.ContainerDiff(t.Context(), id, client.ContainerDiffOptions{})
	require.NoError(t, err)

	require.Len(t, inspected.Container.NetworkSettings.Ports, 2)
	for _, bindings := range inspected.Container.NetworkSettings.Ports {
		require.NotEmpty(t, bindings)
		for _, binding := range bindings {
			assert.Equal(t, !p.Locked, binding.HostIP.IsLoopback(), binding.HostIP)
		}
	}
	assert.Equal(t, p.Locked, dialed(t, p).Do("PING").IsError())
	for _, mount := range inspected.Container.Mounts {
		assert.EqualValues(t, "tmpfs", mount.Type, mount.Destination)
	}
	for _, change := range changes.Changes {
		assert.Equal(t, workDir, change.Path, "only the mount point is new")
	}
}

func TestAContainerThatWasRemovedIsReplaced(t *testing.T) {
	source := Source{Image: "redis:7.0.12"}
	p, _ := started(t, source)
	docker, id := containerOf(t, source.Image)

	_, err := docker.ContainerRemove(t.Context(), id, client.ContainerRemoveOptions{Force: true})
	require.NoError(t, err)
	p.Stop()

	require.True(t, p.gone())
	_, c := started(t, source)
	assert.Equal(t, "PONG", c.Do("PING").Text())
}
