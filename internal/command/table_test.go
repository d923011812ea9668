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

func TestTheTableKnowsEveryCommandThatHidesItsKeys(t *testing.T) {
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		nc, err := net.Dial("tcp", fixture.New(t, server).Addr())
		require.NoError(t, err)
		c := resp.NewConn(nc, 10*time.Second)
		defer c.Close()
		commands := c.Do("COMMAND")
		table := command.Parse(commands)
		require.True(t, table["SET"].Write)
		for entry := range commands.All() {
			name := strings.ToUpper(entry.Item(0).Text())
			for sub := range entry.Item(9).All() {
				if slices.Contains(sub.Item(2).Strings(), "write") && sub.Item(3).Int() > 0 {
					keys, _ := table.Keys(name, []string{name, "SUB", "k"})
					assert.True(t, table[name].Write, sub.Item(0).Text())
					assert.Equal(t, []string{"k"}, keys, sub.Item(0).Text())
				}
			}
		}
	})
}

func TestSlotsAreThoseOfTheClusterSpecification(t *testing.T) {
	assert.Equal(t, 0x31C3, command.Slot("123456789"))
	assert.Equal(t, 0x31C3, command.Slot("a{123456789}{b}"))
	assert.NotEqual(t, 0x31C3, command.Slot("{}{123456789}"))
}
