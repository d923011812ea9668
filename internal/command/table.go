// Package command knows what a request does: whether it writes or blocks,
// which keys it names, and which of its arguments are secret.
package command

import (
	"crypto/sha1"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/resp"
)

// Spec describes one command. The zero Spec is a command that the server lacks.
type Spec struct {
	Known    bool
	Write    bool // flagged as a write; scripts and PUBLISH are not
	Blocking bool
	Movable  bool // where its keys are depends on its arguments

	first, last, step int
}

// Table maps capitalised command names to what the server says of them.
type Table map[string]Spec

// Parse reads the reply to COMMAND.
func Parse(reply resp.Reply) Table {
	table := Table{}
	for entry := range reply.All() {
		name, flags := strings.ToUpper(entry.Item(0).Text()), entry.Item(2).Strings()
		table[name] = Spec{
			Known:    true,
			Write:    slices.Contains(flags, "write"),
			Blocking: slices.Contains(entry.Item(6).Strings(), "@blocking") || strings.HasPrefix(name, "WAIT"),
			Movable:  slices.Contains(flags, "movablekeys"),
			first:    int(entry.Item(3).Int()), last: int(entry.Item(4).Int()), step: int(entry.Item(5).Int()),
		}
	}
	// From 7.0 on these describe their keys only on their subcommands.
	for name, write := range map[string]bool{"XGROUP": true, "XINFO": false, "OBJECT": false, "MEMORY": false} {
		table[name] = Spec{Known: true, Write: write, first: 2, last: 2, step: 1}
	}
	return table
}

// Name is the request's command in capitals.
func Name(args []string) string { return Upper(args, 0) }

// Upper is args[i] in capitals, or empty when there is none.
func Upper(args []string, i int) string {
	if i >= len(args) {
		return ""
	}
	return strings.ToUpper(args[i])
}

// IsScript reports whether the command runs Lua.
func IsScript(name string) bool {
	return strings.HasPrefix(name, "EVAL") || strings.HasPrefix(name, "FCALL")
}

// IsPublish reports whether the command sends a message.
func IsPublish(name string) bool { return name == "PUBLISH" || name == "SPUBLISH" }

// ReadsTTL reports whether the command tells how long a key or a field has left.
func ReadsTTL(name string) bool {
	return strings.HasSuffix(name, "TTL") || strings.HasSuffix(name, "EXPIRETIME")
}

// SHA is the digest under which the server caches a script.
func SHA(source string) string {
	sum := sha1.Sum([]byte(source))
	return hex.EncodeToString(sum[:])
}

// Keys lists the keys that a request names. complete is false when it may
// touch others too, as FLUSHALL does. A script's undeclared keys do not count.
func (t Table) Keys(name string, args []string) (keys []string, complete bool) {
	spec := t[name]
	if spec.first > 0 && spec.step > 0 {
		last := spec.last
		if last < 0 {
			last += len(args)
		}
		for i := spec.first; i <= last && i < len(args); i += spec.step {
			keys = append(keys, args[i])
		}
	}
	switch strings.TrimSuffix(name, "_RO") {
	case "EVAL", "EVALSHA", "FCALL", "BLMPOP", "BZMPOP":
		return counted(args, 2, 1), true
	case "ZUNIONSTORE", "ZINTERSTORE", "ZDIFFSTORE":
		return append(keys, counted(args, 2, 1)...), true
	case "ZUNION", "ZINTER", "ZDIFF", "ZINTERCARD", "SINTERCARD", "LMPOP", "ZMPOP":
		return counted(args, 1, 1), true
	case "MSETEX":
		return counted(args, 1, 2), true
	case "XREAD", "XREADGROUP":
		for _, rest := range options(args, 1, "STREAMS") {
			return slices.Clone(rest[:len(rest)/2]), true
		}
		return nil, true
	case "SORT":
		return append(keys, operands(args, 2, "STORE")...), SortPatterns(args) == nil
	case "GEORADIUS", "GEORADIUSBYMEMBER":
		return append(keys, operands(args, 5, "STORE", "STOREDIST")...), true
	case "COPY":
		return keys, options(args, 3, "DB") == nil
	case "MOVE", "MIGRATE", "KEYS", "SCAN", "RANDOMKEY", "DBSIZE", "DEBUG":
		return keys, false
	case "SPUBLISH", "SSUBSCRIBE", "SUNSUBSCRIBE": // channels, listed as keys for routing
		return nil, true
	}
	return keys, !spec.Movable && (!spec.Write || spec.first > 0)
}

// Blocks reports whether the server may hold the request's reply back.
func (t Table) Blocks(name string, args []string) bool {
	if name == "XREAD" || name == "XREADGROUP" {
		return options(args, 1, "BLOCK") != nil
	}
	return t[name].Blocking
}

// MayWrite reports whether the command can change a key or publish.
func (t Table) MayWrite(name string) bool {
	return t[name].Write || IsPublish(name) || IsScript(name) && !strings.HasSuffix(name, "_RO")
}

// counted returns the keys that follow the count at args[at].
func counted(args []string, at, step int) (keys []string) {
	if at >= len(args) {
		return nil
	}
	n, _ := strconv.Atoi(args[at])
	for i := at + 1; i < len(args) && len(keys) < n; i += step {
		keys = append(keys, args[i])
	}
	return keys
}

// freeText counts the operands of each option that takes names, which may themselves look like options.
var freeText = map[string]int{"GROUP": 2, "BY": 1, "GET": 1, "STORE": 1, "STOREDIST": 1}

// options returns what follows each wanted option, looking from args[from] on.
func options(args []string, from int, wanted ...string) (rests [][]string) {
	for i := from; i < len(args); i++ {
		option := Upper(args, i)
		if slices.Contains(wanted, option) {
			rests = append(rests, args[i+1:])
		}
		if i += freeText[option]; option == "STREAMS" {
			break
		}
	}
	return rests
}

func operands(args []string, from int, wanted ...string) (found []string) {
	for _, rest := range options(args, from, wanted...) {
		found = append(found, rest[:min(1, len(rest))]...)
	}
	return found
}

// SortPatterns lists the patterns by which a SORT reads other keys.
func SortPatterns(args []string) (patterns []string) {
	for _, pattern := range operands(args, 2, "BY", "GET") {
		if strings.Contains(pattern, "*") {
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

// IsHandshake reports whether a request only sets up or checks a connection.
func IsHandshake(name string, args []string) bool {
	switch name {
	case "HELLO", "AUTH", "SELECT", "PING", "READONLY", "READWRITE", "COMMAND", "ASKING":
		return true
	case "CLIENT":
		return slices.Contains([]string{
			"SETINFO", "SETNAME", "GETNAME", "ID", "INFO", "MAINT_NOTIFICATIONS",
			"TRACKING", "CACHING", "CAPA", "NO-EVICT", "NO-TOUCH",
		}, Upper(args, 1))
	case "CLUSTER":
		return slices.Contains([]string{"SLOTS", "SHARDS", "NODES", "INFO"}, Upper(args, 1))
	}
	return false
}

// Reconfigures reports whether a request changes the server in a way that
// flushing its keys, scripts and functions does not undo.
func Reconfigures(name string, args []string) bool {
	sub := Upper(args, 1)
	switch name {
	case "CONFIG":
		return sub != "GET"
	case "ACL":
		return sub == "SETUSER" || sub == "DELUSER" || sub == "LOAD"
	case "CLIENT":
		return sub == "PAUSE" || sub == "KILL"
	case "MODULE":
		return sub != "LIST"
	case "CLUSTER":
		return !IsHandshake(name, args) && sub != "KEYSLOT"
	case "SCRIPT": // Valkey's debugger outlasts the connection that asked for it
		return sub == "DEBUG"
	case "HOTKEYS":
		return sub != "GET"
	case "DEBUG", "PFDEBUG", "SHUTDOWN", "REPLICAOF", "SLAVEOF", "FAILOVER", "SAVE", "BGSAVE", "BGREWRITEAOF", "SYNC", "PSYNC":
		return true
	}
	return strings.Contains(name, ".CONFIG") || strings.HasPrefix(name, "FT.") // module settings and indexes
}

// Slot is the cluster slot of a key.
func Slot(key string) int {
	if _, rest, found := strings.Cut(key, "{"); found {
		if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
			key = tag
		}
	}
	var crc uint16 // CRC-16/XMODEM
	for i := range len(key) {
		crc ^= uint16(key[i]) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
	}
	return int(crc % 16384)
}
