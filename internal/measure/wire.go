package measure

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
)

// wire stands between a client and the server, and passes one command at a time.
type wire struct {
	net.Conn
	replies *bufio.Reader
	// before is asked ahead of each command, but for the handshake. It says
	// whether the command gets through, and whether its reply does.
	before  func(args []string, queued bool) (passes, answered bool)
	batches *atomic.Int64 // counts the calls of Write on all wires
	inMulti bool
	broken  bool
	inbox   bytes.Buffer
}

func (w *wire) Write(p []byte) (int, error) {
	w.batches.Add(1)
	for requests, cut := bufio.NewReader(bytes.NewReader(p)), w.broken; !cut; {
		request, args, err := readFrame(requests)
		if err != nil {
			break
		}
		args[0] = strings.ToUpper(args[0])
		if args[0] != "HELLO" && args[0] != "CLIENT" {
			passes, answered := w.before(args, w.inMulti && args[0] != "EXEC")
			if w.broken, cut = w.broken || !answered, !passes; cut {
				break
			}
		}
		w.inMulti = args[0] == "MULTI" || w.inMulti && args[0] != "EXEC"
		if _, err := w.Conn.Write(request); err != nil {
			return 0, err
		}
		reply, _, err := readFrame(w.replies)
		if err != nil {
			return 0, err
		} else if !w.broken {
			w.inbox.Write(reply)
		}
	}
	return len(p), nil
}

// Read gives io.EOF once the replies that got through are read.
func (w *wire) Read(p []byte) (int, error) { return w.inbox.Read(p) }

// readFrame reads one RESP2 value, and the bulk strings in it.
func readFrame(r *bufio.Reader) (raw []byte, texts []string, err error) {
	if raw, err = r.ReadBytes('\n'); err != nil {
		return nil, nil, err
	}
	n, _ := strconv.Atoi(string(raw[1 : len(raw)-2]))
	if raw[0] == '$' && n >= 0 {
		body := make([]byte, n+2)
		_, err = io.ReadFull(r, body)
		return append(raw, body...), []string{string(body[:n])}, err
	}
	for i := 0; raw[0] == '*' && i < n; i++ {
		item, more, err := readFrame(r)
		if err != nil {
			return nil, nil, err
		}
		raw, texts = append(raw, item...), append(texts, more...)
	}
	return raw, texts, nil
}
