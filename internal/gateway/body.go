package gateway

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// spareBytes lets a few members be added to a body without a copy.
	spareBytes = 256
	// A body's buffer grows as its bytes arrive, so a bare header that
	// declares a huge one costs no more than this.
	firstBodyBytes = 16 << 10
	// Up to this size it grows fourfold, which saves copying, and from there it doubles.
	quickGrowthBytes = 1 << 20
	// An upload that makes no progress for this long is refused.
	bodyReadTimeout = 60 * time.Second
)

// nextSize counts down from the total, so that the last step copies half of it at most.
func nextSize(size, total int) int {
	next := total
	for next > firstBodyBytes {
		smaller := next / 2
		if next <= quickGrowthBytes {
			smaller = next / 4
		}
		if smaller <= size {
			break
		}
		next = smaller
	}
	return next
}

func isChunked(ctx *fasthttp.RequestCtx) bool { return ctx.Request.Header.ContentLength() == -1 }

// readBody takes in the whole of a request's body, unless that would pass maxBytes,
// the budget or the deadline.
func readBody(ctx *fasthttp.RequestCtx, b *memory.Buffer, maxBytes int64, deadline time.Time) *exchange.Error {
	limit, source := ctx.Request.Header.ContentLength(), ctx.RequestBodyStream()
	switch {
	case int64(limit) > maxBytes:
		return tooLarge(maxBytes)
	case isChunked(ctx):
		limit = int(maxBytes)
		// The server adds trailers to the headers, where a proxy in front has not checked them.
		var sent fasthttp.RequestHeader
		ctx.Request.Header.CopyTo(&sent)
		defer sent.CopyTo(&ctx.Request.Header)
	case limit <= 0 || source == nil:
		return nil
	}
	conn := clientOf(ctx)
	defer conn.noteArrival()
	grow := func() bool { return b.Grow(nextSize(len(b.Bytes), limit+spareBytes)) }
	for noted := -progressBytes; ; {
		if len(b.Bytes)-noted >= progressBytes {
			noted = len(b.Bytes)
			conn.noteProgress()
		}
		if len(b.Room()) == 0 && !conn.server.takeOrShed(grow) {
			return exchange.ErrOverloaded
		}
		_ = ctx.Conn().SetReadDeadline(time.Now().Add(min(bodyReadTimeout, time.Until(deadline))))
		n, err := source.Read(b.Room())
		if len(b.Bytes)+n > limit {
			return tooLarge(maxBytes)
		}
		b.Bytes = b.Bytes[:len(b.Bytes)+n]
		switch {
		case errors.Is(err, io.EOF) && (isChunked(ctx) || len(b.Bytes) == limit):
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return exchange.NewError(http.StatusRequestTimeout, record.FailureBadRequest, "The request's body stopped arriving.")
		case err != nil:
			return exchange.NewError(http.StatusBadRequest, record.FailureBadRequest, "The request's body ended early, or its chunks are malformed.")
		}
	}
}

func tooLarge(maxBytes int64) *exchange.Error {
	message := fmt.Sprintf("The request's body is over the limit of %d bytes; send less, or raise --max-payload-size and, if need be, --max-bytes-in-flight.", maxBytes)
	return exchange.NewError(http.StatusRequestEntityTooLarge, record.FailureTooLarge, message)
}
