package keyspace

// Holder is embedded, under an unexported name, in the public type for a Value.
// That keeps this package out of the public API, and lets ours convert both ways.
type Holder struct{ value Value }

func (h Holder) held() Value   { return h.value }
func (h *Holder) hold(v Value) { h.value = v }

// Of is the Value in a public one.
func Of[P interface{ held() Value }](public P) Value { return public.held() }

// Hold wraps a Value.
func Hold(v Value) Holder { return Holder{v} }

// As puts a Value in a public one.
func As[P any, Pointer interface {
	*P
	hold(Value)
}](v Value) (public P) {
	Pointer(&public).hold(v)
	return public
}
