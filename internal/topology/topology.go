// Package topology is the servers of one test, and the events that can befall
// them: another client's write, an expiry, a denial, a lack of memory, a cold
// script cache, a failover and the passing of time. Each event is real; no reply is invented.
package topology

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/clock"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/node"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/probe"
)

// Topology is for one goroutine at a time. An event needs the node's mirror to be current.
type Topology struct {
	Primary *node.Node

	replica  *replica
	fraction time.Duration  // by which the clock is behind
	undo     [][]string     // the earliest event is undone last
	denied   []inject.Fault // the denials that are in force
}

// Rejects says why a fault cannot happen here, or is empty.
func (t *Topology) Rejects(f inject.Fault) (reason string) {
	switch {
	case f.Kind == 0:
		return "make one with a function of package fault"
	case f.Invalid != "":
		return f.Invalid
	case f.NeedsReplica() && t.replica == nil:
		return "the fixture has no replica: give New the option fixture.Replica()"
	case f.Kind == inject.DenyCommand && t.Primary.Clock != nil:
		return "with fixture.Clock the server runs other commands than those that were sent, so ACL cannot deny them"
	case f.ChangesServer() && t.Primary.Facts.Server.Shared:
		return "it would change a URL server for everybody"
	case f.Kind == inject.Write && t.holdsConnection(f.Args):
		return "another client sends one command and leaves, so it cannot block, subscribe or change its connection; use EVAL for several commands"
	case f.Kind == inject.Write:
		_, reason = t.Primary.Refuses(f.Args)
	case f.Kind == inject.Expire:
		_, reason = t.Primary.Refuses([]string{"DEL", f.Args[0]})
	}
	return reason
}

func (t *Topology) holdsConnection(args []string) bool {
	name := command.Name(args)
	return t.Primary.Tap.Table.Blocks(name, args) || command.IsHandshake(name, args) || strings.HasSuffix(name, "SUBSCRIBE") ||
		slices.Contains([]string{"MULTI", "WATCH", "MONITOR", "RESET", "QUIT", "SYNC", "PSYNC"}, name) ||
		slices.Contains([]string{"CLIENT REPLY", "SCRIPT DEBUG"}, name+" "+command.Upper(args, 1))
}

// Apply makes a fault happen to the server, for a client that is logged in as
// user. It returns the keys that changed, and the requests that changed settings.
func (t *Topology) Apply(f inject.Fault, user string) (changes []probe.Change, settings [][]string, err error) {
	n := t.Primary
	var undo [][]string
	switch f.Kind {
	case inject.Write:
		args, _ := n.Refuses(f.Args)
		n.Setup.Note(f.Args)
		changes, err = n.Keys.Run(args)
		return changes, nil, err
	case inject.Expire:
		changes, err = n.Keys.Expire(f.Args[0])
		return changes, nil, err
	case inject.FlushScripts:
		t.undo = append(t.undo, n.Setup.LoadScripts()...)
		changes, err = n.Keys.Run([]string{"SCRIPT", "FLUSH"}) // 6.2 counts that as a write
		return changes, nil, err
	case inject.Lag:
		t.replica.feed.Lag(true)
		return nil, nil, nil
	case inject.ReadOnly:
		return nil, [][]string{ofNobody}, t.demote()
	case inject.OutOfMemory:
		settings = [][]string{{"CONFIG", "SET", "maxmemory-policy", "noeviction"}, {"CONFIG", "SET", "maxmemory", "1"}}
		undo = [][]string{
			{"CONFIG", "SET", "maxmemory", strconv.FormatInt(n.Facts.Server.MaxMemory, 10)},
			{"CONFIG", "SET", "maxmemory-policy", n.Facts.Server.MaxMemoryPolicy},
		}
	default:
		settings = t.deny(f, user)
		undo = [][]string{append([]string{"ACL", "SETUSER", user, "reset"}, n.Current().Rules(user)...)}
	}
	t.undo = append(undo, t.undo...)
	return nil, settings, n.Keys.Conn().Run(settings...)
}

// deny lists the requests that take a command or a key from a user.
func (t *Topology) deny(f inject.Fault, user string) (requests [][]string) {
	if t.denied = append(t.denied, f); len(t.denied) == 1 {
		requests = [][]string{{"ACL", "LOG", "RESET"}}
	}
	rules := []string{"-" + strings.Replace(strings.ToLower(f.Args[0]), " ", "|", 1)}
	if f.Kind == inject.DenyKey {
		var keys []string
		for _, denial := range t.denied {
			if denial.Kind == inject.DenyKey {
				keys = append(keys, denial.Args[0])
			}
		}
		rules = append([]string{"resetkeys"}, allKeysBut("~", keys)...)
	} else if rules[0] == "-eval" || rules[0] == "-evalsha" {
		rules = []string{"-eval", "-evalsha"}
	}
	return append(requests, append([]string{"ACL", "SETUSER", user}, rules...))
}

// allKeysBut lists ACL patterns that together match every key that begins with
// prefix and goes on with none of rests. ACL has no negation, and allows no
// white space, so that matches any byte here.
func allKeysBut(prefix string, rests []string) (patterns []string) {
	if prefix != "~" && !slices.Contains(rests, "") {
		patterns = append(patterns, prefix)
	}
	branches, others := map[string][]string{}, ""
	for _, rest := range rests {
		if rest == "" {
			continue
		}
		next := "?"
		if strings.IndexByte(" \t\r\n\v\f\x00", rest[0]) < 0 {
			next, others = keyspace.Escape(rest[:1]), others+`\`+rest[:1]
		}
		branches[next] = append(branches[next], rest[1:])
	}
	switch {
	case len(branches) == 0:
		return append(patterns, prefix+"?*")
	case others != "":
		patterns = append(patterns, prefix+"[^"+others+"]*")
	}
	for _, next := range slices.Sorted(maps.Keys(branches)) {
		patterns = append(patterns, allKeysBut(prefix+next, branches[next])...)
	}
	return patterns
}

// Denied reports whether the server has turned anything away because of a denial.
func (t *Topology) Denied(f inject.Fault) bool {
	family := func(name string) string {
		name, _, _ = strings.Cut(strings.Replace(strings.ToUpper(name), " ", "|", 1), "|")
		return command.Family(name)
	}
	return slices.ContainsFunc(t.Primary.Keys.Conn().Do("ACL", "LOG", "128").Items(), func(entry resp.Reply) bool {
		reason, object := entry.Field("reason").Text(), entry.Field("object").Text()
		if f.Kind == inject.DenyKey {
			return reason == "key" && object == f.Args[0]
		}
		return reason == "command" && (strings.HasPrefix(f.Args[0], "@") || family(object) == family(f.Args[0]))
	})
}

// Heal ends the denials, the lack of memory, a lag and a demotion, and warms the script cache again.
func (t *Topology) Heal() error {
	undo := t.undo
	t.undo, t.denied = nil, nil
	if t.replica != nil {
		t.replica.feed.Lag(false)
	}
	if t.Primary.Err() != nil { // the next server never had them
		return nil
	}
	return errors.Join(t.promote(), t.Primary.Keys.Conn().Run(undo...))
}

// Advance lets d pass for every TTL and pending entry, and for the clock if there is one.
func (t *Topology) Advance(d time.Duration) ([]probe.Change, error) {
	if d < 0 {
		return nil, fmt.Errorf("time cannot go back, and %v is negative", d)
	}
	n := t.Primary
	if n.Clock == nil {
		return n.Keys.Age(d)
	}
	// The rest of a millisecond is kept for the next call.
	d, t.fraction = (d + t.fraction).Truncate(time.Millisecond), (d+t.fraction)%time.Millisecond
	n.Clock.Set(n.Clock.Now().Add(d))
	changes, err := n.Keys.Reach(n.Clock.Now(), min(d, math.MaxInt64/clock.Stretch)*clock.Stretch)
	return changes, errors.Join(err, n.TimeOut())
}
