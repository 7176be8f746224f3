package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

const mebibyte = 1 << 20

func (r *rig) awaitHeld(least, most float64) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint("from ", least, " to ", most, " bytes are held"), func() bool {
		held := r.metric("in_flight_bytes")
		return held >= least && held <= most
	})
}

func TestBodiesShareABudget(t *testing.T) {
	const size = 5 * mebibyte
	r, gate := newRig(t, 1, router.Options{MaxBodyBytes: size, MaxBytesInFlight: 2.5 * size}), make(workertest.Gate)
	r.script(heldInPrefill(gate))
	var held []<-chan reply
	for i := range 2 {
		held = append(held, r.start("/generate", bodyOfSize(size)))
		r.awaitOpen(i + 1)
	}
	r.awaitHeld(2*size, 2.02*size)

	refused := r.open("/generate", bodyOfSize(size)).reply()
	contains(t, "the error", refused.isError(t, http.StatusServiceUnavailable, "router_overloaded"), "--max-bytes-in-flight")
	equal(t, "Retry-After", refused.header.Get("Retry-After"), "1")
	r.script(nil)
	r.ask(chatPath, hello.body())

	gate.Open()
	for _, pending := range held {
		receive(t, pending).is(t, http.StatusOK)
	}
	r.awaitHeld(0, 0)
	r.ask("/generate", bodyOfSize(size))
}

func TestABodyThatCouldNeverFitIsNotToldToTryAgain(t *testing.T) {
	r := newRig(t, 1, router.Options{MaxBytesInFlight: mebibyte})
	contains(t, "the error", r.open("/generate", bodyOfSize(950_000)).reply().isError(t, http.StatusRequestEntityTooLarge, "payload_too_large"), "--max-bytes-in-flight")
	r.ask("/generate", bodyOfSize(750_000))
}

func TestAStreamLetsGoOfItsBody(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	r.script(heldAtFirstToken(nil))
	r.open(chatPath, newChat(prose(200_000)).streamed()).stream()
	r.awaitHeld(1, 64<<10)
}

func TestBytesCountAsTheyArrive(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	client := r.dial().send(rawHead(postGenerate, contentLength(400*mebibyte)) + "{")
	r.awaitHeld(1, 64<<10)
	client.send(strings.Repeat(" ", 3*mebibyte))
	r.awaitHeld(3*mebibyte, 6.1*mebibyte)
	client.Close()
}

func TestNoClientCanTakeTheWholeBudget(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{MaxBytesInFlight: 4 * mebibyte})
	r.script(func(call *workertest.Call) {
		if strings.Contains(call.Body, `"text"`) {
			call.Hang()
		}
		call.Answer()
	})
	for _, name := range []string{"first", "second"} {
		eventually(t, "the client's share is full", func() bool {
			r.dial().send(rawHead(postGenerate, contentLength(12), "X-Client-Id: "+name) + `{"text":"a"}`)
			return r.post(chatPath, hello.body(), "X-Client-Id", name).status == http.StatusServiceUnavailable
		})
		r.ask(chatPath, hello.streamed(), "X-Client-Id", "bystander")
	}
	r.operate(http.MethodPost, "/abort_request", `{"abort_all":true}`).is(t, http.StatusOK)
}

func TestStalledRequestsMakeWayWhateverTheirNames(t *testing.T) {
	t.Parallel()
	for name, begun := range map[string]func(i int) string{
		"in the body, under many names": func(i int) string {
			return rawHead(postGenerate, contentLength(9999), fmt.Sprint("X-Client-Id: ", i)) + "{"
		},
		"in the body, under no name": func(int) string { return rawHead(postGenerate, contentLength(9999)) + "{" },
		"in the headers":             func(int) string { return postGenerate + "\r\n" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, gate := newRig(t, 1, router.Options{MaxBytesInFlight: mebibyte}), make(workertest.Gate)
			r.script(heldAtFirstToken(gate))
			running := r.open(chatPath, hello.streamed()).stream()
			for i := range 60 {
				r.dial().send(begun(i))
			}
			r.awaitHeld(0.8*mebibyte, 2*mebibyte)
			time.Sleep(2 * time.Second)
			gate.Open()
			eventually(t, "another request is served", func() bool { return r.post(chatPath, hello.body()).status == http.StatusOK })
			running.finish().is(t, http.StatusOK)
		})
	}
}

func TestAFloodOfBegunRequestsCannotOverrunTheBudget(t *testing.T) {
	r := newRig(t, 1, router.Options{MaxBytesInFlight: mebibyte})
	for range 200 {
		r.dial().send(postGenerate + "\r\n")
	}
	time.Sleep(500 * time.Millisecond) // for all to be read
	r.awaitHeld(mebibyte, 1.3*mebibyte)
}

func TestRepliesCountAndNoneIsLostForWantOfRoom(t *testing.T) {
	meanwhile(t)
	const budget, readers = 8 * mebibyte, 6
	r, answer := newRig(t, 1, router.Options{MaxBytesInFlight: budget}), prose(3*mebibyte)
	r.script(func(call *workertest.Call) {
		call.Say(answer)
		call.End()
	})
	for _, body := range []string{hello.body(), hello.streamed()} {
		// These read nothing until all have been sent, so their replies cannot all be held.
		r.forgetCalls()
		replies := make(chan reply, readers)
		start := make(workertest.Gate)
		for range readers {
			client := r.open(chatPath, body)
			go func() {
				<-start
				replies <- client.reply()
			}()
		}
		r.awaitCalls(readers)
		r.awaitHeld(3*mebibyte, 1.5*budget)
		start.Open()
		for range readers {
			equal(t, "the reply is whole", strings.Contains(receive(t, replies).is(t, http.StatusOK).body, answer), true)
		}
	}
}

func (r *rig) awaitCalls(count int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint("the workers have had ", count, " calls"), func() bool { return len(r.calls()) >= count })
}

func TestAFullRouterRefusesBeforeItTokenizes(t *testing.T) {
	r := newRig(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1, QueueSize: -1}})
	r.script(heldAtFirstToken(nil))
	r.open(chatPath, hello.streamed()).stream()
	r.post(chatPath, newChat(prose(5000)).body(), "X-Request-Id", "refused").isTooMany(t, "queue_full")
	for line := range strings.Lines(r.log.String()) {
		if strings.Contains(line, "id=refused") {
			contains(t, "its record", line, "prompt_tokens=0 ")
			return
		}
	}
	t.Error("the refusal left no record")
}
