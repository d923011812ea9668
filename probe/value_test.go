package probe_test

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/probe"
)

func distinctValues() []probe.Value {
	hash, stream := probe.Hash(map[string]string{"a": "1"}), probe.Stream(probe.Entry{ID: "1", Fields: []string{"a", "\xff"}})
	pending := func(p probe.Pending) probe.Value {
		return stream.WithGroups(probe.Group{Name: "g", Pending: []probe.Pending{p}})
	}
	return []probe.Value{
		probe.Absent(), probe.String(""), probe.String("\xff"), probe.String("\xfe"), probe.String("").WithTTL(time.Hour), probe.String("").WithTTL(time.Minute),
		probe.List("1", "a"), probe.List("a", "1"), probe.List("a1"), probe.Set("a", "1"), probe.ZSet(map[string]float64{"a": 1}),
		probe.ZSet(map[string]float64{"a": math.Nextafter(1, 2)}), hash, hash.WithTTL(time.Hour), hash.WithFieldTTL("a", time.Hour),
		probe.Stream(), stream, stream.WithLastID("2"), stream.WithGroups(probe.Group{Name: "g"}), stream.WithGroups(probe.Group{Name: "g", LastID: "1"}),
		stream.WithGroups(probe.Group{Name: "g", Consumers: []string{"c"}}), pending(probe.Pending{ID: "1", Consumer: "c"}),
		pending(probe.Pending{ID: "1", Consumer: "d"}), pending(probe.Pending{ID: "1", Consumer: "c", Deliveries: 2}),
	}
}

func TestAValueEqualsItselfAfterJSONAndNoOther(t *testing.T) {
	for i, v := range distinctValues() {
		data, err := json.Marshal(v)
		require.NoError(t, err)
		var decoded probe.Value
		require.NoError(t, json.Unmarshal(data, &decoded))
		for j, w := range distinctValues() {
			assert.Equal(t, i == j, decoded.Equal(w), "%v and %v", v, w)
			assert.Equal(t, i == j, v.String() == w.String(), "%v and %v", v, w)
		}
	}
}

func TestAValueSharesNothingWithItsCaller(t *testing.T) {
	members := []string{"b", "a", "b"}
	set := probe.Set(members...)
	set.Items()[0] = "changed"
	assert.Equal(t, []string{"b", "a", "b"}, members)
	assert.Equal(t, []string{"a", "b"}, set.Items())
	hash := probe.Hash(map[string]string{"a": "1", "b": "2"}).WithFieldTTL("a", time.Hour)
	assert.Equal(t, time.Minute, hash.WithFieldTTL("b", time.Minute).FieldTTL("b"))
	assert.Zero(t, hash.FieldTTL("b"))
}

func TestAnAccessorOfAnotherTypeGivesItsZeroValue(t *testing.T) {
	list := probe.List("1", "2")
	assert.Empty(t, list.Text())
	assert.Nil(t, list.Fields())
	assert.Nil(t, list.Scores())
	assert.Nil(t, list.Entries())
	assert.Nil(t, probe.String("*1\r\n$1\r\na\r\n").Items())
	assert.Zero(t, probe.String("99999999999999999999").Int())
	assert.PanicsWithValue(t, `probe: WithLastID needs a stream, and was called on list ["1", "2"]`, func() { list.WithLastID("1") })
}

func TestTheChangeOfALongValueShowsWhatDiffers(t *testing.T) {
	items := make([]string, 5000)
	for i := range items {
		items[i] = strconv.Itoa(i)
	}
	long := strings.Repeat("x", 5000)
	for want, c := range map[string]probe.Change{
		`k: set of 4999 -> 4999; removed "0"; added "4999"`:        {Before: probe.Set(items[:4999]...), After: probe.Set(items[1:]...)},
		`k: list of 5000 -> 5000; reordered`:                       {Before: probe.List(items...), After: probe.List(append(items[1:], "0")...)},
		`k: string, from byte 4990: "xxxxxxxxxxa" -> "xxxxxxxxxx"`: {Before: probe.String(long + "a"), After: probe.String(long)},
	} {
		c.Key = "k"
		assert.Equal(t, want, c.String())
	}
	assert.Contains(t, probe.List(items...).String(), `"11", ... 4988 more]`)
}
