package relay

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// A client that accepts no byte for this long is gone.
	clientWriteTimeout = 60 * time.Second
	// Left alone, the kernel would queue megabytes for each stalled client.
	clientSendBufferBytes = 256 << 10
	// Replies quicker than this do not pay for a goroutine.
	watchDelay = 20 * time.Millisecond
	// maxStashBytes bounds the pipelined requests read while watching.
	maxStashBytes = 64 << 10

	lingerSilence = time.Second
	lingerLimit   = 30 * time.Second
)

const notTLSReply = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nThis port speaks TLS; use https://.\n"

// A ClientConn is a client's connection as the HTTP server sees it. It adds
// what a stream needs and the server lacks: notice of a disconnect, a rolling
// write deadline, and replies written while the handler still runs.
type ClientConn struct {
	net.Conn
	// socket is beneath TLS.
	socket net.Conn

	watcher  *time.Timer
	watching sync.WaitGroup
	// stash holds what the watcher read; Read serves it first.
	stash      []byte
	overflowed bool
	// replied makes Write drop the server's own, empty reply.
	replied bool
	linger  bool

	lastWrite, deadlineSet time.Time

	// Kept here so that a write allocates nothing.
	pieces     net.Buffers
	pieceSlots [4][]byte
}

// NewClientConn wraps an accepted connection, in TLS unless tlsConfig is nil.
func NewClientConn(conn net.Conn, tlsConfig *tls.Config) *ClientConn {
	if socket, ok := conn.(*net.TCPConn); ok {
		_ = socket.SetWriteBuffer(clientSendBufferBytes)
	}
	conn = direct(conn)
	if tlsConfig != nil {
		return &ClientConn{Conn: tls.Server(conn, tlsConfig), socket: conn}
	}
	return &ClientConn{Conn: conn, socket: conn}
}

// Cut closes the connection at once, from any goroutine.
func (c *ClientConn) Cut() { c.socket.Close() }

func (c *ClientConn) Read(p []byte) (int, error) {
	switch {
	case c.overflowed:
		c.linger = true
		return 0, io.EOF
	case len(c.stash) > 0:
		n := copy(p, c.stash)
		c.stash = c.stash[n:]
		return n, nil
	}
	n, err := c.Conn.Read(p)
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		c.Conn, c.linger = c.socket, true
		_ = c.send([]byte(notTLSReply)) // the connection is over either way
	}
	return n, err
}

func (c *ClientConn) Write(p []byte) (int, error) {
	if c.replied {
		c.replied = false
		return len(p), nil
	}
	if err := c.send(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// send writes the pieces in one system call where it can.
func (c *ClientConn) send(pieces ...[]byte) error {
	defer clear(c.pieceSlots[:])
	c.pieces = c.pieceSlots[:0]
	c.pieces = append(c.pieces, pieces...)
	if c.Conn != c.socket || size(pieces) <= gatheredBytes {
		// TLS cannot resume a write that has timed out, so the deadline is renewed as it goes.
		return writeGathered(&c.pieces, func(part []byte) error {
			if err := c.beginWrite(); err != nil {
				return err
			}
			_, err := c.Conn.Write(part)
			return err
		})
	}
	for {
		if err := c.beginWrite(); err != nil {
			return err
		}
		n, err := c.pieces.WriteTo(c.Conn)
		if n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

// beginWrite moves the deadline only now and then, since a stream writes for every token.
func (c *ClientConn) beginWrite() error {
	c.lastWrite = time.Now()
	if c.lastWrite.Sub(c.deadlineSet) < time.Second {
		return nil
	}
	c.deadlineSet = c.lastWrite
	return c.SetWriteDeadline(c.lastWrite.Add(clientWriteTimeout))
}

// SetLinger says whether the client may still be sending. Closing on unread
// bytes resets the connection, which can destroy the reply before it is read.
func (c *ClientConn) SetLinger(linger bool) { c.linger = linger }

// Close is for the server's goroutine; others call Cut.
func (c *ClientConn) Close() error {
	if socket, ok := c.Conn.(interface{ CloseWrite() error }); ok && c.linger && socket.CloseWrite() == nil {
		discard := make([]byte, 32<<10)
		for limit := time.Now().Add(lingerLimit); time.Now().Before(limit); {
			_ = c.SetReadDeadline(time.Now().Add(lingerSilence))
			if _, err := c.Conn.Read(discard); err != nil {
				break
			}
		}
	}
	return c.Conn.Close()
}

// Watch calls gone, on another goroutine, if the client closes the connection
// or its own half of it. Nothing else may read until Unwatch.
func (c *ClientConn) Watch(gone func()) {
	_ = c.SetReadDeadline(time.Time{})
	c.watching.Add(1)
	c.watcher = time.AfterFunc(watchDelay, func() {
		defer c.watching.Done()
		if err := c.stashUntilError(); !errors.Is(err, os.ErrDeadlineExceeded) {
			gone()
		}
	})
}

// Unwatch ends the watch, if there is one, and waits for it.
func (c *ClientConn) Unwatch() {
	switch {
	case c.watcher == nil:
	case c.watcher.Stop():
		c.watching.Done()
	default:
		_ = c.SetReadDeadline(time.Unix(1, 0))
		c.watching.Wait()
		_ = c.SetReadDeadline(time.Time{})
	}
	c.watcher = nil
}

func (c *ClientConn) stashUntilError() error {
	buffer := make([]byte, 64)
	for {
		n, err := c.Conn.Read(buffer)
		c.overflowed = c.overflowed || len(c.stash)+n > maxStashBytes
		if !c.overflowed {
			c.stash = append(c.stash, buffer[:n]...)
		}
		if err != nil {
			return err
		}
		if n == len(buffer) && n < maxStashBytes {
			buffer = make([]byte, 4*n)
		}
	}
}
