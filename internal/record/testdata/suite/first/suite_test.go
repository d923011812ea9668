package first

import (
	"testing"

	"github.com/redisatom/redisatom/internal/record/testdata/suite"
)

func TestSuite(t *testing.T) { suite.Run(t) }
