package verdict

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redisatom/redisatom/internal/advice"
	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/keyspace"
	"github.com/redisatom/redisatom/internal/status"
	"github.com/redisatom/redisatom/internal/text"
	"github.com/redisatom/redisatom/probe"
)

// subject names a step in a sentence.
func subject(step probe.Step) string {
	if step.Script == "" {
		return step.String()
	}
	return status.ScriptName(step.Script)
}

func (f *facts) describe(failed failure) string {
	if failed.step < 0 {
		return fmt.Sprintf("a script swallowed a %s error", failed.err.Code)
	}
	step, line := f.ev.Steps[failed.step], failed.err.Line
	call := callOf(step, failed.err)
	if call != nil {
		line = call.Line
	}
	switch {
	case failed.cut && step.Delivery == probe.NotSent:
		return subject(step) + " never reached the server"
	case failed.cut:
		return subject(step) + " was queued and never ran"
	case failed.aborted:
		return "a transaction was aborted by WATCH"
	case failed.swallowed:
		return fmt.Sprintf("%s swallowed %s at line %d", subject(step), failed.err.Code, line)
	case call != nil && call.Outcome == probe.Swallowed:
		return fmt.Sprintf("%s went on after %s at line %d", subject(step), failed.err.Code, line)
	case line > 0 && call != nil:
		return fmt.Sprintf("%s stopped at %s", subject(step), text.Place(line, call.Column))
	case line > 0:
		return fmt.Sprintf("%s stopped at line %d with %s", subject(step), line, text.Quote(failed.err.Message))
	case step.Name() == "MULTI" && !step.Queued:
		return "MULTI was refused, so its commands ran bare"
	case step.Queued && step.Outcome != "":
		return fmt.Sprintf("%s failed inside MULTI with %s", subject(step), failed.err.Code)
	}
	return fmt.Sprintf("%s failed with %s", subject(step), failed.err.Code)
}

func (f *facts) whatStayed() string {
	return text.Count(len(f.retained)+len(f.ev.Published), "write") + " stayed"
}

// damage is the reason for rows 3 and 4.
func (f *facts) damage() string {
	var reason string
	switch {
	case f.repeated != nil:
		reason = fmt.Sprintf("%s ran %s, and its write applied again", subject(*f.repeated), text.Count(f.repeated.Runs, "time"))
	case len(f.failures) > 0:
		reason = f.describe(f.failures[0]) + ", and " + f.whatStayed()
	case f.misled != "":
		reason = "the caller was told of a refusal though the work was done: " + f.misled
	default:
		reason = "the operation returned an error, and " + f.whatStayed()
	}
	if f.told == nil {
		reason += "; the caller was told success"
	}
	return reason
}

const abortAdvice = "Treat a null EXEC as a conflict: try again, or return an error."

// fix names the change to the code that keeps such writes from staying.
func (f *facts) fix() string {
	switch {
	case f.savedBadly() != "":
		return text.Sentence(f.savedBadly()) + " Save the file anew."
	case f.repeated != nil && len(f.failures) == 0:
		return advice.Resend(*f.repeated)
	case len(f.failures) == 0 && f.misled != "":
		return advice.AnswerAlike(f.firstLost())
	case len(f.failures) == 0 && f.uncertain(), len(f.failures) > 0 && f.failures[0].cut:
		return advice.CloseGap(f.ev.Steps)
	case len(f.failures) == 0 || f.failures[0].step < 0:
		return advice.CheckFirst
	case f.failures[0].aborted:
		return abortAdvice
	}
	failed := f.failures[0]
	step := f.ev.Steps[failed.step]
	name, keys := step.Name(), step.Keys
	if call := callOf(step, failed.err); call != nil {
		name, keys = command.Name(call.Args), call.Keys
	} else if step.Script != "" {
		name, keys = "", nil
	}
	where := "before the first write, in one script or under WATCH"
	first := slices.IndexFunc(step.Calls, func(c probe.Call) bool { return c.Outcome == probe.Stayed })
	if first >= 0 && step.Calls[first].Line > 0 {
		where = "before " + text.Place(step.Calls[first].Line, step.Calls[first].Column)
	}
	return text.Sentence(precondition(name, keys, failed.err) + " " + where)
}

// precondition is the check that would have caught a failure.
func precondition(name string, keys []string, err probe.Error) string {
	key := text.Join(keys, " and ", keyspace.Label)
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(err.Message, word) })
	}
	switch {
	case err.Code == "WRONGTYPE" && key != "" && command.TypeOf(name) != "":
		return fmt.Sprintf("check that %s is a %s or absent", key, command.TypeOf(name))
	case err.Code == "WRONGTYPE":
		return "check the type of each key"
	case err.Code == "NOPERM":
		return "grant the permission, or check it"
	case err.Code == "NOSCRIPT":
		return "send the script with EVAL, or load it"
	case has("unpack"):
		return "pass at most a few thousand values to unpack at a time, or bound their number"
	case command.Has(name, command.Counts) && has("not an integer", "not a valid float", "not a float", "overflow"):
		return fmt.Sprintf("check that %s and the amount are numbers in range", key)
	case name != "":
		return "check the arguments of " + text.Word(name)
	case err.Line > 0:
		return fmt.Sprintf("read and check the values that line %d uses", err.Line)
	}
	return "make the check that refused"
}

func (f *facts) uncertainReason(effect Effect) string {
	told := "the caller got a connection error, and cannot know that "
	if f.told.Crash {
		told = "the caller crashed, and "
	}
	switch effect {
	case None:
		return told + "nothing was applied"
	case Complete:
		return told + "all that it sent was applied"
	}
	return told + f.whatStayed()
}

func (f *facts) acceptReason() string {
	var reason string
	switch {
	case f.stayed() && f.troubled():
		reason = "something failed or ran again and " + f.whatStayed() + ", which Contract.After excuses"
	case f.told != nil:
		reason = "the operation was refused as declared, and nothing changed"
	case len(f.failures) > 0:
		reason = f.describe(f.failures[0]) + ", and the state is that of Contract.After"
	case f.stayed():
		reason = "the operation succeeded, and " + f.whatStayed()
	default:
		reason = "the operation succeeded, and nothing changed"
	}
	if lost := f.lostForGood(); len(lost) > 0 {
		reason += "; a failover lost its last changes, to " + text.Join(lost, ", ", keyspace.Label) + ", as Redis allows"
	}
	if len(f.tolerated) > 0 {
		reason += "; Contract.Tolerate excuses " + strings.Join(f.tolerated, ", ")
	}
	return reason
}

func (f *facts) notes() (notes []string) {
	var keys []string
	alone, pipelined, writes := 0, false, false
	for _, step := range f.ev.Steps {
		keys = append(keys, undeclared(step)...)
		if step.Outcome != "" && !step.Queued && !step.Resend && !status.Uncached(step) && step.Name() != "WATCH" && (len(step.Keys) > 0 || step.Write) {
			alone, pipelined, writes = alone+1, pipelined || step.Pipelined && step.Name() != "EXEC", writes || step.Write && step.Name() != "EXEC"
		}
	}
	switch {
	case alone < 2 || !writes || f.ev.Race != nil:
	case pipelined:
		notes = append(notes, "A pipeline is not isolated: other clients can come between its commands.")
	default:
		notes = append(notes, "These commands are not isolated: other clients can come between them.")
	}
	if slices.Sort(keys); len(keys) > 0 {
		notes = append(notes, "A script touched keys that are not declared in KEYS: "+text.Join(slices.Compact(keys), ", ", keyspace.Label)+".")
	}
	for _, c := range f.retained {
		if c.Before.Opaque() && c.After.Opaque() {
			notes = append(notes, fmt.Sprintf("%s is opaque: its DUMP differs, and its data may not.", keyspace.Label(c.Key)))
		}
	}
	if slices.ContainsFunc(f.ev.Scripts, func(script probe.Script) bool { return script.Prelude }) {
		note := "On a URL server a script runs behind a prelude, which keeps its calls inside the prefix."
		if f.ev.Server.Clock {
			note = "A script runs behind a prelude, which has its calls follow the fixture's clock."
		}
		notes = append(notes, note)
	}
	if f.ev.Server.Shared && slices.ContainsFunc(f.failures, func(failed failure) bool { return failed.err.Code == "NOSCRIPT" }) {
		notes = append(notes, "On a URL server EVALSHA finds only the scripts whose text this test has sent, since no other can be checked.")
	}
	return notes
}
