package runner

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/tap"
	"github.com/redisatom/redisatom/internal/topology"
	"github.com/redisatom/redisatom/probe"
)

// This file has what a replica and a Sentinel add to a run.

// HasReplica reports whether the server has one.
func (s *Runner) HasReplica() bool { return s.config.Replica }

// ReplicaAddr is the address at which any client reads from the replica.
func (s *Runner) ReplicaAddr() (addr string, err error) {
	if !s.config.Replica {
		return "", errors.New("the fixture has no replica: give New the option fixture.Replica()")
	}
	if addr = s.clients.Listed(tap.Replica); addr != "" {
		return addr, nil
	}
	err = s.current("", func() (_ []probe.Change, err error) {
		if s.reader, err = s.topology.Reader(); err == nil {
			s.reader.Serve(router{s})
			addr, err = s.clients.List(s.reader.Tap, tap.Replica)
		}
		return nil, err
	})
	return addr, err
}

// SentinelAddr is the address at which any client asks for the other two.
func (s *Runner) SentinelAddr() (string, error) {
	if s.config.Sentinel == "" {
		return "", errors.New("the fixture has no Sentinel: give New the option fixture.Sentinel(name)")
	}
	s.meet()
	return s.clients.List(s.node.Tap, tap.Sentinel)
}

// answerAsSentinel serves requests that are no part of any run.
func (s *Runner) answerAsSentinel(c *tap.Conn, batch []*tap.Request) {
	sentinel := topology.Sentinel{Name: s.config.Sentinel, Primary: s.Addr, Replica: s.ReplicaAddr}
	for _, req := range batch {
		sentinel.Answer(req)
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	if s.closed {
		c.Close(false)
		return
	}
	s.node.Admit(c, batch)
	c.Send(batch...)
}

// sendToReplica brings the replica up to date, and has it answer before anything else happens. It needs the turn.
func (s *Runner) sendToReplica(c *tap.Conn, batch []*tap.Request) {
	err := s.topology.Replicate()
	for _, req := range batch {
		if err != nil {
			req.Refuse("ERR redisatom could not feed the replica: " + err.Error())
		} else if s.node.Tap.Table.Blocks(req.Name, req.Args) || strings.HasSuffix(req.Name, "SUBSCRIBE") {
			req.Refuse("ERR redisatom feeds the replica before each request, so nothing can wait there: send this to the primary")
		}
	}
	s.reader.Admit(c, batch)
	c.Send(batch...)
	s.reader.Quiesce(s.config.Timeout)
}

// failOver has the replica take over. Every connection to the old primary ends: those
// with a request on its way, current and the parked ones, when that request is taken.
func (r *run) failOver(current *tap.Conn) error {
	onTheirWay := append(r.scheduler.parkedConns(), current)
	known := len(r.log.Interventions)
	err := r.intervene("the replica takes over", func() ([]probe.Change, error) {
		r.node.Tap.CloseIf(func(c tap.Status) bool { return c.Conn.Port.Node == "" && !slices.Contains(onTheirWay, c.Conn) })
		return r.topology.Failover(r.original)
	})
	if last := len(r.log.Interventions) - 1; last >= known && err == nil && r.log.Interventions[last].Cause == "the replica takes over" {
		r.log.Interventions[last].Failover = true
	}
	r.faults.orphans, r.faults.failovers = append(r.faults.orphans, onTheirWay...), r.faults.failovers+1
	return err
}

// isOrphan reports whether a connection's primary has been replaced.
func (r *run) isOrphan(c *tap.Conn) bool {
	return c.Port.Node == "" && slices.Contains(r.faults.orphans, c)
}

// failOverAtEnd fires a failover that comes when the operations have returned, unless there has been one.
func (r *run) failOverAtEnd() {
	for _, f := range r.faults.armed {
		if f.Kind == inject.Failover && f.AtEnd && r.faults.failovers == 0 {
			f.settle(r.failOver(nil))
		}
	}
}

func (sc *scheduler) parkedConns() (conns []*tap.Conn) {
	if sc == nil {
		return nil
	}
	sc.queue.Lock()
	defer sc.queue.Unlock()
	for _, queue := range sc.parked {
		for _, p := range queue {
			if p.req != nil {
				conns = append(conns, p.req.Conn)
			}
		}
	}
	return conns
}

// awaitReplica gives the replica the moment that it needs to satisfy a WAIT, which is not blocked meanwhile.
func (sc *scheduler) awaitReplica(req *tap.Request) {
	if sc.config.Replica && strings.HasPrefix(req.Name, "WAIT") && req.Sent() {
		select {
		case <-req.Done:
		case <-time.After(MaxStall):
		}
	}
}
