package relay

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func connectedPair(t *testing.T) (near net.Conn, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if far, err = listener.AcceptTCP(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return direct(near), far
}

func TestADirectConnectionFailsAsAnyOther(t *testing.T) {
	reset := func(_ net.Conn, far *net.TCPConn) { _ = far.SetLinger(0); far.Close() }
	expire := func(near net.Conn, _ *net.TCPConn) { _ = near.SetDeadline(time.Now().Add(10 * time.Millisecond)) }
	closeNear := func(near net.Conn, _ *net.TCPConn) { near.Close() }
	for _, test := range []struct {
		name, op string
		cause    func(near net.Conn, far *net.TCPConn)
		want     []error
	}{
		{"closed by the peer", "read", func(_ net.Conn, far *net.TCPConn) { far.Close() }, []error{io.EOF}},
		{"reset", "read", reset, []error{syscall.ECONNRESET}},
		{"reset", "write", reset, []error{syscall.ECONNRESET, syscall.EPIPE}},
		{"silent", "read", expire, []error{os.ErrDeadlineExceeded}},
		{"full", "write", expire, []error{os.ErrDeadlineExceeded}},
		{"closed", "read", closeNear, []error{net.ErrClosed}},
		{"closed", "write", closeNear, []error{net.ErrClosed}},
	} {
		near, far := connectedPair(t)
		test.cause(near, far)
		move := map[string]func([]byte) (int, error){"read": near.Read, "write": near.Write}[test.op]
		var err error
		for buffer := make([]byte, 4096); err == nil; {
			_, err = move(buffer)
		}
		worded := errors.Is(err, io.EOF) || strings.HasPrefix(err.Error(), test.op+" tcp ")
		if !worded || !slices.ContainsFunc(test.want, func(want error) bool { return errors.Is(err, want) }) {
			t.Errorf("%s, %s: %v; want %v", test.name, test.op, err, test.want)
		}
	}
}

func TestPiecesOfAnySizeArriveWholeAtASlowReader(t *testing.T) {
	near, far := connectedPair(t)
	_ = far.SetWriteBuffer(4096) // so that writes are cut short
	source := rand.NewChaCha8([32]byte{})
	random, sent := rand.New(source), make([]byte, 1<<20)
	_, _ = source.Read(sent)
	go func() {
		defer far.Close()
		conn := &workerConn{Conn: direct(far)}
		for rest := sent; len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(17)))
			if conn.write(net.Buffers{rest[:n/3], nil, rest[n/3 : n]}) != nil {
				return
			}
			rest = rest[n:]
		}
	}()
	if got, err := io.ReadAll(near); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("%d of %d bytes came as they were sent, and %v", len(got), len(sent), err)
	}
}
