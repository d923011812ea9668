package evidence_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/probe"
)

func request(words string, reply probe.Reply) runlog.Request {
	return runlog.Request{Step: probe.Step{Conn: 1, Args: strings.Fields(words), Reply: reply, Delivery: probe.Answered, Queued: reply == "+QUEUED\r\n"}}
}

func logOf(err error, requests ...runlog.Request) *runlog.Log {
	return &runlog.Log{
		Start: time.Now(), After: probe.State{}, Requests: requests, Results: []runlog.Result{{Err: err}},
		Table: command.Table{"INCR": {Known: true, Write: true}},
	}
}

func build(log *runlog.Log) *probe.Evidence {
	ev, _ := evidence.Build(log, func(*probe.Evidence, int) map[int]runlog.Copy { return nil })
	return ev
}

func TestAConnectionErrorNeedsSomethingToBeLost(t *testing.T) {
	answered, lost := request("GET k", ":1\r\n"), request("GET k", ":1\r\n")
	lost.Delivery = probe.ReplyLost
	resent := answered
	resent.Resend = true
	assert.False(t, build(logOf(io.EOF, answered)).Error.Connection)
	assert.True(t, build(logOf(io.EOF, lost)).Error.Connection)
	assert.False(t, build(logOf(io.EOF, lost, resent)).Error.Connection)
	assert.False(t, build(logOf(errors.New("declined"), lost)).Error.Connection)
}

func TestEachQueuedCommandGetsItsOwnReply(t *testing.T) {
	ev := build(logOf(nil, request("MULTI", "+OK\r\n"), request("INCR a", "+QUEUED\r\n"), request("INCR b", "+QUEUED\r\n"),
		request("EXEC", "*2\r\n:1\r\n-WRONGTYPE no\r\n")))
	require.Len(t, ev.Transactions, 1)
	assert.Equal(t, probe.TxWithErrors, ev.Transactions[0].Outcome)
	assert.Equal(t, probe.Reply(":1\r\n"), ev.Steps[1].Outcome)
	assert.Equal(t, []probe.Error{{Code: "WRONGTYPE", Message: "no"}}, ev.Steps[2].Errors)
}

func TestAWriteThatNoRequestExplainsIsADoubt(t *testing.T) {
	incr := request("INCR n", ":1\r\n")
	incr.Write = true
	log := logOf(nil, incr)
	log.Commands = []runlog.Command{{Name: "INCR", Args: incr.Args}}
	assert.Empty(t, build(log).Doubts)
	log.Commands = append(log.Commands, log.Commands...)
	assert.Equal(t, []string{"another client, past the proxy, sent INCR n"}, build(log).Doubts)
}

func TestPasswordsAreTakenOutAndTheLogIsLeftAlone(t *testing.T) {
	log := logOf(errors.New("could not use hunter2hunter2"), request("AUTH app hunter2hunter2", "-ERR hunter2hunter2 is wrong\r\n"))
	log.Doubts = []runlog.Doubt{{Text: "it panicked: ", Quoted: "hunter2hunter2"}}
	ev := build(log)
	assert.NotContains(t, fmt.Sprintf("%+v %v %v", ev, ev.Error, ev.Steps[0].Args), "hunter2")
	assert.Equal(t, "hunter2hunter2", log.Requests[0].Args[2])
}
