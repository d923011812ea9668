package node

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
	idle    []*owned              // the most recently used last
	coming  map[server.Source]int // being emptied
	waits   map[server.Source]int // how often a test has waited for one
	changed chan struct{}         // closed and replaced as each comes
}{coming: map[server.Source]int{}, waits: map[server.Source]int{}, changed: make(chan struct{})}

// maxIdle leaves room for each parallel test's server and a spare beside it.
func maxIdle() int { return 2*runtime.GOMAXPROCS(0) + 8 }

// acquire returns an empty server. It never waits for another test.
func acquire(source server.Source) (*owned, error) {
	for o := takeIdle(source); o != nil; o = takeIdle(source) {
		if o.node.Keys.Fresh() || o.clean(setup{}) {
			return o, nil
		}
		o.discard()
	}
	return newOwned(source)
}

// takeIdle waits for a server that is being emptied, about as long as a new one takes to start.
func takeIdle(source server.Source) *owned {
	pool.Lock()
	defer pool.Unlock()
	var limit <-chan time.Time
	for {
		for i, o := range slices.Backward(pool.idle) {
			if o.source == source {
				pool.idle = slices.Delete(pool.idle, i, i+1)
				return o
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
	const often = 16
	if pool.waits[source]++; pool.waits[source]%often == 0 && pool.waits[source] <= 3*often && runtime.GOMAXPROCS(0) > 1 {
		go func() {
			if o, err := newOwned(source); err == nil { // else the next acquire reports it
				release(o)
			}
		}()
	}
	return 50 * time.Millisecond
}

// recycle runs empty in the background, and pools the server if that succeeds.
func recycle(o *owned, empty func() bool) {
	pool.Lock()
	pool.coming[o.source]++
	pool.Unlock()
	go func() {
		fit := empty()
		if fit {
			release(o)
		}
		pool.Lock()
		pool.coming[o.source]--
		announce()
		pool.Unlock()
		if !fit {
			o.discard()
		}
	}()
}

func announce() {
	close(pool.changed)
	pool.changed = make(chan struct{})
}

func release(o *owned) {
	var evicted *owned
	pool.Lock()
	if pool.idle = append(pool.idle, o); len(pool.idle) > maxIdle() {
		evicted = pool.idle[0]
		pool.idle = slices.Delete(pool.idle, 0, 1)
	}
	announce()
	pool.Unlock()
	if evicted != nil {
		evicted.discard()
	}
}
