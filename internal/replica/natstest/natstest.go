// Package natstest runs a real NATS server on loopback, for tests.
package natstest

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// A Server is nats-server behind a relay, which keeps its port while it is
// stopped and can hold its traffic back.
type Server struct {
	// Address is a host and a port. URL is the same after nats://.
	Address, URL string

	t       testing.TB
	options server.Options
	// flowing is held for writing while the server is frozen.
	flowing sync.RWMutex
	frozen  bool

	mu      sync.Mutex
	running *server.Server
}

// Start returns a server that is ready, and stops it when the test ends.
func Start(t testing.TB, configure ...func(*server.Options)) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{Address: listener.Addr().String(), URL: "nats://" + listener.Addr().String(), t: t}
	s.options = server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, AuthTimeout: 30, TLSTimeout: 30}
	for _, change := range configure {
		change(&s.options)
	}
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { s.relay(client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		s.Thaw()
		s.Stop()
		relays.Wait()
	})
	s.Restart()
	return s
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
func (s *Server) Freeze() {
	s.flowing.Lock()
	s.frozen = true
}

// Thaw undoes Freeze.
func (s *Server) Thaw() {
	if s.frozen {
		s.frozen = false
		s.flowing.Unlock()
	}
}

func (s *Server) relay(client net.Conn) {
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
			_, _ = io.Copy(gated{ends[0], &s.flowing}, ends[1]) // any end is the connection's end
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
