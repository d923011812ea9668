package record_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/fixture/fault"
	"github.com/redisatom/redisatom/internal/testkit"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/report"
)

// Each made-up password holds this.
const marker = "hunter2"

// judge fails a run and pins it, and returns the failure text.
func judge(t *testing.T, dir, name string, ev *probe.Evidence) string {
	return testkit.Watch(t, func(t testing.TB) {
		verdict.Assert(t, ev, verdict.Contract{Result: "something else"})
		report.Baseline(t, ev, verdict.Contract{}, report.Dir(dir), report.Case(name), report.Expect(verdict.Classify(ev, verdict.Contract{}).Kind))
	}).Text()
}

func outputDir(t *testing.T) string {
	t.Setenv("REDISATOM_UPDATE", "1")
	return reportDir(t)
}

// files is the text of the records, the baselines and both reports.
func files(t *testing.T, dir string) string {
	require.NoError(t, report.Render(dir))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var all strings.Builder
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		all.Write(data)
	}
	assert.True(t, strings.Contains(all.String(), "(redacted)"), "the password was never there")
	return all.String()
}

// outputs is all that one run can reach.
func outputs(t *testing.T, ev *probe.Evidence) string {
	dir := outputDir(t)
	return judge(t, dir, "", ev) + files(t, dir)
}

func assertHidden(t *testing.T, output string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if i := strings.Index(output, secret); i >= 0 {
			t.Errorf("a password shows in %q", output[max(i-200, 0):i+len(secret)])
		}
	}
}

func hashOf(password string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(password))) }

func TestNoPasswordInARequestOrAReplyReachesAnyOutput(t *testing.T) {
	passwords := []string{marker, "a \"b\"\r\n\xff'" + marker, strings.Repeat(marker+"-", 40)}
	secrets := []string{marker, hashOf(passwords[0]), hashOf(passwords[1]), hashOf(passwords[2])}
	dir := outputDir(t)
	t.Run("failure text", func(t *testing.T) {
		testkit.EachServer(t, func(t *testing.T, server fixture.Option) {
			for i, password := range passwords {
				fx := fixture.New(t, server)
				acl := []fixture.Cmd{
					{"ACL", "SETUSER", "u", "<" + password}, {"ACL", "SETUSER", "u", "on >" + password}, {"ACL", "SETUSER", "u", "#" + password},
					{"acl", "setuser", "u", ">" + password}, {"ACL", "GETUSER", "u"}, {"ACL", "LIST"},
				}
				config := []fixture.Cmd{
					{"CONFIG", "SET", "masterauth", password}, {"CONFIG", "GET", "master*"},
					{"config", "set", "REQUIREPASS", password, "maxmemory"}, {"CONFIG", "SET", "maxmemory", "0", "nopass", password},
				}
				for j, op := range []fixture.Op{
					// Redis 7.2 and later never answer a wrong login that is not first in its pipeline.
					fixture.Pipeline(fixture.Cmd{"AUTH", "nobody", password}, fixture.Cmd{"AUTH", password}, fixture.Cmd{"GET", "k"}),
					fixture.Pipeline(fixture.Cmd{"HELLO", 3, "AUTH", "nobody", password}, fixture.Cmd{"HELLO", 3, "AUTH", password}, fixture.Cmd{"GET", "k"}),
					fixture.Pipeline( // with no key to move, MIGRATE dials nothing
						fixture.Cmd{"MIGRATE", "", 0, "absent", 0, 1, "AUTH", password},
						fixture.Cmd{"MIGRATE", "", 0, "", 0, 1, "AUTH2", "u", password, "KEYS", "absent"}),
					fixture.Pipeline(acl...), fixture.Multi(acl...), fixture.Pipeline(config...), fixture.Multi(config[:2]...), fixture.Multi(config...),
				} {
					ev := fx.Run(op)
					require.Empty(t, ev.Doubts)
					assertHidden(t, judge(t, dir, fmt.Sprint(i, j), ev), secrets...)
				}
			}
		})
	})
	assertHidden(t, files(t, dir), secrets...)
}

func TestNoPasswordThatTheOperationHandlesReachesAnyOutput(t *testing.T) {
	const password = "correct-" + marker
	set := func(ctx context.Context, rdb *redis.Client) *redis.StatusCmd {
		return rdb.ConfigSet(ctx, "masterauth", password)
	}
	for name, op := range map[string]fixture.Op{
		"it reads the setting": func(ctx context.Context, rdb *redis.Client) (any, error) { return rdb.ConfigGet(ctx, "*auth").Result() },
		"it returns a command": func(ctx context.Context, rdb *redis.Client) (any, error) { return set(ctx, rdb), nil },
		"it wraps an error": func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, errors.Join(rdb.Incr(ctx, "n").Err(), fmt.Errorf("login %q refused", password))
		},
		"it panics": func(ctx context.Context, rdb *redis.Client) (any, error) { panic(set(ctx, rdb)) },
	} {
		t.Run(name, func(t *testing.T) {
			fx := fixture.New(t)
			require.NoError(t, set(t.Context(), fx.Client()).Err())
			assertHidden(t, outputs(t, fx.Run(op)), marker)
		})
	}
}

func TestNoPasswordInAFaultReachesAnyOutput(t *testing.T) {
	ev := fixture.New(t).Run(fixture.Multi(fixture.Cmd{"INCR", "n"}), fault.Write("ACL", "SETUSER", "u", ">"+marker))

	assertHidden(t, outputs(t, ev), marker)
}

func TestNoPasswordOfAClientOrAURLReachesAnyOutput(t *testing.T) {
	const password = "p@ss/" + marker
	host := fixture.New(t)
	require.NoError(t, host.Client().Do(t.Context(), "ACL", "SETUSER", "app", "on", ">"+password, "~*", "&*", "+@all").Err())
	op := func(ctx context.Context, rdb *redis.Client) (any, error) {
		return nil, fmt.Errorf("as app:%s: %w", password, rdb.Eval(ctx, "return nil + 1", nil).Err())
	}
	at := func(password string) string {
		return (&url.URL{Scheme: "redis", User: url.UserPassword("app", password), Host: host.Addr()}).String()
	}
	t.Run("URL", func(t *testing.T) {
		assertHidden(t, outputs(t, fixture.New(t, fixture.URL(at(password))).Run(op)), marker)
	})
	t.Run("client", func(t *testing.T) {
		fx := fixture.New(t, fixture.ClientOptions(func(o *redis.Options) { o.Username, o.Password = "app", password }))
		admin := redis.NewClient(&redis.Options{Addr: fx.Addr()})
		defer admin.Close()
		require.NoError(t, admin.Do(t.Context(), "ACL", "SETUSER", "app", "on", ">"+password, "~*", "+@all").Err())
		assertHidden(t, outputs(t, fx.Run(op)), marker, hashOf(password))
	})
	t.Run("a URL that fails", func(t *testing.T) {
		_, port, err := net.SplitHostPort(host.Addr())
		require.NoError(t, err)
		for _, bad := range []string{at("wrong" + marker), at(password) + "/x", "redis://app:" + marker + "%zz@127.0.0.1:" + port} {
			spy := testkit.Watch(t, func(t testing.TB) { fixture.New(t, fixture.URL(bad)) })
			assert.True(t, spy.Failed())
			assert.NotContains(t, spy.Text(), marker)
		}
	})
}

func TestAPasswordThatIsACommonWordChangesNoVerdict(t *testing.T) {
	for _, password := range []string{"pass", "PASS", "redis", "done", "1"} {
		fx := fixture.New(t)
		login := func(ctx context.Context, rdb *redis.Client) error {
			return rdb.Do(ctx, "AUTH", "nobody", password).Err()
		}

		verdict.Assert(t, fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
			return nil, errors.Join(rdb.Exists(ctx, "k").Err(), login(ctx, rdb))
		}), verdict.Contract{Error: "WRONGPASS invalid username-password pair"}, password)
		verdict.Assert(t, fx.Run(func(ctx context.Context, rdb *redis.Client) (any, error) {
			_ = login(ctx, rdb)
			return []any{"done", 1}, rdb.Set(ctx, "k", "done", 0).Err()
		}), verdict.Contract{Result: []any{"done", 1}, After: probe.State{"k": probe.String("done")}}, password)
	}
}
