package vary

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPartOfATokenIsNoDuration(t *testing.T) {
	for _, token := range []string{`"7s+dR71JvgiRfs91D1nRKw=="`, `"dR71JvgiRfs/7ms=="`, `"dR71Jvg-7s-iRfs"`, `"dR71JvgiRfs-7s"`} {
		assert.NotRegexp(t, duration, token)
	}
	for _, result := range []string{`1m0s`, `{RetryAfter: -1ns, Allowed: 1}`, `[5.9s]`, `"250ms"`} {
		assert.Regexp(t, duration, result)
	}
}
