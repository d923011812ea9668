package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const masked = "<masked>"

// masks says what varies from run to run.
type masks struct {
	texts    []string
	patterns []*regexp.Regexp
	keys     []string
	result   bool
}

var (
	randomPrefix = regexp.MustCompile(`redisatom:[a-z2-7]{12}:`)
	streamID     = regexp.MustCompile(`\b\d{13}-\d+\b`)
)

// masker returns the function that hides what varies in one of the user's
// strings: what the options name, a URL fixture's own prefix, and the stream
// IDs that the server's clock has just made.
func (m masks) masker() func(string) string {
	var pairs []string
	for _, text := range slices.SortedStableFunc(slices.Values(m.texts), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, text, fmt.Sprintf("<masked-%d>", slices.Index(m.texts, text)+1))
	}
	texts := strings.NewReplacer(pairs...)
	return func(s string) string {
		s = texts.Replace(s)
		if strings.Contains(s, "redisatom:") {
			s = randomPrefix.ReplaceAllLiteralString(s, "<prefix>")
		}
		if strings.Contains(s, "-") {
			s = streamID.ReplaceAllStringFunc(s, maskRecentID)
		}
		for _, pattern := range m.patterns {
			s = pattern.ReplaceAllLiteralString(s, masked)
		}
		return s
	}
}

func maskRecentID(id string) string {
	millis, _ := strconv.ParseInt(id[:13], 10, 64)
	if time.Since(time.UnixMilli(millis)).Abs() < time.Hour {
		return "<id>"
	}
	return id
}
