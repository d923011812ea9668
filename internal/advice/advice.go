// Package advice holds the owners and next steps that plain verdicts and findings share.
package advice

import "strings"

// The owners.
const (
	Operations   = "operations"
	Caller       = "caller"
	DataOwner    = "data owner"
	ServiceTeam  = "service team"
	ScriptAuthor = "script author"
)

// What to do next.
const (
	Hold  = "Pause the source, keep the event's identity, and neither retry nor undo blindly."
	Dirty = "Send DISCARD or UNWATCH on every path, before the connection goes back to its pool."
)

// The repairs.
const (
	Idempotency = "give each event an idempotency key, and in one script check it, apply the event, and store the answer for a resend."
	OneRequest  = "send these writes as one script or one MULTI block."
	CheckFirst  = "make every check that can refuse before the first write."
)

// Scope is the note on every acceptance.
const Scope = "This holds for the script, server, inputs and state that were tested. " +
	"It says nothing of durability, or of effects outside Redis."

const repairMark = " Repair: "

// Split undoes WithRepair.
func Split(joined string) (next, repair string) {
	next, repair, _ = strings.Cut(joined, repairMark)
	return next, repair
}

// WithRepair puts a repair behind what to do next.
func WithRepair(next, repair string) string {
	if repair == "" {
		return next
	}
	return next + repairMark + repair
}
