package resp

import (
	"bytes"
	"strconv"
	"strings"
)

// The server's own bounds on a request.
const (
	maxLine = 64 << 10
	maxBulk = 512 << 20
)

// Malformed is a request that a server would refuse. It is an ErrProtocol.
type Malformed struct {
	// Sample has the same flaw and no command. A server that is sent it answers
	// in its own words, and runs nothing should it take the flaw more lightly.
	Sample string
}

func (Malformed) Error() string { return ErrProtocol.Error() }
func (Malformed) Unwrap() error { return ErrProtocol }

// partial is how far an array has been read, so that one that arrives in many pieces is still scanned once.
type partial struct {
	pos, missing int
	bounds       []int // where each argument starts and ends
}

// Requests waits for a request and returns it with all that arrived behind
// it. Requests that precede an error are returned with the error.
func (r *Reader) Requests() ([][]string, error) {
	var batch [][]string
	for {
		args, whole, err := r.nextRequest()
		switch {
		case err != nil:
			return batch, err
		case len(args) > 0:
			batch = append(batch, args)
		case whole: // the server ignores an empty request
		case len(batch) > 0:
			return batch, nil
		default:
			if err := r.Fill(); err != nil {
				return nil, err
			}
		}
	}
}

func (r *Reader) nextRequest() (args []string, whole bool, err error) {
	switch unread := r.Unread(); {
	case len(unread) == 0:
		return nil, false, nil
	case unread[0] == '*':
		return r.array(unread)
	default:
		return r.inline(unread)
	}
}

func (r *Reader) inline(unread []byte) (args []string, whole bool, err error) {
	end := bytes.IndexByte(unread, '\n')
	switch {
	case end < 0 && len(unread) > maxLine:
		return nil, false, Malformed{strings.Repeat("x", maxLine+1)}
	case end < 0:
		return nil, false, nil
	}
	if args, err = SplitArgs(string(unread[:end])); err != nil {
		return nil, false, Malformed{"\"\r\n"}
	}
	r.start += end + 1
	return args, true, nil
}

// array follows Redis, which skips the two bytes of each line's end without a look at the second.
func (r *Reader) array(unread []byte) (args []string, whole bool, err error) {
	p := &r.request
	for p.pos == 0 || p.missing > 0 {
		rest := unread[min(p.pos, len(unread)):]
		end := bytes.IndexByte(rest, '\r')
		if end < 0 && len(rest) > maxLine {
			return nil, false, p.malformed(string(rest[:1]) + strings.Repeat("1", maxLine))
		} else if end < 0 || end+2 > len(rest) {
			return nil, false, nil
		}
		switch n, isNumber := integer(rest[min(1, end):end]); {
		case p.pos == 0 && isNumber && n <= maxCount:
			p.pos, p.missing = end+2, int(max(n, 0))
		case p.pos > 0 && isNumber && rest[0] == '$' && n >= 0 && n <= maxBulk:
			start := p.pos + end + 2
			p.pos, p.missing, p.bounds = start+int(n)+2, p.missing-1, append(p.bounds, start, start+int(n))
		default:
			return nil, false, p.malformed(string(rest[:end+2]))
		}
	}
	if p.pos > len(unread) {
		return nil, false, nil
	}
	frame := string(unread[:p.pos])
	args = make([]string, len(p.bounds)/2)
	for i := range args {
		args[i] = frame[p.bounds[2*i]:p.bounds[2*i+1]]
	}
	r.start += p.pos
	*p = partial{bounds: p.bounds[:0]}
	return args, true, nil
}

func (p *partial) malformed(line string) error {
	if p.pos > 0 {
		line = "*2\r\n" + line
	}
	return Malformed{line}
}

// integer reads a number as strictly as the server does: no plus sign, and no leading zero.
func integer(digits []byte) (n int64, ok bool) {
	n, err := strconv.ParseInt(string(digits), 10, 64)
	var canonical [20]byte
	return n, err == nil && bytes.Equal(digits, strconv.AppendInt(canonical[:0], n, 10))
}
