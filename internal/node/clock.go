package node

import (
	"slices"
	"time"

	"github.com/redisatom/redisatom/internal/clock"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/tap"
)

// sleeper is a blocking request whose timeout follows the clock.
type sleeper struct {
	req  *tap.Request
	ends time.Time
}

// UseClock has an empty server of our own follow a clock, until it is released.
func (n *Node) UseClock(start time.Time) error {
	n.Clock = clock.New(start, n.Tap.Table)
	return n.windClock()
}

func (n *Node) windClock() error {
	if n.Clock == nil {
		return nil
	}
	n.Keys.Conn().Substitute, n.Keys.Follow = n.Clock.Own, n.Clock.Follow
	return n.Keys.Restart()
}

// dropClock reports whether there was one.
func (n *Node) dropClock() bool {
	had := n.Clock != nil
	n.Clock, n.sleepers, n.Keys.Conn().Substitute, n.Keys.Follow = nil, nil, nil, nil
	return had
}

func (n *Node) followClock(c *tap.Conn, batch []*tap.Request) {
	n.sleepers = slices.DeleteFunc(n.sleepers, func(s sleeper) bool { return s.req.Sent() && s.req.Answered() })
	inMulti := c.InMulti()
	for _, req := range batch {
		inMulti = req.Name == "MULTI" || inMulti && !command.EndsMulti(req.Name)
		if reason := n.Clock.Refuses(req.Name, req.Args); reason != "" {
			req.Refuse("ERR " + reason)
			continue
		}
		var ends time.Time
		if inMulti || !n.Tap.Table.Blocks(req.Name, req.Args) {
			req.Substitute = n.Clock.Substitute(req.Name, req.Args)
		} else if req.Substitute, ends = n.Clock.Postpone(req.Name, req.Args); req.Substitute != nil {
			req.First, n.sleepers = c.Hidden("CLIENT", "ID"), append(n.sleepers, sleeper{req, ends})
		}
		if req.Substitute != nil {
			n.Clock.Sent(req.Substitute, req.Args)
		}
		if req.Substitute != nil && !clock.Calls(n.Tap.Table, req.Name, req.Args) || req.Name == "EXEC" || req.Name == "FUNCTION" {
			req.Rewrite = n.Clock.Restorer()
		}
	}
}

// TimeOut ends the blocking requests whose timeouts the clock has reached.
func (n *Node) TimeOut() error {
	control := n.Keys.Conn()
	for _, s := range n.sleepers {
		for !s.ends.After(n.Clock.Now()) && n.Quiesce(patience) && s.req.First.Answered() && !s.req.Answered() && control.Err() == nil {
			if control.Do("CLIENT", "UNBLOCK", s.req.First.Reply.Text(), "TIMEOUT").Int() == 1 {
				<-s.req.Done
			}
		}
	}
	return control.Err()
}
