package command_test

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/testkit"
)

func commandsOf(t *testing.T, server fixture.Option) resp.Reply {
	nc, err := net.Dial("tcp", fixture.New(t, server).Addr())
	require.NoError(t, err)
	c := resp.NewConn(nc, 10*time.Second)
	defer c.Close()
	return c.Do("COMMAND")
}

func TestTheTableHasTheKeysOfEverySubcommand(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		commands := commandsOf(t, server)
		table := command.Parse(commands)
		require.True(t, table.Spec("XGROUP", []string{"xgroup", "create"}).Write)
		for entry := range commands.All() {
			for sub := range entry.Item(9).All() {
				if args := append(strings.Split(sub.Item(0).Text(), "|"), "k"); sub.Item(3).Int() == 2 {
					keys, _ := table.Keys(command.Name(args), args)
					assert.Equal(t, []string{"k"}, keys, args)
					assert.Equal(t, slices.Contains(sub.Item(2).Strings(), "write"), table.MayWrite(command.Name(args), args), args)
				}
			}
		}
	})
}

// Each key is named k and a number. A request that ends in ... may use others too.
var requests = []string{
	"GET k1", "MSET k1 a k2 b", "BLPOP k1 k2 0", "BITOP AND k1 k2 k3", "EVAL src 2 k1 k2 a", "EVAL src 9 k1", "FCALL f 1 k1 a",
	"ZUNIONSTORE k1 2 k2 k3 WEIGHTS 1 2", "ZDIFF 1 k1", "LMPOP 2 k1 k2 LEFT", "BZMPOP 0 1 k1 MIN", "MSETEX 2 k1 a k2 b EX 1",
	"XREAD COUNT 1 STREAMS k1 k2 0 0", "XREADGROUP COUNT 1 GROUP streams c STREAMS k1 >", "XINFO STREAM k1", "MEMORY USAGE k1",
	"SORT k1 BY store STORE k2 STORE k3", "GEORADIUS k1 1 1 1 km STORE k2 STOREDIST k3", "GEORADIUSBYMEMBER k1 store 1 km", "COPY k1 k2",
	"PUBLISH c m", "SPUBLISH c m", "SUBSCRIBE c", "PING", "TIME", "MULTI", "SCRIPT LOAD src", "FUNCTION LOAD src",
	"SORT k1 GET a* ...", "COPY k1 k2 DB 1 ...", "MOVE k1 1 ...", "FLUSHALL ...", "SWAPDB 0 1 ...", "KEYS a ...", "SCAN 0 ...",
	"DBSIZE ...", "RANDOMKEY ...", "PUBSUB NUMSUB c ...", "MEMORY STATS ...",
}

func TestARequestsKeysAreFoundWhereverItHasThem(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		table := command.Parse(commandsOf(t, server))
		for _, line := range requests {
			line, open := strings.CutSuffix(line, " ...")
			args := strings.Fields(line)
			keys, complete := table.Keys(args[0], args)
			if !table[args[0]].Known { // an older server
				assert.Empty(t, keys, line)
				continue
			}
			want := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return len(arg) != 2 || arg[0] != 'k' || arg == "km" })
			assert.Equal(t, strings.Join(want, " "), strings.Join(keys, " "), line)
			assert.Equal(t, !open, complete, line)
		}
	})
}

func TestSlotsAreThoseOfTheClusterSpecification(t *testing.T) {
	assert.Equal(t, 0x31C3, command.Slot("123456789"))
	assert.Equal(t, 0x31C3, command.Slot("a{123456789}{b}"))
	assert.NotEqual(t, 0x31C3, command.Slot("{}{123456789}"))
}
