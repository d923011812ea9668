package measure

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// Oracle runs programs in every way that they can go, on a server of its own.
type Oracle struct {
	ctx     context.Context
	control *redis.Client
	clients []*redis.Client
	before  func(op int, args []string, queued bool) (passes, answered bool)
	news    *redis.PubSub
	batches atomic.Int64
	failure error
}

// NewOracle takes a way to reach an empty server.
func NewOracle(ctx context.Context, dial func() (net.Conn, error), password string) *Oracle {
	options := func(dialer func() (net.Conn, error)) *redis.Options {
		return &redis.Options{
			Protocol: 2, Password: password, MinRetryBackoff: -1, MaxRetryBackoff: -1,
			Dialer: func(context.Context, string, string) (net.Conn, error) { return dialer() },
		}
	}
	o := &Oracle{ctx: ctx, control: redis.NewClient(options(dial))}
	o.news = o.control.Subscribe(ctx, "news")
	_, o.failure = o.news.Receive(ctx)
	for op := range 3 {
		o.clients = append(o.clients, redis.NewClient(options(func() (net.Conn, error) {
			nc, err := dial()
			if err != nil {
				return nil, err
			}
			return &wire{Conn: nc, replies: bufio.NewReader(nc), batches: &o.batches, before: func(args []string, queued bool) (bool, bool) {
				return o.before(op, args, queued)
			}}, nil
		})))
	}
	return o
}

// Close ends its connections.
func (o *Oracle) Close() {
	_ = o.news.Close()
	for _, rdb := range append(o.clients, o.control) {
		_ = rdb.Close()
	}
}

// Harm describes a way in which the program does harm, or is empty.
func (o *Oracle) Harm(p Program) (string, error) {
	find := o.underFaults
	if len(p.Ops) > 1 {
		find = o.inRaces
	}
	harm := find(p)
	return harm, o.failure
}

// ending is how a run ended.
type ending struct {
	state   string
	results []string
	told    []Told
}

const dump = `local keys, out = redis.call('KEYS', '*'), {}
table.sort(keys)
for _, key in ipairs(keys) do
  local kind, items = redis.call('TYPE', key).ok, {}
  if kind == 'string' then
    items = {key == 'p' and redis.call('PFCOUNT', key) or redis.call('GET', key)}
  elseif kind == 'list' then items = redis.call('LRANGE', key, 0, -1)
  elseif kind == 'zset' then items = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
  elseif kind == 'set' then items = redis.call('SMEMBERS', key); table.sort(items)
  elseif kind == 'hash' then
    for _, field in ipairs(redis.call('HKEYS', key)) do items[#items + 1] = field .. '=' .. redis.call('HGET', key, field) end
    table.sort(items)
  else
    for _, entry in ipairs(redis.call('XRANGE', key, '-', '+')) do items[#items + 1] = table.concat(entry[2], '=') end
  end
  local ttl = redis.call('TTL', key)
  if key ~= 'lock' or ttl < 0 then -- a lock that is left behind expires
    out[#out + 1] = key .. ' [' .. table.concat(items, ', ') .. '] ' .. math.ceil(ttl / 30)
  end
end
return table.concat(out, '; ')`

// run seeds the server, and lets operate run the operations.
func (o *Oracle) run(p Program, operate func(start func(op int))) ending {
	pipe := o.control.Pipeline()
	pipe.Eval(o.ctx, `for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('DEL', key) end return 1`, nil)
	for _, words := range p.Seed {
		var args []any
		for _, word := range words {
			args = append(args, word)
		}
		pipe.Do(o.ctx, args...)
	}
	if _, err := pipe.Exec(o.ctx); err != nil {
		o.failure = err
	}
	end := ending{results: make([]string, len(p.Ops)), told: make([]Told, len(p.Ops))}
	operate(func(op int) {
		value, told, err := p.Run(o.ctx, o.clients[op], op, standIn(op))
		end.results[op], end.told[op] = fmt.Sprintf("%#v %v", value, err), told
		if told == Done && (value == 0 || value == "") { // the manual lists these as refusals
			end.told[op] = doneOrRefused
		}
	})
	state, err := o.control.Eval(o.ctx, dump, nil).Text()
	if end.state = state + o.messages(); err != nil {
		o.failure = err
	}
	return end
}

// messages lists what was published since it was last called.
func (o *Oracle) messages() (all string) {
	err := o.news.Ping(o.ctx)
	for err == nil {
		var got any
		got, err = o.news.Receive(o.ctx)
		message, isMessage := got.(*redis.Message)
		if !isMessage {
			break
		}
		all += "; published " + message.Payload
	}
	if err != nil {
		o.failure = err
	}
	return all
}

const doneOrRefused = Unknown + 1

var times = regexp.MustCompile(strconv.Itoa(standInTime) + `\d{9}`)

// key is equal for two endings that are the same for the operations in order.
// Clock readings are numbered as they appear, since any could have been the earlier.
func (e ending) key(order []int) string {
	all := e.state
	for op, result := range e.results {
		if slices.Contains(order, op) {
			all += "\n" + result
		}
	}
	var seen []string
	return times.ReplaceAllStringFunc(all, func(reading string) string {
		if !slices.Contains(seen, reading) {
			seen = append(seen, reading)
		}
		return fmt.Sprint("time", slices.Index(seen, reading))
	})
}

func (o *Oracle) inTurn(p Program, order ...int) ending {
	o.before = func(int, []string, bool) (bool, bool) { return true, true }
	return o.run(p, func(start func(int)) {
		for _, op := range order {
			start(op)
		}
	})
}

// underFaults loses each reply, and the server before each command.
func (o *Oracle) underFaults(p Program) string {
	before, healthy := o.inTurn(p), o.inTurn(p, 0)
	for at, more := 0, true; more; at++ {
		for _, serverIsLost := range []bool{false, true} {
			var lost []string
			sent, resent, lostIn := 0, false, int64(0)
			o.before = func(_ int, args []string, _ bool) (passes, answered bool) {
				if resent = resent || slices.Equal(args, lost) && o.batches.Load() > lostIn; sent == at {
					lost, lostIn = args, o.batches.Load()
				}
				sent++
				return !serverIsLost || sent <= at, sent != at+1 && (!serverIsLost || sent <= at)
			}
			end := o.run(p, func(start func(int)) { start(0) })
			end.state = withoutLocks(p, end.state, before.state+healthy.state)
			nothing, everything := end.state == before.state, end.state == healthy.state
			if more = sent > at; everything && end.results[0] == healthy.results[0] || end.told[0] == Unknown && (nothing || everything) {
				continue
			}
			// A refusal must be true, and must not come from the answer to a resend.
			if !nothing || end.told[0] == Done || end.results[0] == healthy.results[0] || resent && !serverIsLost {
				return fmt.Sprintf("at command %d (server lost: %v): %+v, where a healthy run gives %+v", at+1, serverIsLost, end, healthy)
			}
		}
	}
	return ""
}

// withoutLocks drops each key that will expire, and that a healthy run creates and deletes.
func withoutLocks(p Program, state, usual string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(state, "; "), func(entry string) bool {
		key, _, _ := strings.Cut(entry, " ")
		deleted := slices.ContainsFunc(p.Ops[0].Writes, func(w []string) bool { return w[0] == "DEL" && w[1] == key })
		return deleted && !strings.HasSuffix(entry, " -0") && !strings.Contains(usual, key+" [")
	}), "; ")
}

// inRaces runs every interleaving. One must end as a serial order does, in which those that were refused may be left out.
func (o *Oracle) inRaces(p Program) string {
	type reference struct {
		order []int
		key   string
	}
	var references []reference
	var extend func(order []int)
	extend = func(order []int) {
		references = append(references, reference{order, o.inTurn(p, order...).key(order)})
		for op := range p.Ops {
			if !slices.Contains(order, op) {
				extend(append(slices.Clip(order), op))
			}
		}
	}
	extend(nil)
	for pending := [][]int{nil}; len(pending) > 0 && o.failure == nil; {
		end, taken, others := o.interleave(p, pending[len(pending)-1])
		pending = append(pending[:len(pending)-1], others...)
		if !slices.ContainsFunc(references, func(r reference) bool {
			for op, told := range end.told {
				if !slices.Contains(r.order, op) && told != Refused {
					return false
				}
			}
			return end.key(r.order) == r.key
		}) {
			return fmt.Sprintf("in the order %v: %+v", taken, end)
		}
	}
	return ""
}

// interleave follows a list of operations, one command each, and then takes
// the first that can move. It returns the lists that branch off after the given one.
func (o *Oracle) interleave(p Program, prefix []int) (end ending, taken []int, others [][]int) {
	turns, paused := make([]chan bool, len(p.Ops)), make(chan bool)
	o.before = func(op int, args []string, queued bool) (bool, bool) {
		private := len(args) > 1 && strings.HasPrefix(args[1], "setting") // nobody writes those
		if !queued && args[0] != "MULTI" && args[0] != "UNWATCH" && !private {
			paused <- true
			<-turns[op]
		}
		return true, true
	}
	end = o.run(p, func(start func(int)) {
		var ready []int
		for op := range p.Ops {
			turns[op] = make(chan bool)
			go func() { start(op); paused <- false }()
			if <-paused {
				ready = append(ready, op)
			}
		}
		for len(ready) > 0 {
			op := ready[0]
			if len(taken) < len(prefix) {
				op = prefix[len(taken)]
			} else {
				for _, other := range ready[1:] {
					others = append(others, append(slices.Clip(taken), other))
				}
			}
			taken = append(slices.Clip(taken), op)
			if turns[op] <- true; !<-paused {
				ready = slices.DeleteFunc(ready, func(other int) bool { return other == op })
			}
		}
	})
	return end, taken, others
}

// Refuses reports whether a program's first operation returns an error with no fault at all.
func (o *Oracle) Refuses(p Program) bool {
	return strings.HasSuffix(o.inTurn(p, 0).results[0], errRefused.Error())
}
