package probe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/redisatom/redisatom/probe"
)

func TestErrorOfReadsAnyClientsError(t *testing.T) {
	for _, c := range []struct {
		err  error
		want *probe.Error
	}{
		{nil, nil},
		{redis.Nil, nil},
		{fmt.Errorf("get: %w", redis.Nil), nil},
		{fmt.Errorf("get: %w", errors.Join(redis.Nil, io.EOF)), &probe.Error{Message: "EOF", Connection: true}},
		{redis.TxFailedErr, &probe.Error{Message: "redis: transaction failed"}},
		{errors.New("out of stock"), &probe.Error{Message: "out of stock"}},
		{errors.New("save: WRONGTYPE not a list"), &probe.Error{Code: "WRONGTYPE", Message: "not a list"}},
		{errors.New("ERR unexpected EOF in payload"), &probe.Error{Code: "ERR", Message: "unexpected EOF in payload"}},
		{context.DeadlineExceeded, &probe.Error{Message: "context deadline exceeded", Connection: true}},
		{errors.New("read tcp 127.0.0.1:1->127.0.0.1:2: i/o timeout"), &probe.Error{Message: "read tcp: i/o timeout", Connection: true}},
	} {
		assert.Equal(t, c.want, probe.ErrorOf(c.err), "%v", c.err)
	}
}
