package gateway

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/relay"
)

// recordedConn plays back what a client sent, and ignores the reply.
type recordedConn struct {
	net.Conn
	wire *bytes.Reader
}

func (c recordedConn) Read(p []byte) (int, error)     { return c.wire.Read(p) }
func (recordedConn) Write(p []byte) (int, error)      { return len(p), nil }
func (recordedConn) Close() error                     { return nil }
func (recordedConn) SetReadDeadline(time.Time) error  { return nil }
func (recordedConn) SetWriteDeadline(time.Time) error { return nil }

func upload(content []byte, chunkBytes int) (wire []byte) {
	if chunkBytes == 0 {
		return fmt.Appendf(nil, "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n%s", len(content), content)
	}
	wire = []byte("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n")
	for len(content) > 0 {
		size := min(chunkBytes, len(content))
		wire, content = fmt.Appendf(wire, "%x\r\n%s\r\n", size, content[:size]), content[size:]
	}
	return append(wire, "0\r\n\r\n"...)
}

// A body is read exactly or refused, and either way its budget comes back.
func FuzzBody(f *testing.F) {
	f.Add([]byte("abc"), uint16(0), uint16(0), uint32(1), uint32(1), uint8(0))
	f.Add([]byte("abc"), uint16(1), uint16(2), uint32(3), uint32(3), uint8(0))
	f.Add([]byte("abcd"), uint16(1), uint16(2), uint32(3), uint32(9), uint8(0))
	f.Add([]byte("0123456789"), uint16(60000), uint16(0), uint32(1<<20), uint32(1<<20), uint8(0))
	f.Add([]byte("0123456789"), uint16(60000), uint16(0), uint32(1<<20), uint32(1<<20), uint8(1))
	f.Add([]byte("0123456789"), uint16(60000), uint16(999), uint32(1<<20), uint32(1<<20), uint8(0))
	f.Add([]byte("0123456789"), uint16(60000), uint16(999), uint32(1<<20), uint32(1<<20), uint8(7))
	f.Add([]byte("0123456789"), uint16(60000), uint16(999), uint32(1<<20), uint32(1<<18), uint8(0))
	f.Fuzz(func(t *testing.T, piece []byte, repeats, chunkBytes uint16, maxBytes, budgetBytes uint32, missing uint8) {
		content := bytes.Repeat(piece[:min(len(piece), 16)], int(repeats))
		wire := upload(content, int(chunkBytes))
		wire = wire[:max(0, len(wire)-int(missing))]
		shared := memory.NewBudget(max(memory.MinBudget, int64(budgetBytes)))
		limit, idle := max(1, int64(maxBytes)), &server{started: time.Now(), budget: shared}

		server := fasthttp.Server{StreamRequestBody: true, NoDefaultDate: true, Handler: func(ctx *fasthttp.RequestCtx) {
			ctx.SetConnectionClose()
			read := memory.Buffer{Account: new(shared.Open(1))}
			defer read.Release()
			refusal := readBody(ctx, &read, limit, time.Now().Add(time.Hour))
			fits := int64(len(content)) <= limit
			switch {
			case shared.Used() > shared.ClientLimit():
				t.Errorf("%d bytes are held, over the budget of %d", shared.Used(), shared.ClientLimit())
			case refusal == nil && (!fits || !bytes.Equal(read.Bytes, content)):
				t.Errorf("read %d bytes of %d, with a limit of %d", len(read.Bytes), len(content), limit)
			case refusal == nil:
			case refusal.Status == http.StatusRequestEntityTooLarge && fits,
				refusal.Status == http.StatusServiceUnavailable && shared.ClientLimit() >= limit+spareBytes,
				refusal.Status == http.StatusBadRequest && missing == 0 && chunkBytes > 8:
				t.Errorf("a body of %d bytes was refused: %v", len(content), refusal)
			}
		}}
		_ = server.ServeConn(&trackedConn{ClientConn: relay.NewClientConn(recordedConn{Conn: new(net.TCPConn), wire: bytes.NewReader(wire)}, nil), server: idle})
		if used := shared.Used(); used != 0 {
			t.Errorf("%d bytes of the budget were not returned", used)
		}
	})
}
