// Package probe says what is in Redis and what happened to it: values, states,
// their differences, and the Evidence of one run of an operation.
//
// Snapshot and Diff work alone, with any go-redis client. Evidence comes from
// package fixture and goes to package verdict.
package probe

import (
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/lazy"
)

// Evidence is all that was seen of one run of an operation. It holds no passwords.
type Evidence struct {
	// ID tells this run from every other. Corrects is the ID of the run that
	// this one rehearsed a correction of.
	ID       string
	Corrects string `json:",omitempty"`

	Before, After State
	// Prefix is set on a URL server. The states hold no key outside it.
	Prefix string `json:",omitempty"`

	Result any    `json:"-"` // what the operation returned
	Err    error  `json:"-"` // and its error, as returned
	Error  *Error // Err in one form for all servers; nil for no error and for redis.Nil
	// Race has, for a race, what each operation returned, in words.
	Race []string `json:",omitempty"`

	Server  Server
	Client  Client
	Scripts []Script `json:",omitempty"` // each script and function that was called

	Steps        []Step        `json:",omitempty"` // each request, in the order that the proxy took them
	Transactions []Transaction `json:",omitempty"`
	Published    []Message     `json:",omitempty"`
	// Swallowed holds the failures that a script caught and did not return.
	Swallowed []Error `json:",omitempty"`

	// Marks are the operation's calls of explore.Step.
	Marks []Mark `json:",omitempty"`

	Faults []Fault `json:",omitempty"`
	// Interventions are the changes that were not the operation's.
	Interventions []Intervention `json:",omitempty"`
	// Dirty describes each connection that was left in MULTI or WATCH.
	Dirty []string `json:",omitempty"`
	// Doubts are the reasons why this evidence cannot be trusted.
	Doubts []string `json:",omitempty"`

	explanation //nolint:unused // package lazy reaches it
}

type explanation = lazy.Work //nolint:unused // likewise

// Explain gives each script's calls their lines and outcomes, by running an
// instrumented copy on a spare server. It works once, and also after the test
// has ended. The verdict package calls it for a failure text.
func (e *Evidence) Explain() { lazy.Finish(e) }

// Retained lists the operation's own changes that stayed, sorted by key. It
// leaves out what a requested fault or the clock did.
func (e *Evidence) Retained() []Change {
	changes := Diff(e.Before, e.After)
	if len(e.Interventions) == 0 {
		return changes
	}
	// Follow each key that another hand changed through that hand's changes.
	type history struct {
		last Value
		own  *Change
	}
	keys := map[string]*history{}
	for _, intervention := range e.Interventions {
		if intervention.Failover { // what it took back did not stay
			continue
		}
		for _, c := range intervention.Changes {
			h := keys[c.Key]
			if h == nil {
				h = &history{last: e.Before[c.Key]}
				keys[c.Key] = h
			}
			if !c.After.Exists() {
				h.own = nil
			} else if !h.last.Equal(c.Before) {
				h.own = &Change{c.Key, h.last, c.Before}
			}
			h.last = c.After
		}
	}
	var own []Change
	for _, c := range changes {
		if keys[c.Key] == nil {
			own = append(own, c)
		}
	}
	for key, h := range keys {
		if now := e.After[key]; !h.last.Equal(now) {
			own = append(own, Change{key, h.last, now})
		} else if h.own != nil {
			own = append(own, *h.own)
		}
	}
	sortChanges(own)
	return own
}

// Attempts counts the transactions that reached EXEC.
func (e *Evidence) Attempts() int {
	n := 0
	for _, tx := range e.Transactions {
		if tx.Exec >= 0 {
			n++
		}
	}
	return n
}

// Script returns the script or function that a step called.
func (e *Evidence) Script(step Step) (Script, bool) {
	for _, script := range e.Scripts {
		if script.ID() == step.Script {
			return script, true
		}
	}
	return Script{}, false
}

// Server describes the server as the run found it. What a URL server does not
// let its user read is left empty.
type Server struct {
	Product         string   // "redis" or "valkey"
	Version         string   // such as "7.4.7"
	Image           string   `json:",omitempty"`
	Modules         []string `json:",omitempty"`
	Cluster         bool     `json:",omitempty"`
	Replica         bool     `json:",omitempty"` // it has one
	Sentinel        bool     `json:",omitempty"` // likewise
	Clock           bool     `json:",omitempty"` // it follows the fixture's
	Shared          bool     `json:",omitempty"` // given by URL
	Persistence     string   // "none", "rdb", "aof" or "rdb+aof"
	MaxMemory       int64
	MaxMemoryPolicy string
	ScriptTimeLimit time.Duration
}

// String is the product, the version, any image and any replica.
func (s Server) String() string {
	name := s.Product + " " + s.Version
	if s.Image != "" {
		name += " (image " + s.Image + ")"
	}
	if s.Sentinel {
		return name + " with a replica and a Sentinel"
	} else if s.Replica {
		return name + " with a replica"
	}
	return name
}

// Client describes the connection that sent the operation's last request.
type Client struct {
	Library  string // such as "go-redis 9.24.0"; empty when the client does not say
	Protocol int
	DB       int
	User     string
	ACL      string // the user's rules, without passwords
	// Retry is known only for the fixture's own client.
	Retry *Retry `json:",omitempty"`
}

// Retry holds the settings by which a go-redis client sends a request again.
type Retry struct {
	Max                    int
	MinBackoff, MaxBackoff time.Duration
	ReadTimeout            time.Duration
}

// Script is a script, or the library of a function.
type Script struct {
	SHA1     string
	Function string `json:",omitempty"` // the name given to FCALL
	// Source is the exact text, or empty when it never crossed the proxy.
	Source string
	// Prelude is set when it ran behind a line of ours, which keeps its calls inside a URL server's prefix, or on the fixture's clock.
	Prelude bool `json:",omitempty"`
}

// ID is what Step.Script holds: the function's name, or else the SHA1.
func (s Script) ID() string {
	if s.Function != "" {
		return s.Function
	}
	return s.SHA1
}

// Lines splits the source where Lua counts a new line.
func (s Script) Lines() []string {
	source := s.Source
	if shebang, rest, more := strings.Cut(source, "\n"); more && strings.HasPrefix(shebang, "#!") { // which Lua never sees
		source = strings.ReplaceAll(shebang, "\r", "") + "\n" + rest
	}
	return strings.Split(strings.NewReplacer("\r\n", "\n", "\n\r", "\n", "\r", "\n").Replace(source), "\n")
}

// Mark is a point at which an operation did something outside Redis.
type Mark struct {
	Op    int `json:",omitempty"`
	Step  int // it came before this index of Steps
	Label string
}

// Message is something that the operation published.
type Message struct{ Channel, Payload string }

// Fault is a fault that the run asked for.
type Fault struct {
	Name  string
	Fired int // how many times
	// Exhausted is set when a fault on every occurrence gave up before the operation did.
	Exhausted bool `json:",omitempty"`
}

// Intervention is what a requested fault or the clock changed during a run.
type Intervention struct {
	Step    int // it came before this index of Steps
	Cause   string
	Changes []Change `json:",omitempty"`
	// Failover is set where the changes are the loss of the run's own writes.
	Failover bool `json:",omitempty"`
}
