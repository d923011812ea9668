// Which prints what would serve a test that pins nothing, or that pins each
// image given. It fails if nothing would. The Makefile asks it before installing.
package main

import (
	"fmt"
	"io"
	"log"
	"os"

	tclog "github.com/testcontainers/testcontainers-go/log"

	"github.com/redisatom/redisatom/internal/server"
)

func main() {
	log.SetFlags(0)
	tclog.SetDefault(log.New(io.Discard, "", 0))
	images := os.Args[1:]
	if len(images) == 0 {
		images = []string{""}
	}
	for _, image := range images {
		source, _, err := server.Resolve(server.Source{Image: image})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(source)
	}
}
