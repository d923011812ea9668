package explore

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/internal/vary"
	"github.com/redisatom/redisatom/probe"
)

// coverage follows which call sites the runs have reached.
type coverage struct {
	mu        sync.Mutex
	unreached map[string][]lua.Site // by script
	paths     map[string]bool       // those already explained
}

// cover strikes out the sites that a run reached. It replays the run only when
// a script with sites left took a new path.
func (c *coverage) cover(ev *probe.Evidence) {
	if ev.Server.Shared || !c.isNew(ev) {
		return
	}
	ev.Explain()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, step := range ev.Steps {
		for _, call := range step.Calls {
			if call.Outcome == probe.NotRun || call.Outcome == probe.Unseen {
				continue
			}
			c.unreached[step.Script] = slices.DeleteFunc(c.unreached[step.Script], func(site lua.Site) bool {
				return site.Line == call.Line && (site.Command == "" || site.Command == command.Name(call.Args))
			})
		}
	}
}

func (c *coverage) isNew(ev *probe.Evidence) (isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paths == nil {
		c.paths, c.unreached = map[string]bool{}, map[string][]lua.Site{}
	}
	for _, script := range ev.Scripts {
		if _, known := c.unreached[script.ID()]; !known {
			c.unreached[script.ID()] = lua.Sites(script.Source)
		}
	}
	for _, step := range ev.Steps {
		path := []string{step.Script, fmt.Sprint(step.Errors)}
		for _, call := range step.Calls {
			path = append(path, command.Name(call.Args), strconv.Itoa(len(call.Args)), vary.Plain(strings.Join(call.Keys, " "), "*"))
		}
		if id := strings.Join(path, " "); len(c.unreached[step.Script]) > 0 && !c.paths[id] {
			c.paths[id], isNew = true, true
		}
	}
	return isNew
}

func (s *faultSearch) noteUnreached() {
	for _, script := range sortedKeys(s.unreached) {
		if sites := s.unreached[script]; len(sites) > 0 {
			if len(script) == 40 {
				script = script[:7]
			}
			s.leaveOut("calls of script %s that no run reached: %s", text.Word(script), text.Join(sites, ", ", func(site lua.Site) string {
				return strings.TrimSpace(fmt.Sprintf("line %d %s", site.Line, text.Line(site.Command)))
			}))
		}
	}
}
