package lua

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// SavedBadly says what keeps a script or a library from loading, if that is how its file was saved, and is otherwise empty.
func SavedBadly(src string) string {
	switch head := src[:min(len(src), 2)]; {
	case head == "\xff\xfe", head == "\xfe\xff", len(src) > 3 && strings.Count(src, "\x00") > len(src)/3:
		return "it was saved as UTF-16 or UTF-32, and Lua reads UTF-8"
	case strings.HasPrefix(src, "\ufeff"):
		return "it begins with a byte order mark (BOM)"
	}
	for i, t := range scan(src) {
		r, size := utf8.DecodeRuneInString(src[t.start:])
		switch {
		case i == 0 && strings.HasPrefix(src[t.start:], "#!"):
			return fmt.Sprintf("its #! is on line %d or behind a space, and must begin the first line", t.line)
		case r == 0:
			return fmt.Sprintf("it has a NUL byte on line %d", t.line)
		case r == utf8.RuneError && size == 1:
			return fmt.Sprintf("it has the byte 0x%02X of another encoding outside a string, on line %d", src[t.start], t.line)
		case r < ' ' || r > '~':
			return fmt.Sprintf("it has the character %U outside a string, on line %d", r, t.line)
		}
	}
	return ""
}
