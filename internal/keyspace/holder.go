package keyspace

import "unsafe"

// Holder is embedded, under an unexported name, in the public type for a Value.
// That keeps this package out of the public API, and lets ours convert both ways.
type Holder struct{ value Value }

func (h Holder) held() Value { return h.value }

// Hold wraps a Value.
func Hold(v Value) Holder { return Holder{v} }

// The public type holds a Holder and nothing else, so these two convert in place. Calls of
// methods through the type parameter would cost half as much again in a large state.

// Of is the Value in a public one.
func Of[P interface{ held() Value }](public P) Value { return *(*Value)(unsafe.Pointer(&public)) }

// As puts a Value in a public one.
func As[P interface{ held() Value }](v Value) P { return *(*P)(unsafe.Pointer(&v)) }
