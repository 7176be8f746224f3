package gateway

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/record"
)

const (
	// A body's buffer grows as its bytes arrive, so a bare header that
	// declares a huge one costs no more than this.
	firstBodyBytes  = 256 << 10
	firstChunkBytes = 16 << 10
	bodyGrowth      = 4
	// An upload that makes no progress for this long is refused.
	bodyReadTimeout = 60 * time.Second
	// Buffers of up to 1<<maxPooledShift bytes are reused.
	maxPooledShift = 22
)

// A budget bounds the bytes of all request bodies together.
type budget struct {
	limit int64
	used  atomic.Int64
}

// take never waits: uploads that each held a part could wait on one another for ever.
func (b *budget) take(n int64) bool {
	for {
		used := b.used.Load()
		if n > b.limit-used {
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

var bodyBuffers [maxPooledShift + 1]sync.Pool

// A body is a request's bytes, counted against a budget until release.
type body struct {
	bytes   []byte
	buffer  *[]byte
	budget  *budget
	charged int
}

// grow makes room for size bytes in all.
func (b *body) grow(size int) bool {
	if !b.budget.take(int64(size - b.charged)) {
		return false
	}
	b.charged = size
	var buffer *[]byte
	if shift := bits.Len(uint(size - 1)); shift > maxPooledShift {
		buffer = new(make([]byte, size))
	} else if buffer, _ = bodyBuffers[shift].Get().(*[]byte); buffer == nil {
		buffer = new(make([]byte, 1<<shift))
	}
	b.bytes = append((*buffer)[:0:size], b.bytes...)
	b.recycle()
	b.buffer = buffer
	return true
}

// release may be called more than once. The bytes must not be used after it.
func (b *body) release() {
	b.budget.used.Add(-int64(b.charged))
	b.recycle()
	b.bytes, b.charged = nil, 0
}

func (b *body) recycle() {
	if b.buffer != nil && len(*b.buffer) <= 1<<maxPooledShift {
		bodyBuffers[bits.Len(uint(len(*b.buffer)-1))].Put(b.buffer)
	}
	b.buffer = nil
}

func isChunked(ctx *fasthttp.RequestCtx) bool { return ctx.Request.Header.ContentLength() == -1 }

// read takes in the whole of a request's body, unless that would pass maxBytes,
// the budget or the deadline.
func (b *body) read(ctx *fasthttp.RequestCtx, maxBytes int64, deadline time.Time) *apiError {
	limit, next := ctx.Request.Header.ContentLength(), firstBodyBytes
	source := ctx.RequestBodyStream()
	switch {
	case int64(limit) > maxBytes:
		return tooLarge(maxBytes)
	case isChunked(ctx):
		limit, next = int(maxBytes), firstChunkBytes
		// The server adds trailers to the headers, where a proxy in front has not checked them.
		var sent fasthttp.RequestHeader
		ctx.Request.Header.CopyTo(&sent)
		defer sent.CopyTo(&ctx.Request.Header)
	case limit <= 0 || source == nil:
		return nil
	}
	for {
		if len(b.bytes) == cap(b.bytes) && len(b.bytes) < limit {
			if !b.grow(min(next, limit)) {
				return errOverloaded
			}
			next = b.charged * bodyGrowth
		}
		room := b.bytes[len(b.bytes):cap(b.bytes)]
		if len(room) == 0 {
			// At the limit, only the end of a chunked body may follow.
			room = make([]byte, 1)
		}
		_ = ctx.Conn().SetReadDeadline(time.Now().Add(min(bodyReadTimeout, time.Until(deadline))))
		n, err := source.Read(room)
		if len(b.bytes)+n > limit {
			return tooLarge(maxBytes)
		}
		b.bytes = b.bytes[:len(b.bytes)+n]
		switch {
		case errors.Is(err, io.EOF) && (isChunked(ctx) || len(b.bytes) == limit):
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return &apiError{http.StatusRequestTimeout, record.FailureBadRequest, "The request's body stopped arriving."}
		case err != nil:
			return &apiError{http.StatusBadRequest, record.FailureBadRequest, "The request's body ended early, or its chunks are malformed."}
		}
	}
}

func tooLarge(maxBytes int64) *apiError {
	message := fmt.Sprintf("The request's body is over the limit of %d bytes; send less, or raise --max-payload-size.", maxBytes)
	return &apiError{http.StatusRequestEntityTooLarge, record.FailureTooLarge, message}
}
