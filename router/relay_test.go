package router_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestEveryRouteIsRelayedByteForByte(t *testing.T) {
	const oddities = ",\n  \"response_format\" : {\"schema\":{\"z\":1,\"a\":2,\"m\":3}},\t\"seed\":18446744073709551615," +
		`"temperature":1.50e-0,"invented":[null,"\u00e9é\/"] }` + "\r\n"
	shared := rt.New(t, 1, router.Options{})
	rt.EachMode(t, rt.AllRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r := shared.For(t)
		counted := r.Metric("requests_total", route.Path)
		body := strings.TrimSuffix(route.Body("Où est la gare ?", stream), "}") + oddities
		got := r.Ask(route.Path+"?z=1&a=%2F+b", body)

		call := r.OnlyCall()
		rt.Equal(t, "the request's target", call.Request.RequestURI, route.Path+"?z=1&a=%2F+b")
		rt.Equal(t, "the request", call.Body, body)
		rt.Equal(t, "the reply", got.Body, call.Sent())
		rt.Equal(t, "Content-Type", got.Header.Get("Content-Type"), call.Header.Get("Content-Type"))
		metrics := r.Scrape()
		rt.Equal(t, "requests counted", metrics.Sum("requests_total", route.Path), counted+1)
		rt.Equal(t, "errors counted", metrics.Sum("request_errors_total"), 0)
	})
}

func TestPutIsRelayedWhereSGLangTakesIt(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	for _, path := range []string{"/generate", "/v1/rerank"} {
		r.Fetch(t.Context(), http.MethodPut, r.URL+path, `{"text":"a"}`).Is(t, http.StatusOK)
		rt.Equal(t, "method", r.OnlyCall().Request.Method, http.MethodPut)
	}
}

func TestEventsAreRelayedAsTheyCome(t *testing.T) {
	shared := rt.New(t, 1, router.Options{})
	rt.EachStream(t, func(t *testing.T, route rt.Route) {
		r, gate := shared.For(t), make(workertest.Gate)
		r.Script(rt.HeldAtFirstToken(gate))
		stream := r.Open(route.Path, route.Body("a", true)).Stream().Until(workertest.Opening)
		gate.Open()
		rt.Equal(t, "the reply", stream.Finish().Is(t, http.StatusOK).Body, r.OnlyCall().Sent())
	})
}

func TestOddlyFramedStreamsPassUnchanged(t *testing.T) {
	shared := rt.New(t, 1, router.Options{})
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
			r := shared.For(t)
			r.Script(func(call *workertest.Call) { call.Send(events) })
			rt.Equal(t, "the reply", r.Ask(rt.ChatPath, rt.Hello.Streamed()).Body, events)
		})
	}
}

func TestLargeBodiesPassUnchanged(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	body := `{"text":"a","padding":"` + strings.Repeat(rt.Prose(1<<10), 3<<10) + `"}`
	answer := `{"embedding":"` + strings.Repeat(rt.Prose(1<<10), 17<<10) + `"}`
	r.Script(func(call *workertest.Call) { call.Reply(http.StatusOK, answer) })
	rt.Equal(t, "the reply", r.Ask("/generate", body).Body, answer)
	rt.Equal(t, "the request", r.OnlyCall().Body, body)
}

func TestTheWorkerJudgesWhatTheRouterCannotRead(t *testing.T) {
	const depth = 200_000
	tests := []struct{ name, path, body string }{
		{"a new role", rt.ChatPath, `{"messages":[{"role":"critic","content":"a"}]}`},
		{"a new content part", rt.ChatPath, `{"messages":[{"role":"user","content":[{"type":"hologram","hologram":{}}]}]}`},
		{"a new tool_choice", rt.ChatPath, `{"messages":[{"role":"user","content":"a"}],"tools":[{"type":"new"}],"tool_choice":{"type":"some","of":[1]}}`},
		{"a token-id prompt", "/v1/completions", `{"prompt":[1,2,3]}`},
		{"a batch of token ids", "/v1/completions", `{"prompt":[[1,2],[3]]}`},
		{"a batch of texts", "/generate", `{"text":["a","b"]}`},
		{"ids out of range", "/generate", `{"input_ids":[-1,1e99,99999999999999999999]}`},
		{"wrong types", rt.ChatPath, `{"messages":3,"stream":"maybe","stream_options":7,"model":[]}`},
		{"no body", rt.ChatPath, ``},
		{"not JSON", "/v1/messages", `a=b&c=d`},
		{"cut short", rt.ChatPath, `{"stream":true,"messages":[{"role":`},
		{"not an object", rt.ResponsesPath, `[1]`},
		{"not UTF-8", "/generate", "{\"text\":\"\xff\xfe\x00\"}"},
		{"a byte order mark", rt.ChatPath, "\ufeff" + rt.Hello.Body()},
		{"deep nesting", rt.ChatPath, `{"messages":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + `}`},
		{"one long word", "/generate", `{"text":"` + strings.Repeat("a", depth) + `"}`},
	}
	r := rt.New(t, 2, router.Options{})
	for _, test := range tests {
		for _, status := range []int{http.StatusOK, http.StatusBadRequest} {
			verdict := fmt.Sprintf(`{"verdict":%d}`, status)
			r.Script(func(call *workertest.Call) { call.Reply(status, verdict) })
			rt.Equal(t, test.name+": the reply", r.Post(test.path, test.body).Is(t, status).Body, verdict)
			rt.Equal(t, test.name+": the request", r.OnlyCall().Body, test.body)
		}
	}
	r.RequireBlameless()
}

func TestOnlyEndToEndHeadersAreRelayed(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	r.Script(func(call *workertest.Call) {
		call.Header["Set-Cookie"] = []string{"a=1", "b=2"}
		call.Header.Set("X-Engine", "kept")
		call.Header.Set("Keep-Alive", "timeout=5")
		call.Header.Set("X-Warmpath-Worker", "http://behind-another-router")
		call.Answer()
	})
	kept := []string{"Authorization: Bearer k", "Traceparent: 00-a-b-01", "X-Data-Parallel-Rank: 1", "Cookie: a=1; b=2", "User-Agent: test"}
	dropped := []string{"Connection: X-Hop", "X-Hop: 1", "Keep-Alive: 5", "Proxy-Authorization: Basic a", "Accept-Encoding: gzip", "Upgrade: h2c"}
	got := r.Dial().Send(rt.RawPost(rt.ChatPath, rt.Hello.Body(), append(kept, dropped...)...)).Reply().Is(t, http.StatusOK)

	request := r.OnlyCall().Request
	for _, line := range kept {
		name, value, _ := strings.Cut(line, ": ")
		rt.Equal(t, name, request.Header.Get(name), value)
	}
	for _, line := range dropped {
		name, _, _ := strings.Cut(line, ": ")
		rt.Equal(t, name, request.Header.Get(name), "")
	}
	rt.Equal(t, "Host", "http://"+request.Host, r.Workers[0].URL)
	rt.Equal(t, "the reply's cookies", fmt.Sprint(got.Header["Set-Cookie"]), "[a=1 b=2]")
	rt.Equal(t, "X-Engine", got.Header.Get("X-Engine"), "kept")
	rt.Equal(t, "Keep-Alive", got.Header.Get("Keep-Alive"), "")
	rt.Equal(t, "X-Warmpath-Worker", got.Header.Get("X-Warmpath-Worker"), "")
}

func TestRequestIDs(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	idOf := func(got rt.Reply) string { return strings.Join(got.Header.Values("X-Request-Id"), ",") }
	for path, prefix := range map[string]string{
		rt.ChatPath: "chatcmpl-", "/v1/completions": "cmpl-", "/generate": "gnt-", rt.ResponsesPath: "resp-", "/v1/score": "req-", "/nowhere": "req-",
	} {
		first, second := idOf(r.Post(path, "{}")), idOf(r.Post(path, "{}"))
		if random, ok := strings.CutPrefix(first, prefix); !ok || len(random) != 24 || first == second {
			t.Errorf("%s gave the ids %q and %q; want %s and 24 random characters", path, first, second, prefix)
		}
	}

	r.ForgetCalls()
	r.Script(func(call *workertest.Call) {
		call.Header.Set("X-Request-Id", "the worker's")
		call.Answer()
	})
	rt.Equal(t, "the first header's id", idOf(r.Ask(rt.ChatPath, rt.Hello.Streamed(), "X-Trace-Id", "b", "X-Request-Id", "a")), "a")
	rt.Equal(t, "the id that the worker saw", r.OnlyCall().Request.Header.Get("X-Request-Id"), "a")
	rt.Equal(t, "a later header's id", idOf(r.Ask(rt.ChatPath, rt.Hello.Body(), "Request-Id", "c")), "c")
	rt.Equal(t, "a local route's id", idOf(r.Get("/health", "X-Correlation-Id", "d")), "d")
	for _, unfit := range []string{"é", "a\tb", strings.Repeat("a", 600)} {
		rt.Contains(t, "the id in place of an unfit one", idOf(r.Ask(rt.ChatPath, rt.Hello.Body(), "X-Request-Id", unfit)), "chatcmpl-")
	}

	custom := rt.New(t, 1, router.Options{RequestIDHeaders: []string{"x-job"}})
	rt.Equal(t, "the configured header's id", idOf(custom.Ask(rt.ChatPath, rt.Hello.Body(), "X-Request-Id", "a", "X-Job", "j")), "j")
}

func TestDebugHeadersPredictTheWorkersCounts(t *testing.T) {
	r := rt.New(t, 2, rt.Debugged)
	conversation := rt.NewChat(rt.Prose(2000))
	for turn := range 4 {
		got := r.Ask(rt.ChatPath, []string{conversation.Body(), conversation.Streamed()}[turn%2])
		rt.Equal(t, "calls on the worker named", len(r.ServedBy(got).Calls()), 1)
		usage := r.OnlyCall().Usage()
		rt.Equal(t, "prompt tokens", got.PromptTokens(), usage.PromptTokens)
		if off := got.MatchedTokens() - usage.CachedTokens; max(off, -off) > 128 || (turn > 0 && usage.CachedTokens < 2000) {
			t.Errorf("turn %d: predicted %d cached tokens, and the worker had %d", turn, got.MatchedTokens(), usage.CachedTokens)
		}
		conversation = conversation.Then(rt.Prose(300, turn))
	}

	for name := range rt.New(t, 1, router.Options{}).Ask(rt.ChatPath, rt.Hello.Body()).Header {
		rt.Lacks(t, "a header of a router without debug headers", name, "Warmpath")
	}
}
