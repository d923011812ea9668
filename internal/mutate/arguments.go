package mutate

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/inject"
)

// BadArguments spoils what a script is given, and the TTL of any request.
func (p *Plan) BadArguments(yield func(Case) bool) {
	ttls := map[int][]string{} // the amounts that each step gives
	for _, u := range p.healthy.Uses {
		if form, gives := command.GivenTTL(u.Name, u.Args); gives && !form.Deadline {
			ttls[u.Sent] = append(ttls[u.Sent], u.Args[form.At])
		}
	}
	for _, at := range p.points {
		for _, c := range badArguments(at, ttls[at.step]) {
			if !yield(c) {
				return
			}
		}
	}
}

func badArguments(at *point, ttls []string) (all []Case) {
	add := func(name, words string, form Form, i int, value ...string) { // with no value, the request ends there
		all = append(all, Case{
			Name: "bad-argument/" + at.name() + "/" + name, Words: words + " in " + at.String(), Spoils: true, at: at,
			BadData: true, Need: &Need{Form: form, Arg: i - 2 - len(at.Keys)},
			fault: inject.Fault{Kind: inject.Rewrite, Edit: func(args []string) []string {
				if i >= len(args) || len(value) == 0 {
					return args[:min(i, len(args))]
				}
				return slices.Replace(args, i, i+1, value...)
			}},
		})
	}
	if form, gives := command.GivenTTL(at.Name, at.Args); gives && !form.Deadline {
		add("zero-ttl", "the TTL is 0", Positive, form.At, "0")
	}
	isTTL := func(arg string) bool { return slices.Contains(ttls, arg) || slices.Contains(ttls, arg+"000") }
	for n, i := 1, 3+len(at.Keys); at.Script != "" && i < len(at.Args); n, i = n+1, i+1 {
		name, words := fmt.Sprintf("ARGV%d", n), fmt.Sprintf("ARGV[%d]", n)
		add(name+"-missing", "the arguments from "+words+" on are missing", Present, i)
		if _, err := strconv.ParseFloat(at.Args[i], 64); err != nil {
			continue
		}
		add(name+"-not-a-number", words+" is not a number", Number, i, notANumber)
		if isTTL(at.Args[i]) {
			add(name+"-zero-ttl", "the TTL in "+words+" is 0", Positive, i, "0")
		} else if len(ttls) > 0 && !slices.ContainsFunc(at.Args[3:], isTTL) { // the script may compute it
			add(name+"-zero", words+" is 0", Positive, i, "0")
		}
	}
	return all
}
