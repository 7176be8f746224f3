package router_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// A client may send its next request the moment it has its answer, while the
// router is still tidying up. That is not pipelining, whatever its size.
func TestALargeRequestOnTheHeelsOfAReplyIsServed(t *testing.T) {
	r, gate := newRig(t, 1, router.Options{}), make(workertest.Gate)
	const events = "data: {}\n\ndata: [DONE]\n\n"
	r.script(func(call *workertest.Call) {
		call.Header.Set("Content-Type", "text/event-stream")
		// Long enough for the router to begin watching for a disconnect.
		time.Sleep(100 * time.Millisecond)
		call.Send(events)
		call.Wait(gate)
	})
	client := r.open(chatPath, hello.streamed())
	first := must(http.ReadResponse(client.reader, nil)) //nolint:bodyclose // the next line closes it
	defer first.Body.Close()
	must(io.ReadFull(first.Body, make([]byte, len(events))))

	r.script((*workertest.Call).Answer)
	client.send(rawPost("/generate", bodyOfSize(100<<10)))
	time.Sleep(100 * time.Millisecond)
	gate.Open()
	must(io.ReadAll(first.Body))
	client.reply().is(t, http.StatusOK)
}
