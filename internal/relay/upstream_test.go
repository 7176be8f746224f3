package relay

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

type recordedConn struct {
	net.Conn
	wire io.Reader
}

func (c recordedConn) Read(p []byte) (int, error) { return c.wire.Read(p) }

func readReply(wire []byte) (*upstream, []byte, error) {
	conn := recordedConn{wire: bytes.NewReader(wire)}
	reply := &upstream{target: new(Target), conn: &workerConn{Conn: conn, reader: bufio.NewReaderSize(conn, workerReadBufferBytes)}}
	if err := reply.readHeaders(); err != nil {
		return reply, nil, err
	}
	body, err := io.ReadAll(reply)
	return reply, body, err
}

var replyFramings = []struct {
	name, wire, body string
	broken, reusable bool
}{
	{"by length", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab", "ab", false, true},
	{"empty", "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", "", false, true},
	{"long headers", "HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", 20<<10) + "\r\nContent-Length: 1\r\n\r\na", "a", false, true},
	{"endless headers", "HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", 40<<10) + "\r\n\r\n", "", true, false},
	{"no content", "HTTP/1.1 204 No Content\r\n\r\n", "", false, true},
	{"after an interim reply", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na", "a", false, true},
	{"chunked", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1;x=y\r\nb\r\n0\r\n\r\n", "ab", false, true},
	{"with a trailer", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nK: v\r\n\r\n", "a", false, false},
	{"until the close", "HTTP/1.0 200 OK\r\n\r\nab", "ab", false, false},
	{"told to close", "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\na", "a", false, false},
	{"with leftovers", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nab", "a", false, false},
	{"short of its length", "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nab", "ab", true, false},
	{"without its last chunk", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "a", true, false},
	{"not HTTP", "secret\r\n\r\n", "", true, false},
}

func TestReplyFraming(t *testing.T) {
	for _, test := range replyFramings {
		t.Run(test.name, func(t *testing.T) {
			reply, body, err := readReply([]byte(test.wire))
			reusable := reply.ended && reply.keepAlive && reply.conn.reader.Buffered() == 0
			if string(body) != test.body || (err != nil) != test.broken || reusable != test.reusable {
				t.Errorf("body %q, error %v, reusable %v; want %q, broken %v, reusable %v", body, err, reusable, test.body, test.broken, test.reusable)
			}
			if err != nil && strings.Contains(err.Error(), "secret") {
				t.Errorf("the error quotes the reply: %v", err)
			}
		})
	}
}

// A reply that both we and net/http accept has the same body for both.
func FuzzReplyFraming(f *testing.F) {
	for _, test := range replyFramings {
		f.Add([]byte(test.wire))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		reply, body, err := readReply(wire)
		if bytes.Contains(reply.headers, []byte("\r\n\r\n")) {
			t.Fatalf("the headers would end early: %q", reply.headers)
		}
		theirs, theirErr := http.ReadResponse(bufio.NewReader(bytes.NewReader(wire)), nil)
		if theirErr != nil {
			return
		}
		defer theirs.Body.Close()
		want, theirErr := io.ReadAll(theirs.Body)
		if err == nil && theirErr == nil && theirs.Proto == "HTTP/1.1" && theirs.StatusCode == reply.status && !bytes.Equal(body, want) {
			t.Fatalf("body %q, want %q", body, want)
		}
	})
}

// A text is left out wherever the reads cut it.
func FuzzOmit(f *testing.F) {
	f.Add([]byte("a wp12 b wp1 wwp12wp12 wp"), []byte{0, 3, 1})
	f.Add([]byte(strings.Repeat("wp12", 100)), []byte{})
	f.Fuzz(func(t *testing.T, body, sizes []byte) {
		const omitted = "wp12"
		conn := recordedConn{wire: &piecemeal{text: body, sizes: sizes}}
		reply := &upstream{conn: &workerConn{Conn: conn, reader: bufio.NewReader(conn)}, length: -2, omit: []byte(omitted)}
		var got []byte
		for part := make([]byte, minReadBytes); !reply.ended; {
			n, _ := reply.Read(part)
			got = append(got, part[:n]...)
		}
		if want := bytes.ReplaceAll(body, []byte(omitted), nil); !bytes.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestABusyConnectionIsReplacedSoThatANameIsLookedUpAgain(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	target := NewTarget(&url.URL{Scheme: "http", Host: listener.Addr().String()}, nil)
	defer target.Close()
	use := func() *workerConn {
		conn, err := target.connect(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		target.putIdle(conn)
		return conn
	}
	first := use()
	if use() != first {
		t.Error("a young connection was not used again")
	}
	first.dialed = first.dialed.Add(-MaxConnAge)
	if use() == first {
		t.Error("an old connection was used again")
	}
}
