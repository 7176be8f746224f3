package router_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// A client may send its next request the moment it has its answer, while the
// router is still tidying up. That is not pipelining, whatever its size.
func TestALargeRequestRightAfterAReplyIsServed(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, gate := rt.New(t, 1, router.Options{}), make(workertest.Gate)
		const events = "data: {}\n\ndata: [DONE]\n\n"
		r.Script(func(call *workertest.Call) {
			call.Header.Set("Content-Type", "text/event-stream")
			// Long enough for the router to begin watching for a disconnect.
			time.Sleep(100 * time.Millisecond)
			call.Send(events)
			call.Wait(gate)
		})
		client := r.Open(rt.ChatPath, rt.Hello.Streamed())
		first := rt.Must(http.ReadResponse(client.Reader, nil)) //nolint:bodyclose // the next line closes it
		defer first.Body.Close()
		rt.Must(io.ReadFull(first.Body, make([]byte, len(events))))

		r.Script((*workertest.Call).Answer)
		client.Send(rt.RawPost("/generate", bodyOfSize(100<<10)))
		time.Sleep(100 * time.Millisecond)
		gate.Open()
		rt.Must(io.ReadAll(first.Body))
		client.Reply().Is(t, http.StatusOK)
	})
}
