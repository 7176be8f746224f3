package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const mebibyte = 1 << 20

func awaitHeld(r *rt.Rig, least, most float64) {
	r.T.Helper()
	rt.Eventually(r.T, fmt.Sprint("from ", least, " to ", most, " bytes are held"), func() bool {
		held := r.Metric("in_flight_bytes")
		return held >= least && held <= most
	})
}

func TestBodiesShareABudget(t *testing.T) {
	const size = 5 * mebibyte
	r, gate := rt.New(t, 1, router.Options{MaxBodyBytes: size, MaxBytesInFlight: 2.5 * size}), make(workertest.Gate)
	r.Script(rt.HeldInPrefill(gate))
	var held []<-chan rt.Reply
	for i := range 2 {
		held = append(held, r.Start("/generate", bodyOfSize(size)))
		r.AwaitOpen(i + 1)
	}
	awaitHeld(r, 2*size, 2.02*size)

	refused := r.Open("/generate", bodyOfSize(size)).Reply()
	rt.Contains(t, "the error", refused.IsError(t, http.StatusServiceUnavailable, "router_overloaded"), "--max-bytes-in-flight")
	rt.Equal(t, "Retry-After", refused.Header.Get("Retry-After"), "1")
	r.Script(nil)
	r.Ask(rt.ChatPath, rt.Hello.Body())

	gate.Open()
	for _, pending := range held {
		rt.Receive(t, pending).Is(t, http.StatusOK)
	}
	awaitHeld(r, 0, 0)
	r.Ask("/generate", bodyOfSize(size))
}

func TestABodyThatCouldNeverFitIsNotToldToTryAgain(t *testing.T) {
	r := rt.New(t, 1, router.Options{MaxBytesInFlight: mebibyte})
	rt.Contains(t, "the error", r.Open("/generate", bodyOfSize(950_000)).Reply().IsError(t, http.StatusRequestEntityTooLarge, "payload_too_large"), "--max-bytes-in-flight")
	r.Ask("/generate", bodyOfSize(750_000))
}

func TestAStreamLetsGoOfItsBody(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	r.Script(rt.HeldAtFirstToken(nil))
	r.Open(rt.ChatPath, rt.NewChat(rt.Prose(200_000)).Streamed()).Stream()
	awaitHeld(r, 1, 64<<10)
}

func TestBytesCountAsTheyArrive(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	client := r.Dial().Send(rt.RawHead(postGenerate, contentLength(400*mebibyte)) + "{")
	awaitHeld(r, 1, 64<<10)
	client.Send(strings.Repeat(" ", 3*mebibyte))
	awaitHeld(r, 3*mebibyte, 6.1*mebibyte)
	client.Close()
}

func TestNoClientCanTakeTheWholeBudget(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{MaxBytesInFlight: 4 * mebibyte})
	r.Script(func(call *workertest.Call) {
		if strings.Contains(call.Body, `"text"`) {
			call.Hang()
		}
		call.Answer()
	})
	for _, name := range []string{"first", "second"} {
		rt.Eventually(t, "the client's share is full", func() bool {
			r.Dial().Send(rt.RawHead(postGenerate, contentLength(12), "X-Client-Id: "+name) + `{"text":"a"}`)
			return r.Post(rt.ChatPath, rt.Hello.Body(), "X-Client-Id", name).Status == http.StatusServiceUnavailable
		})
		r.Ask(rt.ChatPath, rt.Hello.Streamed(), "X-Client-Id", "bystander")
	}
	r.Operate(http.MethodPost, "/abort_request", `{"abort_all":true}`).Is(t, http.StatusOK)
}

func TestStalledRequestsMakeWayWhateverTheirNames(t *testing.T) {
	for name, begun := range map[string]func(i int) string{
		"in the body, under many names": func(i int) string {
			return rt.RawHead(postGenerate, contentLength(9999), fmt.Sprint("X-Client-Id: ", i)) + "{"
		},
		"in the body, under no name": func(int) string { return rt.RawHead(postGenerate, contentLength(9999)) + "{" },
		"in the headers":             func(int) string { return postGenerate + "\r\n" },
	} {
		t.Run(name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r, gate := rt.New(t, 1, router.Options{MaxBytesInFlight: mebibyte}), make(workertest.Gate)
				r.Script(rt.HeldAtFirstToken(gate))
				running := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
				for i := range 60 {
					r.Dial().Send(begun(i))
				}
				awaitHeld(r, 0.8*mebibyte, 2*mebibyte)
				time.Sleep(2 * time.Second)
				gate.Open()
				rt.Eventually(t, "another request is served", func() bool { return r.Post(rt.ChatPath, rt.Hello.Body()).Status == http.StatusOK })
				running.Finish().Is(t, http.StatusOK)
			})
		})
	}
}

func TestAFloodOfBegunRequestsCannotOverrunTheBudget(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, router.Options{MaxBytesInFlight: mebibyte})
		for range 200 {
			r.Dial().Send(postGenerate + "\r\n")
		}
		time.Sleep(500 * time.Millisecond) // for all to be read
		awaitHeld(r, mebibyte, 1.3*mebibyte)
	})
}

func TestRepliesCountAndNoneIsLostForWantOfRoom(t *testing.T) {
	rt.Meanwhile(t)
	const size, readers = 3 * mebibyte / 2, 6
	const budget = size * 8 / 3
	r, answer := rt.New(t, 1, router.Options{MaxBytesInFlight: budget}), strings.Repeat(rt.Prose(1<<10), size>>10)
	reply := func(call *workertest.Call) {
		if call.Stream {
			call.Send(`data: {"choices":[{"delta":{"content":"` + answer + "\"}}]}\n\ndata: [DONE]\n\n")
		} else {
			call.Reply(http.StatusOK, `{"choices":[{"message":{"content":"`+answer+`"}}]}`)
		}
	}
	for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed()} {
		// These read nothing until all have been sent, so their replies cannot all be held.
		r.ForgetCalls()
		replies := make(chan rt.Reply, readers)
		// A request that came after the first replies would find no room.
		answering, start := make(workertest.Gate), make(workertest.Gate)
		r.Script(func(call *workertest.Call) {
			call.Wait(answering)
			reply(call)
		})
		for range readers {
			client := r.Open(rt.ChatPath, body)
			go func() {
				<-start
				replies <- client.Reply()
			}()
		}
		awaitCalls(r, readers)
		answering.Open()
		awaitHeld(r, size, 1.5*budget)
		start.Open()
		for range readers {
			rt.Equal(t, "the reply is whole", strings.Contains(rt.Receive(t, replies).Is(t, http.StatusOK).Body, answer), true)
		}
	}
}

func awaitCalls(r *rt.Rig, count int) {
	r.T.Helper()
	rt.Eventually(r.T, fmt.Sprint("the workers have had ", count, " calls"), func() bool { return len(r.Calls()) >= count })
}

func TestAFullRouterRefusesBeforeItTokenizes(t *testing.T) {
	r := rt.New(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1, QueueSize: -1}})
	r.Script(rt.HeldAtFirstToken(nil))
	r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
	requireTooMany(t, r.Post(rt.ChatPath, rt.NewChat(rt.Prose(5000)).Body(), "X-Request-Id", "refused"), "queue_full")
	for line := range strings.Lines(r.Log.String()) {
		if strings.Contains(line, "id=refused") {
			rt.Contains(t, "its record", line, "prompt_tokens=0 ")
			return
		}
	}
	t.Error("the refusal left no record")
}
