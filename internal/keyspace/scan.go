package keyspace

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/resp"
)

// Escape makes a glob pattern that matches only s.
func Escape(s string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`).Replace(s)
}

// Scan lists the keys under a prefix in the selected database.
func Scan(c *resp.Conn, prefix string) ([]string, error) { return scan(c, "MATCH", Escape(prefix)+"*") }

// ListKeys is Scan for a database with count keys, if known. For a whole large one it
// gives the keys' types too: a scan for each type costs less than a TYPE for each key.
func ListKeys(c *resp.Conn, prefix string, count int) (keys, types []string, err error) {
	if prefix == "" && count >= 1000 {
		for _, kind := range []string{String, Hash, List, Set, ZSet, Stream} {
			found, err := scan(c, "TYPE", kind)
			if err != nil {
				return nil, nil, err
			}
			if keys, types = append(keys, found...), append(types, slices.Repeat([]string{kind}, len(found))...); len(keys) == count {
				return keys, types, nil
			}
		}
	}
	keys, err = Scan(c, prefix)
	return keys, nil, err
}

func scan(c *resp.Conn, filter, value string) (keys []string, err error) {
	pages := 0
	err = eachPage(c, filter, value, func(page []string) error {
		pages++
		if keys = append(keys, page...); len(keys) > MaxKeys {
			return ErrTooLarge
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if pages > 1 { // a key can come on two pages
		slices.Sort(keys)
		keys = slices.Compact(keys)
	}
	return keys, nil
}

// Unlink removes the keys under a prefix in the selected database, however many they are.
func Unlink(c *resp.Conn, prefix string) error {
	return eachPage(c, "MATCH", Escape(prefix)+"*", func(page []string) error {
		var requests [][]string
		for chunk := range slices.Chunk(page, chunkSize) {
			requests = append(requests, append([]string{"UNLINK"}, chunk...))
		}
		return c.Run(requests...)
	})
}

func eachPage(c *resp.Conn, filter, value string, use func(keys []string) error) error {
	for cursor := "0"; ; {
		reply := c.Do("SCAN", cursor, filter, value, "COUNT", "20000")
		if err := c.Check(reply); err != nil {
			return fmt.Errorf("list keys: %w", err)
		}
		cursor = reply.Item(0).Text()
		if err := use(reply.Item(1).Strings()); err != nil || cursor == "0" {
			return err
		}
	}
}
