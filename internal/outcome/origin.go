package outcome

import (
	"github.com/redisatom/redisatom/internal/command"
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
