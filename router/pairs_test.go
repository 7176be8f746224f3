package router_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// A pairRig's workers each wait for their peer, as SGLang's do.
type pairRig struct {
	*rt.Rig
	prefill, decode []*workertest.Worker
	link            *workertest.Link
}

func newPairRig(t *testing.T, each int, options router.Options, workerOptions workertest.Options) pairRig {
	t.Helper()
	workers := rt.NewWorkers(t, 2*each, workerOptions)
	r := pairRig{prefill: workers[:each], decode: workers[each:], link: new(workertest.Link)}
	options.WorkerURLs, options.DebugHeaders = []string{}, true
	for i := range each {
		options.Disaggregation.Prefill = append(options.Disaggregation.Prefill, router.PrefillWorker{URL: r.prefill[i].URL})
		options.Disaggregation.DecodeURLs = append(options.Disaggregation.DecodeURLs, r.decode[i].URL)
	}
	r.Rig = rt.Serve(t, options, workers...)
	r.decodeWith((*workertest.Call).Answer)
	return r
}

// decodeWith joins the workers, and has the decode workers go on with script.
func (r pairRig) decodeWith(script func(*workertest.Call)) {
	for i := range r.prefill {
		r.prefill[i].Script(r.link.Prefill)
		r.decode[i].Script(r.link.Decode(script))
	}
}

// legs returns the one call that each kind of worker has had.
func (r pairRig) legs() (prefill, decode *workertest.Call) {
	r.T.Helper()
	calls := r.Calls()
	if len(calls) != 2 || !slices.ContainsFunc(r.prefill, func(worker *workertest.Worker) bool { return len(worker.Calls()) == 1 }) {
		r.T.Fatalf("the workers had %v calls, want one of each kind", r.Shares())
	}
	r.ForgetCalls()
	return calls[0], calls[1]
}

func TestBothLegsGetTheBodyWithOneRoom(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 2, router.Options{}, workertest.Options{Info: map[string]any{"disaggregation_bootstrap_port": 9001}})
	rooms := map[string]bool{}
	rt.EachMode(t, rt.PairRoutes, func(t *testing.T, route rt.Route, stream bool) {
		body := rt.With(route.Body("a", stream), `"seed":18446744073709551615,"bootstrap_room":1`)
		got := r.Ask(route.Path, body)
		prefill, decode := r.legs()
		room := rt.JSONAt(prefill.Body, "bootstrap_room")
		rooms[room] = true
		rt.Equal(t, "the prefill's body", prefill.Body, rt.With(body, `"bootstrap_host":"127.0.0.1","bootstrap_port":9001,"bootstrap_room":`+room))
		rt.Equal(t, "the decode's body", decode.Body, prefill.Body)
		rt.Equal(t, "the reply", got.Body, decode.Sent())
		rt.Equal(t, "the id on it", got.Header.Get("X-Smg-Routed-Worker-Id"), r.View(r.ServedBy(got)).ID)
		rt.Equal(t, "its worker's role", r.View(r.ServedBy(got)).Role, "decode")
	})
	rt.Equal(t, "rooms", len(rooms), 2*len(rt.PairRoutes))
	rt.Lacks(t, "a stream that asked for no usage", r.Ask(rt.ChatPath, rt.Hello.Streamed()).Body, "usage")
	rt.Equal(t, "the load", r.Load(), 0)
	r.RequireBlameless()
}

func TestAPairServesResponsesAndMessages(t *testing.T) {
	rt.Meanwhile(t)
	const roomHeader = "X-Override-Bootstrap-Room"
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	rt.EachMode(t, rt.StreamingRoutes[3:], func(t *testing.T, route rt.Route, stream bool) {
		got := r.Ask(route.Path, route.Body("a", stream), roomHeader, "1")
		prefill, decode := r.legs()
		rt.Equal(t, "the reply", got.Body, decode.Sent())
		rooms := func(call *workertest.Call) string {
			return fmt.Sprint(rt.JSONAt(call.Body, "bootstrap_room") != "absent", len(call.Request.Header[roomHeader]), call.Request.Header.Get(roomHeader) == "1")
		}
		want := map[bool]string{true: "true 0 false", false: "false 1 false"}[route.Path == rt.ResponsesPath]
		rt.Equal(t, "a room in the body, those in headers, and the client's", rooms(prefill)+rooms(decode), want+want)
	})

	r.Script(func(call *workertest.Call) {
		call.Fail(http.StatusBadRequest, "Invalid request: Disaggregated request received without bootstrap room id.")
	})
	rt.Contains(t, "the error of workers that read no headers", r.Post("/v1/messages", rt.Hello.Body()).Is(t, http.StatusNotImplemented).Body, "HEADER_OVERRIDES=1")

	r.decodeWith((*workertest.Call).Answer)
	regular := rt.NewWorkers(t, 1, workertest.Options{})[0]
	r.Workers = append(r.Workers, regular)
	r.AddWorker(regular)
	r.AwaitStatus(regular, "healthy")
	rt.Equal(t, "the worker of a response to be stored", r.ServedBy(r.Ask(rt.ResponsesPath, `{"input":"a"}`)), regular)
	rt.Equal(t, "that of another", r.ServedBy(r.Ask(rt.ResponsesPath, `{"input":"a","store":false}`)), r.decode[0])
}

func TestWhatAPairWouldCutShortIsRefused(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{Info: map[string]any{"version": "0.5.23"}})
	for _, test := range []struct{ path, members, named string }{
		{"/generate", `"return_hidden_states":true`, "return_hidden_states"},
		{"/generate", `"return_indexer_topk":true`, "return_indexer_topk"},
		{"/v1/completions", `"echo":true,"logprobs":1`, "echo"},
		{rt.ChatPath, `"return_routed_experts":true,"stream":true`, "on a stream"},
		{rt.ResponsesPath, `"previous_response_id":"resp_1"`, "store no responses"},
	} {
		rt.Contains(t, "the message", r.Post(test.path, "{"+test.members+"}").IsError(t, http.StatusBadRequest, "not_supported"), test.named)
	}
	for path, body := range map[string]string{"/generate": `{"return_routed_experts":true}`, rt.ResponsesPath: `{"input":"a"}`} {
		rt.Contains(t, "the message", r.Post(path, body).IsError(t, http.StatusNotImplemented, "not_supported"), "upgrade")
	}
	rt.Equal(t, "calls on the workers", len(r.Calls()), 0)
}

func TestExpertsAreMergedHoweverLongTheReplies(t *testing.T) {
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	experts := func(rows string) string { return `{"meta_info":{"routed_experts":"` + rows + `"}}` }
	prompt, answer := strings.Repeat("AAAA", 17<<18), strings.Repeat("BBBB", 17<<18)
	r.prefill[0].Script(func(call *workertest.Call) { call.Reply(http.StatusOK, experts(prompt)) })
	r.decode[0].Script(func(call *workertest.Call) { call.Reply(http.StatusOK, experts(answer)) })
	rt.Equal(t, "all rows came", r.Ask("/generate", `{"text":"a","return_routed_experts":true}`).Body == experts(prompt+answer), true)
	awaitHeld(r.Rig, 0, 0)
}

func TestTheBootstrapPortIsTheOperatorsElseTheWorkersDefault(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	for _, port := range []int{0, 7000} {
		r.Reload(func(options *router.Options) { options.Disaggregation.Prefill[0].BootstrapPort = port })
		r.Ask(rt.ChatPath, rt.Hello.Body())
		_, decode := r.legs()
		rt.Equal(t, "the port", rt.JSONAt(decode.Body, "bootstrap_port"), map[int]string{0: "null", 7000: "7000"}[port])
	}
}

func TestABatchGetsARoomForEachPrompt(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	for _, test := range []struct {
		path, body string
		rooms      int
	}{
		{"/generate", `{"text":["a","b","c"]}`, 3},
		{"/generate", `{"input_ids":[[1,2],[3]],"stream":true}`, 2},
		{"/generate", `{"input_ids":[1,2,3]}`, 0},
		{"/v1/completions", `{"prompt":["a"]}`, 1},
	} {
		r.Ask(test.path, test.body)
		prefill, decode := r.legs()
		rt.Equal(t, "the decode's body", decode.Body, prefill.Body)
		rooms := map[string]bool{}
		for i := 0; rt.JSONAt(prefill.Body, "bootstrap_room", i) != "absent"; i++ {
			rooms[rt.JSONAt(prefill.Body, "bootstrap_room", i)] = true
			rt.Equal(t, "a prompt's host", rt.JSONAt(prefill.Body, "bootstrap_host", i), `"127.0.0.1"`)
		}
		rt.Equal(t, "rooms listed for "+test.body, len(rooms), test.rooms)
	}
}

func TestPrefillGoesByTheWholePromptAndDecodingByLoad(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 2, router.Options{}, workertest.Options{})
	r.decodeWith(rt.HeldAtFirstToken(nil))
	opening := func(name int) rt.Chat {
		return rt.Chat{{Role: "system", Content: "Be brief."}, {Role: "user", Content: rt.Prose(4000, name)}}
	}
	start := func(conversation rt.Chat) (prefillURL string) {
		got := r.Open(rt.ChatPath, conversation.Streamed()).Stream().Got
		rt.Eventually(t, "the prefill is over", func() bool { return r.View(r.prefill[0]).Load+r.View(r.prefill[1]).Load == 0 })
		return got.Header.Get("X-Warmpath-Prefill-Worker")
	}
	homes := make([]string, 4)
	for i := range homes {
		homes[i] = start(opening(i))
	}
	rt.Equal(t, "prefill workers used", len(slices.Compact(slices.Sorted(slices.Values(homes)))), 2)
	for _, i := range []int{0, 0, 0, 1, 2, 3} {
		rt.Equal(t, "a later turn's prefill worker", start(opening(i).Then("And then?")), homes[i])
	}
	rt.Equal(t, "the decode workers' loads", fmt.Sprint(r.View(r.decode[0]).Load, r.View(r.decode[1]).Load), "5 5")
}

func TestAPairsHitIsCountedOnceForThePrefillWorker(t *testing.T) {
	rt.Meanwhile(t)
	r, body := newPairRig(t, 1, router.Options{}, workertest.Options{}), rt.NewChat(rt.Prose(1000)).Body()
	r.Ask(rt.ChatPath, body)
	r.ForgetCalls()
	rt.Equal(t, "a hit is predicted", r.Ask(rt.ChatPath, body).MatchedTokens() > 900, true)
	prefill, _ := r.legs()
	want := float64(prefill.Usage().CachedTokens)
	rt.Equal(t, "cached tokens in all, and on the prefill worker", fmt.Sprint(r.Metric("cached_tokens_total"), r.Metric("cached_tokens_total", r.prefill[0].URL)), fmt.Sprint(want, want))
}

func TestAChatKeepsItsPrefillRankAndDecodingIsToldWhich(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{RouteToRanks: true}, workertest.Options{Ranks: 4})
	homes, used := map[int]int{}, map[int]bool{}
	for turn := range 2 {
		for i := range 8 {
			conversation := rt.NewChat(rt.Prose(2000, i))
			if turn > 0 {
				conversation = conversation.Then("And then?")
			}
			got := r.Ask(rt.ChatPath, conversation.Streamed())
			prefill, decode := r.legs()
			if turn == 0 {
				homes[i], used[prefill.Rank] = prefill.Rank, true
			}
			rt.Equal(t, "the prefill's rank", prefill.Rank, homes[i])
			rt.Equal(t, "it hit", prefill.Usage().CachedTokens > 1900, turn > 0)
			rt.Equal(t, "the rank that decoding is told", rt.JSONAt(decode.Body, "disagg_prefill_dp_rank"), strconv.Itoa(prefill.Rank))
			rt.Equal(t, "the room, modulo the ranks", rt.Must(strconv.Atoi(rt.JSONAt(decode.Body, "bootstrap_room")))%4, prefill.Rank)
			rt.Equal(t, "decoding's own rank", r.decode[0].URL+"@"+rt.JSONAt(decode.Body, "routed_dp_rank"), got.Header.Get("X-Warmpath-Worker"))
		}
	}
	rt.Equal(t, "several prefill ranks are used", len(used) > 1, true)
}

func TestWhatAPairCannotServeIsRefusedAtOnceOrGoesToARegularWorker(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	samples := map[string]string{
		rt.ChatPath: rt.With(rt.Hello.Streamed(), `"n":4`), "/v1/completions": `{"prompt":"a","n":"2"}`, "/generate": `{"text":["a"],"sampling_params":[{"n":4}]}`,
	}
	for path, body := range samples {
		rt.Contains(t, "the message", r.Post(path, body).IsError(t, http.StatusBadRequest, "not_supported"), "n above 1")
	}
	for _, path := range []string{"/api/chat", "/v1/embeddings", "/open_session"} {
		r.Post(path, `{"input":"a"}`).IsError(t, http.StatusNotImplemented, "not_supported")
	}
	rt.Equal(t, "calls on the workers", len(r.Calls()), 0)
	r.Ask(rt.ChatPath, rt.With(rt.Hello.Body(), `"n":1`))
	r.legs()
	r.Script(nil)
	r.Ask("/tokenize", `{"prompt":"a"}`)
	rt.Equal(t, "a body to tokenize", r.OnlyCall().Body, `{"prompt":"a"}`)

	regular := rt.NewWorkers(t, 1, workertest.Options{})[0]
	r.Workers = append(r.Workers, regular)
	r.AddWorker(regular)
	r.AwaitStatus(regular, "healthy")
	samples[rt.ResponsesPath] = `{"input":"a"}`
	for path, body := range samples {
		rt.Equal(t, path, r.ServedBy(r.Ask(path, body)), regular)
		rt.Lacks(t, "its body", r.OnlyCall().Body, "bootstrap")
	}
	r.decodeWith((*workertest.Call).Answer)
	rt.Equal(t, "a plain chat's worker", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())), r.decode[0])
	r.prefill[0].Kill()
	rt.Equal(t, "its worker while there is no pair", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())), regular)
}

func TestReadinessNeedsBothRoles(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	rt.Equal(t, "ready", r.Ready(), true)
	r.RemoveWorker(r.decode[0])
	rt.Equal(t, "ready with no decode worker", r.Ready(), false)
	r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusServiceUnavailable, "no_available_workers")
	rt.Equal(t, "calls on the workers", len(r.Calls()), 0)
	r.AddWorker(r.decode[0], `"worker_type":"decode"`)
	rt.Eventually(t, "the router is ready", r.Ready)
	r.Ask(rt.ChatPath, rt.Hello.Body())
}

func TestALegsRefusalReachesTheClientAndClosesItsPeer(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	var delays []time.Duration
	for refusing, waiting := range map[*workertest.Worker]*workertest.Worker{r.prefill[0]: r.decode[0], r.decode[0]: r.prefill[0]} {
		for _, refuse := range []func(*workertest.Call){replyWith(http.StatusBadRequest), func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "no") }} {
			rt.EachMode(t, rt.PairRoutes, func(t *testing.T, route rt.Route, stream bool) {
				gate := make(workertest.Gate)
				waiting.Script(stalls[1].script)
				refusing.Script(func(call *workertest.Call) {
					call.Wait(gate)
					refuse(call)
				})
				pending := r.Start(route.Path, route.Body("a", stream))
				r.AwaitOpen(2)
				began := time.Now()
				gate.Open()
				got := rt.Receive(t, pending)
				delays = append(delays, time.Since(began))
				want := lastAnswer(t, refusing)
				rt.Equal(t, "the reply", got.Body, want)
				rt.Equal(t, "it is a 400 or an event", got.Status == http.StatusBadRequest, !strings.HasPrefix(want, "data:"))
				rt.Equal(t, "the load", r.Load(), 0)
				r.AwaitOpen(0)
			})
		}
	}
	if rt.Median(delays) > time.Second {
		t.Errorf("the refusals took %v", delays)
	}
	r.RequireBlameless()
}

// Package exchange tests the other ways for a leg to fail.
func TestALegWhoseConnectionBreaksIsReplacedAndItsPeerIsNotBlamed(t *testing.T) {
	rt.Meanwhile(t)
	for role, roleName := range []string{"prefill", "decode"} {
		t.Run(roleName, func(t *testing.T) {
			r := newPairRig(t, 2, rt.InOrder(router.Options{}), workertest.Options{})
			failing, spare := r.Workers[2*role], r.Workers[2*role+1]
			failing.Script((*workertest.Call).Drop)
			for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed()} {
				rt.Equal(t, "answers in the reply", strings.Count(r.Ask(rt.ChatPath, body).Body, workertest.Closing), 1)
			}
			awaitLoads(r.Rig, 0)
			rt.Equal(t, "calls on the other of its kind", len(spare.Calls()), 2)
			rt.Equal(t, "its faults, and those in all", fmt.Sprint(r.Metric("cb_outcomes_total", "failure", failing.URL), r.Metric("cb_outcomes_total", "failure")), "2 2")
		})
	}
}

func TestAPairThatKeepsFailingEndsInAnError(t *testing.T) {
	rt.Meanwhile(t)
	for role := range 2 {
		r := newPairRig(t, 1, router.Options{Retry: rt.NoBackoff}, workertest.Options{})
		r.Workers[role].Script(rt.QueueFull)
		for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed()} {
			rt.Contains(t, "the reply", r.Post(rt.ChatPath, body).Is(t, http.StatusServiceUnavailable).Body, workertest.QueueFull)
		}
		rt.Equal(t, "its calls", len(r.Workers[role].Calls()), 10)
		r.Workers[role].Kill()
		r.Post(rt.ChatPath, rt.Hello.Streamed()).IsError(t, http.StatusBadGateway, "worker_unreachable")
		awaitLoads(r.Rig, 0)
	}
}

func TestOnceDecodingHasBegunOnlyTheDecodeWorkerMatters(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]func(pairRig){
		"the prefill worker dies":  func(r pairRig) { r.prefill[0].Kill() },
		"the prefill worker hangs": func(pairRig) {},
		"the decode worker dies":   func(r pairRig) { r.decode[0].Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			r, gate := newPairRig(t, 1, router.Options{}, workertest.Options{}), make(workertest.Gate)
			r.prefill[0].Script((*workertest.Call).Hang)
			r.decode[0].Script(rt.HeldAtFirstToken(gate))
			streaming := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream()
			r.AwaitOpen(2)
			then(r)
			gate.Open()
			if got := streaming.Finish(); strings.Contains(name, "decode") {
				endsInError(t, got, "stream_cut")
			} else {
				rt.Contains(t, "the stream", got.Is(t, http.StatusOK).Body, "[DONE]")
			}
			awaitLoads(r.Rig, 0)
			rt.Equal(t, "retries", r.Metric("retries_total"), 0)
		})
	}
}

func TestAClientThatLeavesClosesBothLegs(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	for _, stall := range stalls {
		r.Script(stall.script)
		for _, body := range []string{rt.Hello.Body(), rt.Hello.Streamed(), rt.With(rt.Hello.Streamed(), `"return_logprob":true`)} {
			client := r.Open("/generate", body)
			awaitLoads(r.Rig, 2)
			client.Close()
			awaitLoads(r.Rig, 0)
		}
	}
	rt.Eventually(t, "each is counted", func() bool { return r.Metric("request_errors_total", "client_gone") == float64(3*len(stalls)) })
	r.RequireBlameless()
}

func logprobs(lists ...string) (results []string) {
	for i, list := range lists {
		results = append(results, fmt.Sprintf(`{"text":"a","meta_info":{"input_token_logprobs":[%s]},"index":%d}`, list, i))
	}
	return results
}

func events(results ...string) string {
	return "data: " + strings.Join(append(results, "[DONE]"), "\n\ndata: ") + "\n\n"
}

func TestThePromptsLogProbabilitiesComeFromThePrefillWorker(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	computed, empty, merged := logprobs("[null,1],[-0.5,2]", "[null,3]"), logprobs("", "[-1,4]"), logprobs("[null,1],[-0.5,2]", "[null,3],[-1,4]")
	list := func(results []string) string { return "[" + strings.Join(results, ",") + "]" }
	for _, test := range []struct{ body, prefill, decode, want string }{
		{`{"text":"a","return_logprob":true}`, computed[0], empty[0], merged[0]},
		{`{"text":["a","b"],"return_logprob":true}`, list(computed), list(empty), list(merged)},
		{`{"text":"a","return_logprob":true,"stream":true}`, events(computed[0]), events(empty[0], empty[0]), events(merged[0], merged[0])},
		{`{"text":["a","b"],"return_logprob":true,"stream":true}`, events(computed[1], computed[0]), events(empty[0], empty[1], empty[0]), events(merged[0], merged[1], merged[0])},
		{`{"text":"a"}`, computed[0], empty[0], empty[0]},
	} {
		decoded := make(workertest.Gate)
		r.prefill[0].Script(func(call *workertest.Call) {
			call.Wait(decoded)
			call.Send(test.prefill)
		})
		r.decode[0].Script(func(call *workertest.Call) {
			defer decoded.Open()
			for part := range strings.SplitAfterSeq(test.decode, "\n\n") {
				call.Send(part)
			}
		})
		rt.Equal(t, test.body, r.Ask("/generate", test.body).Body, test.want)
	}
}

func TestARegularWorkerTakesWhatThePairFailsOrLacks(t *testing.T) {
	rt.Meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	rt.Contains(t, "a body that is not strict JSON", r.Post("/generate", `{"text":"a",}`).IsError(t, http.StatusBadRequest, "bad_request"), "strict JSON")

	regular := rt.NewWorkers(t, 1, workertest.Options{Adapters: []string{"sql"}})[0]
	r.Workers = append(r.Workers, regular)
	r.AddWorker(regular)
	r.AwaitStatus(regular, "healthy")
	rt.Equal(t, "the adapter's worker", r.ServedBy(r.Ask("/generate", `{"text":"a","lora_path":"sql"}`)), regular)
	r.prefill[0].Script(rt.QueueFull)
	rt.Equal(t, "the worker after the pair's refusal", r.ServedBy(r.Ask(rt.ChatPath, rt.Hello.Body())), regular)

	r.RemoveWorker(r.decode[0])
	rt.Contains(t, "a lone prefill worker's reason", r.View(r.prefill[0]).Reason, "no decode worker")
}
