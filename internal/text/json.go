package text

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// quotedMark starts a JSON string that holds a Go string literal. JSON alone
// cannot carry bytes that are not UTF-8.
const quotedMark = "go-quoted:"

// Marshal encodes v as indented JSON from which Unmarshal gets every byte back.
func Marshal[T any](v T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	err := encoder.Encode(Rewrite(v, func(s string) string {
		if utf8.ValidString(s) && !strings.HasPrefix(s, quotedMark) {
			return s
		}
		return quotedMark + strconv.QuoteToASCII(s)
	}))
	return out.Bytes(), err
}

// Unmarshal decodes what Marshal wrote.
func Unmarshal[T any](data []byte) (v T, err error) {
	if err := json.Unmarshal(data, &v); err != nil {
		return v, err
	}
	v = Rewrite(v, func(s string) string {
		literal, marked := strings.CutPrefix(s, quotedMark)
		if !marked {
			return s
		}
		raw, bad := strconv.Unquote(literal)
		if bad != nil {
			err = fmt.Errorf("string %s: %w", Quote(s), bad)
		}
		return raw
	})
	return v, err
}
