//go:build !linux

package bench

import "net"

func withPromptAcks(conn net.Conn) net.Conn { return conn }
