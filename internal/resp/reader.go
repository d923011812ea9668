package resp

import (
	"bytes"
	"errors"
	"io"
	"strings"
)

// ErrProtocol reports bytes that are not RESP.
var ErrProtocol = errors.New("not the Redis protocol")

const (
	bufferSize = 8 << 10
	large      = 64 << 10
	maxCount   = 1<<31 - 1
)

// framer finds the end of a frame. It resumes where it stopped, so a frame
// that arrives in many pieces is still scanned once.
type framer struct{ pos, need int }

func scan[S string | []byte](f *framer, s S, index func(S, byte) int) (done bool, err error) {
	for f.need > 0 && f.pos < len(s) {
		kind := s[f.pos]
		counted := isBulk(kind) || width(kind) > 0
		if !counted && strings.IndexByte("+-:_#,(", kind) < 0 {
			return false, ErrProtocol
		}
		end := index(s[f.pos:], '\n')
		if end < 0 {
			return false, nil
		}
		if end < 2 || s[f.pos+end-1] != '\r' {
			return false, ErrProtocol
		}
		n := 0
		if counted {
			if n, err = count(s[f.pos+1 : f.pos+end-1]); err != nil {
				return false, err
			}
		}
		f.pos += end + 1
		if kind != '|' { // attributes precede the frame that they describe
			f.need--
		}
		if isBulk(kind) && n >= 0 {
			f.pos += n + 2
		}
		f.need += max(n, 0) * width(kind)
	}
	return f.need == 0 && f.pos <= len(s), nil
}

func count[S string | []byte](digits S) (int, error) {
	if len(digits) == 2 && digits[0] == '-' && digits[1] == '1' {
		return -1, nil
	}
	var n int64
	for i := range len(digits) {
		if n = n*10 + int64(digits[i]-'0'); digits[i]-'0' > 9 || n > maxCount {
			return 0, ErrProtocol
		}
	}
	if len(digits) == 0 {
		return 0, ErrProtocol
	}
	return int(n), nil
}

// Reader cuts a byte stream into frames.
type Reader struct {
	src        io.Reader
	buf        []byte
	start, end int
	frame      framer
	request    partial
}

// NewReader reads from src.
func NewReader(src io.Reader) *Reader {
	return &Reader{src: src, buf: make([]byte, bufferSize), frame: framer{need: 1}}
}

// Unread returns the bytes that were received and not yet returned.
func (r *Reader) Unread() []byte { return r.buf[r.start:r.end] }

// Fill waits for more bytes.
func (r *Reader) Fill() error {
	unread := r.Unread()
	switch {
	case len(unread) == 0 && len(r.buf) > 64*bufferSize:
		r.buf, r.start, r.end = make([]byte, bufferSize), 0, 0
	case len(unread) == 0 && r.end < len(r.buf):
		r.start, r.end = 0, 0
	case r.end == len(r.buf):
		if len(unread) > len(r.buf)/2 || len(r.buf) < 16*bufferSize {
			r.buf = make([]byte, 2*len(r.buf))
		}
		r.start, r.end = 0, copy(r.buf, unread)
	}
	n, err := r.src.Read(r.buf[r.end:])
	r.end += n
	if n > 0 {
		return nil
	}
	return err
}

// Buffered returns the next frame if it has arrived whole, and no reply if not.
func (r *Reader) Buffered() (Reply, error) {
	if done, err := scan(&r.frame, r.Unread(), bytes.IndexByte); !done {
		return "", err
	}
	reply := Reply(r.Unread()[:r.frame.pos])
	r.start += r.frame.pos
	r.frame = framer{need: 1}
	return reply, nil
}

// Next waits for the next frame.
func (r *Reader) Next() (Reply, error) {
	for {
		if reply, err := r.Buffered(); reply != "" || err != nil {
			r.shrink(len(reply))
			return reply, err
		}
		if err := r.Fill(); err != nil {
			return "", err
		}
	}
}

// nextTrusted is Next for a source that does not lie about lengths. Once the
// size of a large frame is known, it reads the rest straight into place.
func (r *Reader) nextTrusted() (Reply, error) {
	for {
		reply, err := r.Buffered()
		switch missing := r.frame.pos - len(r.Unread()); {
		case reply != "" || err != nil:
			r.shrink(len(reply))
			return reply, err
		case r.frame.need == 0 && missing > large:
			var whole strings.Builder
			whole.Grow(r.frame.pos)
			whole.Write(r.Unread())
			r.start, r.end, r.frame = 0, 0, framer{need: 1}
			_, err := io.CopyN(&whole, r.src, int64(missing))
			return Reply(whole.String()), err
		}
		if err := r.Fill(); err != nil {
			return "", err
		}
	}
}

// shrink keeps a large frame that has just been returned from being held twice.
func (r *Reader) shrink(frame int) {
	if rest := r.Unread(); frame > 64*bufferSize {
		r.buf, r.start, r.end = append(make([]byte, 0, len(rest)+bufferSize), rest...)[:len(rest)+bufferSize], 0, len(rest)
	}
}

// Rest returns the bytes that remain, for a stream that is no longer RESP.
func (r *Reader) Rest() io.Reader { return io.MultiReader(bytes.NewReader(r.Unread()), r.src) }
