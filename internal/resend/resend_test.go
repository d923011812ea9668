package resend_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/resend"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/tap"
)

// exchange sends a request on a connection, takes its reply, and reports whether it was a resend.
func exchange(tracker *resend.Tracker, c *tap.Conn, words string, reply resp.Reply) bool {
	args := strings.Fields(words)
	raw := &tap.Request{Conn: c, Args: args, Name: args[0], Reply: reply, SentAt: time.Now()}
	req := tracker.Describe(raw, []*tap.Request{raw}, 0)
	again, _ := tracker.Send(req)
	tracker.Settled(req, false)
	return again
}

func TestOnlyWhatAClientHadReasonToSendAgainIsAResend(t *testing.T) {
	for name, c := range map[string]struct {
		first  string
		reply  resp.Reply
		second string
		want   bool
	}{
		"after success":                 {"INCR n", ":1\r\n", "INCR n", false},
		"after an error that is final":  {"INCR n", "-WRONGTYPE no\r\n", "INCR n", false},
		"after an error that passes":    {"INCR n", "-LOADING wait\r\n", "INCR n", true},
		"with other arguments":          {"INCRBY n 1", "-LOADING wait\r\n", "INCRBY n 2", false},
		"after a script that failed":    {"EVAL x 0", "-ERR no\r\n", "EVAL x 0", true},
		"after a script was not cached": {"EVALSHA x 0", "-NOSCRIPT No matching script\r\n", "EVALSHA x 0", false},
	} {
		tracker, conn := &resend.Tracker{}, &tap.Conn{}
		assert.False(t, exchange(tracker, conn, c.first, c.reply), name)
		assert.Equal(t, c.want, exchange(tracker, conn, c.second, ":1\r\n"), name)
	}
}

func TestAnExecStandsForItsBlock(t *testing.T) {
	tracker, conn := &resend.Tracker{}, &tap.Conn{}
	var batch []*tap.Request
	for _, name := range []string{"MULTI", "PUBLISH", "EXEC"} {
		batch = append(batch, &tap.Request{Conn: conn, Name: name, Args: []string{name}})
	}
	multi, queued, exec := tracker.Describe(batch[0], batch, 0), tracker.Describe(batch[1], batch, 0), tracker.Describe(batch[2], batch, 0)
	assert.Equal(t, []bool{false, true, false}, []bool{multi.InMulti, queued.InMulti, exec.InMulti})
	assert.Equal(t, []*resend.Request{queued}, exec.Block)
	assert.True(t, exec.Write)
}
