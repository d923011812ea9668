package probe_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/redisatom/redisatom/fixture"
	"github.com/redisatom/redisatom/probe"
)

func ExampleSnapshot() {
	ctx := context.Background()
	rdb := fixture.New(new(testing.T)).Client() // or any go-redis client
	rdb.HSet(ctx, "cart:1", "pears", 2, "apples", 1)
	rdb.SAdd(ctx, "cart:open", 1)
	rdb.Set(ctx, "visits", 9, 0)

	carts, err := probe.Snapshot(ctx, rdb, probe.Prefix("cart:"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(carts)
	// Output:
	// cart:1     hash {apples: "1", pears: "2"}
	// cart:open  set {"1"}
}

func ExampleDiff() {
	before := probe.State{"tags": probe.Set("a", "b"), "lock": probe.String("me").WithTTL(time.Minute)}
	after := probe.State{"tags": probe.Set("b", "a"), "lock": probe.String("me"), "jobs": probe.List("j1")}

	for _, change := range probe.Diff(before, after) {
		fmt.Println(change)
	}
	// Output:
	// jobs: absent -> list ["j1"]
	// lock: string "me" (TTL 1m0s), TTL lost
}

func ExampleStream() {
	orders := probe.Stream(probe.Entry{ID: "1-0", Fields: []string{"item", "pear"}}).
		WithLastID("2-0").
		WithGroups(probe.Group{Name: "packers", LastID: "1-0", Pending: []probe.Pending{{ID: "1-0", Consumer: "p1"}}})

	fmt.Println(orders)
	// Output:
	// stream [1-0 item pear, last id 2-0, group packers at 1-0 (p1), group packers pending 1-0 to p1 x1]
}
