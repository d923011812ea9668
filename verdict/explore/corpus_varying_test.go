package explore_test

import (
	"context"
	"encoding/base32"
	"encoding/base64"
	"fmt"
	mrand "math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/internal/testkit"
)

// varyingValues are the things that differ from one call of an application to the next.
func varyingValues() map[string]func() string {
	var sequence atomic.Int64
	source := mrand.NewChaCha8([32]byte{1})
	chance := mrand.New(source)
	bytes := func(n int) []byte {
		b := make([]byte, n)
		_, _ = source.Read(b)
		return b
	}
	letters := func() string { return base32.StdEncoding.EncodeToString(bytes(15)) }
	decimal := func(n int64) string { return strconv.FormatInt(n, 10) }
	url64 := func(n int) string { return base64.RawURLEncoding.EncodeToString(bytes(n)) }
	return map[string]func() string{
		"UUID":           newUUID,
		"prefixed UUID":  func() string { return "job_" + newUUID() },
		"short hex":      func() string { return fmt.Sprintf("%x", bytes(4)) },
		"four letters":   func() string { return letters()[:4] },
		"base64":         func() string { return base64.StdEncoding.EncodeToString(bytes(16)) },
		"JWT":            func() string { return "eyJhbGciOiJIUzI1NiJ9." + url64(40) + "." + url64(32) },
		"ULID":           func() string { return strconv.FormatInt(time.Now().UnixMilli(), 32) + letters()[:16] },
		"random integer": func() string { return decimal(chance.Int64()) },
		"small integer":  func() string { return decimal(chance.Int64N(100_000)) },
		"random float":   func() string { return fmt.Sprint(chance.Float64()) },
		"counter":        func() string { return decimal(sequence.Add(1)) },
		"host and count": func() string { return "web1.example:4711:r" + decimal(sequence.Add(1)) },
		"seconds":        func() string { return decimal(time.Now().Unix()) },
		"milliseconds":   func() string { return decimal(time.Now().UnixMilli()) },
		"nanoseconds":    func() string { return decimal(time.Now().UnixNano()) },
		"time and token": func() string { return decimal(time.Now().UnixMicro()) + "-" + letters()[:8] },
		"RFC 3339":       func() string { return time.Now().In(time.FixedZone("", 3600)).Format(time.RFC3339Nano) },
		"HTTP date":      func() string { return time.Now().UTC().Format(http.TimeFormat) },
		"raw bytes":      func() string { return string(bytes(16)) },
		"protobuf":       func() string { return string(protoTask(newUUID())) },
		"JSON":           func() string { return string(sessionJSON().([]byte)) },
	}
}

// The value is in a key's name, a field, a member and the result.
func TestWhatVariesHidesNoFaultAndMakesNoFinding(t *testing.T) {
	const (
		guard = luaGuards + "typed(KEYS[2], 'set'); "
		store = "redis.call('HSET', KEYS[1], ARGV[1], ARGV[1], 'state', 'new')\nredis.call('SADD', KEYS[2], ARGV[1])\n"
	)
	testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
		for name := range varyingValues() {
			t.Run(name, func(t *testing.T) {
				next := varyingValues()[name] // seeded anew
				found := func(src string) []string {
					return findingIDs(faultsOf(t, fixture.New(t, server), func(ctx context.Context, rdb *redis.Client) (any, error) {
						value := next()
						return redis.NewScript(src+"return ARGV[1]").Run(ctx, rdb, []string{"item:" + value, "index"}, value).Result()
					}).Findings)
				}
				assert.Empty(t, found(guard+store))
				faulty := found("redis.call('SET', 'last', ARGV[1]); " + guard + store + "redis.call('HINCRBY', KEYS[1], 'tries', 1)\n")
				assert.Contains(t, faulty, "partial/line-1")
				assert.Contains(t, faulty, "partial/line-3", "the key whose name varies holds a bad counter")
				assert.Regexp(t, "applied-twice/", fmt.Sprint(faulty))
			})
		}
	})
}
