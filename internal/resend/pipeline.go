package resend

import (
	"time"

	"github.com/redisatom/redisatom/internal/tap"
)

// pipeline is the requests that a client wrote before it read, and so sends
// again together, answered or not.
type pipeline struct {
	requests  []*Request
	suspected int           // how many of them have been made suspects
	doomed    *tap.Request  // heads the batch that gave its client reason to send it again
	lost      bool          // with its connection
	took      time.Duration // by its slowest reply
	overtaken int           // how many of its requests have come again on another connection
}

// pipelineOf joins two batches when they are large enough for a buffer to have split them.
func (c *connection) pipelineOf(batch []*tap.Request) *pipeline {
	if len(c.batch) > 0 && c.batch[0] == batch[0] {
		return c.pipeline
	}
	buffer := 4 << 10 // the smallest in common use
	if len(c.batch) == 1 && len(batch) == 1 {
		buffer *= 2 // a long script is no pipeline
	}
	if c.pipeline == nil || wireSize(c.batch)+wireSize(batch) < buffer {
		c.pipeline = &pipeline{}
	}
	c.batch = batch
	return c.pipeline
}

func wireSize(batch []*tap.Request) (size int) {
	for _, req := range batch {
		for _, arg := range req.Args {
			size += len(arg) + len("*0\r\n$0\r\n\r\n")
		}
	}
	return size
}

// suspectPipeline makes suspects of all that came with a request. An earlier
// batch may have been a pipeline of its own, so it counts only if it comes
// again from its start.
func (t *Tracker) suspectPipeline(cause *Request, lost bool) {
	p := cause.pipeline
	var previous *Request
	for _, req := range p.requests[p.suspected:] {
		if !t.addSuspect(req) || req.head == cause.head || req.Lost() {
			continue
		}
		if previous != nil && previous.head == req.head {
			req.follows = previous
		}
		previous = req
	}
	p.suspected, p.doomed, p.lost = len(p.requests), cause.head, p.lost || lost
}
