//go:build !linux

package socket

import "net"

func takeDescriptor(net.Conn) Socket { return nil }
