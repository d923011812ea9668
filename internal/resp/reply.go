// Package resp frames RESP2 and RESP3. A frame keeps its wire bytes and is
// decoded only on demand, so the tap forwards exactly what it read.
package resp

import (
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Reply is one whole frame. The empty Reply stands for no reply.
type Reply string

// Error builds an error frame from a single line of text.
func Error(text string) Reply { return Reply("-" + text + "\r\n") }

// Kind is the frame's type byte, or 0 for no reply.
func (r Reply) Kind() byte {
	kind, _, _ := r.split()
	return kind
}

// split cuts the frame after its first line, past any RESP3 attributes.
func (r Reply) split() (kind byte, head, rest string) {
	end := strings.IndexByte(string(r), '\n')
	if end < 2 {
		return 0, "", ""
	}
	kind, head, rest = r[0], string(r[1:end-1]), string(r[end+1:])
	if kind != '|' {
		return kind, head, rest
	}
	pairs, _ := strconv.Atoi(head)
	for i := 0; i < 2*pairs && rest != ""; i++ {
		rest = rest[frameLen(rest):]
	}
	return Reply(rest).split()
}

// IsError reports whether the frame itself is an error.
func (r Reply) IsError() bool { kind := r.Kind(); return kind == '-' || kind == '!' }

// IsNil reports whether the frame is any of the three nulls.
func (r Reply) IsNil() bool {
	kind, head, _ := r.split()
	return kind == '_' || (kind == '$' || kind == '*') && head == "-1"
}

// IsAggregate reports whether the frame holds other frames.
func (r Reply) IsAggregate() bool { return width(r.Kind()) > 0 && !r.IsNil() }

// Text is the payload of a scalar frame, and empty for any other.
func (r Reply) Text() string {
	kind, head, rest := r.split()
	switch {
	case width(kind) > 0:
		return ""
	case !isBulk(kind):
		return head
	case len(rest) < 2:
		return ""
	case kind == '=' && len(rest) >= 6:
		return rest[4 : len(rest)-2]
	}
	return rest[:len(rest)-2]
}

// Int is the payload as an integer, or 0.
func (r Reply) Int() int64 {
	n, _ := strconv.ParseInt(r.Text(), 10, 64)
	return n
}

// Len is the number of frames in an aggregate; a map's keys and values both count.
func (r Reply) Len() int {
	kind, head, _ := r.split()
	if width(kind) == 0 {
		return 0
	}
	n, _ := strconv.Atoi(head)
	return min(max(n, 0), len(r)) * width(kind) // a damaged frame can claim any count
}

// All yields the frames in an aggregate.
func (r Reply) All() iter.Seq[Reply] {
	return func(yield func(Reply) bool) {
		kind, _, rest := r.split()
		for width(kind) > 0 && rest != "" {
			n := frameLen(rest)
			if !yield(Reply(rest[:n])) {
				return
			}
			rest = rest[n:]
		}
	}
}

// Items lists the frames in an aggregate.
func (r Reply) Items() []Reply { return slices.Collect(r.All()) }

// Item is the frame at index i, or no reply.
func (r Reply) Item(i int) Reply {
	for item := range r.All() {
		if i == 0 {
			return item
		}
		i--
	}
	return ""
}

// Strings lists the payloads in an aggregate of scalars.
func (r Reply) Strings() []string {
	out := make([]string, 0, r.Len())
	for item := range r.All() {
		out = append(out, item.Text())
	}
	return out
}

// Field looks a name up in a map, or in an array of names and values.
func (r Reply) Field(name string) Reply {
	items := r.Items()
	for i := 0; i+1 < len(items); i += 2 {
		if items[i].Text() == name {
			return items[i+1]
		}
	}
	return ""
}

// Errors lists the text of every error in the frame, at any depth.
func (r Reply) Errors() []string {
	if r.IsError() {
		return []string{r.Text()}
	}
	var out []string
	for item := range r.All() {
		out = append(out, item.Errors()...)
	}
	return out
}

// Info looks a name up in the text of an INFO reply.
func (r Reply) Info(name string) string {
	_, after, found := strings.Cut(r.Text(), "\n"+name+":")
	if !found {
		return ""
	}
	value, _, _ := strings.Cut(after, "\r")
	return value
}

// InfoInt is Info as an integer, or -1 when the name is missing.
func (r Reply) InfoInt(name string) int64 {
	n, err := strconv.ParseInt(r.Info(name), 10, 64)
	if err != nil {
		return -1
	}
	return n
}

func isBulk(kind byte) bool { return kind == '$' || kind == '=' || kind == '!' }

// width is how many frames each counted item of an aggregate takes.
func width(kind byte) int {
	switch kind {
	case '*', '~', '>':
		return 1
	case '%', '|':
		return 2
	}
	return 0
}

// frameLen measures the first frame of s. A damaged frame takes all of s.
func frameLen(s string) int {
	f := framer{need: 1}
	if done, _ := scan(&f, s, strings.IndexByte); !done {
		return len(s)
	}
	return f.pos
}

// AppendArray appends items as an array of bulk strings, the form of a request.
func AppendArray(buf []byte, items ...string) []byte {
	buf = appendHead(buf, '*', len(items))
	for _, item := range items {
		buf = appendBulk(buf, item)
	}
	return buf
}

// Array builds an array of bulk strings.
func Array(items ...string) Reply {
	size := 16
	for _, item := range items {
		size += len(item) + 8
	}
	var out strings.Builder
	out.Grow(size)
	var head [24]byte
	out.Write(appendHead(head[:0], '*', len(items)))
	for _, item := range items {
		out.Write(appendHead(head[:0], '$', len(item)))
		out.WriteString(item)
		out.WriteString("\r\n")
	}
	return Reply(out.String())
}

// Bulk builds a bulk string.
func Bulk(text string) Reply { return Reply(appendBulk(nil, text)) }

func appendBulk(buf []byte, text string) []byte {
	return append(append(appendHead(buf, '$', len(text)), text...), "\r\n"...)
}

func appendHead(buf []byte, kind byte, n int) []byte {
	return append(strconv.AppendInt(append(buf, kind), int64(n), 10), "\r\n"...)
}
