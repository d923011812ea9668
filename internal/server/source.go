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
	"slices"
	"strings"
	"time"
)

// DefaultImage serves the tests that pin nothing.
const DefaultImage = "redis:7.4.7"

// Source is where servers come from: an image or a program.
type Source struct {
	Image, Binary string
	Cluster       bool
}

// String names the image or the program.
func (s Source) String() string {
	if s.Image != "" {
		return "image " + s.Image
	}
	return s.Binary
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
	return resolved.get([4]string{image, binary, os.Getenv("PATH"), os.Getenv("REDISATOM_BINARY")}, func() (Source, error) {
		if binary != "" {
			source, _, err := program(binary)
			return source, err
		}
		_, noEngine := engine()
		return choose(image, noEngine)
	})
}

var (
	resolved   memo[[4]string, Source]
	identified memo[string, string]
)

// choose serves an image, or no pin at all, given why no engine answers.
func choose(image string, noEngine error) (Source, error) {
	if noEngine == nil {
		return Source{Image: cmp.Or(image, DefaultImage)}, nil
	}
	if image != "" {
		return standIn(image)
	}
	var unfit error
	for _, path := range onPath("redis-server", "valkey-server") {
		source, _, err := program(path)
		if err == nil {
			return source, nil
		}
		unfit = errors.Join(unfit, err)
	}
	return Source{}, errors.Join(fmt.Errorf("no server to test on: %s. Testcontainers said: %w", howToGetOne, noEngine), unfit)
}

// onPath lists every program of these names, and not only the first of each.
func onPath(names ...string) (paths []string) {
	for _, name := range names {
		for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// program finds a server program, with its product and version, such as "redis 7.4.7".
func program(name string) (_ Source, release string, err error) {
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return Source{}, "", fmt.Errorf("find the server program: %w", err)
	}
	release, err = identified.get(path, func() (string, error) { return identify(path) })
	return Source{Binary: path}, release, err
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
	candidates := onPath("redis-server", "valkey-server", match[1]+match[2]+"-server-"+match[3])
	var found []string
	for _, name := range slices.Insert(candidates, 0, os.Getenv("REDISATOM_BINARY")) {
		source, release, err := program(name)
		if release == want {
			return source, nil
		}
		if err == nil && !slices.Contains(found, release) {
			found = append(found, release)
		}
	}
	return Source{}, fmt.Errorf("image %q is pinned, no Docker engine answers, and no program on PATH is %s (found: %s): "+
		"start Docker, or install that release", image, want, cmp.Or(strings.Join(found, ", "), "none"))
}

var versionLine = regexp.MustCompile(`^(?:(Redis)|Valkey)? ?[Ss]erver v=((\d+)\.(\d+)\.\d+)`)

func identify(path string) (string, error) {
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
}
