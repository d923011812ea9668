package lua

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSitesGiveTheLineCommandAndArguments(t *testing.T) {
	assert.Equal(t, []Site{
		{Line: 3, Command: "SET", Literals: []string{"set"}, MaxKey: 2, MaxArg: 3},
		{Line: 5, Protected: true},
		{Line: 6, Command: "GET", Literals: []string{"GET", "k"}, Protected: true},
	}, Sites("#!lua\nlocal c = redis.call -- redis.call('DEL')\r\nc('set', KEYS[2], ARGV[3]) --[[\nredis.call('DEL')]]\nserver.pcall(name)\npcall(c, 'GET', 'k')"))
}

func TestMayCatchIgnoresAGuardedDecode(t *testing.T) {
	assert.True(t, MayCatch("redis.pcall('GET', 'k')"))
	assert.True(t, MayCatch("pcall(f)"))
	assert.False(t, MayCatch("pcall(cjson.decode, ARGV[1]) -- redis.pcall"))
}

func FuzzInstrumentKeepsEveryLine(f *testing.F) {
	for _, src := range []string{"return redis.call('GET',\r\n'k')", "#!lua name=x\nlocal server = {", "return f(", "redis['", "x = [==[\n", "local server = {}"} {
		f.Add(src)
	}
	f.Fuzz(func(t *testing.T, src string) {
		copied := Instrument(src)
		require.Equal(t, strings.Count(src, "\n"), strings.Count(copied, "\n"))
		for _, site := range Sites(src) {
			require.LessOrEqual(t, site.Line, 1+lineBreaks(src))
		}
	})
}
