// Package lua finds the Redis calls in a script, and makes a copy that reports
// them. It works on tokens with byte offsets, so the copy keeps every line.
package lua

import "strings"

type token struct {
	text       string
	start, end int
	line       int
	column     int // in bytes, from 1
}

func (t token) isName() bool { return t.text != "" && isWord(t.text[0]) && t.text[0]-'0' > 9 }

func (t token) isString() bool {
	return len(t.text) > 1 && (t.text[0] == '"' || t.text[0] == '\'' || t.text[0] == '[')
}

// literal is the content of a quoted string that has no escapes.
func (t token) literal() (string, bool) {
	if !t.isString() || t.text[0] == '[' || strings.Contains(t.text, `\`) {
		return "", false
	}
	return t.text[1 : len(t.text)-1], true
}

type tokens []token

// at is safe out of range, where it gives an empty token.
func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// closing finds the bracket that matches the one at i.
func (ts tokens) closing(i int) int {
	for depth := 0; i < len(ts); i++ {
		switch ts[i].text {
		case "(", "[", "{":
			depth++
		case ")", "]", "}":
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return len(ts) - 1
}

func isWord(c byte) bool { return c == '_' || c-'0' <= 9 || (c|0x20)-'a' < 26 }

// bodyStart is where the Lua begins, past a shebang line.
func bodyStart(src string) int {
	if !strings.HasPrefix(src, "#!") {
		return 0
	}
	if end := strings.IndexByte(src, '\n'); end >= 0 {
		return end + 1
	}
	return len(src)
}

// scan cuts Lua 5.1 into tokens. It accepts any bytes; the server judges them.
func scan(src string) (ts tokens) {
	line, lineStart := 1, 0
	counted := max(bodyStart(src)-1, 0) // the server gives Lua no more of a shebang line than its end
	for i := bodyStart(src); i < len(src); {
		start, c := i, src[i]
		switch {
		case c == ' ' || '\t' <= c && c <= '\r':
			i++
			continue
		case strings.HasPrefix(src[i:], "--"):
			if i = longBracketEnd(src, i+2); i == start+2 {
				for i < len(src) && src[i] != '\n' && src[i] != '\r' {
					i++
				}
			}
			continue
		case isWord(c):
			for i < len(src) && (isWord(src[i]) || src[i] == '.' && c-'0' <= 9) {
				i++
			}
		case c == '"' || c == '\'':
			for i++; i < len(src) && src[i] != c; i++ {
				if src[i] == '\\' {
					i++
				}
			}
			i = min(i+1, len(src))
		case c == '.':
			for i < len(src) && src[i] == '.' {
				i++
			}
		case strings.IndexByte("=~<>", c) >= 0 && strings.HasPrefix(src[i+1:], "="):
			i += 2
		default:
			i = max(longBracketEnd(src, i), i+1)
		}
		if passed := src[counted:start]; strings.ContainsAny(passed, "\r\n") {
			line, lineStart = line+lineBreaks(passed), counted+strings.LastIndexAny(passed, "\r\n")+1
		}
		ts, counted = append(ts, token{src[start:i], start, i, line, start - lineStart + 1}), start
	}
	return ts
}

// longBracketEnd skips a [==[ ... ]==] that starts at i, and is i if none does.
func longBracketEnd(src string, i int) int {
	if !strings.HasPrefix(src[i:], "[") {
		return i
	}
	rest := strings.TrimLeft(src[i+1:], "=")
	if !strings.HasPrefix(rest, "[") {
		return i
	}
	closer := "]" + src[i+1:len(src)-len(rest)] + "]"
	if _, after, found := strings.Cut(rest[1:], closer); found {
		return len(src) - len(after)
	}
	return len(src)
}

// lineBreaks counts as Lua does: CR, LF, CRLF and LFCR are one each.
func lineBreaks(s string) (n int) {
	for i := 0; i < len(s); i++ {
		if s[i] == '\n' || s[i] == '\r' {
			if n++; i+1 < len(s) && s[i+1] == '\n'+'\r'-s[i] {
				i++
			}
		}
	}
	return n
}
