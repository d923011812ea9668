package runner

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/tap"
)

// background keeps a service's heartbeats and pollers out of an exploration. A request that comes
// while no operation runs is one of theirs. It waits at the tap, and so do later ones like it,
// unless an operation turns out to need them.
type background struct {
	on atomic.Bool

	mu     sync.Mutex
	kinds  map[string]standing // by command and first key
	held   []*heldBatch
	exempt int // while positive, nothing new is held
}

// standing says when a kind of request is held.
type standing int

const (
	always      standing = iota
	betweenRuns          // an operation sends it too
	never                // an operation waits for it
)

type heldBatch struct {
	kind     string
	since    time.Time
	inRun    bool
	released chan struct{}
}

const (
	// An operation that makes no request for this long may be waiting for one that is held.
	shortStall, longStall = 100 * time.Millisecond, time.Second
	// longestHold is less than the usual read timeouts.
	longestHold = time.Second
)

// HoldBackground begins to hold them, and returns what ends that.
func (s *Runner) HoldBackground() (end func()) {
	s.background.on.Store(true)
	s.clients.MoveOn()
	if slices.ContainsFunc(s.node.Tap.Conns(), func(c tap.Status) bool { return !c.Conn.Port.Lent }) {
		time.Sleep(10 * time.Millisecond) // for those that come so often that no run would be without them
	}
	return func() {
		s.background.end()
		s.clients.MoveBack()
	}
}

func (b *background) end() {
	b.on.Store(false)
	b.release(func(*heldBatch) bool { return true }, always)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kinds = nil
}

// Background names the kinds of request that have been held.
func (s *Runner) Background() []string {
	s.background.mu.Lock()
	defer s.background.mu.Unlock()
	return slices.Sorted(maps.Keys(s.background.kinds))
}

// Unheld runs code of the test's own, which may use any client.
func (s *Runner) Unheld(f func()) {
	count := func(n int) {
		s.background.mu.Lock()
		defer s.background.mu.Unlock()
		s.background.exempt += n
	}
	count(1)
	defer count(-1)
	f()
}

// Refresh prepares for another run of an exploration. It lets requests go that have been held for long,
// and after faults it gives the operations new addresses.
func (s *Runner) Refresh(afterFaults bool) {
	if afterFaults {
		s.clients.MoveOn()
	}
	b := &s.background
	held := b.count()
	if !b.release(func(h *heldBatch) bool { return time.Since(h.since) > longestHold }, always) {
		return
	}
	for began := time.Now(); b.count() < held && time.Since(began) < shortStall; { // they run, and frequent ones come again
		time.Sleep(time.Millisecond)
	}
}

func (b *background) count() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.held)
}

func (s *Runner) holdIfBackground(c *tap.Conn, batch []*tap.Request) {
	b := &s.background
	if !b.on.Load() || c.Port.Lent && s.clients.At(c.Port) != nil {
		return
	}
	at := slices.IndexFunc(batch, func(req *tap.Request) bool {
		return !command.IsHandshake(req.Name, req.Args) && !command.Has(req.Name, command.Local)
	})
	if at < 0 {
		return
	}
	keys, _ := s.node.Tap.Table.Keys(batch[at].Name, batch[at].Args)
	kind := strings.Join(append([]string{command.Family(batch[at].Name)}, keys[:min(len(keys), 1)]...), " ")
	h := &heldBatch{kind: kind, since: time.Now(), inRun: s.run.Load() != nil, released: make(chan struct{})}
	b.mu.Lock()
	when, known := b.kinds[kind]
	holds := b.on.Load() && b.exempt == 0 && (h.inRun && known && when == always || !h.inRun && when != never)
	if holds {
		if b.kinds == nil {
			b.kinds = map[string]standing{}
		}
		b.kinds[kind], b.held = when, append(b.held, h)
	}
	b.mu.Unlock()
	if holds {
		<-h.released
	}
}

// release lets some batches go, and gives their kinds at least a standing. It reports whether there were any.
func (b *background) release(which func(*heldBatch) bool, atLeast standing) (found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = slices.DeleteFunc(b.held, func(h *heldBatch) bool {
		if !which(h) {
			return false
		}
		b.kinds[h.kind], found = max(b.kinds[h.kind], atLeast), true
		close(h.released)
		return true
	})
	return found
}

// watch lets go what a stalled run may be waiting for, until stop is called.
func (b *background) watch(r *run) (stop func()) {
	b.mu.Lock()
	none := len(b.kinds) == 0
	b.mu.Unlock()
	if none {
		return func() {}
	}
	ended, began := make(chan struct{}), time.Now()
	go func() {
		ticker := time.NewTicker(shortStall)
		defer ticker.Stop()
		for steps, quietSince := 0, began; ; {
			select {
			case <-ended:
				return
			case <-ticker.C:
			}
			if now := r.stepCount(); now != steps {
				steps, quietSince = now, time.Now()
			} else if b.release(func(h *heldBatch) bool { return h.inRun && h.since.After(began) }, betweenRuns) {
				quietSince = time.Now()
			} else if time.Since(quietSince) > longStall {
				b.release(func(*heldBatch) bool { return true }, never)
			}
		}
	}()
	return func() { close(ended) }
}

func (r *run) stepCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.steps)
}
