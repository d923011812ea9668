package advice_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/probe"
)

func ran(name string, reply probe.Reply) probe.Step {
	return probe.Step{Args: []string{name, "k"}, Outcome: reply}
}

func TestAdviceFitsWhatTheOperationHadDone(t *testing.T) {
	const one, none = ":1\r\n", "_\r\n"
	for want, steps := range map[string][]probe.Step{
		"one script":       {ran("INCR", one), ran("LPOP", none), ran("XACK", "")},
		"stays pending":    {ran("XREADGROUP", one), ran("INCR", one)},
		"Acknowledge last": {ran("XREADGROUP", one), ran("XACK", one)},
		"second list until": {{
			Args: []string{"EVAL", "x"}, Outcome: one, Calls: []probe.Call{{Args: []string{"lmove"}, Outcome: probe.Ran}},
		}},
		"popped item is lost": {ran("BRPOP", one)},
	} {
		assert.Contains(t, advice.CloseGap(steps), want)
	}
	assert.Contains(t, advice.Resend(ran("LPOP", one)), "pops a second item")
	assert.Contains(t, advice.Resend(ran("INCR", one)), "Give each request an ID")
}
