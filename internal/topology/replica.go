package topology

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/feed"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/node"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/probe"
)

// replica is the primary's one replica. It is only a feed until a test wants to read from it.
type replica struct {
	feed    *feed.Feed
	reader  *node.Node
	kept    []runlog.Command // what it has received in this run
	demoted bool             // the primary is
}

// ofNobody makes a server a replica whose primary cannot be reached: no port has that number.
var ofNobody = []string{"REPLICAOF", "127.0.0.1", "0"}

// AddReplica gives the primary a replica, or a new server the one that the last had.
func (t *Topology) AddReplica() error {
	n := t.Primary
	n.Spoil()
	f, err := feed.Attach(n.DialAsOwner)
	if err != nil {
		return err
	}
	if n.Keys.Invalidate(); t.replica == nil {
		t.replica = &replica{feed: f}
		return nil
	}
	t.replica.feed.Close()
	t.replica.feed, t.replica.demoted = f, false
	return t.replica.apply([]runlog.Command{{Name: "FLUSHALL", Args: []string{"FLUSHALL"}}})
}

// HasReplica reports whether AddReplica was called.
func (t *Topology) HasReplica() bool { return t.replica != nil }

// Reader is the replica as a server of its own, started at the first call. The primary's mirror must be current.
func (t *Topology) Reader() (*node.Node, error) {
	r, keys := t.replica, t.Primary.Keys
	if r.reader != nil {
		return r.reader, nil
	}
	if err := t.Replicate(); err != nil {
		return nil, err
	}
	n, setUp, err := t.Primary.Fork()
	if err != nil {
		return nil, err
	}
	n.Spoil()
	if _, err = n.Keys.Put(keys.State(nil, keys.Now())); err == nil {
		err = errors.Join(setUp(), n.Keys.Conn().Run(ofNobody))
	}
	if err != nil {
		return nil, errors.Join(err, n.Release(false, nil))
	}
	r.reader = n
	return n, nil
}

// Replicate brings the replica up to date, unless it lags.
func (t *Topology) Replicate() error {
	if err := t.replica.feed.CatchUp(); err != nil {
		return err
	}
	return t.replica.receive()
}

// BeginRun has the replica hold all that was written so far.
func (t *Topology) BeginRun() error {
	if t.replica == nil {
		return nil
	}
	defer func() { t.replica.kept = nil }()
	return t.Replicate()
}

func (r *replica) receive() error {
	commands := r.feed.Received()
	r.kept = append(r.kept, commands...)
	return r.apply(commands)
}

func (r *replica) apply(commands []runlog.Command) error {
	if r.reader == nil || len(commands) == 0 {
		return nil
	}
	readOnly := func(answer string) []runlog.Command {
		return []runlog.Command{{Args: []string{"CONFIG", "SET", "replica-read-only", answer}}}
	}
	return r.reader.Keys.Send(slices.Concat(readOnly("no"), commands, readOnly("yes")))
}

// Failover leaves the primary with the keys of its replica, and no scripts. start
// holds each key that has changed in this run, as it was before.
func (t *Topology) Failover(start probe.State) (lost []probe.Change, err error) {
	r, keys := t.replica, t.Primary.Keys
	unreceived, err := r.feed.Lose()
	if err = errors.Join(err, r.receive(), t.promote()); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(unreceived, changesKeys) {
		if lost, err = t.rewind(start); err != nil {
			return lost, err
		}
	}
	t.undo = append(t.undo, t.Primary.Setup.LoadScripts()...)
	if _, err := keys.Run([]string{"SCRIPT", "FLUSH"}); err != nil {
		return lost, err
	}
	// The new primary has a replica again, and what made the keys alike is no write of the run's.
	kept := r.kept
	defer func() { r.kept = kept }()
	r.feed.Lag(false)
	return lost, t.Replicate()
}

func changesKeys(c runlog.Command) bool {
	return !command.IsPublish(c.Name) && c.Name != "SCRIPT" && c.Name != "FUNCTION"
}

// rewind returns to the start of the run, and replays the stream as far as the replica has it. A copy
// of the keys from that moment would not do: the stream leaves out, for one, some of a group's counts.
func (t *Topology) rewind(start probe.State) ([]probe.Change, error) {
	keys := t.Primary.Keys
	start = maps.Clone(start)
	for name, value := range start {
		start[name] = keyspace.As[probe.Value](keyspace.Of(value).Lapse(keys.Now()).At(keys.Now()))
	}
	undone, err := keys.Put(start)
	if err != nil {
		return undone, err
	}
	redone, err := keys.Replay(slices.DeleteFunc(slices.Clone(t.replica.kept), func(c runlog.Command) bool { return !changesKeys(c) }))
	before := probe.State{}
	for _, c := range slices.Concat(redone, undone) {
		before[c.Key] = c.Before
	}
	var lost []probe.Change
	for name, was := range before {
		if now := keys.Get(name); !was.Equal(now) {
			lost = append(lost, probe.Change{Key: name, Before: was, After: now})
		}
	}
	return lost, err
}

func (t *Topology) demote() error {
	t.replica.demoted = true
	return cmp.Or(t.Replicate(), t.Primary.Keys.Conn().Run(ofNobody))
}

// promote ends a demotion.
func (t *Topology) promote() error {
	if t.replica == nil || !t.replica.demoted {
		return nil
	}
	t.replica.demoted = false
	if err := t.Primary.Keys.Conn().Run(strings.Fields("REPLICAOF NO ONE")); err != nil {
		return err
	}
	return t.replica.feed.Reattach()
}

// Close ends all but the primary.
func (t *Topology) Close() error {
	if t.replica == nil {
		return nil
	}
	if t.replica.feed.Close(); t.replica.reader == nil {
		return nil
	}
	return t.replica.reader.Release(false, nil)
}
