package command

import "regexp"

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
