package examples

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fenced(t *testing.T, page, language string) (blocks []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks)
	return blocks
}

func TestTheREADMEsCodeDoesWhatItSays(t *testing.T) {
	blocks := fenced(t, "../README.md", "go")
	// The same test without the guard, whose failure text the README shows.
	unguarded := regexp.MustCompile("(?s)`local kind.*? end\n").ReplaceAllString(blocks[0], "`")
	blocks = append(blocks, strings.NewReplacer("const record", "const bare", "(record,", "(bare,", "TestRecord", "TestBare").Replace(unguarded))
	args := []string{"test", "-v", "-count=1"}
	for i, dir := 0, t.TempDir(); i < len(blocks); i++ {
		args = append(args, filepath.Join(dir, fmt.Sprintf("block%d_test.go", i)))
		require.NoError(t, os.WriteFile(args[len(args)-1], []byte(blocks[i]), 0o600))
	}
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "REDISATOM_REPORT=")

	out, _ := cmd.CombinedOutput() // the unguarded test fails

	results := regexp.MustCompile(`(?m)^--- \w+: \w+`).FindAllString(string(out), -1)
	require.Equal(t, []string{
		"--- PASS: TestRecordRefusesABrokenLedger", "--- PASS: TestCountVisitUnderEveryFault",
		"--- PASS: TestCountVisitInEveryOrder", "--- FAIL: TestBareRefusesABrokenLedger",
	}, results, "%s", out)
	words := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	assert.Contains(t, words(string(out)), words(fenced(t, "../README.md", "text")[0]))
}

func TestEveryLinkInTheDocsLeadsToAFile(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range append(pages, "../README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(?:#[\w-]+)?\)`).FindAllStringSubmatch(string(text), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), link[1]))
			assert.NoError(t, err, page)
		}
	}
}
