package verdict_test

import (
	"errors"
	"fmt"

	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// counted stands for what Fixture.Run returns: an INCR of counter, and then err.
func counted(from int, err error) *probe.Evidence {
	return &probe.Evidence{
		Before: probe.State{"counter": probe.String(fmt.Sprint(from))},
		After:  probe.State{"counter": probe.String(fmt.Sprint(from + 1))},
		Steps:  []probe.Step{{Args: []string{"INCR", "counter"}, Keys: []string{"counter"}, Write: true, Delivery: probe.Answered}},
		Err:    err,
	}
}

// In a test, Require and Assert classify and print the failure text.
func ExampleClassify() {
	ev := counted(0, errors.New("the ledger is full"))

	v := verdict.Classify(ev, verdict.Contract{Error: "full"})

	fmt.Println(v.Kind, v.Effect, v.Retained)
	fmt.Println(v.Reason)
	// Output:
	// HOLD partial [counter: string "0" -> "1"]
	// the operation returned an error, and 1 write stayed
}

func ExampleClassifyRetry() {
	fmt.Println(verdict.ClassifyRetry(counted(0, nil), counted(1, nil)).Reason)
	// Output: the second attempt applied again: counter: string "1" -> "2"
}

func ExamplePlan() {
	v := verdict.Classify(counted(0, errors.New("the ledger is full")), verdict.Contract{Plan: &verdict.Plan{
		ApprovedBy: "billing team",
		Reason:     "the counter is rebuilt from the ledger",
		Covers:     probe.State{"counter": probe.String("1")},
		After:      probe.State{"counter": probe.String("0")},
	}})

	fmt.Printf("%v, by the %s\n", v.Kind, v.Owner)
	// Output: RECONCILE, by the data owner
}
