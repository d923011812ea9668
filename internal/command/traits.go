package command

import (
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/resp"
)

// Trait is something that a command does, and that a server does not say of it.
type Trait int

// The traits.
const (
	Counts       Trait = 1 << iota // adds to a number
	Appends                        // adds to the end of a string
	Stores                         // sets a string or a field to an argument; see Stored
	Replaces                       // and in doing so replaces the whole key
	Deletes                        // removes whole keys
	GivesContent                   // its reply holds what a string or a field holds
	GivesItems                     // its reply holds elements of a collection
	SetsTTL                        // it changes a TTL, and nothing else
	ReadsTTL                       // its reply says how long a key or a field has left
	Unordered                      // its reply is in the order of a hash table
	LooksUp                        // it asks for the fields or members that follow its key
	Local                          // no other client can notice it
	CleansUp                       // it leaves MULTI or WATCH

	zeroIsIdle // a reply of 0 says that it changed nothing
	nilIsIdle  // and so does a null
)

var traits = func() map[string]Trait {
	all := map[string]Trait{}
	for trait, names := range map[Trait]string{
		Counts:       "INCR INCRBY INCRBYFLOAT DECR DECRBY HINCRBY HINCRBYFLOAT ZINCRBY",
		Appends:      "APPEND",
		Stores:       "SET SETNX SETEX PSETEX GETSET MSET MSETNX HSET HMSET HSETNX",
		Replaces:     "SET SETEX PSETEX GETSET MSET",
		Deletes:      "DEL UNLINK GETDEL",
		GivesContent: "GET GETEX GETSET GETDEL GETRANGE MGET HGET HMGET HGETALL HVALS HSCAN HRANDFIELD HGETEX HGETDEL",
		GivesItems: "LPOP RPOP BLPOP BRPOP LMPOP BLMPOP LMOVE BLMOVE RPOPLPUSH BRPOPLPUSH SPOP SMOVE ZPOPMIN ZPOPMAX BZPOPMIN BZPOPMAX " +
			"ZMPOP BZMPOP XREADGROUP XCLAIM XAUTOCLAIM",
		SetsTTL:   "EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST GETEX",
		ReadsTTL:  "TTL PTTL EXPIRETIME PEXPIRETIME HTTL HPTTL HEXPIRETIME HPEXPIRETIME",
		Unordered: "SMEMBERS SUNION SINTER SDIFF KEYS HKEYS HVALS HGETALL",
		LooksUp:   "HGET HMGET HEXISTS HSETNX HSTRLEN HDEL HINCRBY HINCRBYFLOAT ZSCORE ZMSCORE ZRANK ZREVRANK ZREM SISMEMBER SMISMEMBER SREM SMOVE",
		Local:     "MULTI UNWATCH DISCARD QUIT ECHO TIME INFO SCRIPT FUNCTION",
		CleansUp:  "UNWATCH DISCARD RESET QUIT",
		zeroIsIdle: "SETNX HSETNX MSETNX RENAMENX DEL UNLINK HDEL XDEL LREM SREM ZREM SADD SMOVE LPUSHX RPUSHX XACK PERSIST " +
			"EXPIRE PEXPIRE EXPIREAT PEXPIREAT",
		nilIsIdle: "LPOP RPOP BLPOP BRPOP SPOP LMOVE BLMOVE RPOPLPUSH BRPOPLPUSH GETDEL",
	} {
		for name := range strings.FieldsSeq(names) {
			all[name] |= trait
		}
	}
	return all
}()

// Has reports whether a command has any of the traits.
func Has(name string, wanted Trait) bool { return traits[name]&wanted != 0 }

// Idle reports whether a write's reply says that it changed nothing.
func Idle(name string, args []string, reply resp.Reply) bool {
	if name == "SET" && !hasOption(args, "GET") {
		return reply.IsNil()
	}
	return reply == ":0\r\n" && Has(name, zeroIsIdle) || reply.IsNil() && Has(name, nilIsIdle)
}

func hasOption(set []string, option string) bool {
	return len(set) > 3 && slices.ContainsFunc(set[3:], func(arg string) bool { return strings.EqualFold(arg, option) })
}

// Conditional reports whether a command that Stores may leave the value as it is.
func Conditional(name string, args []string) bool {
	return strings.HasSuffix(name, "NX") || name == "SET" && (hasOption(args, "NX") || hasOption(args, "XX"))
}

// NeedsKey reports whether a Conditional command stores only if the key exists, and not only if it is absent.
func NeedsKey(name string, args []string) bool { return name == "SET" && hasOption(args, "XX") }

// Stored is the value that a command that Stores gives to a key, or for a hash to a field.
func Stored(name string, args []string, key, field string) (value string, stores bool) {
	from, want := 1, key
	switch name {
	case "SETEX", "PSETEX":
		return args[len(args)-1], len(args) == 4
	case "SET", "SETNX", "GETSET":
		args = args[:min(len(args), 3)]
	case "HSET", "HMSET", "HSETNX":
		from, want = 2, field
	}
	for i := from; Has(name, Stores) && i+1 < len(args); i += 2 {
		if args[i] == want {
			value, stores = args[i+1], true
		}
	}
	return value, stores
}

// LookedUp lists the fields or members that a command that LooksUp asks for.
func LookedUp(name string, args []string) []string {
	switch {
	case !Has(name, LooksUp) || len(args) < 3:
		return nil
	case name == "SMOVE":
		return args[3:]
	case Has(name, Counts|Stores) || strings.HasSuffix(name, "RANK"):
		return args[2:3]
	}
	return args[2:]
}

// Family is a command's name, alike whether or not its script is cached.
func Family(name string) string { return strings.Replace(name, "EVALSHA", "EVAL", 1) }

// TTL is where a request has the time to live that it gives.
type TTL struct {
	At       int  // the index of the amount
	Millis   bool // else seconds
	Deadline bool // the amount is a Unix time
	Fields   bool // it is for fields of a hash, and not for the key
}

var ttlForms = map[string]TTL{
	"EX": {}, "EXPIRE": {}, "SETEX": {}, "HEXPIRE": {Fields: true},
	"PX": {Millis: true}, "PEXPIRE": {Millis: true}, "PSETEX": {Millis: true}, "HPEXPIRE": {Millis: true, Fields: true},
	"EXAT": {Deadline: true}, "EXPIREAT": {Deadline: true}, "HEXPIREAT": {Deadline: true, Fields: true},
	"PXAT": {Millis: true, Deadline: true}, "PEXPIREAT": {Millis: true, Deadline: true},
	"HPEXPIREAT": {Millis: true, Deadline: true, Fields: true},
}

// ttlOptionsFrom says where the options begin of each command that takes a TTL as one.
var ttlOptionsFrom = map[string]int{"SET": 3, "GETEX": 2, "HSETEX": 2, "HGETEX": 2}

// GivenTTL finds the TTL that a request gives.
func GivenTTL(name string, args []string) (TTL, bool) {
	ttl, gives := ttlForms[name]
	ttl.At = 2
	if from, hasOptions := ttlOptionsFrom[name]; hasOptions {
		for at := from; at < len(args) && !gives && Upper(args, at) != "FIELDS"; at++ {
			ttl, gives = ttlForms[Upper(args, at)]
			ttl.At, ttl.Fields = at+1, name[0] == 'H'
		}
	}
	return ttl, gives && ttl.At < len(args)
}

// DropsTTL reports whether a request that gives no TTL takes a key's away.
func DropsTTL(name string, args []string) bool {
	return name == "PERSIST" || Has(name, Deletes) || Has(name, Replaces) && !Conditional(name, args) && !hasOption(args, "KEEPTTL")
}

var types = []struct {
	commands *regexp.Regexp
	name     string
}{
	{regexp.MustCompile(`^(GET(SET|DEL|EX|RANGE|BIT)?|SET(RANGE|BIT)|(INCR|DECR).*|APPEND|STRLEN|BIT.*|PF.*|LCS)$`), "string"},
	{regexp.MustCompile(`^B?(L[A-Z]+|RPOP.*|RPUSHX?)$`), "list"},
	{regexp.MustCompile(`^S(ADD|REM|POP|CARD|SCAN|MOVE|MEMBERS|M?ISMEMBER|RANDMEMBER|(INTER|UNION|DIFF).*)$`), "set"},
	{regexp.MustCompile(`^H[A-Z]+$`), "hash"},
	{regexp.MustCompile(`^(B?Z|GEO)[A-Z_]+$`), "zset"},
	{regexp.MustCompile(`^X[A-Z]+$`), "stream"},
}

// TypeOf is the type of key that a command works on, or empty when any will do.
func TypeOf(name string) string {
	for _, t := range types {
		if t.commands.MatchString(name) {
			return t.name
		}
	}
	return ""
}
