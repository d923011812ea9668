package evidence

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/secret"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

const mostDoubts = 20

// redact takes the passwords out of the evidence: those in requests, and those that a
// server repeats in an error or gives in a reply. It returns the results without them.
func (b *builder) redact() []Result {
	ev := b.ev
	secrets, disclosed := b.findSecrets()
	repeated := false
	for i := range ev.Steps {
		step := &ev.Steps[i]
		step.Args, _ = secret.Redact(step.Name(), step.Args)
		if len(secrets) == 0 || !slices.Contains([]string{"AUTH", "HELLO", "ACL", "CONFIG", "MIGRATE", "EXEC"}, step.Name()) {
			continue
		}
		scrub := func(reply probe.Reply) probe.Reply {
			return probe.Reply(secret.ScrubReply(resp.Reply(reply), secrets, disclosed))
		}
		reply := step.Reply
		step.Reply, step.Outcome = scrub(step.Reply), scrub(step.Outcome)
		step.Errors = text.Rewrite(step.Errors, func(s string) string { return secret.Scrub(s, secrets) })
		repeated = repeated || step.Reply != reply
	}
	// A password may be a common word, so other text is touched only where it can have leaked.
	for _, doubt := range b.doubts {
		if said := doubt.Text + secret.Scrub(doubt.Quoted, secrets); len(ev.Doubts) < mostDoubts && !slices.Contains(ev.Doubts, said) {
			ev.Doubts = append(ev.Doubts, said)
		}
	}
	inValues := slices.DeleteFunc(slices.Clone(secrets), func(s string) bool { return !repeated && len(s) < secret.Distinctive })
	results := make([]Result, len(b.log.Results))
	for i, r := range b.log.Results {
		results[i] = Result{Value: scrubValue(r.Value, inValues), Err: scrubError(r.Err, secrets), Told: told(ev, i, r.Err)}
		if errors.As(results[i].Err, new(scrubbed)) {
			results[i].Told = text.Rewrite(results[i].Told, func(s string) string { return secret.Scrub(s, secrets) })
		}
	}
	return results
}

// findSecrets lists the run's passwords, the longest first, and reports whether a reply gave one.
func (b *builder) findSecrets() (secrets []string, disclosed bool) {
	secrets = slices.Clone(b.log.Secrets)
	add := func(args []string) {
		_, found := secret.Redact(command.Name(args), args)
		secrets = append(secrets, found...)
	}
	for _, args := range b.log.Setup {
		add(args)
	}
	for i, step := range b.ev.Steps {
		add(step.Args)
		add(b.log.Requests[i].Login)
		given := secret.InReply(step.Name(), step.Args, resp.Reply(step.Outcome))
		secrets, disclosed = append(secrets, given...), disclosed || len(given) > 0
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return slices.Compact(secrets), disclosed
}

// scrubbed is an error whose text held a password.
type scrubbed struct {
	text  string
	cause error
}

func (e scrubbed) Error() string { return e.text }
func (e scrubbed) Unwrap() error { return e.cause }

func scrubError(err error, secrets []string) error {
	if len(secrets) == 0 || err == nil || err.Error() == redis.Nil.Error() {
		return err
	}
	if clean := secret.Scrub(err.Error(), secrets); clean != err.Error() {
		return scrubbed{clean, err}
	}
	return err
}

// scrubbedValue stands for a result whose type cannot be copied without its password.
type scrubbedValue string

func (v scrubbedValue) String() string { return string(v) }

// scrubValue keeps the type of go-redis's plain results. Any other may lead
// back to itself, or hold the password in a field that cannot be set.
func scrubValue(value any, secrets []string) any {
	clean := func(s string) string { return secret.Scrub(s, secrets) }
	leaks := func() bool { rendered := result.Render(value); return clean(rendered) != rendered }
	if len(secrets) == 0 || !leaks() {
		return value
	}
	switch value.(type) {
	case string, []string, []any, map[string]string, map[string]any, map[any]any:
		if value = text.Rewrite(value, clean); !leaks() {
			return value
		}
	}
	return scrubbedValue(clean(result.Render(value)))
}
