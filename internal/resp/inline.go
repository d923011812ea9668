package resp

import (
	"strconv"
	"strings"
)

const space = " \t\r\n\v\f"

// SplitArgs splits an inline request or a MONITOR line by the server's quoting rules.
func SplitArgs(line string) (args []string, err error) {
	for {
		if line = strings.TrimLeft(line, space); line == "" {
			return args, nil
		}
		end := strings.IndexAny(line, " \t\r\n\"'")
		if end < 0 {
			return append(args, line), nil
		}
		arg := line[:end]
		if line = line[end:]; line[0] == '"' || line[0] == '\'' {
			var quoted string
			if quoted, line, err = unquote(line); err != nil {
				return nil, err
			}
			arg += quoted
		}
		args = append(args, arg)
	}
}

func unquote(s string) (text, rest string, err error) {
	quote := s[0]
	var out strings.Builder
	for i := 1; i < len(s); i++ {
		c := s[i]
		switch {
		case c == quote && (i+1 == len(s) || strings.IndexByte(space, s[i+1]) >= 0):
			return out.String(), s[i+1:], nil
		case c == quote:
			return "", "", ErrProtocol
		case c != '\\' || i+1 == len(s) || quote == '\'' && s[i+1] != '\'':
		default:
			i++
			c = s[i]
			if at := strings.IndexByte("nrtba", c); at >= 0 {
				c = "\n\r\t\b\a"[at]
			} else if c == 'x' && i+2 < len(s) {
				if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
					c, i = byte(n), i+2
				}
			}
		}
		out.WriteByte(c)
	}
	return "", "", ErrProtocol
}
