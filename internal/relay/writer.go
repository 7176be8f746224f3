package relay

import (
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// ErrClientGone is the cause of an attempt that ended because its client did.
var ErrClientGone = errors.New("the client closed the connection")

var (
	// Not a comment: SGLang's load tool takes every line that is not empty for JSON.
	// The second line is for clients that split a stream at pairs of line breaks.
	keepAliveLines = []byte("\n\n")
	streamHeaders  = []byte("Content-Type: text/event-stream; charset=utf-8\r\nCache-Control: no-cache\r\n")
	lineBreak      = []byte("\r\n")
	lastChunk      = []byte("0\r\n\r\n")
)

// A Writer writes one reply straight to a client, over any number of
// attempts. The HTTP server can only send a reply after the handler has
// returned, which is too late for a keep-alive in the middle of a retry.
//
// One goroutine calls its methods; the lock is for the keep-alive timer.
type Writer struct {
	conn *ClientConn
	// chunked is false for an HTTP/1.0 client, whose stream ends with the connection.
	chunked bool
	closing func() bool

	mu         sync.Mutex
	ownHeaders []byte
	atCommit   func(lines []byte) []byte
	status     int
	mustClose  bool
	finished   bool
	err        error
	sizeLine   []byte

	keepAliveEvery time.Duration
	keepAlive      *time.Timer
}

// NewWriter takes over the reply to the current request, so the handler must
// leave the server's own reply empty. When the headers are written, closing
// says whether this is the connection's last reply.
func NewWriter(conn *ClientConn, http11 bool, keepAliveEvery time.Duration, closing func() bool) *Writer {
	conn.replied = true
	return &Writer{conn: conn, chunked: http11, keepAliveEvery: keepAliveEvery, closing: closing}
}

// SetHeaders gives the router's own header lines, in place of earlier ones.
func (w *Writer) SetHeaders(lines []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ownHeaders = lines
}

// AddAtCommit has more header lines appended at the moment that the headers are written, on whichever goroutine does that.
func (w *Writer) AddAtCommit(appendLines func(lines []byte) []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.atCommit = appendLines
}

// KeepAlive sends empty lines from now on, whenever the client has had nothing for the interval, if that is positive.
// The first of them commit the reply to being a stream.
func (w *Writer) KeepAlive() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.keepAliveEvery > 0 && w.keepAlive == nil {
		w.conn.lastWrite = time.Now()
		w.keepAlive = time.AfterFunc(w.keepAliveEvery, w.onKeepAlive)
	}
}

func (w *Writer) onKeepAlive() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.keepAliveEvery == 0 {
		return
	}
	if time.Since(w.conn.lastWrite) >= w.keepAliveEvery {
		w.writeBody(http.StatusOK, streamHeaders, keepAliveLines)
	}
	if w.err == nil {
		w.keepAlive.Reset(w.keepAliveEvery - time.Since(w.conn.lastWrite))
	}
}

// Committed stops the keep-alive, and returns the status already sent, or 0.
func (w *Writer) Committed() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.keepAliveEvery = 0
	if w.keepAlive != nil {
		w.keepAlive.Stop()
	}
	return w.status
}

// Whole writes a complete reply. Committed must have returned 0.
func (w *Writer) Whole(status int, headers, body []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.send(w.head(status, headers, len(body)), body)
	w.finished = true
}

// Write sends part of a reply whose length is not known, after status and
// headers if none have been sent. It fails only with ErrClientGone.
func (w *Writer) Write(status int, headers, part []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writeBody(status, headers, part)
	return w.err
}

// End marks what Write has sent as complete.
func (w *Writer) End() {
	w.Committed()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.chunked {
		w.send(lastChunk)
	}
	w.finished = true
}

// Close reports whether the connection can take another request. A reply that
// was never ended gets no last chunk, so the client sees that it is broken.
func (w *Writer) Close() (reusable bool) {
	w.Committed()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.finished && w.err == nil && !w.mustClose
}

func (w *Writer) writeBody(status int, headers, part []byte) {
	var head []byte
	if w.status == 0 {
		head = w.head(status, headers, -1)
	}
	if w.chunked && len(part) > 0 {
		w.sizeLine = append(strconv.AppendInt(w.sizeLine[:0], int64(len(part)), 16), lineBreak...)
		w.send(head, w.sizeLine, part, lineBreak)
	} else if len(head)+len(part) > 0 {
		w.send(head, part)
	}
}

// head commits the status. A negative length means a stream.
func (w *Writer) head(status int, headers []byte, length int) []byte {
	w.status = status
	w.mustClose = w.closing() || (length < 0 && !w.chunked)

	head := make([]byte, 0, 128+len(headers)+len(w.ownHeaders))
	head = strconv.AppendInt(append(head, "HTTP/1.1 "...), int64(status), 10)
	head = append(append(head, ' '), http.StatusText(status)...)
	head = append(append(append(head, lineBreak...), headers...), w.ownHeaders...)
	if w.atCommit != nil {
		head = w.atCommit(head)
	}
	switch {
	case status == http.StatusNoContent:
	case length >= 0:
		head = AppendHeader(head, "Content-Length", strconv.Itoa(length))
	case w.chunked:
		head = AppendHeader(head, "Transfer-Encoding", "chunked")
	}
	if w.mustClose {
		head = AppendHeader(head, "Connection", "close")
	} else if !w.chunked {
		head = AppendHeader(head, "Connection", "keep-alive")
	}
	return append(head, lineBreak...)
}

func (w *Writer) send(pieces ...[]byte) {
	if w.err == nil && w.conn.send(pieces...) != nil {
		w.err = ErrClientGone
	}
}
