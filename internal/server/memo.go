package server

import "sync"

// memo computes each key's value once. Different keys do not wait for each other.
type memo[K comparable, V any] struct {
	mu    sync.Mutex
	known map[K]func() (V, error)
}

func (m *memo[K, V]) get(key K, compute func() (V, error)) (V, error) {
	m.mu.Lock()
	if m.known == nil {
		m.known = map[K]func() (V, error){}
	}
	once := m.known[key]
	if once == nil {
		once = sync.OnceValues(compute)
		m.known[key] = once
	}
	m.mu.Unlock()
	return once()
}
