package keyspace

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/redisatom/redisatom/internal/resp"
)

//go:embed instant.lua
var instantScript string

// Scope is the named keys, or with Named false every key under Prefix.
type Scope struct {
	Named  bool
	Keys   []string
	Prefix string
}

// unknownAge is how many milliseconds ago a TTL may have been given, where
// nothing saw it being given.
const unknownAge = 2000

// Writes reads the server's count of writes from INFO persistence, or -1.
func Writes(info resp.Reply) int64 { return info.InfoInt("rdb_changes_since_last_save") }

// revision changes with each write. A save starts the count of writes anew.
func revision(info resp.Reply) [3]int64 {
	return [3]int64{Writes(info), info.InfoInt("rdb_saves"), info.InfoInt("rdb_last_save_time")}
}

// Instant reads one consistent instant of the selected database, db, on a
// server that others may be using. Plain reads serve when the server's count
// of writes shows that nobody wrote meanwhile; a script serves when not.
func Instant(c *resp.Conn, db int, scope Scope) (keys []string, values []Value, err error) {
	c.Send("TIME")
	for _, section := range []string{"persistence", "keyspace", "memory"} {
		c.Send("INFO", section)
	}
	AskFeatures(c)
	now, persistence := Millis(c.Receive()), c.Receive()
	all, memory := ParseCounts(c.Receive()), c.Receive().InfoInt("used_memory_dataset")
	features := ReadFeatures(c)
	if err := c.Err(); err != nil {
		return nil, nil, err
	}
	counts, counted := all[db]
	alone := counted && len(all) == 1 // the memory is this database's
	if len(scope.Keys) > MaxKeys || !scope.Named && scope.Prefix == "" && (counts.Keys > MaxKeys || alone && memory > MaxBytes) {
		return nil, nil, ErrTooLarge
	}
	if !alone { // a client's OnConnect may have selected another
		counts = Uncounted
	}
	r := Reader{Conn: c, Features: features, Counts: counts, Now: now, Since: now - unknownAge}
	if Writes(persistence) >= 0 {
		if keys = scope.Keys; !scope.Named {
			keys, r.Types, err = ListKeys(c, scope.Prefix, counts.Keys)
		}
		if err == nil {
			values, err = r.Read(keys)
		}
		if errors.Is(err, ErrTooLarge) || revision(c.Do("INFO", "persistence")) == revision(persistence) {
			return keys, values, err
		}
	}
	return r.readByScript(scope)
}

func (r Reader) readByScript(scope Scope) (keys []string, values []Value, err error) {
	args := []string{"EVAL", instantScript, "0", strconv.FormatBool(r.Deadlines), strconv.FormatBool(r.FieldTTLs)}
	if scope.Named {
		args = append(append(args, ""), scope.Keys...)
	} else {
		args = append(args, Escape(scope.Prefix)+"*")
	}
	reply := r.Conn.Do(args...)
	if err := r.Conn.Check(reply); err != nil {
		return nil, nil, fmt.Errorf("a script must read the keys when others write or INFO is denied: %w", err)
	}
	if reply.Len() > MaxKeys || len(reply) > MaxBytes {
		return nil, nil, ErrTooLarge
	}
	for item := range reply.All() {
		row := item.Items()
		value := decode(row[1].Text(), row[2])
		for pair := range slices.Chunk(row[3].Items(), 2) {
			r.setField(value, pair[0].Text(), pair[1].Int())
		}
		at, slack := row[4].Item(0).Int(), int64(0)
		if !r.Deadlines {
			at, slack = deadline(row[4].Item(0), row[4].Item(1), row[4].Item(2))
		}
		if r.FieldTTLs && value.Content().Type == Hash && row[2].Len() == 0 { // its last field has expired
			continue
		}
		keys, values = append(keys, row[0].Text()), append(values, value.WithExpiry(r.observed(at, slack)).Lapse(longAgo).At(r.Now))
	}
	return keys, values, nil
}
