package engine

import (
	"cmp"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	rendering "github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// distinctive is the length from which text that equals a password is taken to be that password.
const distinctive = 8

// scrub replaces each secret in s, also as a server or a formatter repeats it:
// on one line, escaped, percent-encoded, or cut short.
func scrub(s string, secrets []string) string {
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
		if matched >= distinctive || matched == len(secret) && !inWord(start-1) && !inWord(end) {
			out.WriteString(s[done:start] + command.Redacted)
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

// scrubbed is an error whose text held a password.
type scrubbed struct {
	text  string
	cause error
}

func (e scrubbed) Error() string { return e.text }
func (e scrubbed) Unwrap() error { return e.cause }

// scrubbedResult stands for a result whose type cannot be copied without its password.
type scrubbedResult string

func (r scrubbedResult) String() string { return string(r) }

// redact takes the passwords out of the evidence: those in requests, and those
// that a server repeats in an error or gives in a reply.
func (r *run) redact() {
	ev, secrets := r.ev, r.knownSecrets()
	var disclosed []string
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
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	secrets = slices.Compact(secrets)
	clean := func(s string) string { return scrub(s, secrets) }
	repeated := false
	for i := range ev.Steps {
		step := &ev.Steps[i]
		if slices.Contains([]string{"AUTH", "HELLO", "ACL", "CONFIG", "MIGRATE", "EXEC"}, step.Name()) {
			reply, everywhere := step.Reply, len(disclosed) > 0
			step.Reply, step.Outcome = scrubReply(step.Reply, clean, everywhere), scrubReply(step.Outcome, clean, everywhere)
			step.Errors, repeated = text.Rewrite(step.Errors, clean), repeated || step.Reply != reply
		}
	}
	// A password may be a common word, so other text is touched only where it can have leaked.
	if ev.Err = scrubError(ev.Err, clean); errors.As(ev.Err, new(scrubbed)) {
		ev.Error = text.Rewrite(ev.Error, clean)
	}
	for i, doubt := range ev.Doubts {
		if strings.HasPrefix(doubt, "the operation") || strings.HasPrefix(doubt, "fault") {
			ev.Doubts[i] = clean(doubt)
		}
	}
	inResults := slices.DeleteFunc(slices.Clone(secrets), func(s string) bool { return !repeated && len(s) < distinctive })
	race, isRace := ev.Result.([]Result)
	for i := range race {
		race[i].Value = scrubResult(race[i].Value, inResults)
		race[i].Err = scrubError(race[i].Err, clean)
	}
	if !isRace {
		ev.Result = scrubResult(ev.Result, inResults)
	}
}

func scrubError(err error, clean func(string) string) error {
	if err == nil || err.Error() == redis.Nil.Error() || clean(err.Error()) == err.Error() {
		return err
	}
	return scrubbed{clean(err.Error()), err}
}

// knownSecrets lists the passwords that need not cross the tap during the run.
func (r *run) knownSecrets() (secrets []string) {
	add := func(args []string) {
		_, found := command.Redact(command.Name(args), args)
		secrets = append(secrets, found...)
	}
	if r.s.remote != nil && r.s.remote.options.Password != "" {
		secrets = append(secrets, r.s.remote.options.Password)
	}
	for _, args := range r.setup {
		add(args)
	}
	for _, request := range r.sent {
		add(request.login)
	}
	for _, fault := range r.plan.Faults {
		add(fault.Args)
	}
	return secrets
}

// scrubResult keeps the type of go-redis's plain results. Any other may lead
// back to itself, or hold the password in a field that cannot be set.
func scrubResult(value any, secrets []string) any {
	clean := func(s string) string { return scrub(s, secrets) }
	leaks := func() bool { rendered := rendering.Render(value); return clean(rendered) != rendered }
	if len(secrets) == 0 || !leaks() {
		return value
	}
	switch value.(type) {
	case string, []string, []any, map[string]string, map[string]any, map[any]any:
		if value = text.Rewrite(value, clean); !leaks() {
			return value
		}
	}
	return scrubbedResult(clean(rendering.Render(value)))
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
