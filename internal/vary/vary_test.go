package vary

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/probe"
)

var epoch = time.Now().Truncate(time.Second)

// runAt is a run of one millisecond, at some seconds after the epoch, that creates after.
func runAt(seconds int, after probe.State, result string) Run {
	start := epoch.Add(time.Duration(seconds) * time.Second)
	ev := &probe.Evidence{}
	for key := range after {
		ev.Steps = append(ev.Steps, probe.Step{Args: []string{"SET", key}, Keys: []string{key}})
	}
	return Run{Start: start, End: start.Add(time.Millisecond), Evidence: ev, Changes: probe.Diff(nil, after), Results: []string{result}}
}

func holding(seconds int, value string) Run {
	return runAt(seconds, probe.State{"k": probe.String(value)}, "nil")
}

func TestDifferLeavesAsideOnlyWhatVaries(t *testing.T) {
	millis := func(seconds int64) string { return fmt.Sprint(epoch.UnixMilli() + 1000*seconds) }
	for name, c := range map[string]struct{ first, second, alike, unlike string }{
		"token":  {"a81bc3f0 n=1", "77de0a1c n=1", "c0ffee12 n=1", "c0ffee12 n=2"},
		"clock":  {millis(0), millis(1), millis(2), millis(60)},
		"float":  {"315661500.25", "3.1566150125e+8", "3.1566150225e+08", "315661502.35"},
		"date":   {"2030-01-02T03:04:05Z ok", "2030-01-02T03:04:06Z ok", "2030-01-02T03:04:07.5Z ok", "2030-01-02T03:04:07Z no"},
		"JSON":   {`{"a":1,"b":"x/y"}`, `{"a":1,"b":"x/y"}`, `{"b":"x\/y","a":1}`, `{"b":"x/y","a":2}`},
		"binary": {"\x00\x01", "\x00\x02", "\x00\x03", "text"},
	} {
		var m Masks
		first := holding(0, c.first)
		m.Learn(first, holding(1, c.second))
		assert.Empty(t, m.Differ(first, holding(2, c.alike)), name)
		assert.Equal(t, []string{"k"}, m.Differ(first, holding(2, c.unlike)), name)
	}
}

func TestKeysWithRandomNamesShareALabel(t *testing.T) {
	job := func(seconds int, id string) Run {
		return runAt(seconds, probe.State{"job:" + id: probe.List("x"), "queue:7": probe.List(id)}, `"`+id+`"`)
	}
	var m Masks
	first, later := job(0, "a81bc3f0"), job(2, "c0ffee12")
	m.Learn(first, job(1, "77de0a1c"))

	assert.Equal(t, "job:*", m.Label("job:c0ffee12"))
	assert.Equal(t, "queue:7", m.Label("queue:7"))
	assert.Empty(t, m.Differ(first, later))
	assert.True(t, m.SameResult(first, later, 0))
	assert.False(t, m.SameResult(first, runAt(2, nil, "nil"), 0))
	assert.Equal(t, []string{"job:*", "queue:7"}, m.Differ(first, runAt(2, nil, "nil")))
}

func TestWhatVariesFreelyIsReported(t *testing.T) {
	var m Masks
	m.Learn(holding(0, "a b"), holding(1, "c"))
	keys, results := m.Unstable()
	assert.Equal(t, []string{"k"}, keys)
	assert.False(t, results)
	assert.True(t, m.Blurred("k"))
	assert.False(t, m.Blurred("other"))
}

func TestATTLCountsWhenItComesGoesOrMovesFar(t *testing.T) {
	hour := probe.String("a").WithTTL(time.Hour)
	to := func(after probe.Value) probe.Change { return probe.Change{Key: "k", Before: hour, After: after} }
	assert.True(t, Refreshed(to(hour.WithTTL(time.Hour+time.Minute))))
	assert.False(t, Refreshed(to(hour.WithTTL(24*time.Hour))))
	assert.False(t, Refreshed(to(probe.String("a"))))

	run := func(ttl time.Duration) Run {
		return Run{Evidence: &probe.Evidence{}, Changes: []probe.Change{to(probe.String("b").WithTTL(ttl))}}
	}
	var m Masks
	assert.Equal(t, []string{"k"}, m.Differ(run(24*time.Hour), run(time.Hour)))
	assert.Empty(t, m.Differ(run(24*time.Hour), run(30*time.Hour)), "jitter")
}

func TestRebindNamesAKeyAsAnotherRunWould(t *testing.T) {
	assert.Equal(t, "job:b2", Rebind("job:a1", []string{"GET", "job:a1"}, []string{"GET", "job:b2"}))
	assert.Equal(t, "job:b2:log", Rebind("job:a1:log", []string{"job:", "a1"}, []string{"job:", "b2"}))
	assert.Equal(t, "index", Rebind("index", []string{"a1"}, []string{"b2"}))
}

func TestPlainAndDescribeHideTokensAndTimes(t *testing.T) {
	assert.Equal(t, "customers:42:*:*", Plain("customers:42:2030-01-02:0b7e1c52-9f3a-4c11-8d2e-5a6b7c8d9e0f", "*"))
	assert.Equal(t, Describe(probe.Set("a81bc3f0", "x")), Describe(probe.Set("x", "77de0a1c")))
	assert.NotEqual(t, Describe(probe.List("a", "b")), Describe(probe.List("b", "a")))
}
