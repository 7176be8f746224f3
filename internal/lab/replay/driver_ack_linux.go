package replay

import (
	"net"
	"syscall"
)

// A promptAcker acknowledges a reply's headers at once. A server that leaves
// Nagle's algorithm on holds its first event until then, and the usual delay of
// 40 real milliseconds would be multiplied by the speed.
type promptAcker struct {
	net.Conn
	socket syscall.RawConn
}

func withPromptAcks(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if socket, err := tcp.SyscallConn(); err == nil {
			return promptAcker{conn, socket}
		}
	}
	return conn
}

func (a promptAcker) Write(p []byte) (int, error) {
	n, err := a.Conn.Write(p)
	// Each write turns the option off again. Failing to set it only costs time.
	_ = a.socket.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1) })
	return n, err
}
