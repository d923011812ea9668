package keyspace

import (
	"strings"

	"github.com/redisatom/redisatom/internal/resp"
)

// Features says which commands a server has. Its version does not tell, since
// Valkey can give itself out as an older Redis.
type Features struct {
	Deadlines bool // PEXPIRETIME
	FieldTTLs bool
	// Functions came in 7.0 with a stricter Lua, which keeps no globals and counts the calls that it refuses.
	Functions bool
}

var telltales = []string{"PEXPIRETIME", "HPEXPIRETIME", "FCALL"}

// AskFeatures queues the request that ReadFeatures receives the reply to.
func AskFeatures(c *resp.Conn) { c.Send(append([]string{"COMMAND", "INFO"}, telltales...)...) }

// ReadFeatures receives what AskFeatures asked for, which must be the last reply that is due.
func ReadFeatures(c *resp.Conn) Features {
	info := c.Receive()
	has := func(i int) bool {
		if info.IsError() { // COMMAND is denied, but a server counts arguments before it asks the ACL
			return strings.Contains(c.Do(telltales[i]).Text(), "wrong number of arguments")
		}
		return info.Item(i).IsAggregate()
	}
	return Features{Deadlines: has(0), FieldTTLs: has(1), Functions: has(2)}
}
