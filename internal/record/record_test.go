package record_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/record"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

const format1 = "testdata/format1.record.json"

var anyBytes = rapid.OneOf(
	rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
	rapid.String(),
	rapid.SampledFrom([]string{"", "go-quoted:", `go-quoted:"x"`, "\ufeff", "\ufffd", "\r\n", "\xed\xa0\x80", "\u2028"}),
)

var anyValue = rapid.Custom(func(t *rapid.T) probe.Value {
	some := func() string { return anyBytes.Draw(t, "bytes") }
	items := rapid.SliceOfN(anyBytes, 1, 4).Draw(t, "items")
	var v probe.Value
	switch rapid.IntRange(0, 7).Draw(t, "type") {
	case 0:
		return probe.Absent()
	case 1:
		v = probe.String(some())
	case 2:
		v = probe.List(items...)
	case 3:
		v = probe.Set(items...)
	case 4:
		v = probe.Hash(map[string]string{items[0]: some(), some(): some()}).WithFieldTTL(items[0], time.Minute)
	case 5:
		v = probe.ZSet(rapid.MapOfN(anyBytes, rapid.Float64Range(math.Inf(-1), math.Inf(1)), 1, 4).Draw(t, "scores"))
	case 6:
		v = probe.Stream(probe.Entry{ID: "1-1", Fields: []string{some(), some()}}).WithLastID("9-0").
			WithGroups(probe.Group{Name: some(), LastID: "1-1", Consumers: items, Pending: []probe.Pending{{ID: "1-1", Consumer: some(), Deliveries: 2}}})
	case 7:
		v = keyspace.As[probe.Value](keyspace.New(&keyspace.Content{Type: "ReJSON-RL", Body: some()}, keyspace.Expiry{}))
	}
	if at := rapid.Int64Min(0).Draw(t, "deadline"); at%2 == 1 {
		v = keyspace.As[probe.Value](keyspace.Of(v).WithExpiry(keyspace.Expiry{Set: true, TTL: time.Duration(at), At: at, Since: at / 2, Slack: 3}))
	}
	return v
})

func TestRecordsRoundTripWithAnyBytesInValuesOfEveryType(t *testing.T) {
	dir := t.TempDir()
	testkit.Property(t, func(t *rapid.T) {
		some := func() string { return anyBytes.Draw(t, "bytes") }
		state := func() probe.State { return rapid.MapOfN(anyBytes, anyValue, 0, 5).Draw(t, "state") }
		want := record.Record{
			Format: record.Format, Test: some(), Result: some(), Err: some(),
			Verdict:  record.Verdict{Kind: "HOLD", Reason: some(), Retained: []probe.Change{{Key: some(), After: anyValue.Draw(t, "value")}}},
			Contract: record.Contract{Error: some(), After: state(), Plan: &record.Plan{ApprovedBy: some(), Covers: state()}},
			Evidence: &probe.Evidence{
				ID: "ID", Before: state(), After: state(), Error: &probe.Error{Message: some()},
				Scripts: []probe.Script{{Source: some()}}, Published: []probe.Message{{Channel: some(), Payload: some()}},
				Steps: []probe.Step{{
					Args: []string{some(), some()}, Keys: []string{some()}, Reply: probe.Reply(resp.Bulk(some())),
					Calls: []probe.Call{{Args: []string{some()}}},
				}},
			},
		}

		require.NoError(t, record.Save(dir, want))

		require.Equal(t, []record.Record{want}, loadAll(t, dir))
		require.NoError(t, os.RemoveAll(dir))
	})
}

func loadAll(t require.TestingT, dir string) (records []record.Record) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		r, err := record.Load(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		records = append(records, r)
	}
	return records
}

// leaves lists each value of a JSON document under its path.
func leaves(t *testing.T, data []byte) map[string]any {
	var root any
	require.NoError(t, json.Unmarshal(data, &root))
	out := map[string]any{}
	var walk func(path string, node any)
	walk = func(path string, node any) {
		switch node := node.(type) {
		case map[string]any:
			for name, child := range node {
				walk(path+"/"+name, child)
			}
		case []any:
			for i, child := range node {
				walk(path+"/"+strconv.Itoa(i), child)
			}
		default:
			out[path] = node
		}
	}
	walk("", root)
	return out
}

func readFormat1(t *testing.T) string {
	data, err := os.ReadFile(format1)
	require.NoError(t, err)
	return string(data)
}

// A field may be added to format 1. One that is renamed or dropped needs a new format.
func TestAFormat1RecordOpensWhole(t *testing.T) {
	r, err := record.Load(format1)
	require.NoError(t, err)
	again, err := text.Marshal(r)
	require.NoError(t, err)

	kept := leaves(t, again)
	for path, value := range leaves(t, []byte(readFormat1(t))) {
		assert.Equal(t, value, kept[path], path)
	}
	assert.Equal(t, probe.String("\x00\xff"), r.Evidence.Before["binary\xfe"])
	assert.Equal(t, time.Minute, r.Evidence.Before["hash"].FieldTTL("f"))
}

// addedLater holds the optional fields that the first records of format 1 lack.
var addedLater = map[string]bool{
	"Fix": true, "Damaged": true, "Ignore": true, "Column": true, "About": true, "Marks": true, "Crash": true,
	"Prelude": true, "Prefix": true, "Compile": true, "Node": true, "Replica": true, "Sentinel": true, "Clock": true, "Failover": true,
}

func TestTheFormat1RecordUsesEveryField(t *testing.T) {
	content, seen := readFormat1(t), map[reflect.Type]bool{}
	var walk func(reflect.Type)
	walk = func(typ reflect.Type) {
		switch kind := typ.Kind(); {
		case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Map:
			walk(typ.Elem())
		case kind == reflect.Struct && !seen[typ]:
			seen[typ] = true
			for field := range typ.Fields() {
				if field.IsExported() && field.Tag.Get("json") != "-" && !addedLater[field.Name] {
					assert.True(t, strings.Contains(content, `"`+field.Name+`":`), "add %v.%s to %s", typ, field.Name, format1)
					walk(field.Type)
				}
			}
		}
	}
	walk(reflect.TypeFor[record.Record]())
}

func loadText(t *testing.T, content string) (record.Record, error) {
	path := filepath.Join(t.TempDir(), "a"+record.Suffix)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return record.Load(path)
}

func TestARecordWithCRLFAndABOMReadsTheSame(t *testing.T) {
	want, err := record.Load(format1)
	require.NoError(t, err)

	got, err := loadText(t, "\ufeff"+strings.ReplaceAll(readFormat1(t), "\n", "\r\n"))

	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestADamagedOrNewerRecordIsAnErrorThatNamesTheCause(t *testing.T) {
	for _, c := range [][3]string{
		{`"Format": 1`, `"Format": 2`, "has format 2"},
		{`"Format": 1`, `"Format": "1"`, "is damaged"},
		{"a note", "a n\xf4te", "another encoding"},
		{`"Format": 1,`, ``, "names no format"},
		{`"Evidence":`, `"Other":`, "has no evidence"},
		{`"RECONCILE"`, `"FINE"`, `its verdict is "FINE"`},
		{`"Args": ["GET", "n"]`, `"Args": []`, "request 2 is incomplete"},
		{`"Op": 1`, `"Op": 2`, "belongs to no operation"},
		{`"Exec": 2`, `"Exec": 99`, "transaction 1 names a request that is not there"},
		{`"Items": ["f", "v"]`, `"Items": ["f"]`, `type "hash" is incomplete`},
		{`\\xfe\"`, `\\x\"`, "invalid syntax"},
	} {
		_, err := loadText(t, strings.Replace(readFormat1(t), c[0], c[1], 1))
		assert.ErrorContains(t, err, c[2])
		assert.ErrorContains(t, err, "a"+record.Suffix)
	}
}
