// Package testkit holds what this project's own tests share.
package testkit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/fixture"
)

// EachServer runs body as a parallel subtest on each program that
// REDISATOM_TEST_SERVERS lists, as PATH would, or else on the default server.
// Pass server to fixture.New.
func EachServer(t *testing.T, body func(t *testing.T, server fixture.Option)) {
	t.Helper()
	programs := filepath.SplitList(os.Getenv("REDISATOM_TEST_SERVERS"))
	if len(programs) == 0 {
		t.Run("default", func(t *testing.T) { body(t, fixture.ClientOptions(nil)) })
	}
	for _, program := range programs {
		t.Run(filepath.Base(program), func(t *testing.T) {
			t.Parallel()
			body(t, fixture.Binary(program))
		})
	}
}

// Spy is a testing.TB that keeps failures to itself.
type Spy struct {
	testing.TB
	mu     sync.Mutex
	failed bool
	output strings.Builder
}

// Watch runs body against a Spy, on a goroutine that FailNow can end.
func Watch(t *testing.T, body func(spy testing.TB)) *Spy {
	t.Helper()
	spy := &Spy{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { body(spy) })
	wg.Wait()
	return spy
}

// Errorf notes a failure.
func (s *Spy) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed = true
	fmt.Fprintf(&s.output, format+"\n", args...)
}

// Fatalf notes a failure and ends the goroutine.
func (s *Spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

// FailNow ends the goroutine.
func (s *Spy) FailNow() { s.Fatalf("") }

// Failed reports whether anything failed.
func (s *Spy) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed
}

// Text is all the failures' text.
func (s *Spy) Text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.String()
}

// Do sends a command on one connection, as Conn.Do does in later releases of go-redis.
func Do(ctx context.Context, conn *redis.Conn, args ...any) *redis.Cmd {
	cmd := redis.NewCmd(ctx, args...)
	_ = conn.Process(ctx, cmd) // cmd holds the error
	return cmd
}

// Unwrapped is a text on one line, with single spaces.
func Unwrapped(s string) string { return strings.Join(strings.Fields(s), " ") }
