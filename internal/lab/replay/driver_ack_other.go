//go:build !linux

package replay

import "net"

func withPromptAcks(conn net.Conn) net.Conn { return conn }
