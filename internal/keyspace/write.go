package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/text"
)

// chunkSize bounds the elements in one command. It is even, to keep pairs whole.
const chunkSize = 1000

// Check says why a server could not hold the value.
func (v Value) Check(features Features) error {
	content := v.Content()
	switch {
	case !v.Exists() && v.expiry.Set:
		return errors.New("an absent key cannot have a TTL")
	case v.expiry.Set && v.expiry.TTL < time.Millisecond:
		return fmt.Errorf("a TTL must be at least 1ms, not %v", v.expiry.TTL)
	case writers[content.Type] != "" && resp.Reply(content.Body).Len() == 0:
		return fmt.Errorf("Redis cannot hold an empty %s: declare the key with probe.Absent()", content.Type) //nolint:staticcheck // a proper noun
	case len(content.Fields) == 0:
		return nil
	case content.Type != Hash:
		return fmt.Errorf("only a hash has field TTLs, and this is a %s", content.Type)
	case !features.FieldTTLs:
		return errors.New("field TTLs need Redis 7.4 or Valkey 9")
	}
	present := map[string]bool{}
	for pair := range slices.Chunk(v.Items(), 2) {
		present[pair[0]] = true
	}
	for field, expiry := range content.Fields {
		if !present[field] {
			return fmt.Errorf("field %s has a TTL and no value", text.Word(field))
		} else if expiry.TTL < time.Millisecond {
			return fmt.Errorf("the TTL of field %s must be at least 1ms, not %v", text.Word(field), expiry.TTL)
		}
	}
	return nil
}

var writers = map[string]string{List: "RPUSH", Set: "SADD", Hash: "HSET", ZSet: "ZADD"}

// Write sends the commands that create the value under an absent key. Each
// TTL starts anew from its duration.
func (v Value) Write(key string, send func(args ...string)) {
	switch content := v.Content(); {
	case !v.Exists():
		return
	case content.Type == String:
		send("SET", key, content.Body)
	case content.Dump != "":
		send("RESTORE", key, "0", content.Dump)
	case content.Type == Stream:
		v.Stream().write(key, send)
	case v.Opaque():
		send("RESTORE", key, "0", content.Body)
	default:
		for chunk := range slices.Chunk(v.Items(), chunkSize) {
			if content.Type == ZSet {
				slices.Reverse(chunk) // ZADD takes the score first
			}
			send(append([]string{writers[content.Type], key}, chunk...)...)
		}
	}
	v.WriteExpiries(key, "", func(e Expiry) int64 { return e.TTL.Milliseconds() }, send)
}

// WriteExpiries sends PEXPIRE and HPEXPIRE, with a suffix such as "AT", for
// each of the value's TTLs.
func (v Value) WriteExpiries(key, suffix string, millis func(Expiry) int64, send func(args ...string)) {
	for field, expiry := range v.Content().Fields {
		send("HPEXPIRE"+suffix, key, strconv.FormatInt(millis(expiry), 10), "FIELDS", "1", field)
	}
	if v.expiry.Set {
		send("PEXPIRE"+suffix, key, strconv.FormatInt(millis(v.expiry), 10))
	}
}
