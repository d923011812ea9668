package outcome

import (
	"slices"
	"strconv"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/probe"
)

// kept stands for a TTL that is as it was, or for none where there was none.
const kept = "kept"

// ttl describes the TTL of a key or a field by what its command gave.
func (o *Outcome) ttl(c probe.Change, field string, isField bool) node {
	before, after := keyspace.Of(c.Before).Expiry(), keyspace.Of(c.After).Expiry()
	if isField {
		before, after = keyspace.Of(c.Before).Content().Fields[field], keyspace.Of(c.After).Content().Fields[field]
	}
	switch {
	case before.Equal(after):
		return seq(leafOf(kept))
	case !after.Set:
		return seq(leafOf("none"))
	}
	for _, at := range slices.Backward(o.byKey[c.Key]) {
		u := o.Uses[at]
		given, gives := Given(u)
		if !gives || (given-after.TTL).Abs() > o.End.Sub(o.Start)+time.Duration(after.Slack+5)*time.Millisecond {
			continue
		}
		if before.Set && before.Equal(keyspace.Expiry{Set: true, TTL: given}) {
			return seq(leafOf(kept)) // it was renewed to what the start had given it
		}
		return seq(leafOf("milliseconds"), leafOf(strconv.FormatInt(given.Milliseconds(), 10)))
	}
	if before.Set && before.Equal(keyspace.Expiry{Set: true, TTL: after.TTL.Round(time.Second)}) && o.Evidence.Server.Shared {
		return seq(leafOf(kept)) // likewise, by a script whose calls are not seen
	}
	return seq(leafOf("until"), leafOf(strconv.FormatInt(after.At, 10)))
}

// Given is the TTL that a command gives as a length of time, if it does.
func Given(u Use) (time.Duration, bool) {
	form, gives := command.GivenTTL(u.Name, u.Args)
	if !gives || form.Deadline || !u.Wrote() {
		return 0, false
	}
	amount, err := strconv.ParseInt(u.Args[form.At], 10, 64)
	if !form.Millis {
		amount *= 1000
	}
	return time.Duration(amount) * time.Millisecond, err == nil
}

// onlyRenewed reports whether a change is no more than a TTL that was given again as it was at the start.
func (o *Outcome) onlyRenewed(c probe.Change) bool {
	if !c.TTLOnly() || o.ttl(c, "", false).name() != kept {
		return false
	}
	for _, value := range []probe.Value{c.Before, c.After} {
		for field := range keyspace.Of(value).Content().Fields {
			if o.ttl(c, field, true).name() != kept {
				return false
			}
		}
	}
	return true
}

// LongestTTL is the longest TTL that a key is known to have had during the run, or 0.
func (o *Outcome) LongestTTL(key string) time.Duration {
	longest := max(o.Evidence.Before[key].TTL(), o.Evidence.After[key].TTL())
	for _, at := range o.byKey[key] {
		u := o.Uses[at]
		if form, gives := command.GivenTTL(u.Name, u.Args); gives && !form.Fields && u.Wrote() {
			given, _ := Given(u)
			longest = max(longest, given, time.Second)
		}
	}
	return longest
}

// MayHideTTL reports whether a key is gone after a script whose calls are not known, and so may have had a TTL unseen.
func (o *Outcome) MayHideTTL(key string) bool {
	return !o.Evidence.After[key].Exists() &&
		slices.ContainsFunc(o.UsesOf(key), func(u Use) bool { return u.Write && command.IsScript(u.Name) })
}
