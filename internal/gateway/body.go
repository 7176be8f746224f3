package gateway

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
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

// A body is a request's bytes.
type body struct{ memory.Buffer }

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

// read takes in the whole of a request's body, unless that would pass maxBytes,
// the budget or the deadline.
func (b *body) read(ctx *fasthttp.RequestCtx, maxBytes int64, deadline time.Time) *apiError {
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
			return errOverloaded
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
			return &apiError{http.StatusRequestTimeout, record.FailureBadRequest, "The request's body stopped arriving."}
		case err != nil:
			return &apiError{http.StatusBadRequest, record.FailureBadRequest, "The request's body ended early, or its chunks are malformed."}
		}
	}
}

// amend takes a few edits in the order of the body.
func (b *body) amend(edits ...prompt.Edit) *apiError {
	size := len(b.Bytes)
	for _, edit := range edits {
		size += len(edit.Text)
	}
	if !b.Grow(size) {
		return errOverloaded
	}
	for _, edit := range slices.Backward(edits) {
		b.Bytes = slices.Replace(b.Bytes, edit.Start, edit.End, []byte(edit.Text)...)
	}
	return nil
}

func tooLarge(maxBytes int64) *apiError {
	message := fmt.Sprintf("The request's body is over the limit of %d bytes; send less, or raise --max-payload-size and, if need be, --max-bytes-in-flight.", maxBytes)
	return &apiError{http.StatusRequestEntityTooLarge, record.FailureTooLarge, message}
}
