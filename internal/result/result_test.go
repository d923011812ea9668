package result_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/result"
)

type node struct {
	Name string
	Next *node
}

type hidden struct{ n *int }

func TestEqualComparesByValueAndNeverByWhatItCannotSee(t *testing.T) {
	for _, pair := range [][2]any{
		{1, int64(1)}, {2, 2.0}, {"a", []byte("a")}, {redis.Nil, nil}, {node{Name: "a"}, &node{Name: "a"}},
		{[]int{1, 2}, []any{int64(1), int64(2)}}, {map[string]int{"a": 1}, map[any]any{"a": int64(1)}},
		{[]any{errors.New("no")}, []error{errors.New("no")}},
	} {
		assert.True(t, result.Equal(pair[0], pair[1]), "%#v", pair)
	}
	for _, pair := range [][2]any{
		{1, "1"}, {1, true}, {0, nil}, {"", nil}, {"nil", nil}, {"no", errors.New("no")}, {[]string{"a, b"}, []string{"a", "b"}},
		{int64(1<<62 + 1), int64(1 << 62)}, {hidden{new(1)}, hidden{new(2)}}, {time.Second, time.Minute},
	} {
		assert.False(t, result.Equal(pair[0], pair[1]), "%#v", pair)
	}
}

func TestRenderEndsAndStaysOnOneLine(t *testing.T) {
	loop := &node{Name: "a\nb"}
	loop.Next = loop

	assert.True(t, strings.HasPrefix(result.Render(loop), `{Name: "a\nb", Next: {`))
	assert.True(t, strings.HasSuffix(result.Short(strings.Repeat("é", 500)), "... (1002 bytes)"))
}
