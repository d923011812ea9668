package engine

import "net"

// DialPastTap lets this package's tests reach the server as an outsider would.
func (s *Session) DialPastTap() (net.Conn, error) { return s.dial() }

// KillServer ends the server's process behind the session's back.
func (s *Session) KillServer() { s.process.Load().Stop() }
