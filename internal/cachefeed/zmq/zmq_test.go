package zmq

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
)

const timeout = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// listening runs serve on a loopback port until the test ends.
func listening(t *testing.T, serve func(context.Context, net.Listener)) *net.TCPAddr {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { serve(t.Context(), listener) })
	t.Cleanup(running.Wait)
	return listener.Addr().(*net.TCPAddr)
}

// scripted is a peer that says one thing, and hands over all that it hears.
func scripted(t *testing.T, says string) (address string, heard <-chan []byte) {
	t.Helper()
	all := make(chan []byte, 1)
	return listening(t, func(ctx context.Context, listener net.Listener) {
		context.AfterFunc(ctx, func() { listener.Close() })
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, says)
		read, _ := io.ReadAll(conn)
		all <- read
	}).String(), all
}

func hello(mechanism string) string {
	return (greeting[:12] + mechanism + strings.Repeat("\x00", greetingBytes))[:greetingBytes]
}

var pubHello = hello("NULL") + "\x04\x19\x05READY\x0bsocket-type\x00\x00\x00\x03PUB"

func subscribed(t *testing.T, address, topic string) *Conn {
	t.Helper()
	conn, err := DialSub(t.Context(), address, topic, timeout)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	conn.SetDeadline(time.Now().Add(timeout))
	return conn
}

func awaitSubscribers(t *testing.T, pub *Pub, want int) {
	t.Helper()
	for deadline := time.Now().Add(timeout); pub.Subscribers() != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d subscribers, want %d", pub.Subscribers(), want)
		}
	}
}

// everySize has frames on both sides of the long form, and one that outgrows the first read.
func everySize() [][]byte {
	frames := [][]byte{[]byte("kv")}
	for _, size := range []int{0, 255, 256, 300_001} {
		frames = append(frames, bytes.Repeat([]byte("0123456"), size)[:size])
	}
	return frames
}

func sameFrames(a, b [][]byte) bool { return slices.EqualFunc(a, b, bytes.Equal) }

func TestSubAgainstLibzmq(t *testing.T) {
	peer := zmqtest.Start(t, zmqtest.Options{HeartbeatMillis: 100})
	if _, err := DialSub(t.Context(), peer.ReplayAddress, "", timeout); err == nil {
		t.Error("subscribed to a ROUTER socket")
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	conn, err := DialSub(ctx, peer.Address, "k", timeout)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	peer.AwaitSubscriber()
	if _, err := conn.in.Peek(1); err != nil { // the first heartbeat
		t.Fatal(err)
	}
	peer.SendFrames([]byte("other"))
	peer.SendFrames(everySize()...)
	if frames, err := conn.Receive(); err != nil || !sameFrames(frames, everySize()) {
		t.Errorf("received %.20q, %v", frames, err)
	}
	cancel()
	if _, err := conn.Receive(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("once cancelled, Receive = %v", err)
	}
}

func TestPubAgainstLibzmq(t *testing.T) {
	pub := NewPub(10)
	peer := zmqtest.Sub(t, listening(t, pub.Serve).Port, "k")
	awaitSubscribers(t, pub, 1)
	pub.Send([]byte("other"))
	pub.Send(everySize()[0], everySize()[1:]...)
	if frames := peer.Receive(); !sameFrames(frames, everySize()) {
		t.Errorf("libzmq received %.20q", frames)
	}
}

func TestPingIsAnsweredWithItsContext(t *testing.T) {
	address, heard := scripted(t, pubHello+"\x04\x0a\x04PING\x00\x05abc"+"\x04\x04\x03NEW"+"\x00\x02hi")
	conn := subscribed(t, address, "")
	if frames, err := conn.Receive(); err != nil || string(frames[0]) != "hi" {
		t.Errorf("received %q, %v", frames, err)
	}
	conn.Close()
	if said := <-heard; !bytes.HasSuffix(said, []byte("\x04\x08\x04PONG"+"abc")) {
		t.Errorf("no PONG ends %q", said)
	}
}

func TestBadPeersAreNamed(t *testing.T) {
	for _, test := range []struct{ name, says, want string }{
		{"an HTTP server", "HTTP/1.1 400 Bad Request\r\n", "check the port"},
		{"ZMTP 2", greeting[:10] + "\x01", "ZMTP 3"},
		{"security", hello("CURVE"), `"CURVE" security`},
		{"a refusal", hello("NULL") + "\x04\x09\x05ERROR\x02no", "refused"},
		{"another socket", strings.Replace(pubHello, "PUB", "REP", 1), `"REP" socket`},
		{"an absurd length", pubHello + "\x02\xff\xff\xff\xff\xff\xff\xff\xff", "too large"},
		{"endless frames", pubHello + strings.Repeat("\x01\x00", 100), "more than 16 frames"},
		{"unknown flags", pubHello + "\x80\x00", "flags"},
	} {
		t.Run(test.name, func(t *testing.T) {
			address, _ := scripted(t, test.says)
			conn, err := DialSub(t.Context(), address, "", timeout)
			if err == nil {
				defer conn.Close()
				_, err = conn.Receive()
			}
			if err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want a mention of %s", err, test.want)
			}
		})
	}
}

func TestASilentPeerCannotHoldADial(t *testing.T) {
	address, _ := scripted(t, "")
	if _, err := DialDealer(t.Context(), address, 20*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with a timeout: %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := DialDealer(ctx, address, time.Hour); err == nil {
		t.Error("a cancelled dial worked")
	}
}

func TestASlowSubscriberMissesMessagesAndHoldsUpNobody(t *testing.T) {
	const messages = 300 // of 128 KiB, which is more than a socket buffers
	pub := NewPub(4)
	address := listening(t, pub.Serve).String()
	slow, quick := subscribed(t, address, ""), subscribed(t, address, "")
	awaitSubscribers(t, pub, 2)
	body := make([]byte, 128<<10)
	for range messages {
		pub.Send([]byte("early"), body)
		if _, err := quick.Receive(); err != nil {
			t.Fatal(err)
		}
	}
	quick.Close()
	awaitSubscribers(t, pub, 1)
	for received := 0; ; received++ {
		frames, err := slow.Receive()
		if err != nil || received == messages {
			t.Fatalf("%d messages were kept for the slow subscriber (%v)", received, err)
		}
		if string(frames[0]) == "late" {
			return
		}
		pub.Send([]byte("late"))
	}
}

func reading(input []byte, messageBytes int) *Conn {
	closed, other := net.Pipe()
	other.Close()
	return &Conn{conn: closed, in: bufio.NewReader(bytes.NewReader(input)), messageBytes: messageBytes}
}

func TestADeclaredLengthAllocatesLittle(t *testing.T) {
	conn := reading([]byte("\x02\x00\x00\x00\x00\x07\x00\x00\x00some"), MaxMessageBytes)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := conn.Receive()
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, io.ErrUnexpectedEOF) || allocated > 1<<20 {
		t.Errorf("allocated %d bytes, and got %v", allocated, err)
	}
}

func FuzzReceive(f *testing.F) {
	const room = 300
	f.Add(encodeMessage(everySize()[:3]))
	f.Add(encodeMessage(everySize()[:4]))
	f.Add([]byte(pubHello[greetingBytes:] + "\x04\x07\x04PING\x00\x00"))
	f.Fuzz(func(t *testing.T, input []byte) {
		if name := socketType(input); !bytes.Contains(input, []byte(name)) {
			t.Errorf("made up the socket type %q", name)
		}
		frames, err := reading(input, room).Receive()
		if err != nil {
			return
		}
		again, err := reading(encodeMessage(frames), room).Receive()
		if err != nil || !reflect.DeepEqual(frames, again) || len(slices.Concat(frames...)) > room {
			t.Errorf("%q came back as %q, %v", frames, again, err)
		}
	})
}
