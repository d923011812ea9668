package report

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// start lists the type and the value of each key that the run began with.
func (p *pinner) start() (types, values []string) {
	for name, value := range p.ev.Before {
		if value.Exists() {
			key := p.key(name) + ": "
			types, values = append(types, key+value.Type()), append(values, key+p.value(name, value))
		}
	}
	slices.Sort(types)
	slices.Sort(values)
	return fold(types), fold(values)
}

// writes lists how each written key ends. It does not ask whether a TTL moved,
// which within one millisecond is chance, but which TTL a command gave.
func (p *pinner) writes() (writes []string) {
	before, after, given := p.ev.Before, p.ev.After, p.givenTTLs()
	names := map[string]bool{}
	for _, c := range probe.Diff(before, after) {
		names[c.Key] = true
	}
	for name := range given {
		names[name] = true
	}
	for name := range names {
		was, now := before[name], after[name]
		end, ttl, hidden := p.value(name, now), "", slices.Contains(p.masks.keys, name)
		if given[name] != "" && keyspace.Of(now).Deadline() != 0 && !hidden {
			ttl = ", given " + given[name]
		}
		rewritten := !hidden && !(probe.Change{Before: was, After: now}).TTLOnly()
		if rewritten || ttl != "" || was.Type() != now.Type() || end != p.value(name, was) {
			if now.Exists() {
				end = now.Type() + " " + foldLine(end, 100)
			}
			writes = append(writes, p.key(name)+": "+end+ttl)
		}
	}
	slices.Sort(writes)
	return fold(writes)
}

// givenTTLs finds, for each key, the last TTL that a request or a script gave it.
func (p *pinner) givenTTLs() map[string]string {
	given := map[string]string{}
	note := func(args, keys []string) {
		if unit, amount := ttlOf(args); unit != "" && len(keys) > 0 {
			given[keys[0]] = strings.TrimSpace(p.mask(text.Line(amount)) + " " + unit)
		}
	}
	for _, step := range p.ev.Steps {
		if step.Outcome != "" && len(step.Errors) == 0 {
			note(step.Args, step.Keys)
		}
		for _, call := range step.Calls {
			note(call.Args, call.Keys)
		}
	}
	return given
}

var ttlUnits = map[string]string{
	"EX": "s", "EXPIRE": "s", "HEXPIRE": "s", "SETEX": "s",
	"PX": "ms", "PEXPIRE": "ms", "HPEXPIRE": "ms", "PSETEX": "ms",
	"EXAT": deadline, "PXAT": deadline, "EXPIREAT": deadline, "PEXPIREAT": deadline, "HEXPIREAT": deadline, "HPEXPIREAT": deadline,
}

const deadline = "a deadline"

// ttlOf reads the TTL that a command gives. A deadline has no amount that is the same twice.
func ttlOf(args []string) (unit, amount string) {
	name, at := command.Name(args), 2
	unit = ttlUnits[name]
	if from, hasOption := map[string]int{"SET": 3, "GETEX": 2, "HSETEX": 2, "HGETEX": 2}[name]; hasOption {
		for at = from; at < len(args) && unit == "" && command.Upper(args, at) != "FIELDS"; at++ {
			unit = ttlUnits[command.Upper(args, at)]
		}
	}
	if unit == deadline || at >= len(args) {
		return unit, ""
	}
	return unit, args[at]
}

// value renders a value whole, with whether it expires and not when.
func (p *pinner) value(name string, v probe.Value) string {
	inner, body := keyspace.Of(v), masked
	if !v.Exists() {
		return "absent"
	} else if !slices.Contains(p.masks.keys, name) {
		body = p.body(v)
	}
	if fields := inner.Content().Fields; len(fields) > 0 {
		body += " (fields expire: " + strings.Join(sortedBy(1, each(slices.Collect(maps.Keys(fields)), p.word)), ", ") + ")"
	}
	if inner.Expiry().Set {
		body += " (expires)"
	}
	return body
}

func (p *pinner) body(v probe.Value) string {
	inner := keyspace.Of(v)
	switch v.Type() {
	case keyspace.String:
		return p.quote(v.Text())
	case keyspace.List:
		return "[" + strings.Join(each(inner.Items(), p.quote), ", ") + "]"
	case keyspace.Set:
		return "{" + strings.Join(sortedBy(1, each(inner.Items(), p.quote)), ", ") + "}"
	case keyspace.Hash:
		return "{" + strings.Join(sortedBy(2, each(inner.Items(), p.quote)), ", ") + "}"
	case keyspace.ZSet:
		var items []string
		for member, score := range v.Scores() { // with no exponent, so that a mask for timestamps fits
			items = append(items, p.quote(member), p.mask(strconv.FormatFloat(score, 'f', -1, 64)))
		}
		return "{" + strings.Join(sortedBy(2, items), ", ") + "}"
	case keyspace.Stream:
		return p.stream(inner.Stream())
	}
	const footer = 10 // of a DUMP: the server's format version and a checksum
	dump := inner.Content().Body
	return "(opaque, " + digest(dump[:max(len(dump)-footer, 0)]) + ")"
}

func (p *pinner) stream(s keyspace.StreamData) string {
	words := func(items ...string) string { return strings.Join(each(items, p.word), " ") }
	parts := each(s.Entries, func(e keyspace.Entry) string { return words(e.ID) + " " + words(e.Fields...) })
	parts = append(parts, "last "+words(s.LastID))
	for _, g := range s.Groups {
		parts = append(parts, fmt.Sprintf("group %s at %s (%s)", words(g.Name), words(g.LastID), strings.Join(sortedBy(1, each(g.Consumers, p.word)), " ")))
		for _, pending := range g.Pending {
			parts = append(parts, fmt.Sprintf("pending %s x%d", words(pending.ID, pending.Consumer), pending.Deliveries))
		}
	}
	return "[" + strings.Join(parts, ", ") + "]"
}
