package topology

import (
	"fmt"
	"net"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/tap"
)

// Sentinel answers as a lone Sentinel would. A failover is staged on one server, so the primary's address never changes.
type Sentinel struct {
	Name             string
	Primary, Replica func() (addr string, err error)
}

// Answer prepares a request for the primary, which serves the handshake and subscriptions in the Sentinel's place.
func (s Sentinel) Answer(req *tap.Request) {
	reply := resp.Reply("")
	switch {
	case command.IsHandshake(req.Name, req.Args), strings.HasSuffix(req.Name, "SUBSCRIBE"), req.Name == "QUIT":
		return
	case req.Name == "ROLE":
		reply = "*2\r\n" + resp.Bulk("sentinel") + resp.Array(s.Name)
	case req.Name == "SENTINEL":
		reply = s.ask(command.Upper(req.Args, 1), req.Args[min(2, len(req.Args)):])
	}
	if reply == "" {
		req.Refuse("ERR redisatom's Sentinel only tells the addresses of the primary and its replica")
		return
	}
	req.Substitute, req.Rewrite = []string{"PING"}, func(pong resp.Reply) resp.Reply {
		if pong.IsError() {
			return pong
		}
		return reply
	}
}

func (s Sentinel) ask(question string, args []string) resp.Reply {
	switch known := len(args) == 1 && args[0] == s.Name; {
	case question == "MASTERS":
		return "*1\r\n" + describe(s.Primary, s.Name, "master")
	case !known && question == "GET-MASTER-ADDR-BY-NAME":
		return "*-1\r\n"
	case !known && len(args) == 1:
		return resp.Error("ERR No such master with that name")
	}
	switch question {
	case "GET-MASTER-ADDR-BY-NAME":
		return withAddr(s.Primary, func(host, port string) resp.Reply { return resp.Array(host, port) })
	case "MASTER":
		return describe(s.Primary, s.Name, "master")
	case "REPLICAS", "SLAVES":
		return "*1\r\n" + describe(s.Replica, "replica", "slave")
	case "SENTINELS":
		return resp.Array()
	}
	return ""
}

func describe(addr func() (string, error), name, flags string) resp.Reply {
	return withAddr(addr, func(host, port string) resp.Reply {
		return resp.Array("name", name, "ip", host, "port", port, "flags", flags)
	})
}

func withAddr(find func() (string, error), reply func(host, port string) resp.Reply) resp.Reply {
	addr, err := find()
	if err != nil {
		return resp.Error(fmt.Sprintf("ERR %q", err))
	}
	host, port, _ := net.SplitHostPort(addr) // it is a listener's
	return reply(host, port)
}
