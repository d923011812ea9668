package explore_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict/explore"
)

func wholeIDs(report explore.Report) (ids []string) {
	for _, f := range report.Findings {
		ids = append(ids, f.ID)
	}
	return ids
}

var (
	allPrivate = explore.Private("*")
	errTaken   = errors.New("taken")
	// An error of the code's own is a refusal.
	errorsRefuse = explore.Answers(func(r explore.Result) explore.Answer {
		switch {
		case errors.Is(r.Err, errTaken):
			return explore.Refused
		case r.Err != nil:
			return explore.Unknown
		}
		return explore.Done
	})
)

func TestAPrivateKeyGetsNoBadDataAndStillExpires(t *testing.T) {
	state := probe.State{"job:1": probe.String("1").WithTTL(time.Minute)}
	report := faultsOf(t, seeded(t, state), inTurn(fixture.Cmd{"GET", "job:1"}, fixture.Cmd{"GET", "jobs"}), explore.Private("job:*", "unused"))
	assert.Subset(t, report.Tried, []string{"expiry/job:1/1-GET", "wrong-type/jobs/list"})
	assert.NotContains(t, report.Tried, "wrong-type/job:1/list")
	assert.Contains(t, report.NotCovered, "bad data in job:1, which is private")
}

func TestBestEffortExcusesALostOrRepeatedWriteAndNothingElse(t *testing.T) {
	hits := explore.BestEffort("hits")
	save := inTurn(fixture.Cmd{"INCR", "hits"}, fixture.Cmd{"SET", "doc", "v"})
	for _, f := range faultsOf(t, fixture.New(t), save, allPrivate).Findings {
		assert.Equal(t, `explore.BestEffort("hits")`, f.Declaration, f.ID)
	}
	assert.Empty(t, faultsOf(t, fixture.New(t), save, allPrivate, hits).Findings)
	assert.Empty(t, racesOf(t, number("counter", "0"), twice(getThenSet), explore.BestEffort("count*")).Findings)

	limit := inTurn(fixture.Cmd{"INCR", "hits"}, fixture.Cmd{"EXPIRE", "hits", 60})
	assert.Equal(t, []string{"no-ttl/hits"}, findingIDs(faultsOf(t, fixture.New(t), limit, allPrivate, hits).Findings))

	atMostOnce := explore.Invariant(func(s probe.State) error {
		if s["hits"].Int() > 1 {
			return errors.New("counted twice")
		}
		return nil
	})
	assert.Contains(t, wholeIDs(faultsOf(t, fixture.New(t), save, allPrivate, hits, atMostOnce)), "invariant/lost-reply/counted-twice")
}

func TestAnswersSaysWhatAStatusMeans(t *testing.T) {
	put := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if rdb.Set(ctx, "doc", "v", 0).Err() != nil {
			return 503, nil
		}
		return 204, nil
	}
	as := func(answer explore.Answer) explore.Option {
		return explore.Answers(func(r explore.Result) explore.Answer { return map[any]explore.Answer{503: answer}[r.Value] })
	}
	fx := fixture.New(t, fixture.ClientOptions(func(o *redis.Options) { o.MaxRetries = -1 }))
	undeclared := faultsOf(t, fx, put).Findings
	require.Len(t, undeclared, 1)
	assert.Contains(t, undeclared[0].Declaration, "if r.Value == 503 { return explore.Unknown }")

	assert.Empty(t, faultsOf(t, fx, put, as(explore.Unknown)).Findings)
	assert.Equal(t, []string{"misled/work-done"}, findingIDs(faultsOf(t, fx, put, as(explore.Refused)).Findings))
	assert.Contains(t, findingIDs(faultsOf(t, fx, put, as(explore.Done)).Findings), "misled/work-not-done")

	_, err := explore.FindFaults(fx, put, explore.Answers(func(r explore.Result) explore.Answer { return r.Value.(explore.Answer) }))
	assert.ErrorContains(t, err, "the function of explore.Answers panicked on the results [204]")
}

func TestAPathThatRefusesCanBeExploredAndMustHaveNoEffect(t *testing.T) {
	submit := func(script string) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			stored, err := rdb.Eval(ctx, script+` return redis.call('SETNX', KEYS[1], 1)`, []string{"job", "unique"}).Bool()
			if err == nil && !stored {
				err = errTaken
			}
			return nil, err
		}
	}
	fx := seeded(t, number("job", "1"))
	_, err := explore.FindFaults(fx, submit(""))
	assert.ErrorContains(t, err, "explore.Answers")

	assert.Empty(t, faultsOf(t, fx, submit(""), errorsRefuse, allPrivate).Findings)
	leaky := submit(`redis.call('SET', KEYS[2], 1, 'EX', 600)`)
	assert.Contains(t, wholeIDs(faultsOf(t, fx, leaky, errorsRefuse, allPrivate)), "partial/refusal-after-write/no-fault/unique")
}

func TestEachCauseHasAnIDOfItsOwn(t *testing.T) {
	const oneLine = `redis.call('SET', KEYS[1], 1) redis.call('INCR', KEYS[2]) redis.call('SADD', KEYS[3], 1) return 1`
	op := func(ctx context.Context, rdb *redis.Client) (any, error) {
		if err := rdb.Eval(ctx, "return 1", []string{"a", "b"}).Err(); err != nil {
			return nil, err
		}
		return rdb.Eval(ctx, oneLine, []string{"a", "b", "c"}).Result()
	}
	assert.Equal(t, []string{
		"applied-twice/EVAL-a/script-2/b",
		"partial/line-1/script-2/INCR-b-column-31/WRONGTYPE/a",
		"partial/line-1/SADD-c-column-59/WRONGTYPE/a+b",
		"partial/line-1/script-2/INCR-b-column-31/not-integer-out-range/a",
		"partial/line-1/script-2/INCR-b-column-31/increment-decrement-would-overflow/a",
	}, wholeIDs(faultsOf(t, fixture.New(t), op)))
}

func TestAnOfferedIDCoversNoHarmToAnotherKeyAndNoBrokenRule(t *testing.T) {
	names, job, lock := fixture.Cmd{"SADD", "names", "q"}, fixture.Cmd{"SET", "job", 1}, fixture.Cmd{"SET", "lock", 1}
	accept := explore.Accept("partial/between-requests/names", "harmless")
	assert.Empty(t, faultsOf(t, fixture.New(t), inTurn(names, job), allPrivate, accept).Findings)
	assert.Equal(t, []string{"partial/between-requests/lock+names"}, wholeIDs(faultsOf(t, fixture.New(t), inTurn(names, lock, job), allPrivate, accept)))

	report, _ := explore.FindFaults(fixture.New(t), inTurn(names, job), allPrivate, accept, explore.Invariant(func(s probe.State) error {
		if s["names"].Exists() != s["job"].Exists() {
			return errors.New("no job")
		}
		return nil
	}))
	assert.Equal(t, []string{"partial/between-requests/names+no-job"}, wholeIDs(report))
}

func TestAnIDHoldsNoPartOfASeededToken(t *testing.T) {
	for range 20 {
		token := make([]byte, 24)
		_, _ = rand.Read(token)
		key := "session:" + base64.RawURLEncoding.EncodeToString(token)
		found := faultsOf(t, seeded(t, number(key, "0")), send("INCR", key), allPrivate).Findings
		require.Len(t, found, 1)
		assert.Equal(t, "applied-twice/INCR-session:ID/session:ID", found[0].ID, key)
		assert.Equal(t, `explore.BestEffort("session:*")`, found[0].Declaration)
	}
}

func TestABestEffortKeyThatCannotBeReadMayCountAsMissing(t *testing.T) {
	read := func(onError string) fixture.Op {
		return func(ctx context.Context, rdb *redis.Client) (any, error) {
			page, err := rdb.Get(ctx, "page").Result()
			if errors.Is(err, redis.Nil) {
				page = "fresh"
			} else if err != nil {
				page = onError
			}
			return []string{"ok", page}, nil
		}
	}
	fx, cache := seeded(t, number("page", "cached")), explore.BestEffort("page")
	assert.NotEmpty(t, faultsOf(t, fx, read("fresh"), allPrivate).Findings)
	assert.Empty(t, faultsOf(t, fx, read("fresh"), allPrivate, cache).Findings)
	assert.NotEmpty(t, faultsOf(t, fx, read(""), allPrivate, cache).Findings)
}

func TestAnErrorThatIsDeclaredDoneMayAnswerAResend(t *testing.T) {
	remove := func(ctx context.Context, rdb *redis.Client) (any, error) {
		n, err := rdb.Del(ctx, "job").Result()
		if err == nil && n == 0 {
			err = errTaken
		}
		return nil, err
	}
	fx := seeded(t, number("job", "1"))
	assert.Equal(t, []string{"misled/DEL-job/refusal/job"}, wholeIDs(faultsOf(t, fx, remove, allPrivate)))
	assert.Empty(t, faultsOf(t, fx, remove, allPrivate, explore.Answers(func(explore.Result) explore.Answer { return explore.Done })).Findings)
}
