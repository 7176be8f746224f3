package router_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

var chatty = router.Options{SSEKeepAlive: 5 * time.Millisecond, Retry: noBackoff}

// withoutKeepAlives removes only those that stand between events.
func withoutKeepAlives(body string) string {
	return strings.Join(slices.DeleteFunc(strings.SplitAfter(body, "\n\n"), func(event string) bool { return event == keepAlive }), "")
}

func (s *stream) untilKeepAlive() *stream {
	s.t.Helper()
	for earlier := len(s.got.body) - len(withoutKeepAlives(s.got.body)); len(s.got.body)-len(withoutKeepAlives(s.got.body)) == earlier; {
		s.until("\n")
	}
	return s
}

// endsInError checks that a stream's last event is an error of the router's, and returns its message.
func endsInError(t *testing.T, got reply, code string) string {
	t.Helper()
	events := strings.Split(strings.TrimSuffix(withoutKeepAlives(got.body), "\n\n"), "\n\n")
	data := strings.TrimPrefix(strings.TrimPrefix(events[len(events)-1], "event: error\n"), "data: ")
	var event struct {
		Error struct{ Message, Code string }
	}
	if err := json.Unmarshal([]byte(data), &event); err != nil || event.Error.Code != code {
		t.Errorf("the stream does not end in the error %s: %q", code, got.body)
	}
	lacks(t, "a failed stream", got.body, "[DONE]")
	return event.Error.Message
}

func TestACutStreamNeverEndsCleanly(t *testing.T) {
	cuts := map[string]func(*workertest.Call){
		"the worker dies":          (*workertest.Call).Hang,
		"it dies inside an event":  func(call *workertest.Call) { call.Send(`data: {"half":`); call.Drop() },
		"it ends the reply early":  func(*workertest.Call) {},
		"it ends inside an event":  func(call *workertest.Call) { call.Send(`data: {"half":`) },
		"it ends after a bad line": func(call *workertest.Call) { call.Send("data: {\"choi\n") },
	}
	eachStream(t, func(t *testing.T, route route) {
		for name, cut := range cuts {
			t.Run(name, func(t *testing.T) {
				r, gate := newRig(t, 2, inOrder(router.Options{})), make(workertest.Gate)
				r.workers[0].Script(func(call *workertest.Call) {
					call.Say(workertest.Opening)
					call.Wait(gate)
					cut(call)
				})
				stream := r.open(route.path, route.body("a", true)).stream().until(workertest.Opening)
				if gate.Open(); name == "the worker dies" {
					r.workers[0].Kill()
				}
				got := stream.finish()
				endsInError(t, got, "stream_cut")
				if got.err == nil {
					t.Error("the reply ended cleanly, which a client that ignores error events takes for success")
				}
				lacks(t, "the reply", got.body, "half")
				equal(t, "times that the text was sent", strings.Count(got.body, workertest.Opening), 1)
				equal(t, "calls on the other worker", len(r.workers[1].Calls()), 0)
				equal(t, "cuts counted", r.metric("request_errors_total", "stream_cut"), 1)
			})
		}
	})
}

func TestAWorkersErrorAfterOutputIsRelayedAndNotRetried(t *testing.T) {
	eachStream(t, func(t *testing.T, route route) {
		r := newRig(t, 2, router.Options{})
		r.script(func(call *workertest.Call) {
			call.Say(workertest.Opening)
			queueFull(call)
		})
		equal(t, "the reply", r.ask(route.path, route.body("a", true)).body, r.onlyCall().Sent())
		equal(t, "errors counted", r.metric("request_errors_total", "worker_error"), 1)
	})
}

func TestKeepAlivesFillSilenceAndOnlyBetweenEvents(t *testing.T) {
	eachStream(t, func(t *testing.T, route route) {
		r, prefill, decode := newRig(t, 1, chatty), make(workertest.Gate), make(workertest.Gate)
		r.script(func(call *workertest.Call) {
			call.Wait(prefill)
			call.Say(workertest.Opening)
			ending := call.Ending()
			call.Send(ending[:30])
			call.Wait(decode)
			call.Send(ending[30:])
		})
		stream := r.open(route.path, route.body("a", true)).stream().untilKeepAlive().untilKeepAlive()
		contains(t, "Content-Type", stream.got.header.Get("Content-Type"), "text/event-stream")
		prefill.Open()
		stream.until(workertest.Opening).untilKeepAlive().untilKeepAlive()
		decode.Open()
		got := stream.finish().is(t, http.StatusOK)
		equal(t, "the reply without its keep-alives", withoutKeepAlives(got.body), r.onlyCall().Sent())
	})
}

func TestASlowReplyThatIsNoStreamGetsNoKeepAlives(t *testing.T) {
	r := newRig(t, 1, chatty)
	r.script(func(call *workertest.Call) {
		time.Sleep(20 * chatty.SSEKeepAlive)
		call.Answer()
	})
	equal(t, "a chat", r.ask(chatPath, hello.body()).body, r.onlyCall().Sent())
	equal(t, "embeddings, which never stream", r.ask("/v1/embeddings", `{"input":"a","stream":true}`).body, r.onlyCall().Sent())
}

func TestTheFirstKeepAliveComesAfter15SecondsByDefault(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, router.Options{})
	r.script((*workertest.Call).Hang)
	began := time.Now()
	r.open(chatPath, hello.streamed()).stream().untilKeepAlive()
	if waited := time.Since(began); waited < 15*time.Second || waited >= 30*time.Second {
		t.Errorf("the first keep-alive came after %v", waited)
	}
}

// afterKeepAlive runs a script on the first worker only once the client has had a keep-alive.
func (r *rig) afterKeepAlive(route route, script func(*workertest.Call)) reply {
	r.t.Helper()
	gate := make(workertest.Gate)
	r.workers[0].Script(func(call *workertest.Call) {
		call.Wait(gate)
		script(call)
	})
	stream := r.open(route.path, route.body("a", true)).stream().untilKeepAlive()
	gate.Open()
	return stream.finish().is(r.t, http.StatusOK)
}

func TestARetryIsStillPossibleAfterAKeepAlive(t *testing.T) {
	eachStream(t, func(t *testing.T, route route) {
		for _, failure := range []func(*workertest.Call){queueFull, replyWith(http.StatusInternalServerError), (*workertest.Call).Drop} {
			r := newRig(t, 2, inOrder(chatty))
			equal(t, "the reply without its keep-alives", withoutKeepAlives(r.afterKeepAlive(route, failure).body), lastAnswer(t, r.workers[1]))
		}
	})
}

func TestALastFailureAfterAKeepAliveIsAnErrorEvent(t *testing.T) {
	tests := []struct {
		script        func(*workertest.Call)
		code, message string
	}{
		{queueFull, "worker_error", workertest.QueueFull},
		{replyWith(http.StatusBadRequest), "worker_rejected", "no"},
		{replyWith(http.StatusOK), "worker_error", ""},
		{(*workertest.Call).Drop, "worker_unreachable", "connection"},
	}
	eachStream(t, func(t *testing.T, route route) {
		r := newRig(t, 1, chatty)
		for _, test := range tests {
			got := r.afterKeepAlive(route, test.script)
			contains(t, "the error's message", endsInError(t, got, test.code), test.message)
			namesEvents := route.path == "/v1/messages" || route.path == responsesPath
			equal(t, "the event is named", strings.Contains(got.body, "event: error\n"), namesEvents)
		}
	})
}
