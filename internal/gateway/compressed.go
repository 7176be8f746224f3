package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	// sglangEncodingHeader is SGLang's own name for Content-Encoding.
	sglangEncodingHeader = "X-Body-Compressed"

	// decoderBytes is what a decoder holds besides a zstd window.
	decoderBytes = 1 << 20
	// maxWindowBytes is the largest that zstd itself decodes unless it is told otherwise.
	maxWindowBytes = 128 << 20
	// A later frame may have this window, if the first has a smaller one.
	leastWindowBytes = 1 << 20
)

var (
	errEncoding = exchange.NewError(http.StatusUnsupportedMediaType, record.FailureUnsupported, "The router cannot read this encoding of a body; send gzip or zstd, named in one header, or no encoding.")
	errCorrupt  = exchange.NewError(http.StatusBadRequest, record.FailureBadRequest, "The body is not in the encoding that its header names, is cut short, or needs a zstd window over 128 MiB or over its first frame's.")
)

// decompress replaces a compressed body by its text, which workers then get as if the client had sent that.
func decompress(header *fasthttp.RequestHeader, body *memory.Buffer, maxBytes int64, takeOrShed func(func() bool) bool) *exchange.Error {
	standard, sglang := header.ContentEncoding(), header.Peek(sglangEncodingHeader)
	if len(standard)+len(sglang) == 0 {
		return nil
	}
	encoding := strings.ToLower(string(standard) + string(sglang))
	header.Del(fasthttp.HeaderContentEncoding)
	header.Del(sglangEncodingHeader)
	if encoding == "identity" || len(body.Bytes) == 0 {
		return nil
	}

	var window uint64
	var source io.Reader
	var err error
	switch encoding {
	case "gzip", "x-gzip":
		source, err = gzip.NewReader(bytes.NewReader(body.Bytes))
	case "zstd":
		var frame zstd.Header
		err = frame.Decode(body.Bytes)
		window = max(frame.WindowSize, leastWindowBytes)
		if frame.SingleSegment {
			window = max(frame.FrameContentSize, leastWindowBytes)
		}
		if frame.FrameContentSize > uint64(maxBytes) {
			return tooLarge(maxBytes)
		}
	default:
		return errEncoding
	}
	if err != nil || window > maxWindowBytes {
		return errCorrupt
	}
	held := int64(decoderBytes + 2*window)
	if !takeOrShed(func() bool { return body.Account.Take(held) }) {
		return exchange.ErrOverloaded
	}
	defer body.Account.Give(held)
	if window > 0 {
		// The options are in range. With one decoder it starts no goroutine.
		decoder, _ := zstd.NewReader(bytes.NewReader(body.Bytes), zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(window))
		defer decoder.Close()
		source = decoder
	}

	text := memory.Buffer{Account: body.Account}
	defer func() { text.Release() }()
	grow := func() bool { return text.Grow(nextSize(len(text.Bytes), int(maxBytes)+spareBytes)) }
	for err == nil {
		if len(text.Room()) == 0 && !takeOrShed(grow) {
			return exchange.ErrOverloaded
		}
		var n int
		n, err = source.Read(text.Room())
		if text.Bytes = text.Bytes[:len(text.Bytes)+n]; int64(len(text.Bytes)) > maxBytes {
			return tooLarge(maxBytes)
		}
	}
	if !errors.Is(err, io.EOF) {
		return errCorrupt
	}
	*body, text = text, *body
	return nil
}
