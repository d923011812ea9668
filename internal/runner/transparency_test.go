package runner_test

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
)

// Each entry is sent whole. What a server answers with broken framing, such as
// SUBSCRIBE inside MULTI, cannot be drawn.
var conversation = []string{
	"PING", "ping hello", `ECHO "a\r\n\x00b"`, `SET k "+OK\r\n"`, "GET k", "INCR k", "INCR n", "DEL k", "GET", "NOSUCH a",
	"RPUSH l message a b", "RPUSH l subscribe", "LRANGE l 0 -1", "RPUSH q x;BLPOP q 0", "BLPOP none 0.002", "HSET h f v", "HGETALL h",
	"ZADD z 1.5 m", "ZSCORE z m", "SADD s m", "SMEMBERS s", "XADD x 1-1 f v", "XREAD STREAMS x 0", "SELECT 1", "SELECT 0",
	`EVAL "return {1,{err='E x'},{ok='1 up'},false}" 0`, `EVAL "redis.setresp(3) return {map={a=true}}" 0`,
	"MULTI;INCR n;LPUSH n x;BLPOP none 0;EXEC", "MULTI;GET;EXEC", "MULTI;SELECT 1;DISCARD", "WATCH n", "EXEC", "RESET",
	"SUBSCRIBE a", "SUBSCRIBE a b a", "PSUBSCRIBE a*", "SSUBSCRIBE a", "SUBSCRIBE", "UNSUBSCRIBE a", "UNSUBSCRIBE none", "PUNSUBSCRIBE",
	"SUNSUBSCRIBE", "UNSUBSCRIBE b;UNSUBSCRIBE", "PUBLISH a hi", "CLIENT TRACKING ON", "CLIENT REPLY SKIP;INCR n", "CLIENT REPLY ON",
	"CLIENT REPLY OFF;INCR n;GET;CLIENT REPLY ON", "CLIENT REPLY OFF;RESET", "CLIENT REPLY SKIP;RESET", "CLIENT REPLY SOMETIMES",
	"RESET;HELLO 3;CLIENT REPLY OFF;SUBSCRIBE a b;PUBLISH a quiet;UNSUBSCRIBE a b;CLIENT REPLY ON", "CLIENT REPLY SKIP;SUBSCRIBE a b", "AUTH x", "AUTH default x",
}

// talk writes the pieces, and returns every frame until the server hangs up.
func talk(nc net.Conn, pieces [][]byte) (frames []resp.Reply, err error) {
	defer nc.Close()
	_ = nc.SetDeadline(time.Now().Add(10 * time.Second))
	for _, piece := range pieces {
		if _, err := nc.Write(piece); err != nil {
			return nil, err
		}
	}
	for reader := resp.NewReader(nc); ; {
		frame, err := reader.Next()
		if err != nil {
			return frames, err
		}
		frames = append(frames, frame)
	}
}

func TestAClientGetsTheSameRepliesThroughTheTapAsWithoutIt(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		direct, tapped := fixture.New(t, server), fixture.New(t, server)
		testkit.Property(t, func(t *rapid.T) {
			wire, sent := []byte("HELLO "+rapid.SampledFrom([]string{"2", "3"}).Draw(t, "protocol")+"\r\n"), 2
			for _, entry := range rapid.SliceOfN(rapid.SampledFrom(conversation), 4, 25).Draw(t, "requests") {
				for line := range strings.SplitSeq(entry, ";") {
					args, err := resp.SplitArgs(line)
					require.NoError(t, err)
					if sent++; rapid.Bool().Draw(t, "inline") {
						wire = append(wire, line+"\r\n"...)
					} else {
						wire = resp.AppendArray(wire, args...)
					}
				}
			}
			wire = append(wire, "QUIT\r\n"...)
			pieces := slices.Collect(slices.Chunk(wire, rapid.SampledFrom([]int{3, 40, len(wire)}).Draw(t, "piece")))

			direct.Reset()
			tapped.Reset()
			want, err := talk(dialPastTap(t, direct), [][]byte{wire})
			require.ErrorIs(t, err, io.EOF)
			var got []resp.Reply
			ev := tapped.Run(func(_ context.Context, rdb *redis.Client) (any, error) {
				nc, err := net.Dial("tcp", rdb.Options().Addr)
				if err == nil {
					got, err = talk(nc, pieces)
				}
				return nil, err
			})
			require.ErrorIs(t, ev.Err, io.EOF)
			isHello := func(frame resp.Reply) bool { return frame.Field("proto") != "" } // it tells the connection's number
			require.Equal(t, slices.DeleteFunc(want, isHello), slices.DeleteFunc(got, isHello))
			require.Len(t, ev.Steps, sent)
			for _, step := range ev.Steps {
				require.Equal(t, probe.Answered, step.Delivery, "%v", step)
			}
			require.Equal(t, probe.Reply("+OK\r\n"), ev.Steps[sent-1].Reply, "each request is paired with its own reply")
		})
	})
}

func TestAnOddFrameIsAnsweredAsWithoutTheTap(t *testing.T) {
	long := strings.Repeat("1", 64<<10+1)
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		direct, tapped := fixture.New(t, server), fixture.New(t, server)
		for _, odd := range []string{
			"*-10\r\nQUIT\r\n", "*0\r\nQUIT\r\n", "\r\n\nQUIT\n", "*x\r\n", "*+1\r\n", "*01\r\n", "*3000000000\r\n", "*\r\n", "*1\r\n:1\r\n",
			"*2\r\n$3\r\nGET\r\nfoo\r\n", "*1\r\n$-1\r\n", "*2\r\n$3\r\nGET\r\n$2000000000\r\n", "*1\r\n$x\r\n", "*1\r\n*1\r\n",
			"SET \"a\r\n", long, "*" + long[1:],
		} {
			wire := [][]byte{[]byte("ECHO first\r\n"), []byte(odd)}
			want, _ := talk(dialPastTap(t, direct), wire)
			nc, err := net.Dial("tcp", tapped.Addr())
			require.NoError(t, err)
			got, _ := talk(nc, wire)
			require.Len(t, want, 2, "%.30q", odd)
			assert.Equal(t, want, got, "%.30q", odd)
		}
	})
}
