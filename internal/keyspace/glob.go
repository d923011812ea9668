package keyspace

import "slices"

// MatchesAny reports whether a key fits one of some patterns, as KEYS reads them. A pattern
// covers every database, and may leave out the prefix of a URL server.
func MatchesAny(patterns []string, name, prefix string) bool {
	_, key := Locate(name, -1)
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return matches(pattern, key) || prefix != "" && matches(Escape(prefix)+pattern, key)
	})
}

func matches(pattern, key string) bool {
	var afterStar, retry string // where to go on from if the last * must take one more byte
	starred := false
	for key != "" {
		if pattern != "" && pattern[0] == '*' {
			pattern = pattern[1:]
			afterStar, retry, starred = pattern, key, true
		} else if rest, fits := matchByte(pattern, key[0]); fits {
			pattern, key = rest, key[1:]
		} else if starred {
			retry = retry[1:]
			pattern, key = afterStar, retry
		} else {
			return false
		}
	}
	for pattern != "" && pattern[0] == '*' {
		pattern = pattern[1:]
	}
	return pattern == ""
}

// matchByte takes what stands for one byte off a pattern.
func matchByte(pattern string, b byte) (rest string, fits bool) {
	switch {
	case pattern == "":
		return "", false
	case pattern[0] == '[':
		return matchClass(pattern[1:], b)
	case pattern[0] == '\\' && len(pattern) > 1:
		return pattern[2:], pattern[1] == b
	}
	return pattern[1:], pattern[0] == '?' || pattern[0] == b
}

func matchClass(class string, b byte) (rest string, fits bool) {
	negated := class != "" && class[0] == '^'
	if negated {
		class = class[1:]
	}
	for class != "" && class[0] != ']' {
		low, high, length := class[0], class[0], 1
		if class[0] == '\\' && len(class) > 1 {
			low, high, length = class[1], class[1], 2
		} else if len(class) > 2 && class[1] == '-' {
			low, high, length = min(class[0], class[2]), max(class[0], class[2]), 3
		}
		fits, class = fits || low <= b && b <= high, class[length:]
	}
	return class[min(1, len(class)):], fits != negated
}
