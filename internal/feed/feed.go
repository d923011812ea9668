// Package feed reads a server's real replication stream, as its replica. It
// acknowledges only when it must, so a write that no WAIT has covered is one that a failover loses.
package feed

import (
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/runlog"
)

const patience = 10 * time.Second

var errEnded = errors.New("the primary has closed its replica's connection")

// Feed is for one goroutine at a time.
type Feed struct {
	dial func() (net.Conn, error)

	asking sync.Mutex
	side   *resp.Conn // for questions to the primary

	mu       sync.Mutex
	arrived  sync.Cond
	link     net.Conn // nil once it has ended
	offset   int64    // how much of it has been read
	db       int
	commands []runlog.Command // that have been read and not taken
	received int              // how many of them the replica counts as having
	lagging  bool
}

// Attach becomes the replica of a server. dial gives a connection that may do anything.
func Attach(dial func() (net.Conn, error)) (*Feed, error) {
	side, err := dial()
	if err != nil {
		return nil, err
	}
	f := &Feed{dial: dial, side: resp.NewConn(side, patience)}
	f.arrived.L = &f.mu
	var requests [][]string
	for _, setting := range [][]string{
		{"repl-diskless-sync", "yes"}, {"repl-diskless-sync-delay", "0"}, {"repl-ping-replica-period", "3600"}, {"repl-timeout", "86400"},
	} {
		requests = append(requests, append([]string{"CONFIG", "SET"}, setting...))
	}
	if err = f.side.Run(requests...); err == nil {
		err = f.connect("?", -1)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Reattach goes on after the primary has dropped its replicas, as it does when it is demoted and promoted again.
func (f *Feed) Reattach() error {
	f.mu.Lock()
	if f.link != nil {
		_ = f.link.Close()
	}
	for f.link != nil {
		f.arrived.Wait()
	}
	f.mu.Unlock()
	info := f.ask("INFO", "replication")
	return f.connect(info.Info("master_replid"), info.InfoInt("master_repl_offset"))
}

// Close ends the replica.
func (f *Feed) Close() {
	f.side.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.link != nil {
		_ = f.link.Close()
	}
}

func (f *Feed) ask(args ...string) resp.Reply {
	f.asking.Lock()
	defer f.asking.Unlock()
	return f.side.Do(args...)
}

// follow reads the stream to its end.
func (f *Feed) follow(stream *resp.Reader) {
	for {
		frame, err := stream.Next()
		f.mu.Lock()
		mustTimeOut := err == nil && f.take(frame)
		if err != nil {
			_ = f.link.Close()
			f.link = nil
		}
		f.arrived.Broadcast()
		f.mu.Unlock()
		if err != nil {
			return
		} else if mustTimeOut {
			f.timeOut()
		}
	}
}

// take reports whether the frame stands for a WAIT that the replica cannot satisfy.
func (f *Feed) take(frame resp.Reply) (unsatisfied bool) {
	f.offset += int64(len(frame))
	args := frame.Strings()
	switch name := command.Name(args); name {
	case "REPLCONF": // GETACK
		if f.lagging {
			return true
		}
		f.acknowledge()
	case "SELECT":
		f.db, _ = strconv.Atoi(args[1])
	case "PING", "MULTI", "EXEC": // a replica's share never ends inside a block
	default:
		f.commands = append(f.commands, runlog.Command{DB: f.db, Name: name, Args: args})
	}
	return false
}

func (f *Feed) acknowledge() {
	f.received = len(f.commands)
	offset := strconv.FormatInt(f.offset, 10)
	_, _ = f.link.Write(resp.AppendArray(nil, "REPLCONF", "ACK", offset, "FACK", offset)) // the next read sees a broken connection
}

// timeOut ends each WAIT as its timeout would, without the wait.
func (f *Feed) timeOut() {
	for line := range strings.Lines(f.ask("CLIENT", "LIST", "TYPE", "normal").Text()) {
		fields := strings.Fields(line)
		if slices.Contains(fields, "cmd=wait") || slices.Contains(fields, "cmd=waitaof") {
			f.ask("CLIENT", "UNBLOCK", strings.TrimPrefix(fields[0], "id="), "TIMEOUT")
		}
	}
}

// Lag keeps all further writes from the replica, or with false ends that.
func (f *Feed) Lag(lagging bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lagging = lagging
}

// readAll waits until all that the primary has written is read, and returns with the lock held.
func (f *Feed) readAll() error {
	role := f.ask("ROLE")
	f.mu.Lock()
	if role.Item(0).Text() != "master" { // it was demoted, and writes no more
		return f.side.Err()
	}
	for f.link != nil && f.offset < role.Item(1).Int() {
		f.arrived.Wait()
	}
	if f.link == nil {
		return errEnded
	}
	return nil
}

// CatchUp gives the replica every write so far, unless it lags. It returns when the primary knows that.
func (f *Feed) CatchUp() error {
	err := f.readAll()
	offset, news := f.offset, err == nil && f.link != nil && !f.lagging
	if news {
		f.acknowledge()
	}
	f.mu.Unlock()
	knows := func(replica resp.Reply) bool { return replica.Item(2).Int() >= offset }
	for news {
		replicas := f.ask("ROLE").Item(2).Items()
		news = len(replicas) > 0 && !slices.ContainsFunc(replicas, knows)
	}
	return err
}

// Received takes the commands that have reached the replica.
func (f *Feed) Received() []runlog.Command {
	f.mu.Lock()
	defer f.mu.Unlock()
	taken := f.commands[:f.received:f.received]
	f.commands, f.received = slices.Clone(f.commands[f.received:]), 0
	return taken
}

// Lose drops the commands that have not reached the replica, and returns them.
func (f *Feed) Lose() ([]runlog.Command, error) {
	err := f.readAll()
	defer f.mu.Unlock()
	lost := slices.Clone(f.commands[f.received:])
	f.commands = f.commands[:f.received]
	return lost, err
}
