package relay

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	dialTimeout = 5 * time.Second
	// SGLang drops a connection idle for 5 s. Let go first, so that no
	// request is written to a closing socket.
	workerIdleTimeout = 3 * time.Second
	maxIdleConns      = 1024
	// MaxConnAge is how long a connection to a worker takes new requests. Only a
	// new one finds out that the worker's name points elsewhere.
	MaxConnAge = 10 * time.Second
	// Each open stream holds this much. It grows only for headers that do not fit.
	workerReadBufferBytes = 1 << 10
	maxReplyHeaderBytes   = 32 << 10
)

// DialError is a failure to connect, so the worker has not seen the request.
type DialError struct{ Err error }

func (e *DialError) Error() string { return e.Err.Error() }
func (e *DialError) Unwrap() error { return e.Err }

// IsShortage reports whether err is this machine's own lack of files, ports or
// memory, which says nothing about a worker.
func IsShortage(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.ENOBUFS, syscall.ENOMEM}, errno)
}

// A Target is one worker's address and its idle connections. It is safe for
// concurrent use.
type Target struct {
	// Dial opens each connection. It may be replaced before the first.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	address    string
	host       string
	pathPrefix string
	hostname   string
	// tls is nil for an http worker.
	tls func() *tls.Config

	// Activity is a count, not a time, so that a stream event costs no clock reading.
	activity atomic.Uint64

	mu sync.Mutex
	// idle is oldest first.
	idle   []*workerConn
	reaper *time.Timer
	closed bool
}

type workerConn struct {
	net.Conn
	// socket is beneath TLS, so closing it never blocks.
	socket            net.Conn
	reader            *bufio.Reader
	dialed, idleSince time.Time
}

func (c *workerConn) write(pieces net.Buffers) (err error) {
	if size(pieces) > gatheredBytes {
		_, err = pieces.WriteTo(c.Conn)
		return err
	}
	return writeGathered(&pieces, func(part []byte) error {
		_, err := c.Write(part)
		return err
	})
}

// NewTarget returns the target for an http or https URL. Each new connection
// asks tlsConfig, which returns nil to trust the system's authorities.
func NewTarget(workerURL *url.URL, tlsConfig func() *tls.Config) *Target {
	target := &Target{Dial: new(net.Dialer).DialContext, host: workerURL.Host, hostname: workerURL.Hostname(), pathPrefix: workerURL.EscapedPath()}
	port := "80"
	if workerURL.Scheme == "https" {
		port, target.tls = "443", tlsConfig
	}
	if workerURL.Port() != "" {
		port = workerURL.Port()
	}
	target.address = net.JoinHostPort(workerURL.Hostname(), port)
	return target
}

// Hostname is the worker's name or address, without brackets or port.
func (t *Target) Hostname() string { return t.hostname }

// Activity is a number that grows whenever the engine produces output. What its HTTP
// process answers alone does not count.
func (t *Target) Activity() uint64 { return t.activity.Load() }

// Close closes the idle connections, and the others as they finish.
func (t *Target) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if t.reaper != nil {
		t.reaper.Stop()
	}
	t.dropOldest(len(t.idle))
}

func (t *Target) connect(ctx context.Context) (*workerConn, error) {
	for conn := t.takeIdle(); conn != nil; conn = t.takeIdle() {
		if now := time.Now(); now.Sub(conn.idleSince) < workerIdleTimeout && now.Sub(conn.dialed) < MaxConnAge && isQuiet(conn.socket) {
			return conn, nil
		}
		conn.socket.Close()
	}
	// Dialing needs a deep stack, which the stream's goroutine would go on holding.
	var conn *workerConn
	var err error
	var dialing sync.WaitGroup
	dialing.Go(func() { conn, err = t.dial(ctx) })
	dialing.Wait()
	return conn, err
}

func (t *Target) dial(ctx context.Context) (*workerConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := t.Dial(ctx, "tcp", t.address)
	if err != nil {
		return nil, &DialError{err}
	}
	socket = direct(socket)
	conn := socket
	if t.tls != nil {
		config := cmp.Or(t.tls().Clone(), new(tls.Config))
		config.NextProtos, config.ServerName = []string{"http/1.1"}, cmp.Or(config.ServerName, t.hostname)
		secured := tls.Client(socket, config)
		if err := secured.HandshakeContext(ctx); err != nil {
			socket.Close()
			return nil, &DialError{err}
		}
		conn = secured
	}
	return &workerConn{Conn: conn, socket: socket, reader: bufio.NewReaderSize(conn, workerReadBufferBytes), dialed: time.Now()}, nil
}

func (t *Target) takeIdle() *workerConn {
	t.mu.Lock()
	defer t.mu.Unlock()
	last := len(t.idle) - 1
	if last < 0 {
		return nil
	}
	conn := t.idle[last]
	t.idle = slices.Delete(t.idle, last, last+1)
	return conn
}

func (t *Target) putIdle(conn *workerConn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || len(t.idle) == maxIdleConns {
		conn.socket.Close()
		return
	}
	conn.idleSince = time.Now()
	t.idle = append(t.idle, conn)
	if t.reaper == nil {
		t.reaper = time.AfterFunc(workerIdleTimeout, t.reap)
	}
}

func (t *Target) reap() {
	t.mu.Lock()
	defer t.mu.Unlock()
	fresh := slices.IndexFunc(t.idle, func(conn *workerConn) bool { return time.Since(conn.idleSince) < workerIdleTimeout })
	if fresh < 0 {
		t.dropOldest(len(t.idle))
		t.reaper = nil
		return
	}
	t.dropOldest(fresh)
	t.reaper.Reset(workerIdleTimeout / 3)
}

func (t *Target) dropOldest(n int) {
	for _, conn := range t.idle[:n] {
		conn.socket.Close()
	}
	t.idle = slices.Delete(t.idle, 0, n)
}
