package secret_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/secret"
)

func TestAPasswordIsFoundHoweverItIsRepeated(t *testing.T) {
	secrets := []string{"p@ss word/123", "PASS"}
	for text, want := range map[string]string{
		"got p@ss word/123.":     "got (redacted).",
		"//u:p%40ss+word%2F123@": "//u:(redacted)@",
		"cut to p@ss word":       "cut to (redacted)",
		"WRONGPASS for PASS":     "WRONGPASS for (redacted)",
	} {
		assert.Equal(t, want, secret.Scrub(text, secrets))
	}
}

func TestAReplyGivesItsPasswordsAway(t *testing.T) {
	reply := resp.Array("requirepass", "hunter2hunter2", "port", "1")
	secrets := secret.InReply("CONFIG", []string{"CONFIG", "GET", "*"}, reply)
	assert.Equal(t, []string{"hunter2hunter2"}, secrets)
	assert.Equal(t, resp.Array("requirepass", secret.Redacted, "port", "1"), secret.ScrubReply(reply, secrets, true))
}
