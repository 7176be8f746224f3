package exchange_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/policies"
)

func TestRefusingWinsNoMoreThanAFairShareUnderAnyPolicy(t *testing.T) {
	const workers, requests = 3, 45
	statuses := []int{400, 401, 404, 422, 429, 500, 503}
	for i, policy := range append(policies.Names(), first) {
		status := statuses[i%len(statuses)]
		t.Run(fmt.Sprint(policy, " ", status), func(t *testing.T) {
			// Without the breaker, only the limit on its share holds the worker back.
			play(t, setup{workers: workers, policy: policy, breaker: health.BreakerOptions{Disabled: true}}, func(f *fixture) {
				f.script(heldAtFirstToken(nil))
				f.workers[0].follow(replyWith(status))
				for i := range requests {
					f.start(chat(prose(300, i)).streamed())
				}
				// It takes two refusals to stand out.
				if got := len(f.workers[0].calls()); got > requests/workers+2 {
					f.Errorf("the worker that refuses got %d of %d requests", got, requests)
				}
			})
		})
	}
}

func TestAWorkerThatRefusesWhatItsPeersServeIsNamedAndLosesItsTraffic(t *testing.T) {
	// The refusal is a bare 400, from the worker that holds the system prompt.
	playEachMode(t, setup{workers: 3, policy: policies.Default}, func(f *fixture, stream bool) {
		system := prose(3000, 0)
		send := func(i int) *client {
			return f.start(post(generateRoute, `{"text":"`+system+prose(20, i)+`"}`).streamedIf(stream)).wait()
		}
		broken := send(0).worker
		broken.follow(failWith(http.StatusBadRequest, "hunter2 is not allowed"))
		failed := 0
		for i := range 40 {
			if send(i+1).Status != http.StatusOK {
				failed++
			}
		}
		if failed > 6 {
			f.Errorf("%d of 40 requests failed", failed)
		}
		f.contains("its reason", f.view(broken).Reason, "it answers 400 to requests that other workers serve")
		f.contains("the log", f.log(), "worker refuses requests")
		f.equal("the log quotes the worker", strings.Contains(f.log(), "hunter2"), false)
		for _, w := range f.workers {
			f.equal(w.url+" is shown as refusing", f.view(w).Refusing, w == broken)
		}
		refusals := f.countLegs(func(leg *record.Attempt) bool { return leg.Worker == broken.url && leg.Status == http.StatusBadRequest })
		f.equal("refusals recorded", refusals, len(broken.calls())-1)
	})
}

func TestARefusingWorkersBreakerOpensAndARestartClearsItsName(t *testing.T) {
	play(t, setup{workers: 2}, func(f *fixture) {
		broken := f.workers[0]
		broken.follow(replyWith(http.StatusTeapot))
		for i := 0; i < 100 && f.view(broken).Breaker != record.BreakerOpen; i++ {
			f.start(chat(prose(100, i))).wait()
		}
		f.equal("its breaker", f.view(broken).Breaker, record.BreakerOpen)
		broken.follow(nil)
		broken.restart()
		// Its metadata is read every 30 s, and the breaker would stay open for 60 s.
		f.within(30*time.Second, "it is trusted again", func() bool { return f.view(broken).Reason+f.view(broken).Breaker.String() == "closed" })
		f.equal("the next request's worker", f.ask(hello).worker, broken)
	})
}

func TestABadClientTakesNobodyOutAndMovesNoChat(t *testing.T) {
	for _, policy := range []string{policies.Default, "consistent_hashing"} {
		t.Run(policy, func(t *testing.T) {
			play(t, setup{workers: 3, policy: policy}, func(f *fixture) {
				f.script(func(c *call) relay.Outcome {
					if strings.Contains(c.body, "temperature") {
						return failWith(http.StatusBadRequest, "temperature must be non-negative")(c)
					}
					return answer(c)
				})
				turns := []string{prose(2000, 0)}
				conversation := func() request { return request{route: chatRoute, body: chat(turns...).body, routingKey: 7} }
				home := f.ask(conversation()).worker
				for turn := range 12 {
					// These have the chat's prompt and key, so they all aim at its worker.
					for range 5 {
						f.start(conversation().with(`"temperature":-1`)).gets(http.StatusBadRequest)
					}
					turns = append(turns, prose(50, turn+1))
					f.equal("the chat's worker", f.ask(conversation()).worker, home)
				}
				f.requireNoFaults()
			})
		})
	}
}

func TestWhatAWorkerSaysItCannotDoRulesItOut(t *testing.T) {
	type fields = map[string]any
	image := post(chatRoute, `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"u"}}]}]}`)
	for _, test := range []struct {
		name           string
		unable         *worker
		beyond, within request
	}{
		{"a long chat", &worker{serverInfo: fields{"max_req_input_len": 500}}, chat(prose(600, 0)).streamed(), hello},
		{
			"a long answer", &worker{serverInfo: fields{"max_req_len": 500}},
			post(completionsRoute, `{"prompt":"a","max_tokens":500}`), post(completionsRoute, `{"prompt":"a","max_tokens":499}`),
		},
		{
			"a long native answer", &worker{serverInfo: fields{"max_req_len": 500}},
			post(generateRoute, `{"text":"a","sampling_params":{"max_new_tokens":1000}}`), post(generateRoute, `{"text":"a"}`),
		},
		{
			"a stored response", &worker{serverInfo: fields{"enable_response_store": false}},
			post(responsesRoute, `{"input":"a","background":true}`), post(responsesRoute, `{"input":"a"}`),
		},
		{"an image", &worker{modelInfo: `{"has_image_understanding":false}`}, image, hello},
		{"generating", &worker{modelInfo: `{"is_generation":false}`}, hello, request{}},
	} {
		t.Run(test.name, func(t *testing.T) {
			play(t, setup{listed: []*worker{test.unable}, workers: 1}, func(f *fixture) {
				f.ask(test.beyond)
				f.equal("calls on each worker", f.shares(), "[0 1]")
				if test.within != (request{}) {
					f.equal("the worker of one that fits", f.ask(test.within).worker, test.unable)
				}
				// It is not the client's fault that the only able worker is down.
				f.workers[1].kill()
				f.equal("the status is one to retry", f.start(test.beyond).wait().Status >= http.StatusInternalServerError, true)
			})
		})
	}
}

const tooLong = "Input length (900 tokens) exceeds the maximum allowed length (500 tokens)."

func TestAPromptThatNoWorkerCanTakeIsJudgedOnce(t *testing.T) {
	short := map[string]any{"max_req_input_len": 500}
	play(t, setup{listed: []*worker{{serverInfo: short}, {serverInfo: short}, {serverInfo: short}}, policy: policies.Default}, func(f *fixture) {
		f.script(failWith(http.StatusBadRequest, tooLong))
		for i := range 20 {
			got := f.start(chat(prose(900, 0))).gets(http.StatusBadRequest)
			f.equal("the reply is a worker's", got.worker != nil, true)
			f.equal("its message", got.message, tooLong)
			f.equal("attempts", len(got.Attempts), 1)
			f.equal("calls on the workers", f.calls(), i+1)
		}
		f.requireNoFaults()
	})
}

func TestARefusalAboutTheWorkerIsTriedElsewhereAndItsMetadataRead(t *testing.T) {
	playEachMode(t, setup{workers: 2}, func(f *fixture, stream bool) {
		shrunk := f.workers[0]
		shrunk.change(func() { shrunk.serverInfo = map[string]any{"max_req_input_len": 500, "version": "1.0.2"} })
		shrunk.follow(failWith(http.StatusBadRequest, tooLong))
		f.equal("its worker", f.ask(chat(prose(900, 0)).streamedIf(stream)).worker, f.workers[1])
		f.equal("the version, with no time passed", f.view(shrunk).Version, "1.0.2")
		f.ask(chat(prose(900, 1)).streamedIf(stream))
		f.equal("calls on each worker", f.shares(), "[1 2]")
	})
}

func TestARefusalThatEveryWorkerGivesIsRelayedWhole(t *testing.T) {
	const message = "The model 'x' does not exist."
	play(t, setup{workers: 3, policy: policies.Default}, func(f *fixture) {
		f.script(failWith(http.StatusNotFound, message))
		for range 15 {
			got := f.start(post(responsesRoute, `{"input":"a"}`)).gets(http.StatusNotFound)
			f.equal("the reply is a worker's", got.worker != nil, true)
			f.equal("its message", got.message, message)
			f.equal("calls on each worker", f.shares(), "[1 1 1]")
			f.forgetCalls()
		}
		f.requireNoFaults()
	})
}

func TestARefusalOfOneRankIsTriedOnAnotherServer(t *testing.T) {
	ranks := map[string]any{"dp_size": 8}
	play(t, setup{listed: []*worker{{serverInfo: ranks}, {serverInfo: ranks}}, routeToRanks: true}, func(f *fixture) {
		f.equal("ranks", len(f.fleet.Workers()), 16)
		f.workers[0].follow(failWith(http.StatusBadRequest, "Please set `--enable-something`."))
		for i := range 30 {
			f.equal("it took two attempts at most", len(f.ask(chat(prose(100, i))).Attempts) <= 2, true)
		}
	})
}

func TestAnAdapterThatNoWorkerListsIsSoughtOnlyWhileTheMetadataIsOld(t *testing.T) {
	play(t, setup{workers: 3, policy: policies.Default}, func(f *fixture) {
		f.script(failWith(http.StatusBadRequest, "Got LoRA adapter that has never been loaded: typo"))
		for range 30 {
			f.start(hello.with(`"lora_path":"typo"`)).gets(http.StatusBadRequest)
		}
		f.equal("calls, of which the first request made three", f.calls(), 32)
	})
}
