package runlog_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/runlog"
)

func TestARetryIsTheSameRequestWithTheSameAnswerAndNoChangeBetween(t *testing.T) {
	get := func(key, reply string) runlog.Move {
		return runlog.Move{Choice: runlog.Choice{Name: "GET", Keys: []string{key}}, Reply: reply}
	}
	next, change := get("a", "").Choice, runlog.Move{Choice: runlog.Choice{Actor: 1}, Changed: true}
	assert.True(t, runlog.Retries([]runlog.Move{get("a", "x"), get("b", "x"), get("a", "x")}, next))
	assert.False(t, runlog.Retries([]runlog.Move{get("b", "x"), get("c", "x"), get("d", "x")}, next))
	assert.False(t, runlog.Retries([]runlog.Move{get("a", "x"), get("a", "y")}, next))
	assert.False(t, runlog.Retries([]runlog.Move{get("a", "x"), change, get("a", "x")}, next))
}
