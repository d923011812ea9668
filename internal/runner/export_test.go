package runner

import "net"

// DialPastTap lets this package's tests reach the server as an outsider would.
func (s *Runner) DialPastTap() (net.Conn, error) { return s.node.Dial() }
