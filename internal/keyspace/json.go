package keyspace

import (
	"fmt"

	"github.com/redisatom/redisatom/internal/text"
)

// stored is a value in a record. Its shape is part of the record format.
type stored struct {
	Type   string
	Text   string            `json:",omitempty"`
	Items  []string          `json:",omitempty"`
	Stream *StreamData       `json:",omitempty"`
	Dump   string            `json:",omitempty"`
	Expiry Expiry            `json:",omitzero"`
	Fields map[string]Expiry `json:",omitempty"`
}

// Encode writes the value as JSON.
func (v Value) Encode() ([]byte, error) {
	content := v.Content()
	out := stored{Type: content.Type, Expiry: v.expiry, Fields: content.Fields}
	switch {
	case content.Type == String:
		out.Text = content.Body
	case content.Type == Stream:
		out.Stream, out.Dump = new(v.Stream()), content.Dump
	case v.Opaque():
		out.Dump = content.Body
	default:
		out.Items = v.Items()
	}
	return text.Marshal(out)
}

// Decode reads what Encode wrote.
func Decode(data []byte) (Value, error) {
	in, err := text.Unmarshal[stored](data)
	if err != nil || in.Type == None {
		return Value{}, err
	}
	v := Value{content: &Content{Type: in.Type, Body: in.Text + in.Dump}}
	switch {
	case in.Type == "", in.Type == Stream && in.Stream == nil, (in.Type == Hash || in.Type == ZSet) && len(in.Items)%2 != 0:
		return Value{}, fmt.Errorf("a value of type %s is incomplete", text.Quote(in.Type))
	case in.Type == Stream:
		v = in.Stream.Value()
		v.content.Dump = in.Dump
	case writers[in.Type] != "":
		v = Collection(in.Type, in.Items)
	}
	v.content.Fields, v.expiry = in.Fields, in.Expiry
	return v, nil
}
