package router_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

var chatty = router.Options{SSEKeepAlive: 5 * time.Millisecond, Retry: rt.NoBackoff}

// withoutKeepAlives removes only those that stand between events.
func withoutKeepAlives(body string) string {
	return strings.Join(slices.DeleteFunc(strings.SplitAfter(body, "\n\n"), func(event string) bool { return event == rt.KeepAlive }), "")
}

func untilKeepAlive(s *rt.Stream) *rt.Stream {
	s.T.Helper()
	for earlier := len(s.Got.Body) - len(withoutKeepAlives(s.Got.Body)); len(s.Got.Body)-len(withoutKeepAlives(s.Got.Body)) == earlier; {
		s.Until("\n")
	}
	return s
}

// endsInError checks that a stream's last event is an error of the router's, and returns its message.
func endsInError(t *testing.T, got rt.Reply, code string) string {
	t.Helper()
	events := strings.Split(strings.TrimSuffix(withoutKeepAlives(got.Body), "\n\n"), "\n\n")
	data := strings.TrimPrefix(strings.TrimPrefix(events[len(events)-1], "event: error\n"), "data: ")
	var event struct {
		Error struct{ Message, Code string }
	}
	if err := json.Unmarshal([]byte(data), &event); err != nil || event.Error.Code != code {
		t.Errorf("the stream does not end in the error %s: %q", code, got.Body)
	}
	rt.Lacks(t, "a failed stream", got.Body, "[DONE]")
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
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		// Without a breaker the first worker stays the first choice until it dies, which comes last.
		shared := rt.New(t, 2, rt.InOrder(router.Options{Breaker: health.BreakerOptions{Disabled: true}}))
		for _, name := range slices.Sorted(maps.Keys(cuts)) {
			t.Run(name, func(t *testing.T) {
				r, gate := shared.For(t), make(workertest.Gate)
				counted := r.Metric("request_errors_total", "stream_cut")
				r.Workers[0].Script(func(call *workertest.Call) {
					call.Say(workertest.Opening)
					call.Wait(gate)
					cuts[name](call)
				})
				stream := r.Open(route.Path, route.Body(name, true)).Stream().Until(workertest.Opening)
				gate.Open()
				if name == "the worker dies" {
					r.Workers[0].Kill()
				}
				got := stream.Finish()
				endsInError(t, got, "stream_cut")
				if got.Err == nil {
					t.Error("the reply ended cleanly, which a client that ignores error events takes for success")
				}
				rt.Lacks(t, "the reply", got.Body, "half")
				rt.Equal(t, "times that the text was sent", strings.Count(got.Body, workertest.Opening), 1)
				rt.Equal(t, "calls on the other worker", len(r.Workers[1].Calls()), 0)
				rt.Equal(t, "cuts counted", r.Metric("request_errors_total", "stream_cut"), counted+1)
			})
		}
	})
}

func TestAWorkersErrorAfterOutputIsRelayedAndNotRetried(t *testing.T) {
	shared := rt.New(t, 2, router.Options{})
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r := shared.For(t)
		counted := r.Metric("request_errors_total", "worker_error")
		r.Script(func(call *workertest.Call) {
			call.Say(workertest.Opening)
			rt.QueueFull(call)
		})
		rt.Equal(t, "the reply", r.Ask(route.Path, route.Body("a", true)).Body, r.OnlyCall().Sent())
		rt.Equal(t, "errors counted", r.Metric("request_errors_total", "worker_error"), counted+1)
	})
}

func TestKeepAlivesFillSilenceAndOnlyBetweenEvents(t *testing.T) {
	shared := rt.New(t, 1, chatty)
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r, prefill, decode := shared.For(t), make(workertest.Gate), make(workertest.Gate)
		r.Script(func(call *workertest.Call) {
			call.Wait(prefill)
			call.Say(workertest.Opening)
			ending := call.Ending()
			call.Send(ending[:30])
			call.Wait(decode)
			call.Send(ending[30:])
		})
		stream := untilKeepAlive(untilKeepAlive(r.Open(route.Path, route.Body("a", true)).Stream()))
		rt.Contains(t, "Content-Type", stream.Got.Header.Get("Content-Type"), "text/event-stream")
		prefill.Open()
		untilKeepAlive(untilKeepAlive(stream.Until(workertest.Opening)))
		decode.Open()
		got := stream.Finish().Is(t, http.StatusOK)
		rt.Equal(t, "the reply without its keep-alives", withoutKeepAlives(got.Body), r.OnlyCall().Sent())
	})
}

func TestASlowReplyThatIsNoStreamGetsNoKeepAlives(t *testing.T) {
	r := rt.New(t, 1, chatty)
	// Embeddings never stream, whatever the body says.
	for path, body := range map[string]string{rt.ChatPath: rt.Hello.Body(), "/v1/embeddings": `{"input":"a","stream":true}`} {
		gate := make(workertest.Gate)
		r.Script(rt.HeldInPrefill(gate))
		r.ForgetCalls()
		pending := r.Start(path, body)
		awaitCalls(r, 1)
		call, beside := r.OnlyCall(), r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
		for range 20 {
			untilKeepAlive(beside)
		}
		gate.Open()
		beside.Finish()
		rt.Equal(t, path, rt.Receive(t, pending).Is(t, http.StatusOK).Body, call.Sent())
	}
}

func TestTheFirstKeepAliveComesAfter15SecondsByDefault(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, router.Options{})
		r.Script((*workertest.Call).Hang)
		began := time.Now()
		untilKeepAlive(r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream())
		rt.Equal(t, "the wait for the first keep-alive", time.Since(began), 15*time.Second)
	})
}

// afterKeepAlive runs a script on the first worker only once the client has had a keep-alive.
func afterKeepAlive(r *rt.Rig, route rt.Route, script func(*workertest.Call)) rt.Reply {
	r.T.Helper()
	gate := make(workertest.Gate)
	r.Workers[0].Script(func(call *workertest.Call) {
		call.Wait(gate)
		script(call)
	})
	stream := untilKeepAlive(r.Open(route.Path, route.Body("a", true)).Stream())
	gate.Open()
	return stream.Finish().Is(r.T, http.StatusOK)
}

func TestARetryIsStillPossibleAfterAKeepAlive(t *testing.T) {
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		for _, failure := range []func(*workertest.Call){rt.QueueFull, replyWith(http.StatusInternalServerError), (*workertest.Call).Drop} {
			r := rt.New(t, 2, rt.InOrder(chatty))
			rt.Equal(t, "the reply without its keep-alives", withoutKeepAlives(afterKeepAlive(r, route, failure).Body), lastAnswer(t, r.Workers[1]))
		}
	})
}

func TestALastFailureAfterAKeepAliveIsAnErrorEvent(t *testing.T) {
	tests := []struct {
		script        func(*workertest.Call)
		code, message string
	}{
		{rt.QueueFull, "worker_error", workertest.QueueFull},
		{replyWith(http.StatusBadRequest), "worker_rejected", "no"},
		{replyWith(http.StatusOK), "worker_error", ""},
		{(*workertest.Call).Drop, "worker_unreachable", "connection"},
	}
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r := rt.New(t, 1, chatty)
		for _, test := range tests {
			got := afterKeepAlive(r, route, test.script)
			rt.Contains(t, "the error's message", endsInError(t, got, test.code), test.message)
			namesEvents := route.Path == "/v1/messages" || route.Path == rt.ResponsesPath
			rt.Equal(t, "the event is named", strings.Contains(got.Body, "event: error\n"), namesEvents)
		}
	})
}
