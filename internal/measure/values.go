package measure

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"
)

// Chance is all that differs between two calls of an operation.
type Chance struct {
	Token  string
	Now    time.Time
	Number int
	Bytes  [8]byte
}

// Real is what an application would use.
func Real(int) Chance {
	c := Chance{Token: fmt.Sprintf("%016x", rand.Uint64()), Now: time.Now(), Number: 1000 + rand.IntN(1_000_000)}
	for i := range c.Bytes {
		c.Bytes[i] = byte(rand.Uint32())
	}
	return c
}

// standIn is the same in every run, and differs between operations.
func standIn(op int) Chance {
	return Chance{
		Token:  fmt.Sprint("token", op),
		Now:    time.Unix(standInTime, int64(op+1)),
		Number: 1000 << (4 * op),
		Bytes:  [8]byte{0xfe, byte(op)},
	}
}

const standInTime = 1_111_111_111

type document struct {
	Count int
	By    string
	At    int64
}

// first is the value that a key is seeded with.
func first(kind string) string {
	return encode(kind, 1, Chance{Token: "seeded", Now: time.Unix(1e9, 0), Number: 0})
}

// encode writes a count as a value of a kind. Those that have no room for it are new each time.
func encode(kind string, count int, c Chance) string {
	switch kind {
	case "date":
		return time.Date(2030, time.Month(count), 1, 0, 0, 0, 0, time.UTC).Format(time.RFC3339)
	case "token":
		return c.Token
	case "time":
		return strconv.FormatInt(c.Now.UnixNano(), 10)
	case "random":
		return strconv.Itoa(count + c.Number)
	case "json":
		out, _ := json.Marshal(document{count, c.Token, c.Now.UnixNano()}) // of a plain struct
		return string(out)
	case "binary":
		return string(c.Bytes[:4]) + string([]byte{0, byte(count)}) + string(c.Bytes[4:])
	case "cipher":
		pad := sha256.Sum256(c.Bytes[:])
		return string(c.Bytes[:]) + string([]byte{pad[0] ^ byte(count)})
	}
	return strconv.Itoa(count)
}

// decode gives 0 for what it cannot read.
func decode(kind, value string) int {
	switch {
	case kind == "date":
		if t, err := time.Parse(time.RFC3339, value); err == nil {
			return (t.Year()-2030)*12 + int(t.Month())
		}
	case kind == "json":
		var d document
		_ = json.Unmarshal([]byte(value), &d) // else it counts from 0
		return d.Count
	case kind == "binary" && len(value) == 10:
		return int(value[5])
	case kind == "cipher" && len(value) == 9:
		return int(sha256.Sum256([]byte(value[:8]))[0] ^ value[8])
	}
	return number(value)
}

// number gives 0 for what is none, and for a time.
func number(value string) int {
	n, _ := strconv.ParseInt(value, 10, 32)
	if strconv.Itoa(int(n)) != value {
		return 0
	}
	return int(n)
}
