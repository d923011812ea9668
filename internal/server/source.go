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
	"sync"
	"time"
)

// DefaultImage serves the tests that pin nothing.
const DefaultImage = "redis:7.4.7"

// Source is where servers come from: an image or a program.
type Source struct {
	Image, Binary string
	Cluster       bool
	Env           string // each NAME=value, with a NUL between them so that a Source can be compared
}

func (s Source) variables() map[string]string {
	variables := map[string]string{}
	for variable := range strings.SplitSeq(s.Env, "\x00") {
		if name, value, found := strings.Cut(variable, "="); found {
			variables[name] = value
		}
	}
	return variables
}

// String names the image or the program.
func (s Source) String() string {
	if s.Image != "" {
		return "image " + s.Image
	}
	return s.Binary
}

const installOne = "put redis-server or valkey-server on PATH " +
	"(apt install redis-server, brew install redis, or micromamba install -c conda-forge redis-server)"

// Resolve decides what serves a test that pins an image, a binary or nothing.
// The notice says why a program stands in although there is an engine. A
// failure is remembered, so that each test gets it at once.
func Resolve(want Source) (_ Source, notice string, _ error) {
	if want.Image != "" && want.Binary != "" {
		return Source{}, "", errors.New("pin an image or a binary, not both")
	}
	if want.Image == "" && want.Binary == "" {
		want.Image, want.Binary = os.Getenv("REDISATOM_IMAGE"), os.Getenv("REDISATOM_BINARY")
		if want.Image != "" && want.Binary != "" {
			return Source{}, "", errors.New("set REDISATOM_IMAGE or REDISATOM_BINARY, not both")
		}
	}
	// Looking through PATH costs as much as a whole test.
	r, err := resolved.get(wish{want, os.Getenv("PATH"), os.Getenv("REDISATOM_BINARY")}, func() (resolution, error) {
		return resolve(want)
	})
	r.source.Cluster, r.source.Env = want.Cluster, want.Env
	return r.source, r.notice, err
}

// wish is all that a resolution depends on.
type wish struct {
	Source
	path, defaultBinary string
}

type resolution struct {
	source Source
	notice string
}

var (
	resolved   memo[wish, resolution]
	identified memo[string, string]
	trials     memo[Source, struct{}]
	// tried holds, by Source, the server that showed that an image works, for the first Start.
	tried sync.Map
)

func resolve(want Source) (resolution, error) {
	if want.Binary != "" {
		source, _, err := program(want.Binary)
		return resolution{source: source}, err
	}
	image := want
	image.Image = cmp.Or(want.Image, DefaultImage)
	_, noEngine := engine()
	if noEngine != nil {
		return withoutEngine(want.Image, noEngine)
	}
	_, err := trials.get(image, func() (struct{}, error) {
		p, err := Start(image)
		if err == nil {
			tried.Store(image, p)
		}
		return struct{}{}, err
	})
	if errors.As(err, &engineFailure{}) {
		return withoutEngine(want.Image, err)
	}
	return resolution{source: image}, err
}

// withoutEngine finds a program for an image, or for no pin at all, given why no container can be had.
func withoutEngine(image string, cause error) (r resolution, err error) {
	failed := errors.As(cause, &engineFailure{})
	switch {
	case image != "":
		if r.source, err = standIn(image); err != nil && failed {
			err = fmt.Errorf("%w\n%w", cause, err)
		}
	case failed:
		if r.source, err = firstFit(); err != nil {
			err = fmt.Errorf("no server to test on: %w. Or %w", cause, err)
		}
	default:
		if r.source, err = firstFit(); err != nil {
			err = fmt.Errorf("no server to test on: start Docker, or %w\nTestcontainers said: %w", err, cause)
		}
	}
	if failed {
		r.notice = fmt.Sprintf("this test runs on %s, and not in a container: %v", r.source, cause)
	}
	return r, err
}

// firstFit finds the first server program on PATH that is new enough.
func firstFit() (Source, error) {
	unfit := errors.New(installOne)
	for _, path := range onPath("redis-server", "valkey-server") {
		source, _, err := program(path)
		if err == nil {
			return source, nil
		}
		unfit = errors.Join(unfit, err)
	}
	return Source{}, unfit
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
		return Source{}, fmt.Errorf("image %q needs a Docker engine that can run it: "+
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
	return Source{}, fmt.Errorf("image %q is pinned, no Docker engine runs it, and no program on PATH is %s (found: %s): "+
		"start Docker, or install that release", image, want, cmp.Or(strings.Join(found, ", "), "none"))
}

var versionLine = regexp.MustCompile(`^(?:(Redis)|Valkey)? ?[Ss]erver v=(\d+\.\d+\.\d+)`)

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
	if err := CheckVersion(match[2]); err != nil {
		return "", fmt.Errorf("%s %w", path, err)
	}
	return strings.ToLower(cmp.Or(match[1], "Valkey")) + " " + match[2], nil
}

// CheckVersion refuses a server that is older than 6.2. The error wants the server's name before it.
func CheckVersion(version string) error {
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // one that does not parse is refused
	if major < 6 || major == 6 && minor < 2 {
		return fmt.Errorf("is version %s, and 6.2 or later is needed", version)
	}
	return nil
}
