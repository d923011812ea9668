package report_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
	"github.com/redisatom/redisatom/verdict/report"
)

func ExampleBaseline() {
	testdata, err := os.MkdirTemp("", "testdata")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(testdata)
	testTake := func(t testing.TB, script string) {
		fx := fixture.New(t)
		fx.Seed(probe.State{"stock": probe.String("3")})

		ev := fx.Run(fixture.Script(script, []string{"stock"}))

		report.Baseline(t, ev, verdict.Contract{}, report.Dir(testdata))
	}

	goTest("REDISATOM_UPDATE", "1", func(t testing.TB) { testTake(t, "return redis.call('DECR', KEYS[1])") })
	goTest("REDISATOM_UPDATE", "", func(t testing.TB) { testTake(t, "return redis.call('INCR', KEYS[1])") })
	// Output:
	// report.Baseline: script digest changed, and the behaviour changed too
	//   script digest (to revalidate: script author)
	//     - 3d313f4d1760202a7cf5249a568eac4cce3cd361
	//     + 61636018f4e6b5817b89791bbed242f93fa089e3
	//   result
	//     - 2
	//     + 4
	//   replies
	//     - EVAL <script 1>: 2
	//     + EVAL <script 1>: 4
	//   writes
	//     - stock: string '2'
	//     + stock: string '4'
}

func ExampleRender() {
	dir, err := os.MkdirTemp("", "report")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	// These are the records that REDISATOM_REPORT=testdata/records go test left.
	if err := os.CopyFS(dir, os.DirFS("testdata/records")); err != nil {
		log.Fatal(err)
	}

	if err := report.Render(dir); err != nil {
		log.Fatal(err)
	}

	matrix, _ := os.ReadFile(filepath.Join(dir, "report.md"))
	fmt.Print(string(matrix))
	// Output:
	// # redisatom: nothing needs action
	//
	// 0 accepted and 1 passed, on redis 7.4.7.
	//
	// ## Passed
	//
	// | test | what was seen |
	// | --- | --- |
	// | `TestTake` | The operation succeeded, and 1 write stayed. |
}

// goTest gives an example the t that a test has, and prints why it failed.
func goTest(variable, value string, body func(testing.TB)) {
	defer os.Setenv(variable, os.Getenv(variable))
	_ = os.Setenv(variable, value)
	t, done := &printer{rerun{name: "TestTake"}}, make(chan struct{})
	go func() {
		defer close(done)
		body(t)
	}()
	<-done
	for _, cleanup := range t.cleanups {
		cleanup()
	}
}

type printer struct{ rerun }

func (*printer) Helper()      {}
func (*printer) Failed() bool { return false }

func (*printer) Fatalf(format string, args ...any) {
	failure, _, _ := strings.Cut(fmt.Sprintf(format, args...), "\n  file")
	fmt.Print(failure)
	runtime.Goexit()
}
