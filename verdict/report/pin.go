package report

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
	"github.com/redisatom/redisatom/verdict"
)

// pinFormat is the version of a baseline file: the fields of pin, and how each line is written.
const pinFormat = 1

// pin is a baseline file. All of it is lines of text, so that it reads well in a review.
type pin struct {
	Format     int
	Test       string
	Case       string `json:",omitempty"`
	Conditions struct {
		Scripts, Types, Values, Requests, Faults, Client []string `json:",omitempty"`
		Server, Image, ACL, Config                       []string `json:",omitempty"`
	}
	Behaviour struct {
		Verdict, Result, Replies, Transactions, Swallowed, Writes, Published []string `json:",omitempty"`
	}
	// Wording has the text of each server error. Behaviour has only their codes.
	Wording []string `json:",omitempty"`
}

// pinner writes evidence as lines that are the same on every run.
type pinner struct {
	ev      *probe.Evidence
	masks   masks
	mask    func(string) string
	wording []string
}

func (c config) pin(test string, ev *probe.Evidence, v verdict.Verdict) pin {
	p := &pinner{ev: ev, masks: c.masks, mask: c.masks.masker()}
	out := pin{Format: pinFormat, Test: test, Case: c.name}
	given, did := &out.Conditions, &out.Behaviour

	given.Scripts = lines(ev.Scripts, func(s probe.Script) string { return strings.TrimSpace(s.SHA1 + " " + text.Line(s.Function)) })
	given.Types, given.Values = p.start()
	given.Requests, did.Replies = p.steps()
	given.Faults = lines(ev.Faults, func(f probe.Fault) string { return p.mask(f.Name) })
	given.Client = []string{describeClient(ev.Client)}
	if s := ev.Server; !c.anyServer {
		given.Server = []string{s.Product + " " + s.Version}
		given.Image, given.ACL, given.Config = unlessEmpty(s.Image), unlessEmpty(ev.Client.ACL), describeConfig(s)
	}

	did.Verdict = []string{v.Kind.String() + ", " + v.Effect.String()}
	did.Result = p.result()
	did.Transactions = lines(ev.Transactions, func(tx probe.Transaction) string { return string(tx.Outcome) })
	did.Swallowed = lines(ev.Swallowed, p.failure)
	did.Writes = p.writes()
	did.Published = lines(ev.Published, func(m probe.Message) string { return p.word(m.Channel) + ": " + p.quote(m.Payload) })

	slices.Sort(p.wording)
	out.Wording = fold(slices.Compact(p.wording))
	return out
}

func describeClient(c probe.Client) string {
	line := fmt.Sprintf("%s, RESP%d, db %d, user %s", cmp.Or(c.Library, "unnamed library"), c.Protocol, c.DB, text.Word(c.User))
	if r := c.Retry; r != nil {
		line += fmt.Sprintf(", retries %d, backoff %v to %v, read timeout %v", r.Max, r.MinBackoff, r.MaxBackoff, r.ReadTimeout)
	}
	return line
}

func describeConfig(s probe.Server) []string {
	config := []string{
		"persistence " + s.Persistence,
		fmt.Sprintf("maxmemory %d, %s", s.MaxMemory, s.MaxMemoryPolicy),
		"script time limit " + s.ScriptTimeLimit.String(),
	}
	if s.Cluster {
		config = append(config, "cluster mode")
	}
	if s.Replica {
		config = append(config, "a replica")
	}
	if s.Sentinel {
		config = append(config, "a Sentinel")
	}
	if s.Clock {
		config = append(config, "the fixture's clock")
	}
	if s.Shared {
		config = append(config, "given by URL")
	}
	for _, module := range slices.Sorted(slices.Values(s.Modules)) {
		config = append(config, "module "+module)
	}
	return config
}

func unlessEmpty(s string) []string {
	if s == "" {
		return nil
	}
	return []string{s}
}

// quotedOrBare splits a rendered result into its strings, its errors and the words between.
var quotedOrBare = regexp.MustCompile(`(?:error )?"(?:[^"\\]|\\.)*"|[^"\s,\[\]{}]+`)

func (p *pinner) result() []string {
	ev := p.ev
	switch told := cmp.Or(ev.Error, probe.ErrorOf(ev.Err)); {
	case told != nil:
		return fold([]string{p.failure(*told)})
	case p.masks.result:
		return []string{masked}
	case ev.Race != nil:
		return lines(ev.Race, p.mask)
	}
	return fold([]string{quotedOrBare.ReplaceAllStringFunc(result.Render(result.Of(ev.Result, ev.Err)), func(token string) string {
		literal, isError := strings.CutPrefix(token, "error ")
		s, err := strconv.Unquote(literal)
		switch {
		case err != nil:
			return p.mask(token)
		case isError:
			return p.failure(*probe.ErrorOf(errors.New(s)))
		}
		return p.quote(s)
	})})
}

// failure names an error by its code. The application's own has none, so there the text counts.
func (p *pinner) failure(e probe.Error) string {
	switch {
	case e.Connection:
		return "connection error"
	case e.Code == "":
		return "error " + p.quote(e.Message)
	}
	p.wording = append(p.wording, text.Line(e.Code+" "+p.mask(e.Message)))
	return "error " + text.Line(e.Code)
}

// requote gives single quotes, which JSON need not escape.
var requote = strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `'`, `\'`)

// quote and word render one of the user's strings whole, so that fold's digest sees every byte.
func (p *pinner) quote(s string) string {
	inner := strconv.Quote(p.mask(s))
	return "'" + requote.Replace(inner[1:len(inner)-1]) + "'"
}

func (p *pinner) word(s string) string {
	if m := p.mask(s); m != "" && !strings.ContainsAny(m, ` '"\`) && text.Line(m) == m {
		return m
	}
	return p.quote(s)
}

func (p *pinner) key(name string) string {
	if db, key := keyspace.Locate(name, -1); db >= 0 {
		return fmt.Sprintf("%s (db %d)", p.word(key), db)
	}
	return p.word(name)
}

func each[T any](items []T, render func(T) string) []string {
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = render(item)
	}
	return out
}

func lines[T any](items []T, render func(T) string) []string { return fold(each(items, render)) }

// fold keeps a section small. A digest stands for what it leaves out, so any change still shows.
func fold(all []string) []string {
	const mostLines, mostBytes = 24, 160
	if len(all) > mostLines {
		rest := all[mostLines/2:]
		all = append(all[:mostLines/2:mostLines/2], fmt.Sprintf("... %d more, %s", len(rest), digest(strings.Join(rest, "\n"))))
	}
	return each(all, func(line string) string { return foldLine(line, mostBytes) })
}

func foldLine(line string, most int) string {
	if len(line) <= most {
		return line
	}
	return fmt.Sprintf("%s... %d bytes, %s", strings.ToValidUTF8(line[:most-40], ""), len(line), digest(line))
}

func digest(s string) string { return fmt.Sprintf("sha256 %.8x", sha256.Sum256([]byte(s))) }
