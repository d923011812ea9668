package report

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/redisatom/redisatom/verdict"
)

// Option changes what Baseline checks or pins.
type Option func(*config) error

type config struct {
	want      verdict.Kind
	name, dir string
	anyServer bool
	masks     masks
}

// Expect asks for a verdict other than Accept, to pin a known failure.
func Expect(kind verdict.Kind) Option {
	return func(c *config) error { c.want = kind; return nil }
}

// Case names the baseline, for a test that pins more than one.
func Case(name string) Option {
	return func(c *config) error { c.name = name; return nil }
}

// Dir keeps the baseline in another folder than the package's testdata.
func Dir(dir string) Option {
	return func(c *config) error {
		if c.dir = dir; dir == "" {
			return errors.New("Dir was given an empty string")
		}
		return nil
	}
}

// AnyServer pins nothing of the server (its release, image, ACL, configuration
// and the wording of its errors), so that one baseline holds every server to
// the same behaviour.
func AnyServer() Option {
	return func(c *config) error { c.anyServer = true; return nil }
}

// Mask hides whatever a regular expression matches in keys, arguments, values,
// replies, messages and the result, such as `\d{13}` for timestamps.
func Mask(pattern string) Option {
	return func(c *config) error {
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return fmt.Errorf("Mask needs a regular expression: %w", err)
		}
		if compiled.MatchString("") {
			return fmt.Errorf("Mask pattern %q matches empty text, and so everywhere", pattern)
		}
		c.masks.patterns = append(c.masks.patterns, compiled)
		return nil
	}
}

// MaskText is Mask for exact bytes that the test knows, such as a random token.
// Each text gets a mask of its own, so that one is not mistaken for another.
func MaskText(texts ...string) Option {
	return func(c *config) error {
		if c.masks.texts = append(c.masks.texts, texts...); slices.Contains(texts, "") {
			return errors.New("MaskText was given an empty string")
		}
		return nil
	}
}

// MaskValue pins only the type of these keys, and whether they expire.
func MaskValue(keys ...string) Option {
	return func(c *config) error { c.masks.keys = append(c.masks.keys, keys...); return nil }
}

// MaskResult hides the result and every reply, other than errors.
func MaskResult() Option {
	return func(c *config) error { c.masks.result = true; return nil }
}
