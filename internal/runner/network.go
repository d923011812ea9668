package runner

import (
	"slices"

	"github.com/redisatom/redisatom/internal/resend"
	"github.com/redisatom/redisatom/internal/tap"
)

// This file has the faults of the network that outlast their request.

// outage keeps the resends of a batch from the server.
type outage struct {
	op    int
	first []string // the request with which they begin
	left  int      // how many more it stops
	exact bool     // that is what its client will send
}

// mostResends bounds an outage for a client whose retries are not known.
const mostResends = 10

func (w *wire) beginOutage(st *step) {
	o := &outage{op: st.Op, first: w.batch[0].Args, left: mostResends}
	if pool := w.clients.At(w.conn.Port); pool != nil {
		o.left, o.exact = pool.Options().MaxRetries, true
	}
	w.faults.outage = o
}

// inOutage reports whether a request begins such a resend. Any other gets through, and may be
// another goroutine's. It ends the outage only for a client whose retries are not known.
func (w *wire) inOutage(st *step) bool {
	o := w.faults.outage
	if o == nil || st.Op != o.op || st.Handshake || st.Request.Request != w.batch[0] {
		return false
	}
	isResend := slices.Equal(st.Args, o.first)
	if !isResend && o.exact {
		return false
	}
	if o.left--; o.left < 0 || !isResend {
		w.faults.outage = nil
	}
	return w.faults.outage != nil
}

// delayed is a batch that reaches the server when the operations have returned.
type delayed struct {
	conn     *tap.Conn
	requests []*resend.Request
}

// delay holds back all of the batch that has not been sent.
func (w *wire) delay() {
	d := &delayed{conn: w.conn}
	for _, earlier := range w.held {
		w.resends.Hold(earlier.Request)
		d.requests = append(d.requests, earlier.Request)
	}
	w.held, w.loss = nil, &loss{run: w.run, cut: true, delayed: d}
	w.faults.delayed = append(w.faults.delayed, d)
}

// land sends the delayed batches. It needs the turn.
func (r *run) land() {
	all := r.faults.delayed
	r.faults.delayed = nil
	for _, d := range all {
		w := &wire{run: r, conn: d.conn, landing: true}
		for _, req := range r.resends.Arrive(d.requests) {
			w.take(&step{Request: req})
		}
		w.settle()
		r.drain()
		d.conn.Close(false)
	}
}
