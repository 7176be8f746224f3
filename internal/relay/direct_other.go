//go:build !linux

package relay

import "net"

// direct changes nothing, since only Linux promises its system calls' numbers.
func direct(conn net.Conn) net.Conn { return conn }
