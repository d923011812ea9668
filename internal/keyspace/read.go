package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/text"
)

// The most state that is read or written. More is refused, never truncated.
const (
	MaxKeys  = 2_000_000
	MaxBytes = 1 << 30
)

// ErrTooLarge reports state past the limits.
var ErrTooLarge = errors.New("the state is past the limit of 2,000,000 keys or 1 GiB")

// readers holds the command that reads each type; the key goes in the empty place.
var readers = map[string][]string{
	String: {"GET", ""},
	List:   {"LRANGE", "", "0", "-1"},
	Set:    {"SMEMBERS", ""},
	Hash:   {"HGETALL", ""},
	ZSet:   {"ZRANGE", "", "0", "-1", "WITHSCORES"},
	Stream: {"XINFO", "STREAM", "", "FULL", "COUNT", "0"},
}

// Counts is what INFO keyspace says of one database. -1 is unknown.
type Counts struct{ Keys, Expiring, ExpiringFields int }

// Uncounted stands in where INFO is not allowed.
var Uncounted = Counts{-1, -1, -1}

// ParseCounts reads INFO keyspace. An empty database is left out.
func ParseCounts(info resp.Reply) map[int]Counts {
	all := map[int]Counts{}
	for line := range strings.FieldsSeq(info.Text()) {
		name, fields, _ := strings.Cut(line, ":")
		db, err := strconv.Atoi(strings.TrimPrefix(name, "db"))
		if err != nil {
			continue
		}
		counts := Uncounted
		for field := range strings.SplitSeq(fields, ",") {
			name, value, _ := strings.Cut(field, "=")
			switch n, _ := strconv.Atoi(value); name {
			case "keys":
				counts.Keys = n
			case "expires":
				counts.Expiring = n
			case "subexpiry", "keys_with_volatile_items":
				counts.ExpiringFields = n
			}
		}
		all[db] = counts
	}
	return all
}

// Millis reads the reply to TIME. Where TIME is denied, it is this machine's time.
func Millis(reply resp.Reply) int64 {
	if !reply.IsAggregate() {
		return time.Now().UnixMilli()
	}
	return reply.Item(0).Int()*1000 + reply.Item(1).Int()/1000
}

// Reader reads keys of the selected database without touching them. The
// caller checks that nobody wrote meanwhile.
type Reader struct {
	Conn *resp.Conn
	Features
	Counts Counts // lets the reader skip TTLs that no key has
	Now    int64  // the server's time
	Since  int64  // no TTL that is read was given before this
	// Types, if set, holds the type of each key, which saves asking for it.
	Types []string
	// Last, if set, may queue requests behind the last round, and so save one
	// of its own. The caller receives their replies.
	Last func()
}

// Read returns the value of each key.
func (r Reader) Read(keys []string) ([]Value, error) {
	types, err := r.types(keys)
	if err != nil {
		return nil, err
	}
	r.Ask(keys, types)
	fields := r.FieldTTLs && r.Counts.ExpiringFields != 0
	if r.Last != nil && !fields {
		r.Last()
	}
	values, err := r.Take(keys, types)
	if err == nil && fields {
		err = r.fieldExpiries(keys, values)
	}
	return values, err
}

func (r Reader) types(keys []string) (types []string, err error) {
	if r.Types != nil {
		return r.Types, nil
	}
	for _, key := range keys {
		r.Conn.Send("TYPE", key)
	}
	types = make([]string, len(keys))
	for i, key := range keys {
		types[i] = r.receive(key, &err).Text()
	}
	return types, err
}

// receive keeps the first failure in *first, so that a round is read to its end.
func (r Reader) receive(key string, first *error) resp.Reply {
	reply := r.Conn.Receive()
	if strings.HasPrefix(string(reply), "-ERR no such key") { // a stream expired between the rounds
		return ""
	}
	if err := r.Conn.Check(reply); err != nil && *first == nil {
		*first = fmt.Errorf("read key %s: %w", text.Word(key), err)
	}
	return reply
}

// Ask queues the reads of keys of the given types.
func (r Reader) Ask(keys, types []string) {
	c, expiring := r.Conn, r.Counts.Expiring != 0
	var args []string
	for i, key := range keys {
		if types[i] == None {
			continue
		}
		reader := readers[types[i]]
		if reader != nil {
			args = append(args[:0], reader...)
			args[slices.Index(args, "")] = key
			c.Send(args...)
		}
		if reader == nil || types[i] == Stream {
			c.Send("DUMP", key)
		}
		if expiring && r.Deadlines {
			c.Send("PEXPIRETIME", key)
		} else if expiring {
			c.Send("TIME")
			c.Send("PTTL", key)
			c.Send("TIME")
		}
	}
}

// Take receives what Ask asked for: whole values, but for the TTLs of fields.
func (r Reader) Take(keys, types []string) (values []Value, err error) {
	c, expiring := r.Conn, r.Counts.Expiring != 0
	values = make([]Value, len(keys))
	size := 0
	for i, key := range keys {
		if types[i] == None {
			continue
		}
		reply := r.receive(key, &err)
		if size += len(reply); size > MaxBytes {
			c.Abandon(ErrTooLarge)
			return nil, ErrTooLarge
		}
		value := decode(types[i], reply)
		if types[i] == Stream {
			if dump := c.Receive(); value.Exists() && !dump.IsError() {
				value.content.Dump = dump.Text()
			}
		}
		at, slack := int64(-1), int64(0)
		if expiring && r.Deadlines {
			at = r.receive(key, &err).Int()
		} else if expiring {
			at, slack = deadline(c.Receive(), r.receive(key, &err), c.Receive())
		}
		emptied := r.FieldTTLs && types[i] == Hash && reply.Len() == 0
		if at != gone && !emptied { // else it expired between the rounds
			values[i] = value.WithExpiry(r.observed(at, slack)).At(r.Now)
		}
	}
	return values, err
}

// gone is the TTL or deadline of a key or a field that does not exist.
const gone = -2

// deadline works one out from PTTL between two TIMEs, for 6.2.
func deadline(before, ttl, after resp.Reply) (at, slack int64) {
	if ttl.Int() < 0 {
		return ttl.Int(), 0
	}
	from := Millis(before)
	return from + ttl.Int(), Millis(after) - from
}

func (r Reader) observed(at, slack int64) Expiry {
	if at < 0 {
		return Expiry{}
	}
	return Expiry{Set: true, At: at, Since: r.Since, Slack: slack}
}

func decode(typ string, reply resp.Reply) Value {
	switch {
	case reply.IsNil() || reply.IsError() || reply == "":
		return Value{}
	case typ == List:
		return Value{content: &Content{Type: List, Body: string(reply)}}
	case typ == Set || typ == Hash || typ == ZSet:
		return Collection(typ, reply.Strings())
	case typ == Stream:
		return parseStream(reply)
	}
	return Value{content: &Content{Type: typ, Body: reply.Text()}}
}

func (r Reader) fieldExpiries(keys []string, values []Value) (err error) {
	fields := make([][]string, len(keys))
	for i, value := range values {
		if value.Content().Type != Hash {
			continue
		}
		for pair := range slices.Chunk(value.Items(), 2) {
			fields[i] = append(fields[i], pair[0])
		}
		for chunk := range slices.Chunk(fields[i], chunkSize) {
			r.Conn.Send(append([]string{"HPEXPIRETIME", keys[i], "FIELDS", strconv.Itoa(len(chunk))}, chunk...)...)
		}
	}
	for i := range values {
		for chunk := range slices.Chunk(fields[i], chunkSize) {
			for j, at := range r.receive(keys[i], &err).Items() {
				r.setField(values[i], chunk[j], at.Int())
			}
		}
		values[i] = values[i].Lapse(longAgo).At(r.Now)
	}
	return err
}

// longAgo stands for the deadline of a field that expired between the rounds.
const longAgo = 1

// setField completes a value that is still being read.
func (r Reader) setField(v Value, field string, at int64) {
	if at == gone {
		at = longAgo
	} else if at < 0 {
		return
	}
	if v.content.Fields == nil {
		v.content.Fields = map[string]Expiry{}
	}
	v.content.Fields[field] = r.observed(at, 0)
}
