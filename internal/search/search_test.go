package search_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/search"
	"github.com/redisatom/redisatom/internal/testkit"
)

// access reads a register or writes it.
type access struct {
	key    string
	writes bool
}

// play runs one schedule on registers in memory, and describes what each access saw and how they end.
func play(programs [][]access, choose search.Chooser) (moves []runlog.Move, outcome string, err error) {
	registers, seen := map[string]string{}, make([][]string, len(programs))
	for {
		var ready []runlog.Choice
		for actor, program := range programs {
			if next := len(seen[actor]); next < len(program) {
				ready = append(ready, runlog.Choice{Actor: actor, Name: "ACCESS", Keys: []string{program[next].key}})
			}
		}
		if len(ready) == 0 {
			return moves, fmt.Sprint(registers, seen), nil
		}
		actor, err := choose(ready, moves)
		if err != nil {
			return nil, "", err
		}
		a := programs[actor][len(seen[actor])]
		move := runlog.Move{Choice: runlog.Choice{Actor: actor, Name: "ACCESS", Keys: []string{a.key}}, Reads: []string{a.key}}
		if seen[actor] = append(seen[actor], registers[a.key]); a.writes {
			registers[a.key], move.Writes, move.Changed = fmt.Sprint(actor, len(seen[actor])), move.Reads, true
		}
		moves = append(moves, move)
	}
}

func newTree(programs [][]access, preemptions int) *search.Tree {
	return search.New(search.Race{Operations: len(programs), Label: func(key string) string { return key }}, preemptions)
}

func explore(t require.TestingT, tree *search.Tree, programs [][]access) (outcomes map[string]bool, schedules [][]runlog.Move) {
	outcomes = map[string]bool{}
	for walks := tree.Wave(); len(walks) > 0; walks = tree.Wave() {
		for _, w := range walks {
			moves, outcome, err := play(programs, w.Choose)
			require.NoError(t, err)
			require.NoError(t, tree.Merge(w, moves))
			outcomes[outcome], schedules = true, append(schedules, moves)
		}
	}
	return outcomes, schedules
}

func TestTheReductionLosesNoOutcome(t *testing.T) {
	accesses := rapid.Custom(func(t *rapid.T) access {
		return access{rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "key"), rapid.Bool().Draw(t, "writes")}
	})
	testkit.Property(t, func(rt *rapid.T) {
		programs := rapid.SliceOfN(rapid.SliceOfN(accesses, 1, 3), 2, 3).Draw(rt, "programs")
		whole := newTree(programs, -1)
		whole.Unreduced = true
		want, _ := explore(rt, whole, programs)
		got, _ := explore(rt, newTree(programs, -1), programs)
		require.Equal(rt, want, got)
	})
}

func TestALimitOnPreemptionsIsKeptAndReported(t *testing.T) {
	writes := slices.Repeat([]access{{"a", true}}, 3)
	programs := [][]access{writes, writes}
	unlimited, limited := newTree(programs, -1), newTree(programs, 1)
	_, all := explore(t, unlimited, programs)
	_, some := explore(t, limited, programs)
	assert.Len(t, all, 20)
	assert.False(t, unlimited.Limited)
	assert.True(t, limited.Limited)
	assert.Equal(t, 1, search.Preemptions(slices.MaxFunc(some, search.Simpler)))
}

func TestAnOperationThatChangesItsRequestsIsReported(t *testing.T) {
	programs := [][]access{{{"a", true}, {"b", true}}, {{"b", true}}}
	tree := newTree(programs, -1)
	first := tree.Wave()[0]
	moves, _, err := play(programs, first.Choose)
	require.NoError(t, err)
	require.NoError(t, tree.Merge(first, moves))

	programs[0][0].key = "c"
	_, _, err = play(programs, tree.Wave()[0].Choose)
	assert.ErrorIs(t, err, search.ErrNotRepeated)
}
