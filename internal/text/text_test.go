package text_test

import (
	"cmp"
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

func TestChooseKeepsWhatMattersAndThenBothEnds(t *testing.T) {
	var got []int
	for i, skipped := range text.Choose(1000, 5, func(i int) text.Rank { return map[int]text.Rank{500: text.Notable}[i] }) {
		got = append(got, cmp.Or(-skipped, i))
	}
	assert.Equal(t, []int{0, 1, -498, 500, -497, 998, 999}, got)
}

func TestColumnsFitTheWidthAndLoseNothing(t *testing.T) {
	for columns := 1; columns <= 7; columns++ {
		row := slices.Repeat([]string{strings.Repeat("word ", 30) + strings.Repeat("é", 150)}, columns)
		out := text.Columns("  ", [][]string{row, {"short"}})
		for line := range strings.Lines(out) {
			assert.LessOrEqual(t, utf8.RuneCountInString(line)-1, text.Width)
		}
		assert.Equal(t, 150*columns, strings.Count(out, "é"))
		assert.Equal(t, 30*columns, strings.Count(out, "word"))
	}
}

func TestColumnsAlignByCharacters(t *testing.T) {
	assert.Equal(t, "> é    1\n> abc  2\n", text.Columns("> ", [][]string{{"é", "1"}, {"abc", "2"}}))
}
