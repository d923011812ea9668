package confine_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/confine"
	"github.com/redisatom/redisatom/internal/testkit"
)

func TestOnlyRequestsInsideThePrefixPass(t *testing.T) {
	n, _ := testkit.Node(t)
	guard := confine.New(n.Tap.Table, "ours:", 0)
	for request, reason := range map[string]string{
		"MSET ours:a 1 ours:b 2":   "",
		"SCAN 0 MATCH ours:*":      "",
		"MSET ours:a 1 theirs 2":   "names key theirs",
		"SORT ours:a BY theirs:*":  "names sort-pattern theirs:*",
		"SCAN 0":                   "needs a pattern",
		"COPY ours:a ours:b DB 1":  "would leave database 0",
		"PUBLISH theirs x":         "names channel theirs",
		"FLUSHDB":                  "can reach beyond",
		"CLIENT TRACKING ON BCAST": "needs each PREFIX",
	} {
		args := strings.Fields(request)
		if got := guard.Refuses(args[0], args); reason == "" {
			assert.Empty(t, got, request)
		} else {
			assert.Contains(t, got, reason, request)
		}
	}
}

func TestAScriptsCallsAreCheckedAsTheyRun(t *testing.T) {
	n, conn := testkit.Node(t)
	guard := confine.New(n.Tap.Table, "ours:", 0)
	const script = `return redis.call('INCR', ARGV[1] .. 'n')`
	digest := []string{"EVALSHA", command.SHA(script), "0", "ours:"}
	assert.Equal(t, command.NoSuchScript, guard.Substitute("EVALSHA", digest)[1], "its text has not been seen")

	refused := conn.Do(guard.Substitute("EVAL", []string{"EVAL", script, "0", "theirs:"})...)

	assert.Len(t, confine.Refusals(refused), 1)
	assert.EqualValues(t, 1, conn.Do(guard.Substitute("EVALSHA", digest)...).Int())
	assert.Equal(t, []string{"ours:n"}, conn.Do("KEYS", "*").Strings())
}
