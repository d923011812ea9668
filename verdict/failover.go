package verdict

import (
	"fmt"
	"slices"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// lostForGood lists the keys whose writes a failover took, unless a resend has written them again.
func (f *facts) lostForGood() []string {
	if f.loss == nil {
		return nil
	}
	redone := map[string]bool{}
	for _, step := range f.ev.Steps[f.loss.Step:] {
		for _, key := range step.Keys {
			redone[key] = redone[key] || step.Resend && step.First < f.loss.Step && step.Outcome != ""
		}
	}
	return slices.DeleteFunc(slices.Clone(f.loss.Keys), func(key string) bool { return redone[key] })
}

// hole finds a later write that stayed without an earlier one. Only the contract's After can allow that.
func (f *facts) hole() string {
	lost := f.lostForGood()
	if len(lost) == 0 || f.matchesAfter() {
		return ""
	}
	at := slices.IndexFunc(f.retained, func(c probe.Change) bool { return slices.Contains(f.loss.Later, c.Key) })
	if at < 0 {
		return ""
	}
	return fmt.Sprintf("a failover lost the changes to %s, and the later one to %s stayed",
		text.Join(lost, ", ", keyspace.Label), keyspace.Label(f.retained[at].Key))
}

// waitedInVain finds a loss that the caller took WAIT to rule out.
func (f *facts) waitedInVain() string {
	if f.loss == nil || len(f.loss.Waited) == 0 || f.told != nil || f.contract.Result != nil && f.matchesAfter() {
		return ""
	}
	return "the caller was told success after WAIT, and a failover lost the changes to " + text.Join(f.loss.Waited, ", ", keyspace.Label)
}
