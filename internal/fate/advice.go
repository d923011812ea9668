package fate

// The advice that a plain verdict and an exploration's finding share.
const (
	HoldAdvice  = "Pause the source, keep the event's identity, and neither retry nor undo blindly."
	DirtyAdvice = "Send DISCARD or UNWATCH on every path, before the connection goes back to its pool."
)
