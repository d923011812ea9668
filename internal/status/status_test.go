package status_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/probe"
)

func TestARequestRanUnlessTheServerTurnedItAway(t *testing.T) {
	for reply, want := range map[probe.Reply]bool{
		":1\r\n": true, "-WRONGTYPE no\r\n": true, "": false, "-NOPERM no\r\n": false, "-LOADING wait\r\n": false,
		"-ERR unknown command 'x', with args beginning with: \r\n": false,
	} {
		assert.Equal(t, want, status.Ran(probe.Step{Args: []string{"X"}, Outcome: reply}), "%q", reply)
	}
	assert.True(t, status.Ran(probe.Step{Script: "s", Outcome: "-LOADING wait\r\n"}), "a script can say that itself")
}

func TestALossIsUnansweredUntilItsResendIsAnswered(t *testing.T) {
	lost, resend := probe.Step{Delivery: probe.ReplyLost}, probe.Step{Delivery: probe.Answered, Resend: true}
	assert.Equal(t, 0, status.Unanswered([]probe.Step{lost, {Delivery: probe.Answered}}, 0))
	assert.Equal(t, -1, status.Unanswered([]probe.Step{lost, resend}, 0))
	assert.Equal(t, -1, status.Unanswered([]probe.Step{lost}, 1))
}
