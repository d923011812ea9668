package secret

import (
	"regexp"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
)

// Hash matches the digest of a password among a user's ACL rules.
var Hash = regexp.MustCompile(` ?#[0-9a-f]{64}`)

// InReply finds the passwords and their hashes in a reply.
func InReply(name string, args []string, reply resp.Reply) (secrets []string) {
	switch {
	case name == "CONFIG":
		for pair := range slices.Chunk(reply.Strings(), 2) {
			if len(pair) == 2 && isSecretSetting(pair[0]) && pair[1] != "" {
				secrets = append(secrets, pair[1])
			}
		}
	case name != "ACL" || reply.IsError() || reply == "":
	case command.Upper(args, 1) == "GENPASS":
		secrets = []string{reply.Text()}
	default:
		secrets = reply.Field("passwords").Strings()
		for _, hash := range Hash.FindAllString(string(reply), -1) {
			secrets = append(secrets, strings.TrimLeft(hash, " #"))
		}
	}
	return secrets
}

// ScrubReply cleans the errors in a reply, and with everywhere its strings too.
func ScrubReply(frame resp.Reply, secrets []string, everywhere bool) resp.Reply {
	switch {
	case frame.IsAggregate():
		head, _, _ := strings.Cut(string(frame), "\n")
		out := []string{head, "\n"}
		for item := range frame.All() {
			out = append(out, string(ScrubReply(item, secrets, everywhere)))
		}
		return resp.Reply(strings.Join(out, ""))
	case frame.IsError():
		return resp.Error(Scrub(frame.Text(), secrets))
	case everywhere && Scrub(frame.Text(), secrets) != frame.Text():
		return resp.Bulk(Scrub(frame.Text(), secrets))
	}
	return frame
}
