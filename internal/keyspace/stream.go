package keyspace

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redisatom/redisatom/internal/resp"
)

// Entry, Group and Pending are as package probe describes them.
type (
	Entry struct {
		ID     string
		Fields []string
	}
	Group struct {
		Name, LastID string
		Consumers    []string
		Pending      []Pending
	}
	Pending struct {
		ID, Consumer string
		Deliveries   int
	}
)

// StreamData is all that a stream holds.
type StreamData struct {
	LastID  string
	Entries []Entry
	Groups  []Group
	// Delivered holds when each pending entry was last delivered, in the server's
	// milliseconds, by group and ID. It is written back, and never compared.
	Delivered map[[2]string]string `json:"-"`
}

// Value builds the stream, with its defaults filled in and its groups sorted.
func (s StreamData) Value() Value {
	if s.LastID == "" && len(s.Entries) > 0 {
		s.LastID = s.Entries[len(s.Entries)-1].ID
	}
	// The body is a run of flat arrays, each tagged by its first item.
	body := resp.AppendArray(nil, "last", fullID(s.LastID))
	for _, entry := range s.Entries {
		body = resp.AppendArray(body, append([]string{"entry", fullID(entry.ID)}, entry.Fields...)...)
	}
	rows := 1 + len(s.Entries)
	for _, group := range slices.SortedFunc(slices.Values(s.Groups), func(a, b Group) int { return cmp.Compare(a.Name, b.Name) }) {
		consumers := slices.Clone(group.Consumers)
		for _, p := range group.Pending {
			consumers = append(consumers, p.Consumer)
		}
		slices.Sort(consumers)
		body = resp.AppendArray(body, append([]string{"group", group.Name, fullID(group.LastID)}, slices.Compact(consumers)...)...)
		for _, p := range slices.SortedFunc(slices.Values(group.Pending), func(a, b Pending) int { return compareIDs(a.ID, b.ID) }) {
			body = resp.AppendArray(body, "pending", fullID(p.ID), p.Consumer, strconv.Itoa(max(cmp.Or(p.Deliveries, 1), -1)))
		}
		rows += 1 + len(group.Pending)
	}
	return Value{content: &Content{Type: Stream, Body: "*" + strconv.Itoa(rows) + "\r\n" + string(body), Delivered: s.Delivered}}
}

// Stream decodes a stream. Any other value gives an empty one.
func (v Value) Stream() (s StreamData) {
	if v.Content().Type != Stream {
		return s
	}
	s.Delivered = v.content.Delivered
	for item := range resp.Reply(v.content.Body).All() {
		switch row := item.Strings(); row[0] {
		case "last":
			s.LastID = row[1]
		case "entry":
			s.Entries = append(s.Entries, Entry{row[1], row[2:]})
		case "group":
			s.Groups = append(s.Groups, Group{Name: row[1], LastID: row[2], Consumers: row[3:]})
		case "pending":
			group := &s.Groups[len(s.Groups)-1]
			deliveries, _ := strconv.Atoi(row[3])
			group.Pending = append(group.Pending, Pending{row[1], row[2], deliveries})
		}
	}
	return s
}

// parseStream reads the reply to XINFO STREAM FULL, and leaves out what tells of storage.
func parseStream(info resp.Reply) Value {
	s := StreamData{LastID: info.Field("last-generated-id").Text(), Delivered: map[[2]string]string{}}
	for entry := range info.Field("entries").All() {
		s.Entries = append(s.Entries, Entry{entry.Item(0).Text(), entry.Item(1).Strings()})
	}
	for g := range info.Field("groups").All() {
		group := Group{Name: g.Field("name").Text(), LastID: g.Field("last-delivered-id").Text()}
		for consumer := range g.Field("consumers").All() {
			group.Consumers = append(group.Consumers, consumer.Field("name").Text())
		}
		for p := range g.Field("pending").All() {
			group.Pending = append(group.Pending, Pending{p.Item(0).Text(), p.Item(1).Text(), cmp.Or(int(p.Item(3).Int()), -1)})
			s.Delivered[[2]string{group.Name, p.Item(0).Text()}] = p.Item(2).Text()
		}
		s.Groups = append(s.Groups, group)
	}
	return s.Value()
}

// Delivering returns a value whose pending entries, if it has any, were delivered later by d.
func (v Value) Delivering(d time.Duration) Value {
	if len(v.Content().Delivered) == 0 {
		return v
	}
	content := *v.Portable().content
	content.Delivered = make(map[[2]string]string, len(content.Delivered))
	for entry, at := range v.content.Delivered {
		millis, _ := strconv.ParseInt(at, 10, 64)
		content.Delivered[entry] = strconv.FormatInt(max(millis+d.Milliseconds(), 1), 10)
	}
	return Value{&content, v.expiry}
}

// WriteDeliveries gives each pending entry its time of delivery. One that was deleted is left out, since a claim would drop it.
func (v Value) WriteDeliveries(key string, send func(args ...string)) {
	if len(v.Content().Delivered) == 0 {
		return
	}
	s, present := v.Stream(), map[string]bool{}
	for _, entry := range s.Entries {
		present[entry.ID] = true
	}
	for _, group := range s.Groups {
		for _, p := range group.Pending {
			if present[p.ID] {
				send("XCLAIM", key, group.Name, p.Consumer, "0", p.ID, "TIME", s.Delivered[[2]string{group.Name, p.ID}], "JUSTID")
			}
		}
	}
}

// write sends the commands that build the stream.
func (s StreamData) write(key string, send func(args ...string)) {
	// An entry can be pending after its deletion, but can be claimed only before it.
	entries, present := slices.Clone(s.Entries), map[string]bool{}
	for _, entry := range entries {
		present[entry.ID] = true
	}
	var deleted []string
	for _, group := range s.Groups {
		for _, p := range group.Pending {
			if !present[p.ID] {
				present[p.ID], deleted = true, append(deleted, p.ID)
				entries = append(entries, Entry{p.ID, []string{"", ""}})
			}
		}
	}
	if deleted != nil {
		slices.SortStableFunc(entries, func(a, b Entry) int { return compareIDs(a.ID, b.ID) })
	}
	send("XGROUP", "CREATE", key, "-", "0", "MKSTREAM") // the one way to make an empty stream
	send("XGROUP", "DESTROY", key, "-")
	for _, entry := range entries {
		send(append([]string{"XADD", key, entry.ID}, entry.Fields...)...)
	}
	send("XSETID", key, s.LastID)
	for _, group := range s.Groups {
		send("XGROUP", "CREATE", key, group.Name, group.LastID)
		for _, consumer := range group.Consumers {
			send("XGROUP", "CREATECONSUMER", key, group.Name, consumer)
		}
		for _, p := range group.Pending {
			deliveries := strconv.Itoa(max(p.Deliveries, 0))
			claim := []string{"XCLAIM", key, group.Name, p.Consumer, "0", p.ID, "RETRYCOUNT", deliveries, "FORCE", "JUSTID"}
			if at, known := s.Delivered[[2]string{group.Name, p.ID}]; known {
				claim = append(claim, "TIME", at)
			}
			send(claim...)
		}
	}
	for _, id := range deleted {
		send("XDEL", key, id)
	}
}

func fullID(id string) string {
	if id = cmp.Or(id, "0"); !strings.Contains(id, "-") {
		return id + "-0"
	}
	return id
}

func compareIDs(a, b string) int {
	ams, aseq, _ := strings.Cut(fullID(a), "-")
	bms, bseq, _ := strings.Cut(fullID(b), "-")
	return cmp.Or(cmp.Compare(len(ams), len(bms)), cmp.Compare(ams, bms), cmp.Compare(len(aseq), len(bseq)), cmp.Compare(aseq, bseq))
}
