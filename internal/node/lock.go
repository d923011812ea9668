package node

import (
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/secret"
	"github.com/redisatom/redisatom/internal/tap"
)

// A server on a remote engine is open to its network, so its default user has a
// password of ours. The tap logs each connection in, and otherwise behaves as a
// server with no password would, until the test sets one itself.

// locked reports whether the default user's password is ours, and is to be hidden.
func (o *owned) locked() bool { return o.process.Load().Locked && !o.node.Setup.copy().ownPassword }

// setsDefaultPassword reports whether a request changes how the default user logs in.
func setsDefaultPassword(withSub string, args []string) bool {
	switch withSub {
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

// hideLock lets requests log in as the default user with any password.
func (o *owned) hideLock(c *tap.Conn, batch []*tap.Request) {
	password, inMulti := o.process.Load().Password, c.InMulti()
	for _, req := range batch {
		inMulti = req.Name == "MULTI" || inMulti && !command.EndsMulti(req.Name)
		user := slices.Index(req.Args, "default")
		switch {
		case req.Name == "AUTH" && len(req.Args) == 2 && !inMulti:
			req.Refuse(noPasswordConfigured)
		case (req.Name == "AUTH" || req.Name == "HELLO") && user > 0 && user+1 < len(req.Args) && command.Upper(req.Args, user-1) == "AUTH":
			req.Substitute = slices.Clone(req.Args)
			req.Substitute[user+1] = password
		case req.Name == "RESET":
			req.Then = c.Hidden("AUTH", "default", password)
		}
	}
}

// ACL is a user's rules as a server with no password of ours would give them, without any password.
func (n *Node) ACL(user string) string {
	rules := secret.Hash.ReplaceAllString(n.Facts.acl[user], "")
	if o, isOurs := n.host.(*owned); isOurs && user == "default" && o.locked() {
		return strings.Replace(rules, " ", " nopass ", 1)
	}
	return rules
}
