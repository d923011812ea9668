package oracle_test

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/evidence"
	"github.com/redisatom/redisatom/internal/oracle"
	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/runlog"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

var record = flag.Bool("record", false, "run the cases on a server, and save them in testdata")

// saved is one run. Order is set on a reference.
type saved struct {
	Order      []int `json:",omitempty"`
	Evidence   *probe.Evidence
	Values     []any
	Told       []*probe.Error
	Moves      []runlog.Move `json:",omitempty"`
	Start, End time.Time
}

func (s saved) outcome() *outcome.Outcome {
	run := outcome.Run{Evidence: s.Evidence, Moves: s.Moves, Start: s.Start, End: s.End}
	for i, told := range s.Told {
		if run.Results = append(run.Results, evidence.Result{Value: s.Values[i], Told: told}); told != nil {
			run.Results[i].Err = errors.New(told.Message)
		}
	}
	return outcome.Of(run)
}

// load gives the references of a case, and then the run to judge.
func load(t *testing.T, name string, play func() []saved) (references []saved, last *outcome.Outcome) {
	path := filepath.Join("testdata", text.Slug(name)+".json")
	if *record {
		data, err := json.Marshal(play())
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, append(data, '\n'), 0o600))
	}
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &references))
	return references[:len(references)-1], references[len(references)-1].outcome()
}

func judge() oracle.Judge { return oracle.Judge{Labels: &outcome.Labels{}, Name: text.Slug} }

func TestSavedRunsUnderAFault(t *testing.T) {
	for name, c := range faultCases {
		t.Run(name, func(t *testing.T) {
			references, run := load(t, name, func() []saved { return c.play(t) })
			j, samples := judge(), []*outcome.Outcome{references[0].outcome(), references[1].outcome()}
			j.Labels.Learn(samples...)
			faults := oracle.Faults{
				Judge: j, Healthy: oracle.NewHealthy(j.Labels, samples),
				FillsCache: func() bool { return false }, Down: func() *outcome.Pattern { return nil },
			}
			var ids []string
			for _, h := range faults.Harms(run, oracle.Fault{Spoils: c.spoilt != "", Key: c.spoilt}) {
				ids = append(ids, h.Root())
			}
			assert.Equal(t, c.want, ids)
		})
	}
}

func TestSavedSchedules(t *testing.T) {
	for name, c := range raceCases {
		t.Run(name, func(t *testing.T) {
			references, run := load(t, name, func() []saved { return c.play(t) })
			races := oracle.Races{Judge: judge(), References: func(absent []bool) (all []*oracle.Reference, _ error) {
				for _, r := range references {
					if absent[0] != slices.Contains(r.Order, 0) && absent[1] != slices.Contains(r.Order, 1) {
						all = append(all, &oracle.Reference{Pattern: outcome.Learn(r.outcome()), Order: r.Order})
					}
				}
				return all, nil
			}}
			harm, _, err := races.Harm(run, "")
			require.NoError(t, err)
			if assert.Equal(t, c.want != "", harm != nil, "%+v", harm) && harm != nil {
				assert.Equal(t, c.want, harm.Root())
			}
		})
	}
}
