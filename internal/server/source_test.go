//go:build unix

package server

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errNoEngine = errors.New("no engine in this test")

func choose(image string, cause error) (Source, error) {
	r, err := withoutEngine(image, cause)
	return r.source, err
}

// pathOf makes PATH a folder for each map, of programs that only print their version.
func pathOf(t *testing.T, folders ...map[string]string) (dirs []string) {
	t.Helper()
	for _, programs := range folders {
		dir := t.TempDir()
		for name, version := range programs {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho '"+version+" sha=0'\n"), 0o700))
		}
		dirs = append(dirs, dir)
	}
	t.Setenv("PATH", strings.Join(dirs, ":"))
	t.Setenv("REDISATOM_IMAGE", "")
	t.Setenv("REDISATOM_BINARY", "")
	return dirs
}

func TestWithNoEngineOnlyTheExactReleaseStandsIn(t *testing.T) {
	dirs := pathOf(t,
		map[string]string{"redis-server": "Redis server v=7.4.6", "redis-server-7.2.11": "Redis server v=7.2.1"},
		map[string]string{"redis-server": "Redis server v=7.4.7", "valkey-server": "Server v=7.2.5", "valkey-server-9.1.0": "Valkey server v=9.1.0"},
	)
	for image, want := range map[string]string{
		"redis:7.4.6":                   dirs[0] + "/redis-server",
		"redis:7.4.7":                   dirs[1] + "/redis-server",
		"redis:7.4.7-alpine3.21":        dirs[1] + "/redis-server",
		"docker.io/library/redis:7.4.7": dirs[1] + "/redis-server",
		"valkey/valkey:7.2.5":           dirs[1] + "/valkey-server",
		"valkey/valkey:9.1.0":           dirs[1] + "/valkey-server-9.1.0",
	} {
		source, err := choose(image, errNoEngine)
		require.NoError(t, err, image)
		assert.Equal(t, Source{Binary: want}, source, image)
	}
	for image, want := range map[string]string{
		"redis:7.4.8":           "no program on PATH is redis 7.4.8 (found: redis 7.4.6, redis 7.4.7, valkey 7.2.5)",
		"redis:7.2.11":          "no program on PATH is redis 7.2.11", // the name says so, but not the program
		"redis:7.2.5":           "no program on PATH is redis 7.2.5",
		"valkey/valkey:7.4.7":   "no program on PATH is valkey 7.4.7",
		"redis":                 "needs a Docker engine",
		"redis:7.4":             "needs a Docker engine",
		"redis:7.4.7-rc1":       "needs a Docker engine",
		"redis:7.4.7@sha256:00": "needs a Docker engine",
		"team/redis:7.4.7":      "needs a Docker engine",
	} {
		_, err := choose(image, errNoEngine)
		assert.ErrorContains(t, err, want, image)
		assert.ErrorContains(t, err, image)
	}
}

func TestTheDefaultBinaryStandsInOnlyForItsOwnRelease(t *testing.T) {
	dirs := pathOf(t, map[string]string{"ours": "Redis server v=7.0.12"})
	t.Setenv("REDISATOM_BINARY", "ours")

	source, err := choose("redis:7.0.12", errNoEngine)
	require.NoError(t, err)
	assert.Equal(t, Source{Binary: dirs[0] + "/ours"}, source)

	_, err = choose("redis:7.4.7", errNoEngine)
	assert.ErrorContains(t, err, "(found: redis 7.0.12)")
}

func TestWithNoEngineTheFirstFitProgramServes(t *testing.T) {
	dirs := pathOf(t, map[string]string{"redis-server": "Redis server v=6.0.16"}, map[string]string{"valkey-server": "Valkey server v=10.0.0"})

	source, err := choose("", errNoEngine)

	require.NoError(t, err)
	assert.Equal(t, Source{Binary: dirs[1] + "/valkey-server"}, source)
}

func TestWithNeitherEngineNorProgramTheErrorSaysHowToGetOne(t *testing.T) {
	pathOf(t, map[string]string{"redis-server": "Redis server v=6.0.16"})

	_, err := choose("", errNoEngine)

	require.ErrorIs(t, err, errNoEngine)
	assert.ErrorContains(t, err, "no server to test on: start Docker, or put redis-server or valkey-server on PATH (apt install")
	assert.ErrorContains(t, err, "is version 6.0.16, and 6.2 or later is needed")
}

func TestTheEnvironmentServesOnlyTestsThatPinNothing(t *testing.T) {
	dirs := pathOf(t, map[string]string{"default": "Redis server v=7.0.12", "pinned": "Redis server v=8.8.0"})
	t.Setenv("REDISATOM_BINARY", "default")
	for pin, want := range map[string]string{"": "default", "pinned": "pinned"} {
		source, _, err := Resolve(Source{Binary: pin})
		require.NoError(t, err)
		assert.Equal(t, Source{Binary: filepath.Join(dirs[0], want)}, source)
	}

	t.Setenv("REDISATOM_IMAGE", "redis:7.0.12")
	_, _, err := Resolve(Source{})
	assert.EqualError(t, err, "set REDISATOM_IMAGE or REDISATOM_BINARY, not both")
	source, _, err := Resolve(Source{Binary: "pinned"})
	require.NoError(t, err)
	assert.Equal(t, Source{Binary: dirs[0] + "/pinned"}, source)
}

func TestTheDefaultImageIsThatOfTheEnvironment(t *testing.T) {
	dirs := pathOf(t, map[string]string{"redis-server": "Redis server v=7.4.7", "redis-server-7.0.12": "Redis server v=7.0.12"})
	t.Setenv("REDISATOM_IMAGE", "redis:7.0.12")

	source, _, err := Resolve(Source{})

	require.NoError(t, err)
	assert.Contains(t, []Source{{Image: "redis:7.0.12"}, {Binary: dirs[0] + "/redis-server-7.0.12"}}, source, "with an engine or without")
}

func TestAnEngineThatFailsIsNamedAndAProgramStandsIn(t *testing.T) {
	failure := engineFailure{errSilent}
	pathOf(t, map[string]string{})
	for _, pin := range []string{"", "redis:7.4.7"} {
		_, err := withoutEngine(pin, failure)
		assert.ErrorIs(t, err, errSilent)
		assert.ErrorContains(t, err, "on PATH")
	}

	program := pathOf(t, map[string]string{"redis-server": "Redis server v=7.4.7"})[0] + "/redis-server"
	for _, pin := range []string{"", "redis:7.4.7"} {
		r, err := withoutEngine(pin, failure)
		require.NoError(t, err)
		assert.Equal(t, resolution{Source{Binary: program}, "this test runs on " + program + ", and not in a container: " + errSilent.Error()}, r)
	}
	r, _ := withoutEngine("", errNoEngine)
	assert.Empty(t, r.notice, "a machine with no engine is nothing to remark on")
}

func TestACommandInShellFormIsGivenOurArguments(t *testing.T) {
	assert.Equal(t, []string{"entry.sh", "/bin/sh", "-c", `redis-server /etc/r.conf "$@"`, "sh"},
		takingArguments([]string{"entry.sh", "/bin/sh", "-c", "redis-server /etc/r.conf\n"}))
	assert.Equal(t, []string{"entry.sh", "redis-server"}, takingArguments([]string{"entry.sh", "redis-server"}))
}
