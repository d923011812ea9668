package outcome

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"
)

// Lua's cjson and cmsgpack write the members of a table in no fixed order, and so
// does Go for some maps. So a text that is one whole document has its members sorted.

// longDocument is the length past which a document is compared as it is.
const longDocument = 1 << 20

func sortMembers(s string) string {
	switch {
	case s == "" || len(s) > longDocument:
	case (s[0] == '{' || s[0] == '[') && utf8.ValidString(s) && json.Valid([]byte(s)):
		var document any
		var out strings.Builder
		in, encoder := json.NewDecoder(strings.NewReader(s)), json.NewEncoder(&out)
		in.UseNumber()
		encoder.SetEscapeHTML(false)
		if in.Decode(&document) == nil && encoder.Encode(document) == nil {
			return strings.TrimSuffix(out.String(), "\n")
		}
	default:
		if sorted, rest, valid := sortMessagePack(s, 0); valid && rest == "" {
			return sorted
		}
	}
	return s
}

// sortMessagePack takes one value off s.
func sortMessagePack(s string, depth int) (sorted, rest string, valid bool) {
	header, size, items, isMap := messagePackHeader(s)
	if header == 0 || header+size > len(s) || items > len(s) || depth > 64 {
		return "", "", false
	}
	sorted, rest = s[:header+size], s[header+size:]
	var parts []string
	for i := range items {
		var part string
		if part, rest, valid = sortMessagePack(rest, depth+1); !valid {
			return "", "", false
		} else if isMap && i%2 == 1 {
			parts[len(parts)-1] += part
		} else {
			parts = append(parts, part)
		}
	}
	if isMap {
		slices.Sort(parts)
	}
	return sorted + strings.Join(parts, ""), rest, true
}

// messagePackHeader measures a value's header, and the bytes or the values that follow it. It is 0 for a type that cmsgpack does not write.
func messagePackHeader(s string) (header, size, items int, isMap bool) {
	if s == "" {
		return 0, 0, 0, false
	}
	count := func(width int) (n int) {
		for _, b := range []byte(s[1:min(1+width, len(s))]) {
			n = min(n<<8|int(b), longDocument+1)
		}
		return n
	}
	switch b := s[0]; {
	case b < 0x80, b >= 0xe0, b == 0xc0, b == 0xc2, b == 0xc3: // a small integer, nil or a boolean
		return 1, 0, 0, false
	case b < 0x90:
		return 1, 0, 2 * int(b&0xf), true
	case b < 0xa0:
		return 1, 0, int(b & 0xf), false
	case b < 0xc0:
		return 1, int(b & 0x1f), 0, false
	case b == 0xca, b == 0xcb: // a float
		return 1, 4 << (b - 0xca), 0, false
	case b >= 0xcc && b <= 0xd3: // an integer
		return 1, 1 << (b & 3), 0, false
	case b >= 0xd9 && b <= 0xdb: // a string
		return 1 + 1<<(b-0xd9), count(1 << (b - 0xd9)), 0, false
	case b == 0xdc, b == 0xdd:
		return 1 + 2<<(b-0xdc), 0, count(2 << (b - 0xdc)), false
	case b == 0xde, b == 0xdf:
		return 1 + 2<<(b-0xde), 0, 2 * count(2<<(b-0xde)), true
	}
	return 0, 0, 0, false
}
