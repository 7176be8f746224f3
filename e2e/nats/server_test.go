package nats_test

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// A Link is a relay to the server. It keeps its port while that is stopped, and can hold traffic back.
type Link struct {
	// Address is a host and a port. URL is the same after nats://.
	Address, URL string

	// flowing is held for writing while the link is frozen.
	flowing sync.RWMutex
	frozen  bool
}

// A Server is nats-server, and the first link to it.
type Server struct {
	*Link

	t       testing.TB
	options server.Options

	mu      sync.Mutex
	running *server.Server
}

// Start returns a server that is ready, and stops it when the test ends.
func Start(t testing.TB, configure ...func(*server.Options)) *Server {
	t.Helper()
	s := &Server{t: t}
	s.options = server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, AuthTimeout: 30, TLSTimeout: 30}
	for _, change := range configure {
		change(&s.options)
	}
	s.Link = s.NewLink()
	s.Restart()
	return s
}

// NewLink returns another way to the server, which can be frozen by itself.
func (s *Server) NewLink() *Link {
	s.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.t.Fatal(err)
	}
	link := &Link{Address: listener.Addr().String(), URL: "nats://" + listener.Addr().String()}
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { s.relay(client, link) })
		}
	})
	s.t.Cleanup(func() {
		listener.Close()
		link.Thaw()
		s.Stop()
		relays.Wait()
	})
	return link
}

// Stop ends the server and its connections.
func (s *Server) Stop() {
	s.mu.Lock()
	running := s.running
	s.running = nil
	s.mu.Unlock()
	if running != nil {
		running.Shutdown()
		running.WaitForShutdown()
	}
}

// Restart starts a new server at the same address.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	started, err := server.NewServer(s.options.Clone())
	if err != nil {
		s.t.Fatal(err)
	}
	started.Start()
	if !started.ReadyForConnections(30 * time.Second) {
		s.t.Fatal("nats-server did not start")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = started
}

// Freeze keeps connections open, and moves no byte on them until Thaw.
func (l *Link) Freeze() {
	l.flowing.Lock()
	l.frozen = true
}

// Thaw undoes Freeze.
func (l *Link) Thaw() {
	if l.frozen {
		l.frozen = false
		l.flowing.Unlock()
	}
}

func (s *Server) relay(client net.Conn, link *Link) {
	defer client.Close()
	s.mu.Lock()
	running := s.running
	s.mu.Unlock()
	if running == nil {
		return
	}
	upstream, err := net.Dial("tcp", strings.TrimPrefix(strings.TrimPrefix(running.ClientURL(), "nats://"), "tls://"))
	if err != nil {
		return
	}
	var directions sync.WaitGroup
	for _, ends := range [][2]net.Conn{{client, upstream}, {upstream, client}} {
		directions.Go(func() {
			_, _ = io.Copy(gated{ends[0], &link.flowing}, ends[1]) // any end is the connection's end
			ends[0].Close()
		})
	}
	directions.Wait()
}

type gated struct {
	to      io.Writer
	flowing *sync.RWMutex
}

func (g gated) Write(data []byte) (int, error) {
	g.flowing.RLock()
	to := g.to
	g.flowing.RUnlock()
	return to.Write(data)
}
