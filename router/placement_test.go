package router_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// burst sends the bodies all at once, and lets no prefill end until all have reached a worker.
func burst(r *rt.Rig, bodies []string) {
	r.T.Helper()
	gate := make(workertest.Gate)
	r.Script(rt.HeldInPrefill(gate))
	var replies []<-chan rt.Reply
	for _, body := range bodies {
		replies = append(replies, r.Start(rt.ChatPath, body))
	}
	r.AwaitOpen(len(bodies))
	gate.Open()
	for _, pending := range replies {
		rt.Receive(r.T, pending).Is(r.T, http.StatusOK)
	}
}

// pileUp sends each body when the one before has its first token, and lets none finish.
func pileUp(r *rt.Rig, bodies []string) {
	r.T.Helper()
	r.Script(rt.HeldAtFirstToken(nil))
	for _, body := range bodies {
		r.Open(rt.ChatPath, body).Stream()
	}
}

// sharedPrompts returns 32 chats that have 90% of their prompt in common.
func sharedPrompts(name string, body func(rt.Chat) string) (bodies []string) {
	for i := range 32 {
		bodies = append(bodies, body(rt.Chat{{Role: "system", Content: rt.Prose(3600)}, {Role: "user", Content: rt.Prose(400, name, i)}}))
	}
	return bodies
}

func warmOneWorker(r *rt.Rig) {
	r.Ask(rt.ChatPath, sharedPrompts("earlier", rt.Chat.Body)[0])
	r.ForgetCalls()
}

func TestASharedPromptMakesNoHotSpot(t *testing.T) {
	for name, send := range map[string]func(*rt.Rig, []string){
		"all at once":        burst,
		"all at once, warm":  func(r *rt.Rig, bodies []string) { warmOneWorker(r); burst(r, bodies) },
		"not streamed, warm": func(r *rt.Rig, _ []string) { warmOneWorker(r); burst(r, sharedPrompts("", rt.Chat.Body)) },
		"one by one":         pileUp,
		"one by one, warm":   func(r *rt.Rig, bodies []string) { warmOneWorker(r); pileUp(r, bodies) },
	} {
		t.Run(name, func(t *testing.T) {
			r, bodies := rt.New(t, 4, router.Options{}), sharedPrompts("", rt.Chat.Streamed)
			send(r, bodies)
			if shares := r.Shares(); slices.Max(shares) > len(bodies)*35/100 {
				t.Errorf("the workers served %v, want none over 35%%", shares)
			}
		})
	}
}

// turns interleaves chats that share a system prompt: all the first turns, then all the second, and so on.
func turns(name string, chats, turnsEach int) (all []rt.Chat) {
	random := rand.New(rand.NewPCG(1, 2))
	latest := make([]rt.Chat, chats)
	for turn := range turnsEach {
		for _, i := range random.Perm(chats) {
			if turn == 0 {
				latest[i] = rt.Chat{{Role: "system", Content: rt.Prose(1000)}, {Role: "user", Content: rt.Prose(600, name, i)}}
			} else {
				latest[i] = latest[i].Then(rt.Prose(200, name, i, turn))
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
	pooled := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 1, workertest.Options{CapacityTokens: workers * capacity})...)
	pooled.PlayInOrder(traffic, 1)

	for _, inFlight := range []int{2, 3} {
		r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, workers, workertest.Options{CapacityTokens: capacity})...)
		r.PlayInOrder(traffic, inFlight)
		if shares := r.Shares(); slices.Min(shares) < len(traffic)/8 {
			t.Errorf("with %d in flight the workers served %v, want each to have half a fair share or more", inFlight, shares)
		}
		// Each worker must compute the system prompt once, which costs 2%.
		if r.HitRate() < 0.97*pooled.HitRate() {
			t.Errorf("with %d in flight the hit rate is %.3f, and that of one pooled cache %.3f", inFlight, r.HitRate(), pooled.HitRate())
		}
	}
}

func TestABurstOfColdCallsSplitsEvenly(t *testing.T) {
	const calls, workers = 64, 4
	for _, policy := range []string{"cache_aware", "cache_threshold", "least_requests", "round_robin"} {
		t.Run(policy, func(t *testing.T) {
			// These workers report a load of zero throughout.
			r := rt.New(t, workers, router.Options{Policy: policy})
			var bodies []string
			for i := range calls {
				bodies = append(bodies, rt.NewChat(rt.Prose(500, i)).Streamed())
			}
			burst(r, bodies)
			if shares := r.Shares(); slices.Max(shares)-slices.Min(shares) > 2 {
				t.Errorf("the workers served %v, want an even split", shares)
			}
		})
	}
}

func TestAChatKeepsItsWorkerUnderLoad(t *testing.T) {
	r := rt.New(t, 3, rt.Debugged)
	// A stored response lets the test put load on the worker that it wants.
	stored := map[*workertest.Worker]string{}
	rt.Eventually(t, "each worker stores a response", func() bool {
		worker := r.ServedBy(r.Ask(rt.ResponsesPath, `{"input":"`+rt.Prose(20, len(r.Calls()))+`"}`))
		stored[worker] = worker.Calls()[0].ID
		return len(stored) == len(r.Workers)
	})
	conversation := rt.NewChat(rt.Prose(8000))
	holder := r.ServedBy(r.Ask(rt.ChatPath, conversation.Body()))
	others := slices.DeleteFunc(slices.Clone(r.Workers), func(worker *workertest.Worker) bool { return worker == holder })

	r.Script(rt.HeldAtFirstToken(nil))
	for worker, load := range map[*workertest.Worker]int{others[0]: 80, holder: 10, others[1]: 7} {
		for i := range load {
			r.Open(rt.ResponsesPath, fmt.Sprintf(`{"input":%q,"previous_response_id":%q,"stream":true}`, rt.Prose(200, i), stored[worker])).Stream()
		}
		rt.Equal(t, "load", r.View(worker).Load, load)
	}
	r.Script(nil)
	rt.Equal(t, "the next turn's worker", r.ServedBy(r.Ask(rt.ChatPath, conversation.Then("And then?").Streamed())).URL, holder.URL)
}

func TestEqualMessagesWithAnotherKeyDoNotMatch(t *testing.T) {
	question := rt.Prose(2000)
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
				r := rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 3, workertest.Options{Tokenizer: tokenizer})...)
				keys, homes := []string{"AAAA", "BBBB", "CCCC"}, map[string]*workertest.Worker{}
				for _, key := range keys {
					got := r.Ask(rt.ChatPath, fmt.Sprintf(template, key))
					rt.Equal(t, "tokens predicted for a new key", got.MatchedTokens(), 0)
					homes[key] = r.ServedBy(got)
				}
				rt.Equal(t, "calls on each worker", fmt.Sprint(r.Shares()), "[1 1 1]")
				for _, key := range slices.Backward(keys) {
					got := r.Ask(rt.ChatPath, fmt.Sprintf(template, key))
					rt.Equal(t, "the worker of a repeat", r.ServedBy(got).URL, homes[key].URL)
					if got.MatchedTokens() < got.PromptTokens()*9/10 {
						t.Errorf("a repeat matched %d of %d tokens", got.MatchedTokens(), got.PromptTokens())
					}
				}
			})
		}
	}
}

func TestMemoryLevelsOffUnderUniquePrompts(t *testing.T) {
	const workers, capacity, promptTokens, hotEvery = 2, 16 << 10, 1 << 10, 8
	const promptsPerFleet = workers * capacity / promptTokens
	// Diagnosis takes more requests than these to reach its bounds, which the soak checks.
	options := router.Options{DebugHeaders: true, TokenizerCacheBytes: 64 << 10, DisableDiagnosis: true}
	r := rt.Serve(t, options, rt.NewWorkers(t, workers, workertest.Options{CapacityTokens: capacity})...)
	generate := func(text string) rt.Reply { return r.Ask("/generate", `{"text":"`+text+`"}`) }
	hot := rt.Prose(promptTokens, "hot")
	generate(hot)

	var early int
	for fleets := range 50 {
		if fleets == 10 {
			early = rt.LiveHeapBytes()
		}
		for i := range promptsPerFleet {
			generate(rt.Prose(promptTokens, fleets, i))
			if i%hotEvery == 0 && generate(hot).MatchedTokens() < promptTokens-64 {
				t.Fatalf("the hot prompt was forgotten after %d times the fleet's capacity", fleets)
			}
		}
		for _, view := range r.Fleet().Workers {
			if view.CachedTokens > view.CapacityTokens || view.CapacityTokens > capacity*11/10 {
				t.Fatalf("the index holds %d tokens out of %d, for a worker with room for %d", view.CachedTokens, view.CapacityTokens, capacity)
			}
		}
		r.ForgetCalls()
		r.Log.Reset()
	}
	// Keys alone take 128 bytes a prompt, before the nodes that hold them.
	if growth, limit := rt.LiveHeapBytes()-early, 40*promptsPerFleet*128; growth > limit {
		t.Errorf("the heap grew by %d bytes after the caches were full, want under %d", growth, limit)
	}
}

func TestNewWorkersReachAFairShare(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		const inFlight = 8
		old := rt.NewWorkers(t, 2, workertest.Options{})
		added := rt.NewWorkers(t, 2, workertest.Options{Down: true})
		r := rt.Launch(t, router.Options{}, append(old, added...)...)
		rt.Eventually(t, "the first workers are ready", func() bool { return r.Metric("active_workers") == 2 && r.Metric("token_exact") == 1 })
		r.PlayInOrder(turns("before", 16, 3), inFlight)

		r.Script(rt.HeldAtFirstToken(nil))
		for _, conversation := range turns("running", 4, 1) {
			r.Open(rt.ChatPath, conversation.Streamed()).Stream()
		}
		for _, worker := range added {
			worker.Restart()
		}
		rt.Eventually(t, "the new workers have joined", func() bool { return r.Metric("active_workers") == 4 })
		r.ForgetCalls()

		// New chats favour the empty caches, but not so far that the old workers stand idle.
		r.PlayInOrder(turns("just after", 32, 1), inFlight)
		if shares := r.Shares(); slices.Max(shares) > 32*45/100 || min(shares[2], shares[3]) < 32/8 {
			t.Errorf("just after the join the workers served %v", shares)
		}
		r.ForgetCalls()
		r.PlayInOrder(turns("later", 48, 2), inFlight)
		if shares := r.Shares(); min(shares[2], shares[3]) < 96*15/100 || max(shares[2], shares[3]) > 96*40/100 {
			t.Errorf("later the workers served %v, want each new one to have 15%% to 40%%", shares)
		}
	})
}

func TestAPromptThatIsTooLongEvictsNothing(t *testing.T) {
	r := rt.Serve(t, rt.Debugged, rt.NewWorkers(t, 1, workertest.Options{CapacityTokens: 10_000, Info: map[string]any{"max_req_input_len": 4000}})...)
	warm := rt.NewChat(rt.Prose(3000)).Body()
	r.Ask(rt.ChatPath, warm)
	r.Script(replyWith(http.StatusBadRequest))
	r.Post(rt.ChatPath, rt.NewChat(rt.Prose(9000, "long")).Body()).Is(t, http.StatusBadRequest)
	r.Script(nil)
	rt.Equal(t, "the warm prompt still matches", r.Ask(rt.ChatPath, warm).MatchedTokens() > 2900, true)
}
