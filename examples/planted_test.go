package examples

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redisatom/redisatom/internal/testkit"
)

const (
	countByScript = `return countRequest.Run(ctx, s.Redis, []string{"rate:" + user}).Int64()`
	seenBefore    = "if redis.call('EXISTS', KEYS[2]) == 1 then return 1 end\n"
	inStock       = "if tonumber(redis.call('GET', KEYS[1]) or 0) < 1 then return 0 end\n"
	takeOne       = "redis.call('DECR', KEYS[1])\n"
	ship          = "redis.call('RPUSH', KEYS[3], ARGV[2])\n"
	reserving     = "\treserved, err := reserve.Run"
	answering     = "\tswitch {\n\tcase err != nil:"
)

// countInTwoRequests is the bug that docs/getting-started.md begins with.
var countInTwoRequests = []string{countByScript, `n, err := s.Redis.Incr(ctx, "rate:"+user).Result()
	if n == 1 {
		err = s.Redis.Expire(ctx, "rate:"+user, time.Minute).Err()
	}
	return n, err`}

// planted holds ten bugs, each as edits to shop/shop.go, by the beginning of the ID that it must get.
var planted = map[string][]string{
	"no-ttl/rate:u1": countInTwoRequests,
	"misled/wrong-answer/GET-product:tea": {
		"if err != nil {\n\t\tpage", "if err == redis.Nil {\n\t\tpage",
	},
	"misled/wrong-answer/SET-product:tea": {
		`s.Redis.Set(ctx, "product:"+sku, page, time.Hour)`,
		`if s.Redis.Set(ctx, "product:"+sku, page, time.Hour).Err() != nil { return }`,
	},
	"applied-twice/EVAL-stock:tea": {seenBefore, ""},
	"misled/EVAL-stock:tea":        {seenBefore, strings.Replace(seenBefore, "return 1", "return 0", 1)},
	"partial/refusal-after-write":  {inStock + takeOne, "if redis.call('DECR', KEYS[1]) < 0 then return 0 end\n"},
	"misled/work-not-done":         {answering + "\n\t\tw.WriteHeader(http.StatusServiceUnavailable)\n\tcase !", "\tswitch {\n\tcase err == nil && !"},
	"partial/between-requests/order": {
		ship, "", answering, "\tif err == nil && reserved {\n\t\terr = s.Redis.SAdd(ctx, \"shipments\", id).Err()\n\t}\n" + answering,
	},
	"race/order:o": {
		inStock, "", reserving, `if n, err := s.Redis.Get(ctx, "stock:"+sku).Int(); err == nil && n < 1 {
			w.WriteHeader(http.StatusConflict)
			return
		}
	` + reserving,
	},
	"no-ttl/product:tea": {
		`s.Redis.Set(ctx, "product:"+sku, page, time.Hour)`,
		`s.Redis.Set(ctx, "product:"+sku, page, 0); s.Redis.Expire(ctx, "product:"+sku, time.Hour)`,
	},
}

// testShopWith runs the shop's own tests on an edited shop.
func testShopWith(t *testing.T, edits []string, flags ...string) (output string) {
	path, err := filepath.Abs("shop/shop.go")
	require.NoError(t, err)
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	for i := 0; i < len(edits); i += 2 {
		require.Equal(t, 1, strings.Count(string(source), edits[i]), edits[i])
	}
	edited, overlay := filepath.Join(t.TempDir(), "shop.go"), filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(edited, []byte(strings.NewReplacer(edits...).Replace(string(source))), 0o600))
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: edited}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replace, 0o600))
	cmd := exec.Command("go", append([]string{"test", "-count=1", "-vet=off", "-overlay", overlay, "./shop"}, flags...)...)
	cmd.Env = append(os.Environ(), "REDISATOM_REPORT=")
	out, err := cmd.CombinedOutput()
	require.Error(t, err, "%s", out)
	return string(out)
}

func TestTheShopsDeclarationsHideNoPlantedBug(t *testing.T) {
	require.Len(t, planted, 10)
	for id, edits := range planted {
		t.Run(id, func(t *testing.T) {
			t.Parallel()
			output := testShopWith(t, edits)
			assert.Contains(t, output, `"`+id)
			for line := range strings.Lines(output) {
				if !strings.Contains(line, "replay  go test") {
					assert.LessOrEqual(t, utf8.RuneCountInString(line)-1, 120, line)
				}
			}
		})
	}
}

func TestGettingStartedShowsTheFailureThatTheTestGives(t *testing.T) {
	output := testShopWith(t, countInTwoRequests, "-run", "^TestView$")
	for part := range strings.SplitSeq(fenced(t, "../docs/getting-started.md", "text")[0], "\n\n") {
		assert.Contains(t, testkit.Unwrapped(output), testkit.Unwrapped(part))
	}
}
