package router_test

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// compressed does not tell the size ahead, unless the text is short.
func compressed(encoding, text string) string {
	var packed strings.Builder
	var writer io.WriteCloser = gzip.NewWriter(&packed)
	if encoding == "zstd" {
		writer = rt.Must(zstd.NewWriter(&packed, zstd.WithWindowSize(mebibyte), zstd.WithEncoderConcurrency(1)))
	}
	rt.Must(io.WriteString(writer, text))
	_ = writer.Close()
	return packed.String()
}

var encodings = [][]string{{"Content-Encoding", "gzip"}, {"Content-Encoding", "zstd"}, {"X-Body-Compressed", "zstd"}}

func TestACompressedBodyIsPlacedAndSentAsItsText(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 3, router.Options{DebugHeaders: true})
	for _, header := range encodings {
		chat := rt.NewChat(rt.Prose(20_000, header))
		home, next := r.ServedBy(r.Ask(rt.ChatPath, chat.Body())), chat.Then("And then?").Body()
		r.ForgetCalls()
		got, call := r.Ask(rt.ChatPath, compressed(header[1], next), header...), r.OnlyCall()
		rt.Equal(t, "the next turn's worker", r.ServedBy(got), home)
		rt.Equal(t, "it was matched", got.MatchedTokens() > got.PromptTokens()/2, true)
		rt.Equal(t, "the body", call.Body, next)
		rt.Equal(t, "the header", call.Request.Header.Get(header[0]), "")
	}
}

func TestACompressedBodyIsBoundedByItsText(t *testing.T) {
	r := rt.New(t, 1, router.Options{MaxBodyBytes: 8 * mebibyte, MaxBytesInFlight: 16 * mebibyte})
	for _, header := range encodings {
		post := func(body string) rt.Reply { return r.Post("/generate", body, header...) }
		post(compressed(header[1], bodyOfSize(8*mebibyte))).Is(t, http.StatusOK)
		post(compressed(header[1], bodyOfSize(8*mebibyte+1))).IsError(t, http.StatusRequestEntityTooLarge, "payload_too_large")
		whole := compressed(header[1], rt.Hello.Body())
		for _, bad := range []string{rt.Hello.Body(), whole[:len(whole)-5], whole + "more"} {
			post(bad).IsError(t, http.StatusBadRequest, "bad_request")
		}
	}
	r.Post("/generate", "a", "Content-Encoding", "compress").IsError(t, http.StatusUnsupportedMediaType, "not_supported")
	awaitHeld(r, 0, 0)

	r.Script(rt.HeldInPrefill(nil))
	r.Open("/generate", bodyOfSize(7*mebibyte))
	r.AwaitOpen(1)
	r.Post("/generate", compressed("zstd", bodyOfSize(7*mebibyte)), encodings[1]...).IsError(t, http.StatusServiceUnavailable, "router_overloaded")
}
