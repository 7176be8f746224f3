package router_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// burst sends the bodies all at once, and lets no prefill end until all have reached a worker.
func (r *rig) burst(bodies []string) {
	r.t.Helper()
	gate := make(workertest.Gate)
	r.script(heldInPrefill(gate))
	var replies []<-chan reply
	for _, body := range bodies {
		replies = append(replies, r.start(chatPath, body))
	}
	r.awaitOpen(len(bodies))
	gate.Open()
	for _, pending := range replies {
		receive(r.t, pending).is(r.t, http.StatusOK)
	}
}

// pileUp sends each body when the one before has its first token, and lets none finish.
func (r *rig) pileUp(bodies []string) {
	r.t.Helper()
	r.script(heldAtFirstToken(nil))
	for _, body := range bodies {
		r.open(chatPath, body).stream()
	}
}

// sharedPrompts returns 32 chats that have 90% of their prompt in common.
func sharedPrompts(name string, body func(chat) string) (bodies []string) {
	for i := range 32 {
		bodies = append(bodies, body(chat{{"system", prose(3600)}, {"user", prose(400, name, i)}}))
	}
	return bodies
}

func (r *rig) warmOneWorker() {
	r.ask(chatPath, sharedPrompts("earlier", chat.body)[0])
	r.forgetCalls()
}

func TestASharedPromptMakesNoHotSpot(t *testing.T) {
	for name, send := range map[string]func(*rig, []string){
		"all at once":        (*rig).burst,
		"all at once, warm":  func(r *rig, bodies []string) { r.warmOneWorker(); r.burst(bodies) },
		"not streamed, warm": func(r *rig, _ []string) { r.warmOneWorker(); r.burst(sharedPrompts("", chat.body)) },
		"one by one":         (*rig).pileUp,
		"one by one, warm":   func(r *rig, bodies []string) { r.warmOneWorker(); r.pileUp(bodies) },
	} {
		t.Run(name, func(t *testing.T) {
			r, bodies := newRig(t, 4, router.Options{}), sharedPrompts("", chat.streamed)
			send(r, bodies)
			if shares := r.shares(); slices.Max(shares) > len(bodies)*35/100 {
				t.Errorf("the workers served %v, want none over 35%%", shares)
			}
		})
	}
}

// turns interleaves chats that share a system prompt: all the first turns, then all the second, and so on.
func turns(name string, chats, turnsEach int) (all []chat) {
	random := rand.New(rand.NewPCG(1, 2))
	latest := make([]chat, chats)
	for turn := range turnsEach {
		for _, i := range random.Perm(chats) {
			if turn == 0 {
				latest[i] = chat{{"system", prose(1000)}, {"user", prose(600, name, i)}}
			} else {
				latest[i] = latest[i].then(prose(200, name, i, turn))
			}
			all = append(all, latest[i])
		}
	}
	return all
}

func TestChatsSpreadAtLightLoad(t *testing.T) {
	// The 24 chats grow to 35,000 tokens together.
	const workers, capacity = 4, 14_000
	traffic := turns("", 24, 4)
	pooled := serve(t, router.Options{}, newWorkers(t, 1, workertest.Options{CapacityTokens: workers * capacity})...)
	pooled.playInOrder(traffic, 1)

	for _, inFlight := range []int{2, 3} {
		r := serve(t, router.Options{}, newWorkers(t, workers, workertest.Options{CapacityTokens: capacity})...)
		r.playInOrder(traffic, inFlight)
		if shares := r.shares(); slices.Min(shares) < len(traffic)/8 {
			t.Errorf("with %d in flight the workers served %v, want each to have half a fair share or more", inFlight, shares)
		}
		// Each worker must compute the system prompt once, which costs 2%.
		if r.hitRate() < 0.97*pooled.hitRate() {
			t.Errorf("with %d in flight the hit rate is %.3f, and that of one pooled cache %.3f", inFlight, r.hitRate(), pooled.hitRate())
		}
	}
}

func TestABurstOfColdCallsSplitsEvenly(t *testing.T) {
	const calls, workers = 64, 4
	for _, policy := range []string{"cache_aware", "cache_threshold", "least_requests", "round_robin"} {
		t.Run(policy, func(t *testing.T) {
			// These workers report a load of zero throughout.
			r := newRig(t, workers, router.Options{Policy: policy})
			var bodies []string
			for i := range calls {
				bodies = append(bodies, newChat(prose(500, i)).streamed())
			}
			r.burst(bodies)
			if shares := r.shares(); slices.Max(shares)-slices.Min(shares) > 2 {
				t.Errorf("the workers served %v, want an even split", shares)
			}
		})
	}
}

func TestAChatKeepsItsWorkerUnderLoad(t *testing.T) {
	r := newRig(t, 3, debugged)
	// A stored response lets the test put load on the worker that it wants.
	stored := map[*workertest.Worker]string{}
	eventually(t, "each worker stores a response", func() bool {
		worker := r.servedBy(r.ask(responsesPath, `{"input":"`+prose(20, len(r.calls()))+`"}`))
		stored[worker] = worker.Calls()[0].ID
		return len(stored) == len(r.workers)
	})
	conversation := newChat(prose(8000))
	holder := r.servedBy(r.ask(chatPath, conversation.body()))
	others := slices.DeleteFunc(slices.Clone(r.workers), func(worker *workertest.Worker) bool { return worker == holder })

	r.script(heldAtFirstToken(nil))
	for worker, load := range map[*workertest.Worker]int{others[0]: 80, holder: 10, others[1]: 7} {
		for i := range load {
			r.open(responsesPath, fmt.Sprintf(`{"input":%q,"previous_response_id":%q,"stream":true}`, prose(200, i), stored[worker])).stream()
		}
		equal(t, "load", r.view(worker).Load, load)
	}
	r.script(nil)
	equal(t, "the next turn's worker", r.servedBy(r.ask(chatPath, conversation.then("And then?").streamed())).URL, holder.URL)
}

func TestEqualMessagesWithAnotherKeyDoNotMatch(t *testing.T) {
	question := prose(2000)
	messages := fmt.Sprintf(`"messages":[{"role":"user","content":%q}]`, question)
	variants := map[string]string{
		"tools":            `{"tools":[{"type":"function","function":{"name":"%s"}}],` + messages + `}`,
		"lora_path":        `{"lora_path":"%s",` + messages + `}`,
		"adapter in model": `{"model":"base:%s",` + messages + `}`,
		"cache_salt":       `{"cache_salt":"%s",` + messages + `}`,
		"image": `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,%s"}},` +
			`{"type":"text","text":"` + question + `"}]}]}`,
	}
	for basis, tokenizer := range map[string]string{"tokens": workertest.WriteTokenizer(t), "bytes": t.TempDir()} {
		for name, template := range variants {
			t.Run(name+" on "+basis, func(t *testing.T) {
				r := serve(t, debugged, newWorkers(t, 3, workertest.Options{Tokenizer: tokenizer})...)
				keys, homes := []string{"AAAA", "BBBB", "CCCC"}, map[string]*workertest.Worker{}
				for _, key := range keys {
					got := r.ask(chatPath, fmt.Sprintf(template, key))
					equal(t, "tokens predicted for a new key", got.matchedTokens(), 0)
					homes[key] = r.servedBy(got)
				}
				equal(t, "calls on each worker", fmt.Sprint(r.shares()), "[1 1 1]")
				for _, key := range slices.Backward(keys) {
					got := r.ask(chatPath, fmt.Sprintf(template, key))
					equal(t, "the worker of a repeat", r.servedBy(got).URL, homes[key].URL)
					if got.matchedTokens() < got.promptTokens()*9/10 {
						t.Errorf("a repeat matched %d of %d tokens", got.matchedTokens(), got.promptTokens())
					}
				}
			})
		}
	}
}

func liveHeapBytes() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryLevelsOffUnderUniquePrompts(t *testing.T) {
	const workers, capacity, promptTokens, hotEvery = 2, 16 << 10, 1 << 10, 8
	const promptsPerFleet = workers * capacity / promptTokens
	// Diagnosis takes more requests than these to reach its bounds, which the soak checks.
	options := router.Options{DebugHeaders: true, TokenizerCacheBytes: 64 << 10, DisableDiagnosis: true}
	r := serve(t, options, newWorkers(t, workers, workertest.Options{CapacityTokens: capacity})...)
	generate := func(text string) reply { return r.ask("/generate", `{"text":"`+text+`"}`) }
	hot := prose(promptTokens, "hot")
	generate(hot)

	var early int
	for fleets := range 50 {
		if fleets == 10 {
			early = liveHeapBytes()
		}
		for i := range promptsPerFleet {
			if generate(prose(promptTokens, fleets, i)); i%hotEvery == 0 && generate(hot).matchedTokens() < promptTokens-64 {
				t.Fatalf("the hot prompt was forgotten after %d times the fleet's capacity", fleets)
			}
		}
		for _, view := range r.fleet().Workers {
			if view.CachedTokens > view.CapacityTokens || view.CapacityTokens > capacity*11/10 {
				t.Fatalf("the index holds %d tokens out of %d, for a worker with room for %d", view.CachedTokens, view.CapacityTokens, capacity)
			}
		}
		r.forgetCalls()
		r.log.reset()
	}
	// Keys alone take 128 bytes a prompt, before the nodes that hold them.
	if growth, limit := liveHeapBytes()-early, 40*promptsPerFleet*128; growth > limit {
		t.Errorf("the heap grew by %d bytes after the caches were full, want under %d", growth, limit)
	}
}

func TestNewWorkersReachAFairShare(t *testing.T) {
	const inFlight = 8
	old := newWorkers(t, 2, workertest.Options{})
	added := newWorkers(t, 2, workertest.Options{Down: true})
	r := launch(t, router.Options{}, append(old, added...)...)
	eventually(t, "the first workers are ready", func() bool { return r.metric("active_workers") == 2 && r.metric("token_exact") == 1 })
	r.playInOrder(turns("before", 16, 3), inFlight)

	r.script(heldAtFirstToken(nil))
	for _, conversation := range turns("running", 4, 1) {
		r.open(chatPath, conversation.streamed()).stream()
	}
	for _, worker := range added {
		worker.Restart()
	}
	eventually(t, "the new workers have joined", func() bool { return r.metric("active_workers") == 4 })
	r.forgetCalls()

	// New chats favour the empty caches, but not so far that the old workers stand idle.
	r.playInOrder(turns("just after", 32, 1), inFlight)
	if shares := r.shares(); slices.Max(shares) > 32*45/100 || min(shares[2], shares[3]) < 32/8 {
		t.Errorf("just after the join the workers served %v", shares)
	}
	r.forgetCalls()
	r.playInOrder(turns("later", 48, 2), inFlight)
	if shares := r.shares(); min(shares[2], shares[3]) < 96*15/100 || max(shares[2], shares[3]) > 96*40/100 {
		t.Errorf("later the workers served %v, want each new one to have 15%% to 40%%", shares)
	}
}

func TestAPromptThatIsTooLongEvictsNothing(t *testing.T) {
	r := serve(t, debugged, newWorkers(t, 1, workertest.Options{CapacityTokens: 10_000, Info: map[string]any{"max_req_input_len": 4000}})...)
	warm := newChat(prose(3000)).body()
	r.ask(chatPath, warm)
	r.script(replyWith(http.StatusBadRequest))
	r.post(chatPath, newChat(prose(9000, "long")).body()).is(t, http.StatusBadRequest)
	r.script(nil)
	equal(t, "the warm prompt still matches", r.ask(chatPath, warm).matchedTokens() > 2900, true)
}
