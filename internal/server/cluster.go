package server

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/redisatom/redisatom/internal/resp"
)

// A primary waits two seconds before it serves its slots, and a replica does not. So a
// cluster node starts as the replica of a phantom that holds every slot, and takes over.

// nodesFile is where a cluster node keeps what it knows of its cluster.
const nodesFile = "nodes.conf"

const phantom = "0000000000000000000000000000000000000001"

// nodes gives the lines of a new node's nodesFile.
func nodes() []string {
	var random [40]byte
	rand.Read(random[:])
	self, shard := hex.EncodeToString(random[:20]), ",,shard-id="+hex.EncodeToString(random[20:])
	return []string{
		phantom + " 127.0.0.1:0@0" + shard + " master - 0 0 1 connected 0-16383",
		self + " :0@0" + shard + " myself,slave " + phantom + " 0 0 1 connected",
		"vars currentEpoch 1 lastVoteEpoch 0",
	}
}

// takeOver returns when the node serves every slot.
func (p *Process) takeOver(c *resp.Conn) error {
	isUp := func() error {
		if !strings.Contains(c.Do("CLUSTER", "INFO").Text(), "cluster_state:ok") {
			return errors.New("the cluster is down")
		}
		return nil
	}
	if err := poll(p.exited, isUp); err != nil {
		return err
	}
	if err := c.Run([]string{"CLUSTER", "FAILOVER", "TAKEOVER"}, []string{"CLUSTER", "FORGET", phantom}); err != nil {
		return err
	}
	return poll(p.exited, isUp)
}
