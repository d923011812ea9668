package explore_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/verdict/explore"
)

func TestALongExplorationShowsProgressAndStopsBeforeTheDeadline(t *testing.T) {
	const child = "REDISATOM_TEST_DEADLINE_CHILD"
	if os.Getenv(child) != "" {
		keys := make([]string, 100) // 600 faults of at least a tenth of a second each
		for i := range keys {
			keys[i] = fmt.Sprint("key", i)
		}
		explore.Faults(t, fixture.New(t), func(ctx context.Context, rdb *redis.Client) (any, error) {
			rdb.Exists(ctx, keys...)
			return rdb.Do(ctx, "BLPOP", "never", 0.1).Result()
		})
		return
	}
	t.Parallel()
	cmd := exec.Command(os.Args[0], "-test.v", "-test.timeout=10s", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), child+"=1", "REDISATOM_REPORT=")

	out, err := cmd.CombinedOutput()

	require.Error(t, err, "an exploration that is cut short is no pass")
	assert.Contains(t, string(out), "runs so far")
	assert.Contains(t, string(out), "the test's deadline came before the exploration was through")
	assert.NotContains(t, string(out), "panic: test timed out")
}
