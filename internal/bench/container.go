package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/testcontainers/testcontainers-go"
	tcredis "github.com/testcontainers/testcontainers-go/modules/redis"

	"github.com/redisatom/redisatom/fixture"
)

const image = "redis:7.4.7"

var children = map[string]func(){
	"verdict":   func() { wholeTest(fixture.Image(image)) },
	"container": onNewContainer,
}

func onNewContainer() {
	ctr := must(tcredis.Run(ctx, image, testcontainers.WithLogger(log.New(io.Discard, "", 0))))
	checkByHand(must(ctr.PortEndpoint(ctx, "6379/tcp", "")))
	check(ctr.Terminate(ctx))
}

func asProcess(child string) func() {
	return func() {
		cmd := exec.Command(must(os.Executable()), "-child", child)
		cmd.Stderr = os.Stderr
		check(cmd.Run())
	}
}

func containerRows() []row {
	provider, err := testcontainers.NewDockerProvider()
	if err == nil {
		err = provider.Health(ctx)
	}
	if err != nil {
		fmt.Println("The two container rows are left out: no Docker engine answers.")
		return nil
	}
	return []row{
		{"one whole test, container", "a container a test", 1.0 / 200, func() (quantity, quantity) {
			const tests = 200
			ours, peer := race(7, 1, func() {
				for range tests {
					wholeTest(fixture.Image(image))
				}
			}, onNewContainer)
			return timed(time.Duration(ours.value / tests)), peer
		}},
		{"a process's first verdict, container", "one container, start to end", 0.7, func() (quantity, quantity) {
			return race(9, 1, asProcess("verdict"), asProcess("container"))
		}},
	}
}
