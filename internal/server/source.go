// Package server starts real Redis and Valkey processes, on this machine or in
// containers. None outlives the process that started it.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"
)

// DefaultImage serves the tests that pin nothing.
const DefaultImage = "redis:7.4.7"

// Source is where servers come from: an image or a program.
type Source struct {
	Image, Binary string
	Cluster       bool
}

const howToGetOne = "start Docker, or put redis-server or valkey-server on PATH " +
	"(apt install redis-server, brew install redis, or micromamba install -c conda-forge redis-server)"

// Resolve decides what serves a test that pins an image, a binary or nothing.
func Resolve(image, binary string) (Source, error) {
	if image != "" && binary != "" {
		return Source{}, errors.New("pin an image or a binary, not both")
	}
	if image == "" && binary == "" {
		image, binary = os.Getenv("REDISATOM_IMAGE"), os.Getenv("REDISATOM_BINARY")
		if image != "" && binary != "" {
			return Source{}, errors.New("set REDISATOM_IMAGE or REDISATOM_BINARY, not both")
		}
	}
	// Looking through PATH costs as much as a whole test.
	return remember(&resolved, [4]string{image, binary, os.Getenv("PATH"), os.Getenv("REDISATOM_BINARY")}, func() (Source, error) {
		return resolve(image, binary)
	})
}

var resolved, identified sync.Map

func remember[K comparable, V any](cache *sync.Map, key K, compute func() (V, error)) (V, error) {
	once, found := cache.Load(key)
	if !found {
		once, _ = cache.LoadOrStore(key, sync.OnceValues(compute))
	}
	return once.(func() (V, error))() //nolint:forcetypeassert // one type to a cache
}

func resolve(image, binary string) (Source, error) {
	if binary != "" {
		path, err := exec.LookPath(binary)
		if err == nil {
			path, err = filepath.Abs(path)
		}
		if err == nil {
			_, err = identify(path)
		}
		return Source{Binary: path}, err
	}
	_, noEngine := engine()
	if noEngine == nil {
		return Source{Image: cmp.Or(image, DefaultImage)}, nil
	}
	if image != "" {
		return standIn(image)
	}
	for _, name := range []string{"redis-server", "valkey-server"} {
		if _, err := exec.LookPath(name); err == nil {
			return resolve("", name)
		}
	}
	return Source{}, fmt.Errorf("no server to test on: %s. Docker said: %w", howToGetOne, noEngine)
}

// exactImage matches the official images whose tag names one release.
var exactImage = regexp.MustCompile(`^(?:docker\.io/)?(?:(?:library/)?(redis)|valkey/(valkey)):(\d+\.\d+\.\d+)(?:-(?:alpine[\d.]*|bullseye|bookworm|trixie))?$`)

// standIn finds a program that reports exactly the image's product and version.
func standIn(image string) (Source, error) {
	match := exactImage.FindStringSubmatch(image)
	if match == nil {
		return Source{}, fmt.Errorf("image %q needs a Docker engine, and none answers: "+
			"only a tag of one release, such as %s, can be served by a local program", image, DefaultImage)
	}
	want := match[1] + match[2] + " " + match[3]
	candidates := []string{os.Getenv("REDISATOM_BINARY")}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		for _, name := range []string{"redis-server", "valkey-server"} {
			candidates = append(candidates, filepath.Join(dir, name), filepath.Join(dir, name+"-"+match[3]))
		}
	}
	found := "none"
	for _, candidate := range candidates {
		if source, err := resolve("", cmp.Or(candidate, "redis-server")); err == nil {
			release, _ := identify(source.Binary)
			if release == want {
				return source, nil
			} else if !strings.Contains(found, release) {
				found = strings.TrimPrefix(found+", "+release, "none, ")
			}
		}
	}
	return Source{}, fmt.Errorf("image %q is pinned, no Docker engine answers, and no program on PATH is %s (found: %s): "+
		"start Docker, or install that release", image, want, found)
}

var versionLine = regexp.MustCompile(`^(?:(Redis)|Valkey)? ?[Ss]erver v=((\d+)\.(\d+)\.\d+)`)

// identify asks a program for its product and version, such as "redis 7.4.7".
func identify(path string) (string, error) {
	return remember(&identified, path, func() (string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		cmd := exec.CommandContext(ctx, path, "--version")
		cmd.WaitDelay = time.Second
		out, err := cmd.Output()
		match := versionLine.FindStringSubmatch(string(out))
		if match == nil {
			return "", errors.Join(fmt.Errorf("%s is not a Redis or Valkey server: --version printed %.80q", path, out), err)
		}
		if major, minor := match[3], match[4]; len(major) == 1 && (major < "6" || major == "6" && minor < "2") {
			return "", fmt.Errorf("%s is version %s, and 6.2 or later is needed", path, match[2])
		}
		return strings.ToLower(cmp.Or(match[1], "Valkey")) + " " + match[2], nil
	})
}
