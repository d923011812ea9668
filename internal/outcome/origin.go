package outcome

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/resp"
)

// sources says where the texts of a run came from.
type sources struct {
	// by holds each argument and each of its words, as the operations sent them.
	by map[string]source
}

type source struct {
	owners   uint // the operations that sent it without having received it, as bits
	received uint
	first    int // the place of its first mention among all arguments, from 1
	step     int // the step that first sent it
}

// longArgument is the length past which an argument is known only as a whole.
const longArgument = 64 << 10

func (o *Outcome) findSources() *sources {
	s, place := &sources{by: map[string]source{}}, 0
	each := func(whole string, note func(string)) {
		note(whole)
		if len(whole) <= longArgument {
			for token := range tokens(whole) {
				if isWordByte(token[0]) && len(token) < len(whole) {
					note(token)
				}
			}
		}
	}
	for i, step := range o.Evidence.Steps {
		op := uint(1) << step.Op
		send := func(sent string) {
			known := s.by[sent]
			if known.first == 0 {
				known.first, known.step = place, i
			}
			known.owners |= op &^ known.received
			s.by[sent] = known
		}
		for _, arg := range step.Args[min(1, len(step.Args)):] {
			place++
			each(arg, send)
		}
		if form, gives := command.GivenTTL(step.Name(), step.Args); gives && !form.Millis {
			send(step.Args[form.At] + "000") // as a tree has it
		}
		eachText(resp.Reply(step.Outcome), func(got string) {
			each(got, func(got string) {
				if known, sent := s.by[got]; sent && len(o.Results) > 1 {
					known.received |= op
					s.by[got] = known
				}
			})
		})
	}
	return s
}

func eachText(reply resp.Reply, visit func(string)) {
	if !reply.IsAggregate() {
		visit(reply.Text())
		return
	}
	for item := range reply.All() {
		eachText(item, visit)
	}
}

// source finds who sent the content of a hole, which is a part of a leaf.
func (o *Outcome) source(content string, in node) source {
	by := o.sources().by
	if known, sent := by[content]; sent {
		return known
	}
	return by[in.text]
}

// history says how a cell came by its content: which operation stored it, the
// writes that this had read from it, and who has added to it since. handedOn says that the content
// came from an earlier request, and so cannot depend on what was read.
func (o *Outcome) history(content string, in node) (_ string, handedOn bool) {
	if in.cell == nil {
		return "", true
	}
	h := history{read: map[int][]string{}}
	if o.Evidence.Before[in.cell.Key].Exists() {
		h.writes = []string{"start"}
	}
	expiry, storedAt := o.expiryOf(in.cell.Key), -1
	for _, u := range o.UsesOf(in.cell.Key) {
		if expiry >= 0 && u.Step >= expiry {
			h.clear()
			expiry = -1
		}
		if o.Blind[Rewrite{u.Op, *in.cell}] {
			delete(h.read, u.Op)
		}
		if h.follow(u, *in.cell) {
			storedAt = u.Sent
			if u.ByScript {
				storedAt = -1
			}
		}
	}
	from := o.source(content, in)
	return strings.Join(h.writes, ","), from.first > 0 && from.step != storedAt
}

// stores counts the commands that stored a cell.
func (o *Outcome) stores(at *Cell) (n int) {
	for i := 0; at != nil && i < len(o.byKey[at.Key]); i++ {
		u := o.Uses[o.byKey[at.Key][i]]
		if _, stores := command.Stored(u.Name, u.Args, keyOf(at.Key), at.Field); stores && u.Wrote() {
			n++
		}
	}
	return n
}

// Rewrite is an operation that reads a cell, and then stores there.
type Rewrite struct {
	Op int
	Cell
}

// Rewrites lists those of the cells that are compared by their history.
func (p *Pattern) Rewrites() (all []Rewrite) {
	for _, at := range slices.SortedFunc(maps.Keys(p.traced), func(a, b Cell) int { return cmp.Compare(a.Key+a.Field, b.Key+b.Field) }) {
		read := map[int]bool{}
		for _, u := range p.Samples[0].UsesOf(at.Key) {
			if _, stores := command.Stored(u.Name, u.Args, keyOf(at.Key), at.Field); stores && read[u.Op] {
				all = append(all, Rewrite{u.Op, at})
			}
			read[u.Op] = read[u.Op] || command.Has(u.Name, command.GivesContent)
		}
	}
	return all
}

// Shows reports whether a cell that varies has a form, and is not only bytes that all vary, as ciphertext is.
func (p *Pattern) Shows(at Cell) bool { return p.formed[at] }

// expiryOf is the step before which something other than an operation removed a key, or -1.
func (o *Outcome) expiryOf(key string) int {
	for _, intervention := range o.Evidence.Interventions {
		for _, c := range intervention.Changes {
			if c.Key == key && !c.After.Exists() {
				return intervention.Step
			}
		}
	}
	return -1
}

// history is the writes that a cell's content rests on. Their order counts only for what is appended.
type history struct {
	writes []string
	value  string           // that was stored last, if nothing has been added since
	read   map[int][]string // the writes that each operation last read
}

func (h *history) clear() { h.writes, h.value = nil, "" }

func (h *history) add(write string, ordered bool) {
	if h.writes, h.value = append(h.writes, write), ""; !ordered {
		slices.Sort(h.writes)
	}
}

// follow takes a command on the cell's key, and reports whether it stored the cell.
func (h *history) follow(u Use, at Cell) (stored bool) {
	if u.Failed {
		return false
	}
	concerns := at.Field == "" || slices.Contains(u.Args[min(2, len(u.Args)):], at.Field) ||
		command.Has(u.Name, command.Deletes) || command.IsScript(u.Name) || !u.Write && !command.Has(u.Name, command.LooksUp)
	value, stores := command.Stored(u.Name, u.Args, keyOf(at.Key), at.Field)
	stores = stores || u.Name == "ZADD" && slices.Contains(u.Args, at.Field) || command.IsScript(u.Name) && u.Write
	who := strconv.Itoa(u.Op)
	if concerns && (command.Has(u.Name, command.GivesContent) || u.Name == "ZSCORE") {
		defer func(was []string) { h.read[u.Op] = was }(slices.Clone(h.writes)) // GETSET stores before its caller has read
	}
	switch {
	case !u.Wrote() || !concerns:
	case command.Has(u.Name, command.Deletes), at.Field != "" && (u.Name == "HDEL" || u.Name == "ZREM"):
		h.clear()
	case stores && value != "" && sortMembers(value) == h.value: // it changes nothing
	case stores && command.Conditional(u.Name, u.Args):
		if stored = u.Reply != "" || h.writes == nil; stored { // a script's call has no reply to tell
			h.writes = []string{who}
		}
	case stores:
		h.writes, stored = slices.Clone(h.read[u.Op]), true
		h.add(who, false)
	case command.Has(u.Name, command.Appends|command.Counts):
		h.add(who, command.Has(u.Name, command.Appends))
	case at.Field == "" && !slices.Contains(h.writes, who+u.Name) && !command.Has(u.Name, command.SetsTTL):
		h.add(who+u.Name, false) // such as PFADD, which adds nothing when it is sent again
	}
	if stored {
		h.value = sortMembers(value)
	}
	return stored
}

// keyOf is a key as a request names it, whatever its database.
func keyOf(name string) string {
	_, key := keyspace.Locate(name, -1)
	return key
}
