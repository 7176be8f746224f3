package workertest

import (
	"bytes"
	"context"
	"net"
	"os"
	"sync"
	"syscall"
)

// A Network connects clients to listeners in memory, so that both can run under
// testing/synctest, whose clock stands still while any goroutine waits on a socket.
// Its addresses look like loopback's. The zero value works.
type Network struct {
	mu        sync.Mutex
	ports     int
	listeners map[string]*listener
}

// NewAddress returns an address that nobody else on the network has.
func (n *Network) NewAddress() *net.TCPAddr {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ports++
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 10_000 + n.ports}
}

// Listen takes over an address.
func (n *Network) Listen(address net.Addr) net.Listener {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		n.listeners = make(map[string]*listener)
	}
	l := &listener{address: address, arriving: make(chan net.Conn), closed: make(Gate)}
	l.close = sync.OnceFunc(l.closed.Open)
	n.listeners[address.String()] = l
	return l
}

// Dial is as a net.Dialer's DialContext. Where nobody listens, the connection is refused.
func (n *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	l := n.listeners[address]
	n.mu.Unlock()
	cause := os.NewSyscallError("connect", syscall.ECONNREFUSED)
	if l != nil {
		// A net.Pipe has a socket's deadlines but no buffer, so each end gets its own.
		client, near := net.Pipe()
		server, far := net.Pipe()
		own := n.NewAddress()
		select {
		case l.arriving <- conn{server, l.address, own}:
			go carry(near, far)
			go carry(far, near)
			return conn{client, own, l.address}, nil
		case <-ctx.Done():
			cause = ctx.Err()
		case <-l.closed:
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: cause}
}

// carry passes on all that is written and then the close. The writer may run some way ahead of the reader.
func carry(from, to net.Conn) {
	chunks := make(chan []byte, 1024)
	defer close(chunks)
	go func() {
		defer to.Close()
		for chunk := range chunks {
			_, _ = to.Write(chunk) // nobody reads what is sent to an end that has closed
		}
	}()
	buffer := make([]byte, 16<<10)
	for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
		chunks <- bytes.Clone(buffer[:n])
	}
}

type conn struct {
	net.Conn
	local, remote net.Addr
}

func (c conn) LocalAddr() net.Addr  { return c.local }
func (c conn) RemoteAddr() net.Addr { return c.remote }

type listener struct {
	address  net.Addr
	arriving chan net.Conn
	closed   Gate
	close    func()
}

func (l *listener) Addr() net.Addr { return l.address }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arriving:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close()
	return nil
}
