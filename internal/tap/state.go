package tap

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
)

// State is what the server's replies say of a connection.
type State struct {
	Protocol         int
	DB               int
	User             string
	Library, Version string
	Multi            *Request   // that opened the block that it is in
	Watches          []*Request // that are in force
	Subscribed       bool       // to a channel
	Debugging        bool       // under SCRIPT DEBUG
	Tracking         bool       // it has asked to hear of writes, as a client-side cache does
	// Altered is set once it differs from a connection that go-redis has just opened.
	Altered bool

	login         []string
	greeted       bool
	monitoring    bool
	selects       []int // queued; -1 for any other command
	subscriptions map[string]map[string]bool
}

func newState(t *Tap) State { return State{Protocol: 2, DB: t.DB, User: t.User} }

// follow applies an answered request.
func (s *State) follow(req *Request, t *Tap) {
	req.DB, req.Login = s.DB, s.login
	req.Queued = s.Multi != nil && !command.EndsMulti(req.Name) && req.Name != "QUIT"
	sub := ""
	if req.Name == "CLIENT" || req.Name == "SCRIPT" {
		sub = command.Upper(req.Args, 1)
	}
	switch {
	case req.Reply == "+QUEUED\r\n" && req.Queued:
		s.selects = append(s.selects, selected(req))
		s.Altered = s.Altered || command.IsHandshake(req.Name, req.Args) && req.Name != "PING"
	case req.Name == "EXEC" && s.Multi != nil:
		if !req.Reply.IsError() || strings.HasPrefix(req.Reply.Text(), "EXECABORT") {
			s.endMulti(req.Reply)
		}
	case req.Name == "CLIENT" && sub == "REPLY":
		s.Altered = true
	case req.Reply.IsError():
	case req.Name == "MULTI":
		s.Multi = req
	case req.Name == "DISCARD":
		s.endMulti("")
	case req.Name == "WATCH":
		s.Watches = append(s.Watches, req)
	case req.Name == "UNWATCH":
		s.Watches = nil
	case req.Name == "SELECT":
		s.DB, s.Altered = selected(req), true
	case req.Name == "AUTH" && !req.hidden:
		s.logIn(req.Args[1:])
	case req.Name == "HELLO":
		s.hello(req)
	case req.Name == "RESET":
		*s = State{Protocol: 2, User: t.User, Library: s.Library, Version: s.Version, Debugging: s.Debugging, Altered: true}
	case req.Name == "MONITOR":
		s.monitoring, s.Altered = true, true
	case req.Name == "SCRIPT" && sub == "DEBUG":
		s.Debugging, s.Altered = command.Upper(req.Args, 2) != "NO", true
	case sub == "SETINFO" && command.Upper(req.Args, 2) == "LIB-NAME":
		s.Library, _, _ = strings.Cut(req.Args[3], "(")
		s.Altered = true
	case sub == "SETINFO":
		s.Version, s.Altered = req.Args[3], true
	case sub == "TRACKING":
		s.Tracking, s.Altered = command.Upper(req.Args, 2) == "ON", true
	case req.Name == "CLIENT" && sub != "MAINT_NOTIFICATIONS", strings.HasSuffix(req.Name, "SUBSCRIBE"):
		s.Altered = true
	}
}

func selected(req *Request) int {
	if req.Name != "SELECT" || len(req.Args) != 2 {
		return -1
	}
	db, _ := strconv.Atoi(req.Args[1])
	return db
}

func (s *State) endMulti(replies resp.Reply) {
	for i, reply := range replies.Items() {
		if i < len(s.selects) && s.selects[i] >= 0 && !reply.IsError() {
			s.DB = s.selects[i]
		}
	}
	s.Multi, s.Watches, s.selects = nil, nil, nil
}

func (s *State) logIn(credentials []string) {
	s.User, s.login, s.Altered = "default", append([]string{"AUTH"}, credentials...), true
	if len(credentials) == 2 {
		s.User = credentials[0]
	}
}

func (s *State) hello(req *Request) {
	s.Protocol = cmp.Or(int(req.Reply.Field("proto").Int()), s.Protocol)
	s.Altered, s.greeted = s.Altered || s.greeted, true
	for i := 2; i+2 < len(req.Args); i++ {
		if command.Upper(req.Args, i) == "AUTH" {
			s.logIn(req.Args[i+1 : i+3])
			return
		}
	}
}

// answers reports whether a frame is the last of the reply to req, and not a
// push, a message or one of several confirmations.
func (s *State) answers(req *Request, frame resp.Reply) bool {
	kind := frame.Kind()
	if s.monitoring && frame.IsMonitorLine() {
		return false
	}
	subscribing := strings.HasSuffix(req.Name, "SUBSCRIBE")
	if kind != '>' && (kind != '*' || s.Protocol == 3 || !subscribing && len(s.subscriptions) == 0) {
		return true
	}
	event := strings.ToUpper(frame.Item(0).Text())
	if !strings.HasSuffix(event, "SUBSCRIBE") {
		return kind != '>' && !strings.HasSuffix(event, "MESSAGE")
	}
	family := strings.Replace(event, "UNSUB", "SUB", 1)
	if event == req.Name && req.confirmations == 0 {
		req.confirmations = cmp.Or(len(req.Args)-1, len(s.subscriptions[family]), 1)
	}
	s.subscribe(family, frame.Item(1).Text(), event == family)
	s.Subscribed = len(s.subscriptions) > 0
	if event != req.Name {
		return false
	}
	req.confirmations--
	return req.confirmations == 0
}

func (s *State) subscribe(family, channel string, on bool) {
	if !on {
		if delete(s.subscriptions[family], channel); len(s.subscriptions[family]) == 0 {
			delete(s.subscriptions, family)
		}
		return
	}
	if s.subscriptions == nil {
		s.subscriptions = map[string]map[string]bool{}
	}
	if s.subscriptions[family] == nil {
		s.subscriptions[family] = map[string]bool{}
	}
	s.subscriptions[family][channel] = true
}
