// Package command knows what a request does: whether it writes or blocks,
// which keys it names, and which of its arguments are secret.
package command

import (
	"slices"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
)

// Spec describes one command. The zero Spec is a command that the server lacks.
type Spec struct {
	Known    bool
	arity    int  // or minus the least number of words
	Write    bool // it can change a key by itself; scripts and PUBLISH cannot
	Blocking bool
	// Foreign marks a module's command that is not read-only. Nothing holds it to the keys that it declares.
	Foreign bool
	// Keys says where its keys are. With Partial, it may use others too.
	Keys    []Operand
	Partial bool

	container bool // it has subcommands
}

// Table holds what a server says of its commands, by their names in capitals.
// A subcommand is named as in "XGROUP|CREATE".
type Table map[string]Spec

// Parse reads the reply to COMMAND.
func Parse(reply resp.Reply) Table {
	table := Table{}
	for entry := range reply.All() {
		table.add(entry.Items())
	}
	if memory := table["MEMORY"]; memory.Known && !memory.container { // 6.2 lists no subcommands
		memory.container = true
		table["MEMORY"], table["MEMORY|USAGE"] = memory, Spec{Known: true, Keys: []Operand{{Index: 2}}}
	}
	return table
}

// add reads one entry: name, arity, flags, first key, last key, step, ACL
// categories, and from 7.0 on tips, key specifications and subcommands.
func (t Table) add(entry []resp.Reply) {
	entry = append(entry, make([]resp.Reply, 10)...)
	name, flags, categories := strings.ToUpper(entry[0].Text()), entry[2].Strings(), entry[6].Strings()
	module := slices.Contains(flags, "module") || len(categories) == 0 // as 6.2 shows one
	spec := Spec{
		Known:     true,
		Write:     slices.Contains(flags, "write") && !slices.Contains(categories, "@scripting"),
		arity:     int(entry[1].Int()),
		Blocking:  slices.Contains(categories, "@blocking") || slices.Contains(flags, "blocking") || strings.HasPrefix(name, "WAIT"),
		Foreign:   module && !slices.Contains(flags, "readonly"),
		container: entry[9].Len() > 0,
	}
	spec.Keys, spec.Partial = keysOf(name, entry, slices.Contains(flags, "movablekeys"))
	t[name] = spec
	for sub := range entry[9].All() {
		t.add(sub.Items())
	}
}

// Spec describes a request's command, or its subcommand where the server lists those.
func (t Table) Spec(name string, args []string) Spec {
	spec := t[name]
	if spec.container {
		if sub := t[name+"|"+Upper(args, 1)]; sub.Known {
			return sub
		}
	}
	return spec
}

// Keys lists the keys that a request names. complete is false when it may use
// others too, as FLUSHALL and a search do. A script's undeclared keys do not count.
func (t Table) Keys(name string, args []string) (keys []string, complete bool) {
	spec := t.Spec(name, args)
	for _, operand := range spec.Keys {
		keys = operand.appendTo(keys, args)
	}
	switch {
	case spec.Partial || spec.Foreign:
		return keys, false
	case strings.HasPrefix(name, "SORT"):
		return keys, !slices.ContainsFunc(SortPatterns, func(pattern Operand) bool {
			return strings.Contains(strings.Join(pattern.Find(args), ""), "*")
		})
	case name == "COPY":
		return keys, CopyDatabase.Find(args) == nil
	case name == "MOVE":
		return keys, false
	}
	return keys, len(spec.Keys) > 0 || !spec.Known || usesNoKey(name, args)
}

// usesNoKey lists the commands that name no key and need none. Any other that
// names none is taken to depend on them all.
func usesNoKey(name string, args []string) bool {
	switch name {
	case "MULTI", "EXEC", "DISCARD", "UNWATCH", "ECHO", "TIME", "INFO", "QUIT", "RESET", "WAIT", "WAITAOF", "ROLE",
		"SCRIPT", "FUNCTION", "CLIENT", "CONFIG", "ACL":
		return true
	}
	return IsHandshake(name, args) || IsPublish(name) || strings.HasSuffix(name, "SUBSCRIBE")
}

// Blocks reports whether the server may hold the request's reply back.
func (t Table) Blocks(name string, args []string) bool {
	if name == "XREAD" || name == "XREADGROUP" {
		return Operand{Index: 1, Keyword: "BLOCK"}.Find(args) != nil
	}
	return t.Spec(name, args).Blocking
}

// Takes reports whether the server has the command, and takes it with this many words.
func (s Spec) Takes(words int) bool {
	return s.Known && (words == s.arity || s.arity < 0 && words >= -s.arity)
}

// Timeout finds that of a blocking request, and its unit. It is at 0 if there is none.
func Timeout(name string, args []string) (at int, unit time.Duration) {
	switch {
	case strings.HasPrefix(name, "XREAD"):
		first := 1
		if name == "XREADGROUP" {
			first = min(4, len(args))
		}
		at = first + 1 + slices.IndexFunc(args[first:], func(arg string) bool { return strings.EqualFold(arg, "BLOCK") })
		return at % len(args), time.Millisecond
	case strings.HasPrefix(name, "WAIT"):
		return len(args) - 1, time.Millisecond
	case strings.HasSuffix(name, "MPOP"):
		return min(1, len(args)-1), time.Second
	}
	return len(args) - 1, time.Second
}

// MayWrite reports whether the request can change a key or publish.
func (t Table) MayWrite(name string, args []string) bool {
	return t.Spec(name, args).Write || IsPublish(name) || IsScript(name) && !strings.HasSuffix(name, "_RO")
}

// MostWrites is how far a request can move the server's count of writes, beside
// the items that it removes by range. Too low a figure costs only time, since
// a count that is not explained has every key read.
func (t Table) MostWrites(name string, args []string) int {
	switch name {
	case "DEL", "UNLINK", "PFADD":
		return len(args) - 1
	case "LPUSH", "RPUSH", "LPUSHX", "RPUSHX", "SADD", "SREM", "HDEL", "ZREM", "XDEL", "XACK":
		return len(args) - 2
	case "MSET", "MSETNX", "HSET", "HMSET", "ZADD":
		return (len(args) - 1) / 2
	case "FUNCTION":
		return 1
	}
	if t.Spec(name, args).Write {
		return 1
	}
	return 0
}
