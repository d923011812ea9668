package keyspace

import (
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
)

const dbMark = "\x00db"

// Qualify names a key of a database other than the fixture's own.
func Qualify(db int, key string) string { return dbMark + strconv.Itoa(db) + "\x00" + key }

// Locate undoes Qualify; any other name is a key of the database home.
func Locate(name string, home int) (db int, key string) {
	if rest, ok := strings.CutPrefix(name, dbMark); ok {
		number, key, found := strings.Cut(rest, "\x00")
		if db, err := strconv.Atoi(number); found && err == nil {
			return db, key
		}
	}
	return home, name
}

// Name is the name under which a state holds a key.
func Name(db, home int, key string) string {
	if db == home && !strings.HasPrefix(key, dbMark) {
		return key
	}
	return Qualify(db, key)
}

// Names lists the keys that a command in database db names, as a state names
// them. complete is false when it may use others too.
func Names(table command.Table, db, home int, name string, args []string) (names []string, complete bool) {
	names, complete = table.Keys(name, args)
	for i, key := range names {
		names[i] = Name(db, home, key)
	}
	return names, complete
}
