package trace

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/lua"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// Coverage follows which call sites the runs have reached. It is safe for concurrent use.
type Coverage struct {
	mu        sync.Mutex
	unreached map[string][]lua.Site // by script
	paths     map[string]bool       // those already explained
}

// Cover strikes out the sites that a run reached. It replays the run only when
// a script with sites left took a new path.
func (c *Coverage) Cover(ev *probe.Evidence, label func(key string) string) {
	if ev.Server.Shared || !c.isNew(ev, label) {
		return
	}
	ev.Explain()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, step := range ev.Steps {
		for _, call := range step.Calls {
			if !status.Made(call) {
				continue
			}
			c.unreached[step.Script] = slices.DeleteFunc(c.unreached[step.Script], func(site lua.Site) bool {
				here := site.Line == call.Line && (site.Column == call.Column || call.Column == 0)
				return here && (site.Command == "" || site.Command == command.Name(call.Args))
			})
		}
	}
}

func (c *Coverage) isNew(ev *probe.Evidence, label func(string) string) (isNew bool) {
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
			path = append(path, command.Name(call.Args), strconv.Itoa(len(call.Args)), label(strings.Join(call.Keys[:min(len(call.Keys), 1)], "")))
		}
		if id := strings.Join(path, " "); len(c.unreached[step.Script]) > 0 && !c.paths[id] {
			c.paths[id], isNew = true, true
		}
	}
	return isNew
}

// Unreached describes, for each script, the calls that no run has reached.
func (c *Coverage) Unreached() (gaps []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, script := range slices.Sorted(maps.Keys(c.unreached)) {
		var calls []string
		for _, site := range c.unreached[script] {
			calls = append(calls, strings.TrimSpace(text.Place(site.Line, site.Column)+" "+text.Line(site.Command)))
		}
		if len(calls) > 0 {
			gaps = append(gaps, fmt.Sprintf("calls of %s that no run reached: %s", status.ScriptName(script), strings.Join(calls, ", ")))
		}
	}
	return gaps
}
