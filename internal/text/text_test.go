package text_test

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/text"
)

func FuzzAnyBytesStayTextAndSurviveJSON(f *testing.F) {
	for _, s := range []string{"", "plain", "a b", "\x1b[31m\r\n", "\xff\xfe", "go-quoted:\"x\"", "\u202e", strings.Repeat("é", 100)} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		for _, out := range []string{text.Quote(s), text.Word(s), text.Line(s), text.Command([]string{s, s})} {
			require.True(t, utf8.ValidString(out))
			require.False(t, strings.ContainsFunc(out, func(r rune) bool { return !unicode.IsPrint(r) }), out)
		}
		want := map[string][]string{s: {s}}
		data, err := text.Marshal(want)
		require.NoError(t, err)
		got, err := text.Unmarshal[map[string][]string](data)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestFoldKeepsBothEndsAndWhatMatters(t *testing.T) {
	items := make([]int, 1000)
	for i := range items {
		items[i] = i
	}
	got := text.Fold(items, func(i int) bool { return i == 500 }, func(n int) int { return -n })
	assert.Equal(t, slices.Concat(items[:8], []int{-491, 499, 500, -491}, items[992:]), got)
}

func TestColumnsAlignByCharacters(t *testing.T) {
	assert.Equal(t, "> é    1\n> abc  2\n", text.Columns("> ", [][]string{{"é", "1"}, {"abc", "2"}}))
}
