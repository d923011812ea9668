package engine

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/server"
)

// pool holds the servers that no test has. They are emptied in the background,
// so that a test pays neither for its own server's reset nor for the last one's.
var pool = struct {
	sync.Mutex
	idle    []*node               // the most recently used last
	coming  map[server.Source]int // being emptied
	waits   map[server.Source]int // how often a test has waited for one
	changed chan struct{}         // closed and replaced as each comes
}{coming: map[server.Source]int{}, waits: map[server.Source]int{}, changed: make(chan struct{})}

// maxIdle leaves room for each parallel test's server and a spare beside it.
func maxIdle() int { return 2*runtime.GOMAXPROCS(0) + 8 }

// recent is how long a look at a server is taken to hold. What follows a
// recent look checks the server's count of writes all the same.
const recent = 20 * time.Millisecond

// acquire returns an empty server. It never waits for another test.
func acquire(source server.Source) (*node, error) {
	for n := takeIdle(source); n != nil; n = takeIdle(source) {
		if time.Since(n.begun) < recent || n.begin() {
			return n, nil
		}
		n.discard()
	}
	return newNode(source)
}

// takeIdle waits for a server that is being emptied, about as long as a new one takes to start.
func takeIdle(source server.Source) *node {
	pool.Lock()
	defer pool.Unlock()
	var limit <-chan time.Time
	for {
		for i, n := range slices.Backward(pool.idle) {
			if n.source == source {
				pool.idle = slices.Delete(pool.idle, i, i+1)
				return n
			}
		}
		if pool.coming[source] == 0 {
			return nil
		}
		if limit == nil {
			limit = time.After(noteWait(source))
		}
		changed := pool.changed
		pool.Unlock()
		select {
		case <-changed:
			pool.Lock()
		case <-limit:
			pool.Lock()
			return nil
		}
	}
}

// noteWait says how long to wait. Once tests have often waited, it starts
// another server for them to take turns with. The caller holds the pool.
func noteWait(source server.Source) time.Duration {
	if source.Cluster {
		return 2 * time.Second
	}
	const often = 16
	if pool.waits[source]++; pool.waits[source]%often == 0 && pool.waits[source] <= 3*often && runtime.GOMAXPROCS(0) > 1 {
		go func() {
			if n, err := newNode(source); err == nil { // else the next acquire reports it
				release(n)
			}
		}()
	}
	return 50 * time.Millisecond
}

// recycle runs empty in the background, and pools the server if that succeeds.
func recycle(n *node, empty func() bool) {
	pool.Lock()
	pool.coming[n.source]++
	pool.Unlock()
	go func() {
		fit := empty()
		if fit {
			release(n)
		}
		pool.Lock()
		pool.coming[n.source]--
		announce()
		pool.Unlock()
		if !fit {
			n.discard()
		}
	}()
}

func announce() {
	close(pool.changed)
	pool.changed = make(chan struct{})
}

func release(n *node) {
	var evicted *node
	pool.Lock()
	if pool.idle = append(pool.idle, n); len(pool.idle) > maxIdle() {
		// A cluster takes seconds to start, so another goes first.
		i := max(slices.IndexFunc(pool.idle[:maxIdle()/2], func(n *node) bool { return !n.source.Cluster }), 0)
		evicted = pool.idle[i]
		pool.idle = slices.Delete(pool.idle, i, i+1)
	}
	announce()
	pool.Unlock()
	if evicted != nil {
		evicted.discard()
	}
}
