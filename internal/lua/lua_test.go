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

func TestCallsOnOneLineHaveColumns(t *testing.T) {
	sites := Sites("#!lua\r\r\nredis.call('A') redis.call('B')\nredis.call('C')")
	assert.Equal(t, [][2]int{{2, 1}, {2, 17}, {3, 0}}, [][2]int{
		{sites[0].Line, sites[0].Column}, {sites[1].Line, sites[1].Column}, {sites[2].Line, sites[2].Column},
	})
}

func TestABadlySavedFileIsToldWhy(t *testing.T) {
	for src, want := range map[string]string{
		"\ufeffreturn 1":            "byte order mark",
		"\xff\xfer\x00e\x00":        "UTF-16",
		"r\x00e\x00t\x00":           "UTF-16",
		"return 1\n\x00":            "NUL byte on line 2",
		"return 1\n\x1a":            "U+001A",
		"return\u00a01":             "U+00A0",
		"return \u201cx\u201d":      "U+201C",
		"return\xa01":               "0xA0",
		"-- ours\n#!lua name=l\n":   "must begin the first line",
		"\ufeff#!lua name=l\nx = 1": "byte order mark",
	} {
		assert.Contains(t, SavedBadly(src), want, "%q", src)
	}
	assert.Empty(t, SavedBadly("#!lua\r\nreturn 'é\x00' -- \xa0\r\n+"))
}

func TestAFunctionsEntryIsFoundInEachWayToRegisterIt(t *testing.T) {
	for _, library := range []string{
		"redis.register_function('g', function() end) redis.register_function('f', function(k, a)| end)",
		"local function body(k, a)| end redis.register_function('F', body)",
		"local body = function(k, a)| end redis.register_function{callback = body, function_name = 'f'}",
	} {
		entry, found := EntryOf(strings.Replace(library, "|", "", 1), "f")
		assert.True(t, found)
		assert.Equal(t, Entry{strings.Index(library, "|"), "k", "a"}, entry)
	}
	_, found := EntryOf("redis.register_function('f', handlers.f)", "f")
	assert.False(t, found)
}
