package command

import (
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/resp"
)

// Operand says where a run of arguments is, as a key specification of COMMAND does.
type Operand struct {
	// The run begins at Index, or with a Keyword behind each place that has it, from Index on.
	Index   int
	Keyword string
	// With Counted, its first argument is the number of items, which follow.
	Counted bool
	// Otherwise Last is the offset of its last item. A negative one counts from
	// the end of the request, and a Limit of n then keeps the first nth of the run.
	Last, Limit int
	Step        int // from one item to the next; 0 is 1
}

// The operands, other than keys, by which a command reaches further.
var (
	SortPatterns = []Operand{{Index: 2, Keyword: "BY"}, {Index: 2, Keyword: "GET"}}
	CopyDatabase = Operand{Index: 3, Keyword: "DB"}
)

// Find returns the operand's items in a request.
func (o Operand) Find(args []string) []string { return o.appendTo(nil, args) }

// takesNames counts the arguments of each option that takes names, which may themselves look like keywords.
var takesNames = map[string]int{"GROUP": 2, "BY": 1, "GET": 1, "STORE": 1, "STOREDIST": 1}

func (o Operand) appendTo(found, args []string) []string {
	if o.Keyword == "" {
		return o.appendRun(found, args, o.Index)
	}
	for i := o.Index; i < len(args); i++ {
		option := Upper(args, i)
		if option == o.Keyword {
			found = o.appendRun(found, args, i+1)
		}
		if option == "STREAMS" { // only names and IDs follow
			break
		}
		i += takesNames[option]
	}
	return found
}

func (o Operand) appendRun(found, args []string, first int) []string {
	step, last := max(o.Step, 1), first+o.Last
	switch {
	case first >= len(args):
		return found
	case o.Counted:
		n, _ := strconv.Atoi(args[first])
		first++
		last = first + (max(min(n, len(args)), 0)-1)*step
	case o.Last < 0:
		last = first + (len(args)+o.Last+1-first)/max(o.Limit, 1) - 1
	}
	for i := first; i <= last && i < len(args); i += step {
		found = append(found, args[i])
	}
	return found
}

// undescribed holds the keys that a server does not describe, or not for every
// order of a command's options. 6.2 describes only keys in fixed places.
var undescribed = func() map[string][]Operand {
	all := map[string][]Operand{}
	for names, keys := range map[string][]Operand{
		"EVAL EVALSHA":                       {{Index: 2, Counted: true}},
		"ZUNION ZINTER ZDIFF":                {{Index: 1, Counted: true}},
		"ZUNIONSTORE ZINTERSTORE ZDIFFSTORE": {{Index: 1}, {Index: 2, Counted: true}},
		"XREAD XREADGROUP":                   {{Index: 1, Keyword: "STREAMS", Last: -1, Limit: 2}},
		"SORT SORT_RO":                       {{Index: 1}, {Index: 2, Keyword: "STORE"}},
		"GEORADIUS GEORADIUSBYMEMBER":        {{Index: 1}, {Index: 5, Keyword: "STORE"}, {Index: 5, Keyword: "STOREDIST"}},
		"SPUBLISH SSUBSCRIBE SUNSUBSCRIBE":   nil, // channels, which are listed as keys for routing
	} {
		for name := range strings.FieldsSeq(names) {
			all[name] = keys
		}
	}
	return all
}()

// keysOf reads where a command's keys are from its entry in COMMAND.
func keysOf(name string, entry []resp.Reply, movable bool) (keys []Operand, partial bool) {
	if keys, listed := undescribed[name]; listed {
		return keys, false
	}
	if movable && entry[8].Len() > 0 {
		for spec := range entry[8].All() {
			operand, understood := parseKeySpec(spec)
			if understood {
				keys = append(keys, operand)
			}
			partial = partial || !understood
		}
		return keys, partial
	}
	if first, last := int(entry[3].Int()), int(entry[4].Int()); first > 0 {
		if last > 0 {
			last -= first
		}
		keys = []Operand{{Index: first, Last: last, Step: int(entry[5].Int())}}
	}
	return keys, movable
}

func parseKeySpec(spec resp.Reply) (o Operand, understood bool) {
	begin, find := spec.Field("begin_search").Field("spec"), spec.Field("find_keys").Field("spec")
	number := func(in resp.Reply, name string) int { return int(in.Field(name).Int()) }
	o = Operand{
		Index: number(begin, "index") + number(begin, "startfrom"), Keyword: strings.ToUpper(begin.Field("keyword").Text()),
		Counted: find.Field("keynumidx") != "", Last: number(find, "lastkey"), Limit: number(find, "limit"), Step: number(find, "keystep"),
	}
	keysFollowCount := !o.Counted || number(find, "keynumidx") == 0 && number(find, "firstkey") == 1
	return o, o.Index > 0 && find.Len() > 0 && keysFollowCount && !slices.Contains(spec.Field("flags").Strings(), "incomplete")
}
