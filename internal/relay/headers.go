package relay

import (
	"bytes"
	"iter"
	"slices"

	"github.com/valyala/fasthttp"
)

// WorkerIDHeader names, by its id, the worker that gave a reply.
const WorkerIDHeader = "X-Smg-Routed-Worker-Id"

// ForwardedHeaders returns the header lines of a client's request that a
// worker should see, less those in omit, which are in canonical case.
func ForwardedHeaders(header *fasthttp.RequestHeader, omit []string) []byte {
	return appendEndToEnd(make([]byte, 0, 256), header.All(), header.Peek(fasthttp.HeaderConnection), func(name []byte) bool {
		switch string(name) {
		// Without Accept-Encoding the reply comes plain, so its usage can be read.
		case "Host", "Expect", "Accept-Encoding", "Origin":
			return true
		}
		return slices.ContainsFunc(omit, func(omitted string) bool { return omitted == string(name) })
	})
}

// replyHeaders returns the header lines of a worker's reply that the client should see.
func replyHeaders(header *fasthttp.ResponseHeader) []byte {
	return appendEndToEnd(make([]byte, 0, 256), header.All(), header.Peek(fasthttp.HeaderConnection), func(name []byte) bool {
		return string(name) == "X-Request-Id" || string(name) == WorkerIDHeader ||
			bytes.HasPrefix(name, []byte("X-Warmpath-")) || bytes.HasPrefix(name, []byte("Access-Control-"))
	})
}

// appendEndToEnd leaves out what describes one connection or one framing, and
// what isOurs claims. Names arrive in canonical case.
func appendEndToEnd(dst []byte, headers iter.Seq2[[]byte, []byte], connection []byte, isOurs func(name []byte) bool) []byte {
	for name, value := range headers {
		switch string(name) {
		case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization",
			"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Content-Length":
			continue
		}
		if !isOurs(name) && !listsToken(connection, name) {
			dst = AppendHeader(dst, name, value)
		}
	}
	return dst
}

func listsToken(list, token []byte) bool {
	for item := range bytes.SplitSeq(list, []byte(",")) {
		if bytes.EqualFold(bytes.TrimSpace(item), token) {
			return true
		}
	}
	return false
}

// AppendHeader appends one header line. Neither part may hold a line break.
func AppendHeader[Text string | []byte](dst []byte, name, value Text) []byte {
	dst = append(dst, name...)
	dst = append(dst, ": "...)
	dst = append(dst, value...)
	return append(dst, "\r\n"...)
}
