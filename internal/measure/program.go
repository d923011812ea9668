// Package measure tells how often the explorer is right. It generates small
// programs from a seed, and finds by brute force which of them can do harm.
// It shares no code with the product; its test sets the two side by side.
package measure

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// Program is a starting state, and one operation to put under faults or several to race.
type Program struct {
	Seed [][]string
	Ops  []Operation
}

// Operation reads, may refuse, and then writes.
type Operation struct {
	Style    string // plain, pipeline, multi, watch, script or lock
	Reads    [][]string
	Lookups  int    // reads of other keys, between its reads and its writes
	Guard    string // refuses if its first read is "empty", "present" or "low"
	Writes   [][]string
	StopAtNo bool   // refuses if its first write answers 0 or nil
	Values   string // what $new and $next are: see values
	Result   string // error, bool, count, word, struct or raw
	OnError  string // return, refuse or ignore
	Retries  int    // of a WATCH that aborted, or of a lock that was taken
}

// Constant reports whether every run of the program sends the same values.
func (p Program) Constant() bool {
	return !slices.ContainsFunc(p.Ops, func(op Operation) bool {
		return op.Style == "lock" || op.Values != "constant" && op.Values != "date" ||
			slices.ContainsFunc(op.Writes, func(w []string) bool { return w[0] == "XADD" })
	})
}

// Encrypted reports whether the program's values are bytes that all vary.
func (p Program) Encrypted() bool { return p.Ops[0].Values == "cipher" }

func (p Program) String() string {
	out := fmt.Sprintf("seed %q", p.Seed)
	for _, op := range p.Ops {
		out += fmt.Sprintf("\n%+v", op)
	}
	return out
}

// family is commands that work on the same keys. $new is a fresh value, $next
// follows from the first read, $amount is a number, and $me names the operation.
type family struct{ seeds, reads, writes string }

var families = []family{
	{"SET n 1|SET n 5", "GET n|GET n|EXISTS n", "SET n $plus|SET n $plus|INCR n|INCRBY n $amount|DECR n|DEL n|SET n 3|SETNX n 1"},
	{"SET m 2", "GET m|MGET n m", "INCR m|SET m $plus|DECRBY m 2|MSET n 7 m 7|EXPIRE m 600"},
	{"SET doc $first", "GET doc", "SET doc $next|SET doc $next|SET doc $new|SET doc $new NX|GETSET doc $new|SET doc $next EX 600"},
	{
		"SET text $first",
		"GET text|EXISTS text",
		"SET text $new|SET text $new EX 60|APPEND text $me|DEL text|SET text $new XX|EXPIRE text 900",
	},
	{
		"HSET h n 1|HSET h n 2 g x",
		"HGET h n|HGET h n|HLEN h|HEXISTS h f",
		"HSET h n $plus|HINCRBY h n $amount|HSET h f $new|HSETNX h f $new|HDEL h n|HSET h $me 1",
	},
	{"HSET docs d $first", "HGET docs d", "HSET docs d $next|HSET docs d $new"},
	{"RPUSH l a|RPUSH l a b c", "LLEN l|LINDEX l 0", "RPUSH l $new|LPUSH l $me|LPOP l|LTRIM l 0 1|LREM l 1 a|LMOVE l done LEFT RIGHT"},
	{"SADD s a|SADD s a b", "SCARD s|SISMEMBER s a", "SADD s a|SADD s $me|SREM s a|SADD s $token|SMOVE s taken a"},
	{"ZADD z 1 a 2 b", "ZSCORE z a|ZCARD z", "ZADD z $plus a|ZINCRBY z 2 a|ZADD z 5 $me|ZREM z a|ZPOPMIN z|ZADD z NX 3 a"},
	{"XADD x 1-1 f v", "XLEN x", "XADD x * f $new|XADD x MAXLEN 1 * by $me"},
	{"SETBIT b 1 1", "BITCOUNT b|PFCOUNT p", "SETBIT b 3 1|PFADD p $me|PUBLISH news $new|SET job:$token $new"},
}

// Generate makes the program of a seed. An odd one gives a race.
func Generate(seed uint64) Program {
	g := generator{rand.New(rand.NewPCG(seed, 11))}
	used := []family{families[g.IntN(len(families))], families[g.IntN(len(families))]}
	kind := g.pick("constant|constant|constant|date|token|time|random|json|binary|cipher")
	var p Program
	for _, f := range used {
		if g.IntN(3) > 0 {
			seed := strings.Fields(g.pick(f.seeds))
			if at := slices.Index(seed, "$first"); at >= 0 {
				seed[at] = first(kind)
			}
			if !slices.ContainsFunc(p.Seed, func(other []string) bool { return other[1] == seed[1] }) {
				p.Seed = append(p.Seed, seed)
			}
		}
	}
	count := 1
	if seed%2 == 1 {
		count = 2 + g.IntN(8)/7
	}
	for i := range count {
		if i > 0 && g.IntN(2) == 0 {
			p.Ops = append(p.Ops, p.Ops[0])
		} else {
			p.Ops = append(p.Ops, g.operation(used, kind, count))
		}
	}
	return p
}

// noMeansNothing reports whether a write that answers 0 or nil has changed nothing.
func noMeansNothing(write []string) bool {
	return slices.Contains(strings.Fields("DEL HDEL SREM ZREM LREM LPOP LMOVE SMOVE SADD SETNX HSETNX EXPIRE"), write[0]) ||
		slices.Contains(write, "NX") || slices.Contains(write, "XX")
}

type generator struct{ *rand.Rand }

func (g generator) pick(choices string) string {
	all := strings.Split(choices, "|")
	return all[g.IntN(len(all))]
}

func (g generator) operation(used []family, values string, operations int) Operation {
	op := Operation{
		Style: g.pick("plain|plain|plain|pipeline|multi|watch|watch|script|script|lock"), Values: values,
		Result: g.pick("error|bool|count|word|struct|raw"), OnError: g.pick("return|return|return|refuse|ignore"), Retries: g.IntN(2) * 2,
	}
	for i := range g.IntN(3) {
		op.Reads = append(op.Reads, strings.Fields(g.pick(used[i].reads)))
	}
	for i := range max(g.IntN(3), 1-len(op.Reads)) + g.IntN(2) {
		op.Writes = append(op.Writes, strings.Fields(g.pick(used[i%2].writes)))
	}
	if len(op.Reads) > 0 && len(op.Writes) > 0 {
		op.Guard, op.Lookups = g.pick("||empty|present|low"), g.IntN(4)*g.IntN(2)
	}
	op.StopAtNo = len(op.Writes) > 1 && noMeansNothing(op.Writes[0]) && g.IntN(2) == 0
	switch {
	case op.Style == "watch" && (len(op.Reads) == 0 || len(op.Writes) == 0):
		op.Style = "plain"
	case op.Style == "script" && values != "constant" && strings.Contains(fmt.Sprint(op.Writes), "$next"):
		op.Style = "multi" // only Go can decode these
	}
	if operations == 3 { // so that there are not too many interleavings
		op.Reads, op.Writes = op.Reads[:min(len(op.Reads), 1)], op.Writes[:min(len(op.Writes), 2-min(len(op.Reads), 1))]
		op.Lookups, op.Retries, op.StopAtNo = 0, 0, op.StopAtNo && len(op.Writes) > 1
		if op.Style == "lock" {
			op.Style = "plain"
		}
	}
	return op
}
