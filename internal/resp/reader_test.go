package resp_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/resp"
)

var everyKind = []resp.Reply{
	"+OK\r\n", "-ERR no\r\n", ":-7\r\n", "$4\r\na\r\nb\r\n", "$0\r\n\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n",
	"*2\r\n*1\r\n-ERR inner\r\n$1\r\n*\r\n", "_\r\n", "#t\r\n", ",1.5\r\n", "(123456789012345678901234567890\r\n",
	"!6\r\nERR no\r\n", "=7\r\ntxt:abc\r\n", "%1\r\n+a\r\n:1\r\n", "~1\r\n+a\r\n", ">2\r\n+message\r\n+a\r\n",
	"|1\r\n+ttl\r\n:3\r\n$1\r\nv\r\n",
}

func frames(src io.Reader) (all []resp.Reply, err error) {
	for reader := resp.NewReader(src); ; {
		frame, err := reader.Next()
		if err != nil {
			return all, err
		}
		all = append(all, frame)
	}
}

func requests(src io.Reader) (all [][]string, err error) {
	for reader := resp.NewReader(src); err == nil; {
		var batch [][]string
		batch, err = reader.Requests()
		all = append(all, batch...)
	}
	return all, err
}

func joined(all []resp.Reply) string {
	var out strings.Builder
	for _, frame := range all {
		out.WriteString(string(frame))
	}
	return out.String()
}

func TestEveryKindOfFrameIsCutWholeFromSingleBytes(t *testing.T) {
	want := append([]resp.Reply{resp.Bulk(strings.Repeat("\r\n", 50_000))}, everyKind...)
	got, err := frames(iotest.OneByteReader(strings.NewReader(joined(want))))
	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, want, got)
}

func TestTextIsThePayloadAlone(t *testing.T) {
	for frame, want := range map[resp.Reply]string{
		"$4\r\na\r\nb\r\n": "a\r\nb", "=7\r\ntxt:abc\r\n": "abc", "|1\r\n+ttl\r\n:3\r\n$1\r\nv\r\n": "v", "$-1\r\n": "", "*1\r\n+a\r\n": "",
	} {
		assert.Equal(t, want, frame.Text(), "%q", frame)
	}
}

func TestInlineRequestsFollowTheServersQuoting(t *testing.T) {
	got, err := requests(strings.NewReader("PING\n\r\n*0\r\n SET \"a b\\x41\\n\" 'it\\'s\\n' \"\"\r\n"))
	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, [][]string{{"PING"}, {"SET", "a bA\n", `it's\n`, ""}}, got)
}

func TestAMalformedRequestIsAnErrorAfterThoseBeforeIt(t *testing.T) {
	for _, bad := range []string{
		"*x\r\n", "*1\r\n:1\r\n", "*1\r\n$-1\r\n", "*1\r\n$99999999999\r\n", "GET \"a\r\n", "GET \"a\"b\r\n", strings.Repeat("x", 70_000),
	} {
		got, err := requests(strings.NewReader("PING\r\n" + bad))
		require.ErrorIs(t, err, resp.ErrProtocol, "%.20q", bad)
		assert.Equal(t, [][]string{{"PING"}}, got)
	}
}

func FuzzFramesKeepTheirBytesHoweverTheyArrive(f *testing.F) {
	f.Add(joined(everyKind))
	f.Add("|2000000000\r\n*2147483647\r\n$5\r\nab")
	f.Fuzz(func(t *testing.T, input string) {
		whole, err := frames(strings.NewReader(input))
		pieces, errOfPieces := frames(iotest.OneByteReader(strings.NewReader(input)))
		require.Equal(t, whole, pieces)
		require.Equal(t, err, errOfPieces)
		require.True(t, strings.HasPrefix(input, joined(whole)))
		for _, frame := range whole {
			require.Len(t, frame.Items(), frame.Len())
		}
		// A record can hold a frame that was never checked.
		damaged := resp.Reply(input)
		require.LessOrEqual(t, len(damaged.Text())+len(damaged.Errors())+len(damaged.Strings()), 2*len(input))
	})
}

func FuzzRequestsAreForwardedAsTheyWereRead(f *testing.F) {
	f.Add("*2\r\n$3\r\nGET\r\n$1\r\nk\r\nSET \"a\\x00\" 'b'\r\n*0\r\n*1\r\n:1\r\n")
	f.Fuzz(func(t *testing.T, input string) {
		whole, err := requests(strings.NewReader(input))
		pieces, _ := requests(iotest.OneByteReader(strings.NewReader(input)))
		require.True(t, errors.Is(err, io.EOF) || errors.Is(err, resp.ErrProtocol))
		if len(input) < 64<<10 { // a longer inline request passes only if it arrives at once, as on a server
			require.Equal(t, whole, pieces)
		}
		var forwarded []byte
		for _, args := range whole {
			forwarded = resp.AppendArray(forwarded, args...)
		}
		again, _ := requests(strings.NewReader(string(forwarded)))
		require.Equal(t, whole, again)
	})
}
