package router_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func expectFirstTokens(r *rt.Rig, when string, want float64) {
	r.T.Helper()
	scrape := r.Scrape()
	for _, name := range []string{"time_to_first_token_seconds_count", "tenant_time_to_first_token_seconds_count"} {
		rt.Equal(r.T, name+" "+when, scrape.Sum(name), want)
	}
}

func TestAFirstTokenIsCountedWhenItComes(t *testing.T) {
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r, gate := rt.New(t, 1, router.Options{}), make(workertest.Gate)
		r.Script(func(call *workertest.Call) {
			call.Say("early")
			call.Wait(gate)
			call.Say("late")
			call.End()
		})
		stream := r.Open(route.Path, route.Body("Hello?", true)).Stream().Until("early")
		expectFirstTokens(r, "while the stream is open", 1)
		overview := r.Operate(http.MethodGet, "/warmpath/overview", "").Body
		rt.Equal(t, "finished requests", rt.JSONAt(overview, "total", "requests"), "0")
		rt.Contains(t, "the dashboard's first token", rt.JSONAt(overview, "total", "ttft_secs"), "p95")
		gate.Open()
		stream.Finish()
		expectFirstTokens(r, "at its end", 1)
	})
}

func TestAFirstTokenIsCountedOnce(t *testing.T) {
	const token = `data: {"choices":[{"index":0,"delta":{"content":"first"}}]}` + "\n\n"
	// The reply's length is known, so its end comes in the same read as its token.
	inOnePiece := func(events string) func(*workertest.Call) {
		return func(call *workertest.Call) {
			call.Header.Set("Content-Length", strconv.Itoa(len(events)))
			call.Send(events)
		}
	}
	for name, test := range map[string]struct {
		script  func(*workertest.Call)
		retries float64
	}{
		"a whole stream in one piece": {inOnePiece(token + "data: [DONE]\n\n"), 0},
		"a token that a retry drops":  {inOnePiece(token), 1},
		"a refusal before any token":  {rt.QueueFull, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := rt.New(t, 2, rt.InOrder(router.Options{}))
			r.Workers[0].Script(test.script)
			r.Ask(rt.ChatPath, rt.Hello.Streamed())
			rt.Equal(t, "retries", r.Metric("retries_total"), test.retries)
			expectFirstTokens(r, "after a stream", 1)
		})
	}
}
