// Package secret finds passwords in requests and replies, and takes them out of text.
package secret

import (
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
)

// Redacted stands where a password stood.
const Redacted = "(redacted)"

// passwordRule also finds the password among rules that were sent as one
// argument by mistake, which the server repeats in its error.
var passwordRule = regexp.MustCompile(`(?s)(?:^|[\s(])[><#!](.*)`)

// Redact returns a request without its passwords, and the passwords. It
// returns args itself when there are none.
func Redact(name string, args []string) (safe, secrets []string) {
	safe = args
	hide := func(i int, secret string) {
		if secrets == nil {
			safe = slices.Clone(args)
		}
		safe[i], secrets = Redacted, append(secrets, secret)
	}
	sub := ""
	switch name {
	case "ACL", "CONFIG":
		sub = command.Upper(args, 1)
	case "AUTH", "HELLO", "MIGRATE":
	default:
		return args, nil
	}
	for i := 1; i < len(args); i++ {
		previous, earlier := command.Upper(args, i-1), command.Upper(args, max(i-2, 0))
		switch arg := args[i]; {
		case name == "AUTH" && (i > 1 || len(args) == 2),
			name == "HELLO" && (earlier == "AUTH" || previous == "AUTH" && i == len(args)-1),
			name == "MIGRATE" && (previous == "AUTH" || earlier == "AUTH2"),
			name == "CONFIG" && sub == "SET" && isSecretSetting(previous):
			hide(i, arg)
		case name == "ACL" && sub == "SETUSER" && i > 1 && passwordRule.MatchString(arg):
			hide(i, passwordRule.FindStringSubmatch(arg)[1])
		}
	}
	return safe, secrets
}

// isSecretSetting reports whether a CONFIG parameter holds a password.
func isSecretSetting(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, "pass") || name == "masterauth" || name == "primaryauth"
}
