package engine

import (
	"time"

	"github.com/redisatom/redisatom/internal/tap"
)

// pipeline is the requests that a client wrote before it read, and so sends
// again together, answered or not. It is guarded by tap.Mu.
type pipeline struct {
	steps     []*step
	suspected int           // how many of steps have been made suspects
	doomed    *tap.Request  // heads the batch that gave its client reason to send it again
	lost      bool          // with its connection
	took      time.Duration // by its slowest reply
	overtaken int           // how many of steps have come again on another connection
}

// pipelineOf joins two batches when they are large enough for a buffer to have split them.
func (t *connTrack) pipelineOf(batch []*tap.Request) *pipeline {
	if len(t.batch) > 0 && t.batch[0] == batch[0] {
		return t.pipeline
	}
	buffer := 4 << 10 // the smallest in common use
	if len(t.batch) == 1 && len(batch) == 1 {
		buffer *= 2 // a long script is no pipeline
	}
	if t.pipeline == nil || wireSize(t.batch)+wireSize(batch) < buffer {
		t.pipeline = &pipeline{}
	}
	t.batch = batch
	return t.pipeline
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
// again from its start. The caller holds tap.Mu.
func (r *run) suspectPipeline(cause *step, lost bool) {
	p := cause.pipeline
	var previous *step
	for _, st := range p.steps[p.suspected:] {
		if !r.addSuspect(st) || st.head == cause.head || st.req.Lost {
			continue
		}
		if previous != nil && previous.head == st.head {
			st.follows = previous
		}
		previous = st
	}
	p.suspected, p.doomed, p.lost = len(p.steps), cause.head, p.lost || lost
}
