package keyspace

import "unsafe"

// Holder is embedded, under an unexported name, in the public type for a Value.
// That keeps this package out of the public API, and lets ours convert both ways.
type Holder struct{ value Value }

func (h Holder) held() Value { return h.value }

// Of is the Value in a public one.
func Of[P interface{ held() Value }](public P) Value { return public.held() }

// Hold wraps a Value.
func Hold(v Value) Holder { return Holder{v} }

// As puts a Value in a public one, which holds nothing else. A method would move each to the heap.
func As[P interface{ held() Value }](v Value) P { return *(*P)(unsafe.Pointer(&v)) }
