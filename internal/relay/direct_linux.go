package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Larger transfers go the usual way. That wakes Go's monitor thread, which has
// to interrupt the long work that a large body brings.
const maxDirectBytes = 32 << 10

// A directConn makes its small reads and writes without telling Go's scheduler, as the socket never blocks.
// Told of each, the scheduler wakes its monitor thread and moves work between CPUs, a tenth of an event's cost.
// It takes one reader and one writer at a time.
type directConn struct {
	*net.TCPConn
	raw        syscall.RawConn
	read, sent transfer
}

// A transfer is the state of a Read or a Write, kept so that neither allocates.
type transfer struct {
	rest  []byte
	errno syscall.Errno
	try   func(fd uintptr) (done bool)
}

func direct(conn net.Conn) net.Conn {
	socket, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	c := &directConn{TCPConn: socket}
	c.raw, _ = socket.SyscallConn() // it fails only for a nil connection
	c.read.try = func(fd uintptr) bool { return c.read.move(unix.SYS_RECVFROM, fd, 0) != unix.EAGAIN }
	c.sent.try = func(fd uintptr) bool {
		for c.sent.move(unix.SYS_SENDTO, fd, unix.MSG_NOSIGNAL) == 0 && len(c.sent.rest) > 0 {
			continue
		}
		return c.sent.errno != unix.EAGAIN
	}
	return c
}

func (t *transfer) move(call, fd, flags uintptr) syscall.Errno {
	var n uintptr
	for t.errno = unix.EINTR; t.errno == unix.EINTR; {
		n, _, t.errno = unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.rest))), uintptr(len(t.rest)), flags, 0, 0)
	}
	if t.errno == 0 {
		t.rest = t.rest[n:]
	}
	return t.errno
}

func (c *directConn) Read(p []byte) (int, error) {
	if len(p) == 0 || len(p) > maxDirectBytes {
		return c.TCPConn.Read(p)
	}
	c.read.rest = p
	n, err := c.finish("read", &c.read, len(p), c.raw.Read(c.read.try))
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *directConn) Write(p []byte) (int, error) {
	if len(p) == 0 || len(p) > maxDirectBytes {
		return c.TCPConn.Write(p)
	}
	c.sent.rest = p
	return c.finish("write", &c.sent, len(p), c.raw.Write(c.sent.try))
}

// finish returns the bytes moved, and the error as package net would word it.
func (c *directConn) finish(op string, t *transfer, size int, waitErr error) (int, error) {
	n := size - len(t.rest)
	t.rest = nil
	if waitErr == nil && t.errno == 0 {
		return n, nil
	}
	cause := errors.Unwrap(waitErr)
	if cause == nil {
		cause = os.NewSyscallError(op, t.errno)
	}
	return n, &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: cause}
}

func readWouldWait(fd uintptr) bool {
	var one [1]byte
	return (&transfer{rest: one[:]}).move(unix.SYS_RECVFROM, fd, 0) == unix.EAGAIN
}
