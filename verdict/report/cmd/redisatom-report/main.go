// Command redisatom-report writes report.md and report.html for the records
// that a test run left in a folder:
//
//	REDISATOM_REPORT=out go test -count=1 ./...
//	go run github.com/redisatom/redisatom/verdict/report/cmd/redisatom-report out
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/redisatom/redisatom/verdict/report"
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: redisatom-report DIR\n\nWrites report.md and report.html into DIR, from the records that\nREDISATOM_REPORT=DIR go test -count=1 ./... left there.")
	}
	flag.Parse()
	if flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	dir := flag.Arg(0)
	if err := report.Render(dir); err != nil {
		fmt.Fprintln(os.Stderr, "redisatom-report:", err)
		os.Exit(1)
	}
	fmt.Println(filepath.Join(dir, "report.md"))
	fmt.Println(filepath.Join(dir, "report.html"))
}
