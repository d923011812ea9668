package result

import (
	"regexp"

	"github.com/redisatom/redisatom/internal/resp"
)

var (
	countsChanges = regexp.MustCompile(`^([HM]?SETNX|RENAMENX|DEL|UNLINK|[HX]DEL|[LSZ]REM|SADD|SMOVE|[LR]PUSHX|XACK|PERSIST|P?EXPIRE(AT)?)$`)
	returnsTaken  = regexp.MustCompile(`^(B?[LR]POP|SPOP|B?LMOVE|B?RPOPLPUSH|GETDEL)$`)
)

// Idle reports whether a write's reply says that it changed nothing.
func Idle(name string, reply resp.Reply) bool {
	return reply == ":0\r\n" && countsChanges.MatchString(name) || reply.IsNil() && returnsTaken.MatchString(name)
}
