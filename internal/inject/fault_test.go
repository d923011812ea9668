package inject_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/inject"
)

// Baselines hold these words, so they must not change.
func TestAFaultSaysWhatItDoesAndWhen(t *testing.T) {
	for want, f := range map[string]inject.Fault{
		"lose the reply of the first write":                   {Kind: inject.CloseReply},
		"withhold the reply of every EXEC from number 2":      {Kind: inject.Silence, Command: "EXEC", Nth: 2, Every: true},
		"cut the connection before request number 3 on key k": {Kind: inject.Cut, Nth: 3, Key: "k", ByKey: true},
		"expire lock before the first request":                {Kind: inject.Expire, Args: []string{"lock"}},
		"the zero Fault":                                      {},
	} {
		assert.Equal(t, want, f.String())
	}
}

func TestAFaultDoesNotShowAPassword(t *testing.T) {
	f := inject.Fault{Kind: inject.Write, Args: []string{"CONFIG", "SET", "requirepass", "hunter2"}}
	assert.Equal(t, "another client sends CONFIG SET requirepass (redacted) before the first request", f.String())
}
