package gateway

import (
	"math/rand/v2"
	"slices"

	"github.com/valyala/fasthttp"
)

const (
	maxRequestIDBytes  = 512
	requestIDAlphabet  = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	requestIDRandomLen = 24
)

// requestID returns the client's id, or makes one up. An id is echoed in a
// header and logged, so one that is not short printable ASCII is passed over.
func (g *Gateway) requestID(ctx *fasthttp.RequestCtx, prefix string) string {
	for _, name := range g.options.RequestIDHeaders {
		id := ctx.Request.Header.Peek(name)
		if len(id) > 0 && len(id) <= maxRequestIDBytes && !slices.ContainsFunc(id, isUnprintable) {
			return string(id)
		}
	}
	id := append(make([]byte, 0, 64), prefix...)
	for range requestIDRandomLen {
		id = append(id, requestIDAlphabet[rand.IntN(len(requestIDAlphabet))])
	}
	return string(id)
}

func isUnprintable(c byte) bool { return c < ' ' || c > '~' }
