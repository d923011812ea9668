package outcome

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
)

// A value that differs in every run cannot be compared by its content. It is
// compared by its history: who stored it, and what that operation had read.

// Store is an operation, and a cell that it stores a value in.
type Store struct {
	Op int
	Cell
}

// Basis is what a stored value is built on. The zero Basis is the cell's earlier content, if that was read.
type Basis struct {
	// Fresh is set when the earlier content has no hidden part in the value.
	Fresh bool
	// Keys lists the other keys whose content has a part in it.
	Keys []string
}

// Traced lists the stores in the cells that are compared by their history, each with the reads that came before it.
func (p *Pattern) Traced() (stores []Store, reads map[Store][]Use) {
	o, reads := p.Samples[0], map[Store][]Use{}
	byName := func(a, b Cell) int { return cmp.Compare(a.Key+a.Field, b.Key+b.Field) }
	for _, at := range slices.SortedFunc(maps.Keys(p.traced), byName) {
		for _, i := range o.byKey[at.Key] {
			u := o.Uses[i]
			if _, isStore := u.stored(at); !isStore {
				continue
			}
			store := Store{u.Op, at}
			if _, listed := reads[store]; !listed {
				stores = append(stores, store)
			}
			reads[store] = slices.DeleteFunc(slices.Clone(o.Uses[:i]), func(earlier Use) bool {
				return earlier.Op != u.Op || earlier.Write && !command.Has(earlier.Name, command.GivesContent)
			})
		}
	}
	return stores, reads
}

// Varies reports whether a key has a cell that is compared by its history.
func (p *Pattern) Varies(key string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(p.traced)), func(at Cell) bool { return at.Key == key })
}

// Shows reports whether a cell that varies has a form, and is not only bytes that all vary, as ciphertext is.
func (p *Pattern) Shows(at Cell) bool { return p.formed[at] }

// stored is the value that a command gives to a cell.
func (u Use) stored(at Cell) (value string, isStore bool) {
	return command.Stored(u.Name, u.Args, keyOf(at.Key), at.Field)
}

// Stores counts the values that were stored in a cell, one after another.
func (o *Outcome) Stores(at Cell) (n int) {
	last := ""
	for _, i := range o.byKey[at.Key] {
		if value, isStore := o.Uses[i].stored(at); isStore && o.Uses[i].Wrote() && (n == 0 || value != last) {
			n, last = n+1, value
		}
	}
	return n
}

// history says how a cell came by its content: which operation stored it, the
// writes that this had read from it, and who has added to it since. handedOn says that the content
// came from an earlier request, and so cannot depend on what was read.
func (o *Outcome) history(content string, in node) (_ string, handedOn bool) {
	if in.cell == nil {
		return "", true
	}
	h := history{of: o, cell: *in.cell, read: map[int][]string{}}
	if o.Evidence.Before[in.cell.Key].Exists() {
		h.writes = []string{"start"}
	}
	expiry, storedAt := o.expiryOf(in.cell.Key), -1
	for _, u := range o.UsesOf(in.cell.Key) {
		if expiry >= 0 && u.Step >= expiry {
			h.clear()
			expiry = -1
		}
		if h.follow(u) {
			storedAt = u.Sent
			if u.ByScript {
				storedAt = -1
			}
		}
	}
	from := o.source(content, in)
	return strings.Join(h.writes, ","), from.first > 0 && from.step != storedAt
}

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
	of     *Outcome
	cell   Cell
	writes []string
	value  string           // that was stored last, if nothing has been added since
	read   map[int][]string // the writes that each operation last read

	step        int              // the one in hand
	readEarlier map[int][]string // read, as it was before that step was first sent
}

func (h *history) clear() { h.writes, h.value = nil, "" }

func (h *history) add(write string, ordered bool) {
	if h.writes, h.value = append(h.writes, write), ""; !ordered {
		slices.Sort(h.writes)
	}
}

// concerns reports whether a command on the cell's key may read or change the cell.
func (h *history) concerns(u Use) bool {
	return h.cell.Field == "" || slices.Contains(u.Args[min(2, len(u.Args)):], h.cell.Field) ||
		command.Has(u.Name, command.Deletes) || command.IsScript(u.Name) || !u.Write && !command.Has(u.Name, command.LooksUp)
}

// follow takes a command on the cell's key, and reports whether it stored the cell.
func (h *history) follow(u Use) (stored bool) {
	if u.Failed || !h.concerns(u) {
		return false
	}
	if u.Step != h.step && !h.of.Evidence.Steps[u.Step].Resend {
		h.step, h.readEarlier = u.Step, maps.Clone(h.read)
	}
	was := slices.Clone(h.writes) // GETSET stores before its caller has read
	if u.Wrote() {
		stored = h.write(u)
	}
	if command.Has(u.Name, command.GivesContent) || u.Name == "ZSCORE" {
		h.read[u.Op] = was
	}
	return stored
}

func (h *history) write(u Use) (stored bool) {
	value, isStore := u.stored(h.cell)
	isStore = isStore || u.Name == "ZADD" && slices.Contains(u.Args, h.cell.Field) || command.IsScript(u.Name)
	who := strconv.Itoa(u.Op)
	switch {
	case command.Has(u.Name, command.Deletes), h.cell.Field != "" && (u.Name == "HDEL" || u.Name == "ZREM"):
		h.clear()
	case isStore && value != "" && sortMembers(value) == h.value: // it changes nothing
	case isStore && command.Conditional(u.Name, u.Args):
		// A script's call has no reply to tell whether its condition held.
		if stored = u.Reply != "" || command.NeedsKey(u.Name, u.Args) == (h.writes != nil); stored {
			h.writes = []string{who}
		}
	case isStore:
		h.writes, stored = slices.Clone(h.builtOn(u, value)), true
		h.add(who+h.otherReads(u), false)
	case command.Has(u.Name, command.Appends|command.Counts):
		h.add(who, command.Has(u.Name, command.Appends))
	case h.cell.Field == "" && !slices.Contains(h.writes, who+u.Name) && !command.Has(u.Name, command.SetsTTL):
		h.add(who+u.Name, false) // such as PFADD, which adds nothing when it is sent again
	}
	if stored {
		h.value = sortMembers(value)
	}
	return stored
}

// builtOn lists the earlier writes to the cell that a stored value may rest on.
func (h *history) builtOn(u Use, value string) []string {
	switch {
	case h.of.Bases[Store{u.Op, h.cell}].Fresh:
		return nil
	case slices.Contains(h.of.Evidence.Steps[u.Sent].Args, value): // it was made before its script or block read anything
		return h.readEarlier[u.Op]
	}
	return h.read[u.Op]
}

// otherReads says what an operation had last read from the other keys that its value is built on.
func (h *history) otherReads(store Use) (all string) {
	for _, key := range h.of.Bases[Store{store.Op, h.cell}].Keys {
		for _, u := range slices.Backward(h.of.UsesOf(key)) {
			if u.Op != store.Op || u.Write || u.Step >= store.Sent {
				continue
			}
			if senders := h.of.sources().by[u.Reply.Text()].owners; senders != 0 && u.Reply.Kind() == '$' { // it may vary too
				all += fmt.Sprintf("(from %b)", senders)
			} else {
				all += fmt.Sprintf("(%q)", u.Reply)
			}
			break
		}
	}
	return all
}

// keyOf is a key as a request names it, whatever its database.
func keyOf(name string) string {
	_, key := keyspace.Locate(name, -1)
	return key
}
