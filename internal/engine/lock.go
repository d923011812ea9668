package engine

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/tap"
)

// A server on a remote engine is open to its network, so its default user has a
// password of ours. The tap logs each connection in, and otherwise behaves as a
// server with no password would, until the test sets one itself.

// locked reports whether the default user's password is ours, and is to be hidden.
func (n *node) locked() bool {
	process := n.process.Load()
	return process != nil && process.Locked && !n.ownPassword.Load()
}

// setsDefaultPassword reports whether a request changes how the default user logs in.
func setsDefaultPassword(name string, args []string) bool {
	switch name + " " + command.Upper(args, 1) {
	case "CONFIG SET":
		return slices.ContainsFunc(args, func(arg string) bool { return strings.EqualFold(arg, "requirepass") })
	case "ACL SETUSER":
		return len(args) > 2 && args[2] == "default" && slices.ContainsFunc(args[3:], func(rule string) bool {
			return strings.IndexAny(rule, "><#!") == 0 || slices.Contains([]string{"reset", "resetpass", "nopass"}, strings.ToLower(rule))
		})
	}
	return false
}

const noPasswordConfigured = "ERR AUTH <password> called without any password configured for the default user. " +
	"Are you sure your configuration is correct?"

// hideLock lets a request log in as the default user with any password.
func (n *node) hideLock(req *tap.Request, inMulti bool) {
	user := slices.Index(req.Args, "default")
	switch {
	case req.Name == "AUTH" && len(req.Args) == 2 && !inMulti:
		req.Refuse(noPasswordConfigured)
	case user > 0 && user+1 < len(req.Args) && command.Upper(req.Args, user-1) == "AUTH" && (req.Name == "AUTH" || req.Name == "HELLO"):
		req.Substitute = slices.Clone(req.Args)
		req.Substitute[user+1] = n.process.Load().Password
	case req.Name == "RESET":
		req.Then = req.Conn.Hidden("AUTH", "default", n.process.Load().Password)
	}
}
