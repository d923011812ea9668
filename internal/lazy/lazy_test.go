package lazy_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/internal/lazy"
)

func TestWorkIsDoneOnceAndNoReaderSeesItHalfDone(t *testing.T) {
	var v struct {
		lazy.Work
		first, second int
	}
	lazy.Finish(&v) // there is none yet
	lazy.Defer(&v, func() { v.first++; v.second++ })
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { lazy.Finish(&v) })
		wg.Go(func() {
			defer lazy.Read(&v)()
			assert.Equal(t, v.first, v.second)
		})
	}
	wg.Wait()
	assert.Equal(t, 1, v.first)
}
