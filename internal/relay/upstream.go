package relay

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httputil"
	"strconv"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
)

// Request is what a worker is sent.
type Request struct {
	Method string
	// URI is the path and query.
	URI []byte
	// Headers is whole lines, such as those of ForwardedHeaders.
	Headers []byte
	// Body is sent piece by piece, so a splice needs no copy.
	Body [][]byte
}

// upstream is a worker's reply whose headers have been read. Its Read gives
// the body, and io.EOF only if the body was whole.
type upstream struct {
	target *Target
	conn   *workerConn
	// detach stops the context from closing conn, and reports whether it was in time.
	detach func() bool

	status  int
	headers []byte
	// length is negative when it is not known ahead.
	length int
	// A stream is of server-sent events, or inLines of JSON.
	isStream, inLines bool

	chunks    io.Reader
	remaining int
	keepAlive bool
	ended     bool

	// omit is left out of the body, and partial is what may be the start of its next occurrence.
	omit, partial []byte
}

// minReadBytes is the least room that Read needs.
const minReadBytes = 64

var responseHeaders = sync.Pool{New: func() any { return new(fasthttp.ResponseHeader) }}

// send writes the request and waits for the reply's headers. Until the reply
// is closed, the end of ctx closes the connection.
func (t *Target) send(ctx context.Context, request *Request) (*upstream, error) {
	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	reply := &upstream{target: t, conn: conn, detach: context.AfterFunc(ctx, func() { conn.socket.Close() })}
	// A worker that refuses a body early stops reading it, so look for a
	// reply even after a failed write.
	writeErr := conn.write(append(net.Buffers{t.head(request)}, request.Body...))
	if err := reply.readHeaders(); err != nil {
		reply.close()
		return nil, err
	}
	reply.keepAlive = reply.keepAlive && writeErr == nil
	return reply, nil
}

func (t *Target) head(request *Request) []byte {
	head := make([]byte, 0, 128+len(request.URI)+len(request.Headers))
	head = append(head, request.Method...)
	head = append(head, ' ')
	head = append(head, t.pathPrefix...)
	head = append(head, request.URI...)
	head = append(head, " HTTP/1.1\r\n"...)
	head = AppendHeader(head, "Host", t.host)
	head = append(head, request.Headers...)
	if length := size(request.Body); length > 0 || request.Method != fasthttp.MethodGet {
		head = AppendHeader(head, "Content-Length", strconv.Itoa(length))
	}
	return append(head, "\r\n"...)
}

func (u *upstream) readHeaders() error {
	header := responseHeaders.Get().(*fasthttp.ResponseHeader)
	defer responseHeaders.Put(header)
	for u.status < fasthttp.StatusOK {
		header.Reset()
		header.SetNoDefaultContentType(true)
		err := header.Read(u.conn.reader)
		if _, small := errors.AsType[*fasthttp.ErrSmallBuffer](err); small && u.conn.reader.Size() < maxReplyHeaderBytes {
			u.conn.reader = bufio.NewReaderSize(io.MultiReader(bytes.NewReader(unread(u.conn.reader)), u.conn.Conn), maxReplyHeaderBytes)
			continue
		}
		if err != nil {
			return describeHeaderError(err)
		}
		u.status = header.StatusCode()
	}
	u.headers = replyHeaders(header)
	u.keepAlive = !header.ConnectionClose()
	u.length = header.ContentLength()
	if u.status == fasthttp.StatusNoContent || u.status == fasthttp.StatusNotModified {
		u.length = 0
	}
	const chunked = -1
	u.remaining = u.length
	if u.length == chunked {
		u.chunks = httputil.NewChunkedReader(u.conn.reader)
	}
	mediaType, _, _ := bytes.Cut(header.ContentType(), []byte(";"))
	if mediaType = bytes.TrimSpace(mediaType); u.status == fasthttp.StatusOK && len(header.ContentEncoding()) == 0 {
		u.inLines = bytes.EqualFold(mediaType, []byte("application/x-ndjson"))
		u.isStream = u.inLines || bytes.EqualFold(mediaType, []byte("text/event-stream"))
	}
	return nil
}

// describeHeaderError replaces the parser's errors, which quote the bytes that it read.
func describeHeaderError(err error) error {
	if netErr, ok := errors.AsType[*net.OpError](err); ok {
		return netErr
	}
	if errors.Is(err, io.EOF) {
		return errors.New("the connection closed without a reply")
	}
	return fmt.Errorf("the reply is not HTTP/1.1, or its headers pass %d bytes", maxReplyHeaderBytes)
}

func (u *upstream) Read(p []byte) (int, error) {
	if len(u.omit) == 0 {
		return u.readBody(p)
	}
	carried := copy(p, u.partial)
	n, err := u.readBody(p[carried:])
	kept, rest := p[:0], p[:carried+n]
	for at := bytes.Index(rest, u.omit); at >= 0; at = bytes.Index(rest, u.omit) {
		kept, rest = append(kept, rest[:at]...), rest[at+len(u.omit):]
	}
	end := max(0, len(rest)-len(u.omit))
	for end < len(rest) && (err != nil || !bytes.HasPrefix(u.omit, rest[end:])) {
		end++
	}
	u.partial = append(u.partial[:0], rest[end:]...)
	return len(append(kept, rest[:end]...)), err
}

func (u *upstream) readBody(p []byte) (n int, err error) {
	switch {
	case u.ended:
		return 0, io.EOF
	case u.chunks != nil:
		n, err = u.chunks.Read(p)
		if errors.Is(err, io.EOF) {
			u.keepAlive = u.keepAlive && u.skipEmptyTrailer()
		}
	case u.length < 0:
		n, err = u.conn.reader.Read(p)
	default:
		n, err = u.conn.reader.Read(p[:min(len(p), u.remaining)])
		u.remaining -= n
		if u.remaining == 0 {
			err = io.EOF
		} else if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
	}
	u.ended = errors.Is(err, io.EOF)
	return n, err
}

// skipEmptyTrailer never waits: a trailer that is late or has fields only
// costs the connection.
func (u *upstream) skipEmptyTrailer() bool {
	if string(unread(u.conn.reader)) != "\r\n" {
		return false
	}
	_, err := u.conn.reader.Discard(len("\r\n"))
	return err == nil
}

func unread(reader *bufio.Reader) []byte {
	buffered, _ := reader.Peek(reader.Buffered())
	return buffered
}

// awaitMore reports whether more of the reply, or its failure, comes within patience.
func (u *upstream) awaitMore(patience time.Duration) bool {
	_ = u.conn.SetReadDeadline(time.Now().Add(patience))
	// The line break that ends a chunk may still be unread.
	_, err := u.conn.reader.Peek(len("\r\n") + 1)
	_ = u.conn.SetReadDeadline(time.Time{})
	timeout, ok := errors.AsType[net.Error](err)
	return !ok || !timeout.Timeout()
}

// finishWithin gives the rest of the reply a deadline in place of the context.
func (u *upstream) finishWithin(patience time.Duration) {
	inTime := u.detach()
	_ = u.conn.SetReadDeadline(time.Now().Add(patience))
	u.detach = func() bool { return inTime && u.conn.SetReadDeadline(time.Time{}) == nil }
}

// close may be called more than once. The connection is reused only if
// nothing is left on it, or one client's reply could reach the next.
func (u *upstream) close() {
	if u.conn == nil {
		return
	}
	if u.detach() && u.ended && u.keepAlive && u.conn.reader.Buffered() == 0 {
		u.target.putIdle(u.conn)
	} else {
		u.conn.socket.Close()
	}
	u.conn = nil
}
