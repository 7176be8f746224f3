package zmq

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
)

const (
	// maxPeers bounds the connections to one listening socket; more are closed.
	maxPeers = 1024
	// maxRequestBytes bounds what they send: a topic, or a sequence number.
	maxRequestBytes = 64 << 10
	// The same as libzmq's.
	handshakeTimeout = 30 * time.Second
	acceptPause      = 100 * time.Millisecond
)

// ServeRouter calls answer with each message that a peer of listener sends. An
// error from it ends that peer's connection. Once ctx has ended, ServeRouter
// closes listener and every connection, and returns.
func ServeRouter(ctx context.Context, listener net.Listener, answer func(peer *Conn, request [][]byte) error) {
	serve(ctx, listener, routerRole, func(peer *Conn) {
		for {
			request, err := peer.Receive()
			if err != nil || answer(peer, request) != nil {
				return
			}
		}
	})
}

func serve(ctx context.Context, listener net.Listener, ours role, handle func(*Conn)) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		<-ctx.Done()
		_ = listener.Close() // Accept reports it
	})
	slots := make(chan struct{}, maxPeers)
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as too many open files
			_ = wait.Sleep(ctx, acceptPause) // the loop checks ctx
			continue
		}
		select {
		case slots <- struct{}{}:
		default:
			_ = conn.Close() // the peer will dial again
			continue
		}
		running.Go(func() {
			defer func() { <-slots }()
			if peer, err := open(ctx, conn, ours, maxRequestBytes, time.Now().Add(handshakeTimeout)); err == nil {
				defer peer.Close()
				handle(peer)
			}
		})
	}
}
