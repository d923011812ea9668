package secret

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/redisatom/redisatom/internal/text"
)

// Distinctive is the length from which text that equals a password is taken to be that password.
const Distinctive = 8

// Scrub replaces each secret in s, also as a server or a formatter repeats it:
// on one line, escaped, percent-encoded, or cut short.
func Scrub(s string, secrets []string) string {
	for _, secret := range secrets {
		quoted := strconv.Quote(secret)
		for _, form := range slices.Compact([]string{
			quoted[1 : len(quoted)-1], text.Line(secret), secret, oneLine.Replace(secret),
		}) {
			s = scrubForm(s, form)
		}
	}
	return s
}

var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

// scrubForm leaves a short secret where it is part of a longer word: there it
// is chance, and "WRONG(redacted)" would both give it away and change the error.
func scrubForm(s, secret string) string {
	inWord := func(i int) bool {
		return i >= 0 && i < len(s) && (unicode.IsLetter(rune(s[i])) || unicode.IsDigit(rune(s[i]))) && s[i] < utf8.RuneSelf
	}
	var out strings.Builder
	done := 0
	for start := 0; start < len(s) && secret != ""; start++ {
		end, matched := spelt(s, start, secret)
		if matched >= Distinctive || matched == len(secret) && !inWord(start-1) && !inWord(end) {
			out.WriteString(s[done:start] + Redacted)
			done, start = end, end-1
		}
	}
	return out.String() + s[done:]
}

// spelt measures how much of secret s has from start on, with each byte as it is or as a URL encodes it.
func spelt(s string, start int, secret string) (end, matched int) {
	for end = start; end < len(s) && matched < len(secret); matched++ {
		switch want := secret[matched]; {
		case s[end] == '%' && end+3 <= len(s) && strings.EqualFold(s[end+1:end+3], hex.EncodeToString([]byte{want})):
			end += 3
		case s[end] == want, s[end] == '+' && want == ' ':
			end++
		default:
			return end, matched
		}
	}
	return end, matched
}
