package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// onlyCall returns the one call that the workers have had.
func (r *rig) onlyCall() *workertest.Call {
	r.t.Helper()
	calls := r.calls()
	if len(calls) != 1 {
		r.t.Fatalf("the workers had %d calls, want 1", len(calls))
	}
	r.forgetCalls()
	return calls[0]
}

func TestEveryRouteIsRelayedByteForByte(t *testing.T) {
	const oddities = ",\n  \"response_format\" : {\"schema\":{\"z\":1,\"a\":2,\"m\":3}},\t\"seed\":18446744073709551615," +
		`"temperature":1.50e-0,"invented":[null,"\u00e9é\/"] }` + "\r\n"
	eachMode(t, allRoutes, func(t *testing.T, route route, stream bool) {
		r := newRig(t, 1, router.Options{})
		body := strings.TrimSuffix(route.body("Où est la gare ?", stream), "}") + oddities
		got := r.ask(route.path+"?z=1&a=%2F+b", body)

		call := r.onlyCall()
		equal(t, "the request's target", call.Request.RequestURI, route.path+"?z=1&a=%2F+b")
		equal(t, "the request", call.Body, body)
		equal(t, "the reply", got.body, call.Sent())
		equal(t, "Content-Type", got.header.Get("Content-Type"), call.Header.Get("Content-Type"))
		equal(t, "requests counted", r.metric("requests_total", route.path), 1)
		equal(t, "errors counted", r.metric("request_errors_total"), 0)
	})
}

func TestPutIsRelayedWhereSGLangTakesIt(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	for _, path := range []string{"/generate", "/v1/rerank"} {
		r.fetch(t.Context(), http.MethodPut, r.url+path, `{"text":"a"}`).is(t, http.StatusOK)
		equal(t, "method", r.onlyCall().Request.Method, http.MethodPut)
	}
}

func TestEventsAreRelayedAsTheyCome(t *testing.T) {
	eachStream(t, func(t *testing.T, route route) {
		r, gate := newRig(t, 1, router.Options{}), make(workertest.Gate)
		r.script(heldAtFirstToken(gate))
		stream := r.open(route.path, route.body("a", true)).stream().until(workertest.Opening)
		gate.Open()
		equal(t, "the reply", stream.finish().is(t, http.StatusOK).body, r.onlyCall().Sent())
	})
}

func TestOddlyFramedStreamsPassUnchanged(t *testing.T) {
	for name, events := range map[string]string{
		"CRLF":               "data: {\"choices\":[{}]}\r\n\r\ndata: [DONE]\r\n\r\n",
		"comments and ids":   ": ping\n\nid: 1\nretry: 5\ndata:{\"choices\":[{}]}\n\n: ping\n\ndata:[DONE]\n\n",
		"no last blank line": "data: {\"choices\":[{}]}\n\ndata: [DONE]\n",
		"data on two lines":  "data: {\"choices\":\ndata: [{}]}\n\ndata: [DONE]\n\n",
		"data is not JSON":   "data: <\n\ndata: [DONE]\n\n",
		"only the end":       "data: [DONE]\n\n",
		"a 3 MB event":       `data: {"x":"` + strings.Repeat("y", 3<<20) + "\"}\n\ndata: [DONE]\n\n",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, router.Options{})
			r.script(func(call *workertest.Call) { call.Send(events) })
			equal(t, "the reply", r.ask(chatPath, hello.streamed()).body, events)
		})
	}
}

func TestLargeBodiesPassUnchanged(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	body := `{"text":"a","padding":"` + prose(3<<20) + `"}`
	answer := `{"embedding":"` + strings.Repeat(prose(1<<10), 17<<10) + `"}`
	r.script(func(call *workertest.Call) { call.Reply(http.StatusOK, answer) })
	equal(t, "the reply", r.ask("/generate", body).body, answer)
	equal(t, "the request", r.onlyCall().Body, body)
}

func TestTheWorkerJudgesWhatTheRouterCannotRead(t *testing.T) {
	const depth = 200_000
	tests := []struct{ name, path, body string }{
		{"a new role", chatPath, `{"messages":[{"role":"critic","content":"a"}]}`},
		{"a new content part", chatPath, `{"messages":[{"role":"user","content":[{"type":"hologram","hologram":{}}]}]}`},
		{"a new tool_choice", chatPath, `{"messages":[{"role":"user","content":"a"}],"tools":[{"type":"new"}],"tool_choice":{"type":"some","of":[1]}}`},
		{"a token-id prompt", "/v1/completions", `{"prompt":[1,2,3]}`},
		{"a batch of token ids", "/v1/completions", `{"prompt":[[1,2],[3]]}`},
		{"a batch of texts", "/generate", `{"text":["a","b"]}`},
		{"ids out of range", "/generate", `{"input_ids":[-1,1e99,99999999999999999999]}`},
		{"wrong types", chatPath, `{"messages":3,"stream":"maybe","stream_options":7,"model":[]}`},
		{"no body", chatPath, ``},
		{"not JSON", "/v1/messages", `a=b&c=d`},
		{"cut short", chatPath, `{"stream":true,"messages":[{"role":`},
		{"not an object", responsesPath, `[1]`},
		{"not UTF-8", "/generate", "{\"text\":\"\xff\xfe\x00\"}"},
		{"a byte order mark", chatPath, "\ufeff" + hello.body()},
		{"deep nesting", chatPath, `{"messages":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + `}`},
		{"one long word", "/generate", `{"text":"` + strings.Repeat("a", depth) + `"}`},
	}
	r := newRig(t, 2, router.Options{})
	for _, test := range tests {
		for _, status := range []int{http.StatusOK, http.StatusBadRequest} {
			verdict := fmt.Sprintf(`{"verdict":%d}`, status)
			r.script(func(call *workertest.Call) { call.Reply(status, verdict) })
			equal(t, test.name+": the reply", r.post(test.path, test.body).is(t, status).body, verdict)
			equal(t, test.name+": the request", r.onlyCall().Body, test.body)
		}
	}
	r.requireBlameless()
}

func TestOnlyEndToEndHeadersAreRelayed(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	r.script(func(call *workertest.Call) {
		call.Header["Set-Cookie"] = []string{"a=1", "b=2"}
		call.Header.Set("X-Engine", "kept")
		call.Header.Set("Keep-Alive", "timeout=5")
		call.Header.Set("X-Warmpath-Worker", "http://behind-another-router")
		call.Answer()
	})
	kept := []string{"Authorization: Bearer k", "Traceparent: 00-a-b-01", "X-Data-Parallel-Rank: 1", "Cookie: a=1; b=2", "User-Agent: test"}
	dropped := []string{"Connection: X-Hop", "X-Hop: 1", "Keep-Alive: 5", "Proxy-Authorization: Basic a", "Accept-Encoding: gzip", "Upgrade: h2c"}
	got := r.dial().send(rawPost(chatPath, hello.body(), append(kept, dropped...)...)).reply().is(t, http.StatusOK)

	request := r.onlyCall().Request
	for _, line := range kept {
		name, value, _ := strings.Cut(line, ": ")
		equal(t, name, request.Header.Get(name), value)
	}
	for _, line := range dropped {
		name, _, _ := strings.Cut(line, ": ")
		equal(t, name, request.Header.Get(name), "")
	}
	equal(t, "Host", "http://"+request.Host, r.workers[0].URL)
	equal(t, "the reply's cookies", fmt.Sprint(got.header["Set-Cookie"]), "[a=1 b=2]")
	equal(t, "X-Engine", got.header.Get("X-Engine"), "kept")
	equal(t, "Keep-Alive", got.header.Get("Keep-Alive"), "")
	equal(t, "X-Warmpath-Worker", got.header.Get("X-Warmpath-Worker"), "")
}

func TestRequestIDs(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	idOf := func(got reply) string { return strings.Join(got.header.Values("X-Request-Id"), ",") }
	for path, prefix := range map[string]string{
		chatPath: "chatcmpl-", "/v1/completions": "cmpl-", "/generate": "gnt-", responsesPath: "resp-", "/v1/score": "req-", "/nowhere": "req-",
	} {
		first, second := idOf(r.post(path, "{}")), idOf(r.post(path, "{}"))
		if random, ok := strings.CutPrefix(first, prefix); !ok || len(random) != 24 || first == second {
			t.Errorf("%s gave the ids %q and %q; want %s and 24 random characters", path, first, second, prefix)
		}
	}

	r.forgetCalls()
	r.script(func(call *workertest.Call) {
		call.Header.Set("X-Request-Id", "the worker's")
		call.Answer()
	})
	equal(t, "the first header's id", idOf(r.ask(chatPath, hello.streamed(), "X-Trace-Id", "b", "X-Request-Id", "a")), "a")
	equal(t, "the id that the worker saw", r.onlyCall().Request.Header.Get("X-Request-Id"), "a")
	equal(t, "a later header's id", idOf(r.ask(chatPath, hello.body(), "Request-Id", "c")), "c")
	equal(t, "a local route's id", idOf(r.get("/health", "X-Correlation-Id", "d")), "d")
	for _, unfit := range []string{"é", "a\tb", strings.Repeat("a", 600)} {
		contains(t, "the id in place of an unfit one", idOf(r.ask(chatPath, hello.body(), "X-Request-Id", unfit)), "chatcmpl-")
	}

	custom := newRig(t, 1, router.Options{RequestIDHeaders: []string{"x-job"}})
	equal(t, "the configured header's id", idOf(custom.ask(chatPath, hello.body(), "X-Request-Id", "a", "X-Job", "j")), "j")
}

func TestDebugHeadersPredictTheWorkersCounts(t *testing.T) {
	r := newRig(t, 2, debugged)
	conversation := newChat(prose(2000))
	for turn := range 4 {
		got := r.ask(chatPath, []string{conversation.body(), conversation.streamed()}[turn%2])
		equal(t, "calls on the worker named", len(r.servedBy(got).Calls()), 1)
		usage := r.onlyCall().Usage()
		equal(t, "prompt tokens", got.promptTokens(), usage.PromptTokens)
		if off := got.matchedTokens() - usage.CachedTokens; max(off, -off) > 128 || (turn > 0 && usage.CachedTokens < 2000) {
			t.Errorf("turn %d: predicted %d cached tokens, and the worker had %d", turn, got.matchedTokens(), usage.CachedTokens)
		}
		conversation = conversation.then(prose(300, turn))
	}

	for name := range newRig(t, 1, router.Options{}).ask(chatPath, hello.body()).header {
		lacks(t, "a header of a router without debug headers", name, "Warmpath")
	}
}
