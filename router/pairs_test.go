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
)

// A pairRig's workers each wait for their peer, as SGLang's do.
type pairRig struct {
	*rig
	prefill, decode []*workertest.Worker
	link            *workertest.Link
}

var pairRoutes = streamingRoutes[:3]

func newPairRig(t *testing.T, each int, options router.Options, workerOptions workertest.Options) pairRig {
	t.Helper()
	workers := newWorkers(t, 2*each, workerOptions)
	r := pairRig{prefill: workers[:each], decode: workers[each:], link: new(workertest.Link)}
	options.WorkerURLs, options.DebugHeaders = []string{}, true
	for i := range each {
		options.Disaggregation.Prefill = append(options.Disaggregation.Prefill, router.PrefillWorker{URL: r.prefill[i].URL})
		options.Disaggregation.DecodeURLs = append(options.Disaggregation.DecodeURLs, r.decode[i].URL)
	}
	r.rig = serve(t, options, workers...)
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
	r.t.Helper()
	calls := r.calls()
	if len(calls) != 2 || !slices.ContainsFunc(r.prefill, func(worker *workertest.Worker) bool { return len(worker.Calls()) == 1 }) {
		r.t.Fatalf("the workers had %v calls, want one of each kind", r.shares())
	}
	r.forgetCalls()
	return calls[0], calls[1]
}

func TestBothLegsGetTheBodyWithOneRoom(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 2, router.Options{}, workertest.Options{Info: map[string]any{"disaggregation_bootstrap_port": 9001}})
	rooms := map[string]bool{}
	eachMode(t, pairRoutes, func(t *testing.T, route route, stream bool) {
		body := with(route.body("a", stream), `"seed":18446744073709551615,"bootstrap_room":1`)
		got := r.ask(route.path, body)
		prefill, decode := r.legs()
		room := jsonAt(prefill.Body, "bootstrap_room")
		rooms[room] = true
		equal(t, "the prefill's body", prefill.Body, with(body, `"bootstrap_host":"127.0.0.1","bootstrap_port":9001,"bootstrap_room":`+room))
		equal(t, "the decode's body", decode.Body, prefill.Body)
		equal(t, "the reply", got.body, decode.Sent())
		equal(t, "the id on it", got.header.Get("X-Smg-Routed-Worker-Id"), r.view(r.servedBy(got)).ID)
		equal(t, "its worker's role", r.view(r.servedBy(got)).Role, "decode")
	})
	equal(t, "rooms", len(rooms), 2*len(pairRoutes))
	lacks(t, "a stream that asked for no usage", r.ask(chatPath, hello.streamed()).body, "usage")
	equal(t, "the load", r.load(), 0)
	r.requireBlameless()
}

func TestTheBootstrapPortIsTheOperatorsElseTheWorkersDefault(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	for _, port := range []int{0, 7000} {
		r.reload(func(options *router.Options) { options.Disaggregation.Prefill[0].BootstrapPort = port })
		r.ask(chatPath, hello.body())
		_, decode := r.legs()
		equal(t, "the port", jsonAt(decode.Body, "bootstrap_port"), map[int]string{0: "null", 7000: "7000"}[port])
	}
}

func TestABatchGetsARoomForEachPrompt(t *testing.T) {
	meanwhile(t)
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
		r.ask(test.path, test.body)
		prefill, decode := r.legs()
		equal(t, "the decode's body", decode.Body, prefill.Body)
		rooms := map[string]bool{}
		for i := 0; jsonAt(prefill.Body, "bootstrap_room", i) != "absent"; i++ {
			rooms[jsonAt(prefill.Body, "bootstrap_room", i)] = true
			equal(t, "a prompt's host", jsonAt(prefill.Body, "bootstrap_host", i), `"127.0.0.1"`)
		}
		equal(t, "rooms listed for "+test.body, len(rooms), test.rooms)
	}
}

func TestPrefillGoesByTheWholePromptAndDecodingByLoad(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 2, router.Options{}, workertest.Options{})
	r.decodeWith(heldAtFirstToken(nil))
	opening := func(name int) chat { return chat{{"system", "Be brief."}, {"user", prose(4000, name)}} }
	start := func(conversation chat) (prefillURL string) {
		got := r.open(chatPath, conversation.streamed()).stream().got
		eventually(t, "the prefill is over", func() bool { return r.view(r.prefill[0]).Load+r.view(r.prefill[1]).Load == 0 })
		return got.header.Get("X-Warmpath-Prefill-Worker")
	}
	homes := make([]string, 4)
	for i := range homes {
		homes[i] = start(opening(i))
	}
	equal(t, "prefill workers used", len(slices.Compact(slices.Sorted(slices.Values(homes)))), 2)
	for _, i := range []int{0, 0, 0, 1, 2, 3} {
		equal(t, "a later turn's prefill worker", start(opening(i).then("And then?")), homes[i])
	}
	equal(t, "the decode workers' loads", fmt.Sprint(r.view(r.decode[0]).Load, r.view(r.decode[1]).Load), "5 5")
}

func TestAPairsHitIsCountedOnceForThePrefillWorker(t *testing.T) {
	meanwhile(t)
	r, body := newPairRig(t, 1, router.Options{}, workertest.Options{}), newChat(prose(1000)).body()
	r.ask(chatPath, body)
	r.forgetCalls()
	equal(t, "a hit is predicted", r.ask(chatPath, body).matchedTokens() > 900, true)
	prefill, _ := r.legs()
	want := float64(prefill.Usage().CachedTokens)
	equal(t, "cached tokens in all, and on the prefill worker", fmt.Sprint(r.metric("cached_tokens_total"), r.metric("cached_tokens_total", r.prefill[0].URL)), fmt.Sprint(want, want))
}

func TestAChatKeepsItsPrefillRankAndDecodingIsToldWhich(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 1, router.Options{RouteToRanks: true}, workertest.Options{Ranks: 4})
	homes, used := map[int]int{}, map[int]bool{}
	for turn := range 2 {
		for i := range 8 {
			conversation := newChat(prose(2000, i))
			if turn > 0 {
				conversation = conversation.then("And then?")
			}
			got := r.ask(chatPath, conversation.streamed())
			prefill, decode := r.legs()
			if turn == 0 {
				homes[i], used[prefill.Rank] = prefill.Rank, true
			}
			equal(t, "the prefill's rank", prefill.Rank, homes[i])
			equal(t, "it hit", prefill.Usage().CachedTokens > 1900, turn > 0)
			equal(t, "the rank that decoding is told", jsonAt(decode.Body, "disagg_prefill_dp_rank"), strconv.Itoa(prefill.Rank))
			equal(t, "the room, modulo the ranks", must(strconv.Atoi(jsonAt(decode.Body, "bootstrap_room")))%4, prefill.Rank)
			equal(t, "decoding's own rank", r.decode[0].URL+"@"+jsonAt(decode.Body, "routed_dp_rank"), got.header.Get("X-Warmpath-Worker"))
		}
	}
	equal(t, "several prefill ranks are used", len(used) > 1, true)
}

func TestWhatAPairCannotServeIsRefusedAtOnceOrGoesToARegularWorker(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	samples := map[string]string{
		chatPath: with(hello.streamed(), `"n":4`), "/v1/completions": `{"prompt":"a","n":"2"}`, "/generate": `{"text":["a"],"sampling_params":[{"n":4}]}`,
	}
	for path, body := range samples {
		contains(t, "the message", r.post(path, body).isError(t, http.StatusBadRequest, "not_supported"), "n above 1")
	}
	for _, path := range []string{responsesPath, "/v1/embeddings", "/open_session"} {
		r.post(path, `{"input":"a"}`).isError(t, http.StatusNotImplemented, "not_supported")
	}
	equal(t, "calls on the workers", len(r.calls()), 0)
	r.ask(chatPath, with(hello.body(), `"n":1`))
	r.legs()
	r.script(nil)
	r.ask("/tokenize", `{"prompt":"a"}`)
	equal(t, "a body to tokenize", r.onlyCall().Body, `{"prompt":"a"}`)

	regular := newWorkers(t, 1, workertest.Options{})[0]
	r.workers = append(r.workers, regular)
	r.addWorker(regular)
	r.awaitStatus(regular, "healthy")
	samples[responsesPath] = `{"input":"a"}`
	for path, body := range samples {
		equal(t, path, r.servedBy(r.ask(path, body)), regular)
		lacks(t, "its body", r.onlyCall().Body, "bootstrap")
	}
	r.decodeWith((*workertest.Call).Answer)
	equal(t, "a plain chat's worker", r.servedBy(r.ask(chatPath, hello.body())), r.decode[0])
	r.prefill[0].Kill()
	equal(t, "its worker while there is no pair", r.servedBy(r.ask(chatPath, hello.body())), regular)
}

func TestReadinessNeedsBothRoles(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	equal(t, "ready", r.ready(), true)
	r.removeWorker(r.decode[0])
	equal(t, "ready with no decode worker", r.ready(), false)
	r.post(chatPath, hello.body()).isError(t, http.StatusServiceUnavailable, "no_available_workers")
	equal(t, "calls on the workers", len(r.calls()), 0)
	r.addWorker(r.decode[0], `"worker_type":"decode"`)
	eventually(t, "the router is ready", r.ready)
	r.ask(chatPath, hello.body())
}

func TestALegsRefusalReachesTheClientAndClosesItsPeer(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	var delays []time.Duration
	for refusing, waiting := range map[*workertest.Worker]*workertest.Worker{r.prefill[0]: r.decode[0], r.decode[0]: r.prefill[0]} {
		for _, refuse := range []func(*workertest.Call){replyWith(http.StatusBadRequest), func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "no") }} {
			eachMode(t, pairRoutes, func(t *testing.T, route route, stream bool) {
				gate := make(workertest.Gate)
				waiting.Script(stalls[1].script)
				refusing.Script(func(call *workertest.Call) {
					call.Wait(gate)
					refuse(call)
				})
				pending := r.start(route.path, route.body("a", stream))
				r.awaitOpen(2)
				began := time.Now()
				gate.Open()
				got := receive(t, pending)
				delays = append(delays, time.Since(began))
				want := lastAnswer(t, refusing)
				equal(t, "the reply", got.body, want)
				equal(t, "it is a 400 or an event", got.status == http.StatusBadRequest, !strings.HasPrefix(want, "data:"))
				equal(t, "the load", r.load(), 0)
				r.awaitOpen(0)
			})
		}
	}
	if median(delays) > time.Second {
		t.Errorf("the refusals took %v", delays)
	}
	r.requireBlameless()
}

func TestALegThatFailsIsReplacedAndItsPeerIsNotBlamed(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*workertest.Worker){
		"full":    func(worker *workertest.Worker) { worker.Script(queueFull) },
		"failing": func(worker *workertest.Worker) { worker.Script(replyWith(http.StatusInternalServerError)) },
		"dropped": func(worker *workertest.Worker) { worker.Script((*workertest.Call).Drop) },
		"dead":    (*workertest.Worker).Kill,
		"frozen":  func(worker *workertest.Worker) { worker.Freeze() },
	} {
		for role, roleName := range []string{"prefill", "decode"} {
			t.Run(name+" "+roleName, func(t *testing.T) {
				options := inOrder(router.Options{})
				if name == "frozen" {
					options.Probe = quickProbes
				}
				r := newPairRig(t, 2, options, workertest.Options{})
				failing, spare, peer := r.workers[2*role], r.workers[2*role+1], r.workers[2-2*role]
				fail(failing)
				replies := []<-chan reply{r.start(chatPath, hello.body()), r.start(chatPath, hello.streamed())}
				for _, pending := range replies {
					equal(t, "answers in the reply", strings.Count(receive(t, pending).is(t, http.StatusOK).body, workertest.Closing), 1)
				}
				r.awaitLoads(0)
				equal(t, "calls on the other of its kind", len(spare.Calls()), 2)
				rooms := map[string]bool{}
				for _, call := range peer.Calls() {
					rooms[jsonAt(call.Body, "bootstrap_room")] = true
				}
				equal(t, "rooms on its peer", len(rooms), len(peer.Calls()))
				faults := r.metric("cb_outcomes_total", "failure", failing.URL)
				equal(t, "it was blamed", faults > 0, name != "full")
				equal(t, "faults in all", r.metric("cb_outcomes_total", "failure"), faults)
			})
		}
	}
}

func TestAPairThatKeepsFailingEndsInAnError(t *testing.T) {
	meanwhile(t)
	for role := range 2 {
		r := newPairRig(t, 1, router.Options{Retry: noBackoff}, workertest.Options{})
		r.workers[role].Script(queueFull)
		for _, body := range []string{hello.body(), hello.streamed()} {
			contains(t, "the reply", r.post(chatPath, body).is(t, http.StatusServiceUnavailable).body, workertest.QueueFull)
		}
		equal(t, "its calls", len(r.workers[role].Calls()), 10)
		r.workers[role].Kill()
		r.post(chatPath, hello.streamed()).isError(t, http.StatusBadGateway, "worker_unreachable")
		r.awaitLoads(0)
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
			r.decode[0].Script(heldAtFirstToken(gate))
			streaming := r.open(chatPath, hello.streamed()).stream()
			r.awaitOpen(2)
			then(r)
			gate.Open()
			if got := streaming.finish(); strings.Contains(name, "decode") {
				endsInError(t, got, "stream_cut")
			} else {
				contains(t, "the stream", got.is(t, http.StatusOK).body, "[DONE]")
			}
			r.awaitLoads(0)
			equal(t, "retries", r.metric("retries_total"), 0)
		})
	}
}

func TestAClientThatLeavesClosesBothLegs(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	for _, stall := range stalls {
		r.script(stall.script)
		for _, body := range []string{hello.body(), hello.streamed(), with(hello.streamed(), `"return_logprob":true`)} {
			client := r.open("/generate", body)
			r.awaitLoads(2)
			client.Close()
			r.awaitLoads(0)
		}
	}
	eventually(t, "each is counted", func() bool { return r.metric("request_errors_total", "client_gone") == float64(3*len(stalls)) })
	r.requireBlameless()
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
	meanwhile(t)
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
		equal(t, test.body, r.ask("/generate", test.body).body, test.want)
	}
}

func TestAReplyIsNotSentWithoutTheLogProbabilitiesThatItAskedFor(t *testing.T) {
	r, gate := newPairRig(t, 1, router.Options{Retry: noRetries}, workertest.Options{}), make(workertest.Gate)
	r.prefill[0].Script(func(call *workertest.Call) {
		call.Wait(gate)
		call.Drop()
	})
	r.decode[0].Script(func(call *workertest.Call) { call.Reply(http.StatusOK, logprobs("")[0]) })
	pending := r.start("/generate", `{"text":"a","return_logprob":true}`)
	eventually(t, "only the prefill is left", func() bool { return len(r.calls()) == 2 && r.decode[0].Open() == 0 })
	// Long enough for the router to have read the other reply.
	time.Sleep(50 * time.Millisecond)
	gate.Open()
	receive(t, pending).isError(t, http.StatusBadGateway, "worker_unreachable")
}

func TestARegularWorkerTakesWhatThePairFailsOrLacks(t *testing.T) {
	meanwhile(t)
	r := newPairRig(t, 1, router.Options{}, workertest.Options{})
	contains(t, "a body that is not strict JSON", r.post("/generate", `{"text":"a",}`).isError(t, http.StatusBadRequest, "bad_request"), "strict JSON")

	regular := newWorkers(t, 1, workertest.Options{Adapters: []string{"sql"}})[0]
	r.workers = append(r.workers, regular)
	r.addWorker(regular)
	r.awaitStatus(regular, "healthy")
	equal(t, "the adapter's worker", r.servedBy(r.ask("/generate", `{"text":"a","lora_path":"sql"}`)), regular)
	r.prefill[0].Script(queueFull)
	equal(t, "the worker after the pair's refusal", r.servedBy(r.ask(chatPath, hello.body())), regular)

	r.removeWorker(r.decode[0])
	contains(t, "a lone prefill worker's reason", r.view(r.prefill[0]).Reason, "no decode worker")
}
