//go:build unix

package relay

import (
	"net"
	"syscall"
)

// isQuiet reports, without waiting, whether an idle socket is still open and
// has nothing to read. One that fails this must not be used again.
func isQuiet(socket net.Conn) bool {
	conn, ok := socket.(syscall.Conn)
	if !ok {
		return true
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var quiet bool
	err = raw.Read(func(fd uintptr) bool {
		quiet = readWouldWait(fd)
		return true
	})
	return err == nil && quiet
}
