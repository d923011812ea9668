// Package lazy lets a value be completed on demand while other goroutines read it.
package lazy

import "sync"

// Work is embedded, under an unexported name, in a value that has a part to
// fill in later. The zero Work has nothing to do.
type Work struct{ job *job }

type job struct {
	mu sync.RWMutex
	do func()
}

// Value is anything that embeds a Work.
type Value interface{ work() *Work }

func (w *Work) work() *Work { return w }

// Defer gives a value the work that Finish does.
func Defer(v Value, do func()) { v.work().job = &job{do: do} }

// Finish does the value's work, once, when nobody reads it.
func Finish(v Value) {
	j := v.work().job
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.do != nil {
		j.do()
		j.do = nil
	}
}

// Read keeps Finish from changing the value until done is called.
func Read(v Value) (done func()) {
	j := v.work().job
	if j == nil {
		return func() {}
	}
	j.mu.RLock()
	return j.mu.RUnlock
}
