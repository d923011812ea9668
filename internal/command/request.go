package command

import (
	"crypto/sha1"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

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

// SHA is the digest under which the server caches a script.
func SHA(source string) string {
	sum := sha1.Sum([]byte(source))
	return hex.EncodeToString(sum[:])
}

// ScriptID is the SHA1 or the function that a request calls, or empty.
func ScriptID(name string, args []string) string {
	switch {
	case !IsScript(name) || len(args) < 2:
		return ""
	case strings.HasPrefix(name, "FCALL"):
		return args[1]
	case strings.HasPrefix(name, "EVALSHA"):
		return strings.ToLower(args[1])
	}
	return SHA(args[1])
}

// EndsMulti reports whether a command leaves a MULTI block.
func EndsMulti(name string) bool { return name == "EXEC" || name == "DISCARD" || name == "RESET" }

// NoSuchScript is a digest that no script has.
const NoSuchScript = "0000000000000000000000000000000000000000"

// ScriptText is the index of the script that a request holds, or 0.
func ScriptText(name string, args []string) int {
	switch {
	case (name == "EVAL" || name == "EVAL_RO") && len(args) > 1:
		return 1
	case name == "SCRIPT" && Upper(args, 1) == "LOAD" && len(args) > 2:
		return 2
	}
	return 0
}

// ScriptDigests is the range of the arguments that name scripts by their digests.
func ScriptDigests(name string, args []string) (from, to int) {
	switch {
	case strings.HasPrefix(name, "EVALSHA") && len(args) > 1:
		return 1, 2
	case name == "SCRIPT" && (Upper(args, 1) == "EXISTS" || Upper(args, 1) == "SHOW"):
		return 2, len(args)
	}
	return 0, 0
}

// CountsItsKeys reports whether a call of a script has as many keys as it says.
// The server refuses one that has not, and loads no script from it.
func CountsItsKeys(args []string) bool {
	if len(args) < 3 {
		return false
	}
	n, err := strconv.Atoi(args[2])
	return err == nil && n >= 0 && n <= len(args)-3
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
