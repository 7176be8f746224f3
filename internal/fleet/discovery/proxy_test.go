package discovery

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A proxy relays TCP on loopback, and fails as networks do.
type proxy struct {
	address string
	// accepted counts the connections so far, and open those that a client still holds.
	accepted, open atomic.Int32

	mu    sync.Mutex
	links []*link
	// refusing and silent apply to new connections.
	refusing, silent bool
}

type link struct {
	client, server net.Conn
	muted          atomic.Bool
}

func (l *link) close() {
	l.client.Close()
	l.server.Close()
}

func (l *link) relay(from, to net.Conn) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if !l.muted.Load() {
			_, _ = to.Write(buffer[:n])
		}
		if err != nil {
			// A muted link does not even pass on that the server has given up.
			if from == l.client || !l.muted.Load() {
				l.close()
			}
			return
		}
	}
}

func startProxy(t *testing.T, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{address: listener.Addr().String()}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if l := p.connect(client, target); l != nil {
				p.open.Add(1)
				running.Go(func() { l.relay(l.server, l.client) })
				running.Go(func() {
					l.relay(l.client, l.server)
					p.open.Add(-1)
				})
			}
			p.accepted.Add(1)
		}
	})
	t.Cleanup(func() {
		listener.Close()
		p.cut()
		running.Wait()
	})
	return p
}

func (p *proxy) connect(client net.Conn, target string) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refusing {
		if server, err := net.Dial("tcp", target); err == nil {
			l := &link{client: client, server: server}
			l.muted.Store(p.silent)
			p.links = append(p.links, l)
			return l
		}
	}
	client.Close()
	return nil
}

// cut closes every connection, and new ones until restore.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = true
	for _, l := range p.links {
		l.close()
	}
}

// mute drops all that is sent on the open connections for good, and on those made before restore.
func (p *proxy) mute() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silent = true
	for _, l := range p.links {
		l.muted.Store(true)
	}
}

func (p *proxy) restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing, p.silent = false, false
}
