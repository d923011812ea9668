package engine

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// scrub replaces each secret in s.
func scrub(s string, secrets []string) string {
	for _, secret := range secrets {
		if secret != "" {
			s = strings.ReplaceAll(s, secret, command.Redacted)
		}
	}
	return s
}

// scrubbed is an error whose text held a password.
type scrubbed struct {
	text  string
	cause error
}

func (e scrubbed) Error() string { return e.text }
func (e scrubbed) Unwrap() error { return e.cause }

// redact takes the passwords out of the evidence: those in requests, and those
// that a server repeats in an error or gives in a reply.
func (r *run) redact() {
	ev := r.ev
	var secrets, disclosed []string
	if r.s.remote != nil && r.s.remote.options.Password != "" {
		secrets = append(secrets, r.s.remote.options.Password)
	}
	for i := range ev.Steps {
		step := &ev.Steps[i]
		name := step.Name()
		safe, found := command.Redact(name, step.Args)
		given := secretsIn(name, step.Args, resp.Reply(step.Outcome))
		step.Args, secrets, disclosed = safe, append(secrets, found...), append(disclosed, given...)
	}
	if secrets = append(secrets, disclosed...); len(secrets) == 0 {
		return
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	clean := func(s string) string { return scrub(s, secrets) }
	for i := range ev.Steps {
		step := &ev.Steps[i]
		if name := step.Name(); slices.Contains([]string{"AUTH", "HELLO", "ACL", "CONFIG", "MIGRATE", "EXEC"}, name) {
			everywhere := len(disclosed) > 0
			step.Reply, step.Outcome = scrubReply(step.Reply, clean, everywhere), scrubReply(step.Outcome, clean, everywhere)
			step.Errors = text.Rewrite(step.Errors, clean)
		}
	}
	// A password may be a common word, so other text is touched only where it can have leaked.
	if ev.Err != nil && clean(ev.Err.Error()) != ev.Err.Error() {
		ev.Err, ev.Error = scrubbed{clean(ev.Err.Error()), ev.Err}, text.Rewrite(ev.Error, clean)
	}
	for i, doubt := range ev.Doubts {
		if strings.HasPrefix(doubt, "the operation") {
			ev.Doubts[i] = clean(doubt)
		}
	}
	if len(disclosed) > 0 {
		ev.Result = text.Rewrite(ev.Result, clean)
	}
}

// secretsIn finds the passwords and their hashes in a reply.
func secretsIn(name string, args []string, reply resp.Reply) (secrets []string) {
	switch {
	case name == "CONFIG":
		for pair := range slices.Chunk(reply.Strings(), 2) {
			if len(pair) == 2 && command.IsSecretSetting(pair[0]) && pair[1] != "" {
				secrets = append(secrets, pair[1])
			}
		}
	case name != "ACL" || reply.IsError() || reply == "":
	case command.Upper(args, 1) == "GENPASS":
		secrets = []string{reply.Text()}
	default:
		secrets = reply.Field("passwords").Strings()
		for _, hash := range passwordHash.FindAllString(string(reply), -1) {
			secrets = append(secrets, strings.TrimLeft(hash, " #"))
		}
	}
	return secrets
}

// scrubReply cleans the errors in a reply, and with everywhere its strings too.
func scrubReply(reply probe.Reply, clean func(string) string, everywhere bool) probe.Reply {
	switch frame := resp.Reply(reply); {
	case frame.IsAggregate():
		head, _, _ := strings.Cut(string(reply), "\n")
		out := []string{head, "\n"}
		for item := range frame.All() {
			out = append(out, string(scrubReply(probe.Reply(item), clean, everywhere)))
		}
		return probe.Reply(strings.Join(out, ""))
	case frame.IsError():
		return probe.Reply(resp.Error(clean(frame.Text())))
	case everywhere && clean(frame.Text()) != frame.Text():
		return probe.Reply(resp.Bulk(clean(frame.Text())))
	}
	return reply
}
