package router_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const shortHold = 20 * time.Second

var holdsBriefly = router.Options{Hold: router.HoldOptions{Max: shortHold}}

// crowded returns a router whose one worker has no room for a large prompt until the gate opens.
func crowded(t *testing.T, options router.Options) (*rt.Rig, workertest.Gate) {
	t.Helper()
	r := rt.Serve(t, options, rt.NewWorkers(t, 1, rt.SmallPool)...)
	r.Client.Timeout = 0
	return r, r.Crowd(1)
}

func heldFor(got rt.Reply) time.Duration {
	milliseconds, _ := strconv.Atoi(got.Header.Get("X-Warmpath-Hold-Ms"))
	return time.Duration(milliseconds) * time.Millisecond
}

// requireHeld allows for the time that the test has taken to look at the metrics.
func requireHeld(t *testing.T, got rt.Reply, want time.Duration) {
	t.Helper()
	if held := heldFor(got.Is(t, http.StatusOK)); held < want-time.Millisecond || held > want+min(want, 500*time.Millisecond) {
		t.Errorf("the request was held for %v, want %v", held, want)
	}
}

func TestWhichPoliciesHoldAndForHowLong(t *testing.T) {
	for name, test := range map[string]struct {
		options router.Options
		want    time.Duration
	}{
		"cache_aware, by default":       {router.Options{}, 300 * time.Second},
		"not when it is turned off":     {router.Options{Hold: router.HoldOptions{Max: -1}}, 0},
		"no other policy, by default":   {router.Options{Policy: "round_robin"}, 0},
		"nor a user's own, by any name": {rt.InOrder(router.Options{Policy: "cache_aware"}), 0},
		"another policy, if told":       {router.Options{Policy: "round_robin", Hold: holdsBriefly.Hold}, shortHold},
		"a user's own, if told":         {rt.InOrder(holdsBriefly), shortHold},
	} {
		t.Run(name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r, _ := crowded(t, test.options)
				requireHeld(t, r.Post(rt.ChatPath, rt.Large("new").Body()), test.want)
			})
		})
	}
}

func TestASessionIDDoesNotPassTheGates(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, _ := crowded(t, holdsBriefly)
		for _, prompt := range []string{"first", "another"} {
			requireHeld(t, r.Post(rt.ChatPath, rt.With(rt.Large(prompt).Body(), `"session_id":"s"`)), shortHold)
		}
	})
}

func TestHoldingFollowsReloadsAndThePolicyOfAnExperiment(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, _ := crowded(t, router.Options{})
		held := r.Start(rt.ChatPath, rt.Large(1).Body())
		r.AwaitHeld(1)
		r.Reload(func(o *router.Options) { o.Hold.Max = -1 })
		rt.Receive(t, held).Is(t, http.StatusOK)
		r.Reload(func(o *router.Options) { o.Hold.Max = time.Second })
		requireHeld(t, r.Post(rt.ChatPath, rt.Large(2).Body()), time.Second)

		r.Reload(func(o *router.Options) { o.Hold.Max = 0 })
		id := r.StartInCandidate("cache_aware", "round_robin", "")
		requireHeld(t, r.Post(rt.ChatPath, rt.Large(3).Body()), 0)
		r.ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
		requireHeld(t, r.Post(rt.ChatPath, rt.Large(4).Body(), "x-stainless-timeout", "2"), time.Second)
	})
}

func TestAHoldEndsBeforeItsClientGivesUp(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, _ := crowded(t, router.Options{RequestTimeout: 400 * time.Second})
		const s, byDefault = time.Second, 200 * time.Second
		for i, test := range []struct {
			headers string
			want    time.Duration
		}{
			{"x-stainless-read-timeout 10.0 x-stainless-timeout NOT_GIVEN", 5 * s},
			{"x-stainless-timeout 6", 3 * s},
			{"x-stainless-timeout 0", 0},
			{"x-llm-d-inference-ttl 1.5s x-stainless-timeout 600", 1500 * time.Millisecond},
			{"x-stainless-runtime node x-stainless-timeout 600", 150 * s},
			{"x-stainless-read-timeout NaN x-stainless-timeout -1 x-llm-d-inference-ttl soon x-llm-d-slo-ttft-ms 1e300 x-sgl-tps-slo 1e-320", byDefault},
		} {
			requireHeld(t, r.Post(rt.ChatPath, rt.Large(i).Body(), strings.Fields(test.headers)...), test.want)
		}
	})
}

func TestAHoldIsShownEverywhere(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		var access rt.LogBuffer
		options := holdsBriefly
		options.AccessLog, options.SSEKeepAlive = &access, -1
		r, _ := crowded(t, options)
		held := r.Start(rt.ChatPath, rt.Large("new").Streamed(), "X-Request-Id", "patient")
		r.AwaitHeld(1)
		rt.Equal(t, "held for memory", r.Metric("held_requests", "memory"), 1)
		rt.Equal(t, "GET /workers", rt.JSONAt(r.Get("/workers").Body, "held_requests"), `{"higher_class":0,"memory":1,"paused":0,"prefill_queue":0,"running_answers":0}`)
		rt.Equal(t, "the overview", rt.JSONAt(r.Get("/warmpath/overview").Body, "held", "memory"), "1")

		got := rt.Receive(t, held)
		requireHeld(t, got, shortHold)
		rt.Equal(t, "the reason", got.Header.Get("X-Warmpath-Hold-Reason"), "memory")
		rt.Equal(t, "still held at the headers", got.Header.Get("X-Warmpath-Hold-Ongoing"), "")
		metrics := r.Scrape()
		for name, want := range map[string]float64{
			"held_requests": 0, "hold_seconds_count": 1, "hold_seconds_sum": 20, "holds_forced_total": 1,
			"time_to_first_token_seconds_sum": 20, "routing_delay_seconds_sum": 0, "queue_wait_seconds_sum": 0,
		} {
			rt.Equal(t, name, metrics.Sum(name), want)
		}
		explained := r.Get("/warmpath/requests/patient").Body
		rt.Contains(t, "the explanation", explained, `"hold_secs":20,"hold_reason":"memory","hold_forced":true`)
		rt.Contains(t, "the explanation", explained, "The router held the request for 20")
		rt.Contains(t, "the overview", rt.JSONAt(r.Get("/warmpath/overview").Body, "total"), `"forced":1,"held":1`)
		rt.Eventually(t, "the access log has the hold", func() bool {
			return strings.Contains(access.String(), `"hold_ms":20000,"hold_reason":"memory","hold_forced":true,"routing_delay_ms":0`)
		})
	})
}

func TestAHeldStreamIsKeptAliveAndSentWhenThereIsRoom(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, gate := crowded(t, router.Options{})
		stream := r.Open(rt.ChatPath, rt.Large("new").Streamed()).Stream()
		requireHeld(t, stream.Got, 15*time.Second)
		rt.Equal(t, "why, and whether it goes on", stream.Got.Header.Get("X-Warmpath-Hold-Reason")+" "+stream.Got.Header.Get("X-Warmpath-Hold-Ongoing"), "memory true")
		rt.Equal(t, "calls", len(r.Calls()), 1)
		gate.Open()
		got := stream.Finish().Is(t, http.StatusOK)
		rt.Equal(t, "it starts with a keep-alive", strings.HasPrefix(got.Body, rt.KeepAlive), true)
		rt.Contains(t, "the stream", got.Body, workertest.Closing)
		rt.Equal(t, "forced", r.Metric("holds_forced_total"), 0)
	})
}

func TestAHeldRequestTakesMemoryUntilItLeavesAndReachesNoWorker(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, _ := crowded(t, router.Options{})
		before := r.Metric("in_flight_bytes")
		body := rt.Large("leaves").Body()
		leaves := r.Open(rt.ChatPath, body)
		r.AwaitHeld(1)
		rt.Equal(t, "its body is in the budget", r.Metric("in_flight_bytes") > before+float64(len(body)), true)
		leaves.Close()
		r.AwaitHeld(0)

		aborted := r.Start(rt.ChatPath, rt.With(rt.Large("aborted").Body(), `"rid":"unwanted"`))
		r.AwaitHeld(1)
		time.Sleep(time.Second)
		r.Ask("/abort_request", `{"rid":"unwanted"}`)
		got := rt.Receive(t, aborted)
		got.IsError(t, http.StatusBadRequest, "request_aborted")
		rt.Equal(t, "the error tells of the hold", heldFor(got) >= time.Second, true)
		rt.Eventually(t, "their memory is free", func() bool { return r.Metric("in_flight_bytes") == before })
		rt.Equal(t, "calls", len(r.Calls()), 1)
	})
}

func TestShutdownSendsHeldRequestsAtOnce(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, gate := crowded(t, router.Options{})
		held := r.Start(rt.ChatPath, rt.Large("new").Body())
		r.AwaitHeld(1)
		stopped := make(chan error)
		r.Stopped = true
		go func() { stopped <- r.Router.Shutdown(context.Background()) }()
		rt.Equal(t, "it was held for under a second", heldFor(rt.Receive(t, held).Is(t, http.StatusOK)) < time.Second, true)
		gate.Open()
		rt.Equal(t, "Shutdown's error", rt.Receive(t, stopped), nil)
	})
}

func TestALateStreamGetsItsRefusalAsAStatus(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, _ := crowded(t, router.Options{SSEKeepAlive: time.Second, Hold: router.HoldOptions{Max: shortHold, RefuseLate: true}})
		refuse := func(limit time.Duration, headers ...string) {
			t.Helper()
			got := r.Post(rt.ChatPath, rt.Large(headers).Streamed(), headers...)
			requireTooMany(t, got, "cannot_meet_slo")
			if held := heldFor(got); held < limit/2 || held > limit {
				t.Errorf("with %q it was refused after %v, want just under %v", headers, held, limit)
			}
		}
		refuse(4*time.Second, "x-llm-d-slo-ttft-ms", "4000")
		refuse(10*time.Second, "x-sgl-ttft-slo-ms", "10000")
		unlimited := r.Open(rt.ChatPath, rt.Large("no limit").Streamed()).Stream()
		requireHeld(t, unlimited.Got, time.Second)
		unlimited.Close()

		r.Reload(func(o *router.Options) { o.Hold.FirstTokenSLO = 4 * time.Second })
		refuse(4*time.Second, "x-llm-d-slo-ttft-ms", "soon")
		rt.Equal(t, "refusals", r.Metric("late_requests_refused_total"), 3)
		rt.Equal(t, "calls", len(r.Calls()), 1)
	})
}

func TestAPrefillWaitsForAnAnswerThatHasALimit(t *testing.T) {
	for header, want := range map[string]string{"x-llm-d-slo-tpot-ms: 0": "", "x-llm-d-slo-tpot-ms: 20": "running_answers", "x-sgl-tps-slo: 50": "running_answers"} {
		t.Run(header, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r := rt.New(t, 1, holdsBriefly)
				r.Script(rt.HeldAtFirstToken(nil))
				r.Open(rt.ChatPath, rt.Hello.Streamed(), header).Stream().Until(workertest.Opening)
				r.Script(nil)
				got := r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(30000)).Body())
				rt.Equal(t, "the reason", got.Header.Get("X-Warmpath-Hold-Reason"), want)
			})
		})
	}
}

func TestAHeldRequestTakesNoPlaceUnderTheCap(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, gate := crowded(t, router.Options{Admission: router.AdmissionOptions{MaxOpen: 2, QueueSize: -1}})
		held := r.Start(rt.ChatPath, rt.Large("new").Body())
		r.AwaitHeld(1)
		requireHeld(t, r.Post(rt.ChatPath, rt.Hello.Body()), 0)
		time.Sleep(90 * time.Second) // past the queue's timeout
		gate.Open()
		requireHeld(t, rt.Receive(t, held), 90*time.Second)
		rt.Equal(t, "the wait for the cap", r.Metric("queue_wait_seconds_sum"), 0)
	})
}

func TestHeldRequestsStayAtTheGatesWhenTheFleetChanges(t *testing.T) {
	other := rt.SmallPool
	other.Model = "other"
	for name, change := range map[string]func(*rt.Rig){
		"another model joins": func(*rt.Rig) {},
		"their name comes to mean another model": func(r *rt.Rig) {
			r.Reload(func(o *router.Options) { o.ModelAliases = map[string]string{"m": other.Model} })
		},
	} {
		t.Run(name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				options := holdsBriefly
				options.ModelAliases = map[string]string{"m": workertest.Model}
				r, gate := crowded(t, options)
				var held []<-chan rt.Reply
				for i := range 4 {
					held = append(held, r.Start(rt.ChatPath, rt.Large(i).Streamed()))
				}
				r.AwaitHeld(4)
				time.Sleep(5 * time.Second)

				r.Workers = append(r.Workers, rt.NewWorkers(t, 1, other)...)
				prefilled := make(workertest.Gate)
				r.Script(rt.HeldInPrefill(prefilled))
				r.AddWorker(r.Workers[1])
				r.AwaitStatus(r.Workers[1], "healthy")
				change(r)
				gate.Open()
				time.Sleep(5 * time.Second)
				rt.Equal(t, "running and held", fmt.Sprint(r.Load(), r.Metric("held_requests")), "1 3")

				time.Sleep(10 * time.Second)
				r.AwaitHeld(0)
				prefilled.Open()
				for _, reply := range held {
					rt.Receive(t, reply).Is(t, http.StatusOK)
				}
				rt.Equal(t, "seconds held in all", int(r.Metric("hold_seconds_sum")), 5+3*20)
			})
		})
	}
}

func TestEachRankHasItsOwnRoom(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		options, worker := holdsBriefly, rt.SmallPool
		options.RouteToRanks, worker.Ranks = true, 2
		r := rt.Serve(t, options, rt.NewWorkers(t, 1, worker)...)
		r.Crowd(2)
		rt.Equal(t, "the sum of the ranks in use", r.Calls()[0].Rank+r.Calls()[1].Rank, 1)
		requireHeld(t, r.Post(rt.ChatPath, rt.Large("new").Body()), shortHold)
	})
}

func TestAPairIsHeldWholeAndByItsPrefillPolicy(t *testing.T) {
	for policy, want := range map[string]time.Duration{"cache_aware": 200 * time.Millisecond, "round_robin": 0} {
		t.Run(policy, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r := newPairRig(t, 1, router.Options{Policy: "random", Disaggregation: router.DisaggregationOptions{PrefillPolicy: policy}}, rt.SmallPool)
				r.Script((*workertest.Call).Hang)
				r.Open(rt.ChatPath, rt.Large("first").Streamed())
				r.AwaitOpen(2)
				r.decodeWith((*workertest.Call).Answer)
				held := r.Start(rt.ChatPath, rt.Large("new").Body(), "x-stainless-read-timeout", "0.4")
				time.Sleep(100 * time.Millisecond)
				rt.Equal(t, "both legs wait", len(r.Calls()) == 2, want > 0)
				requireHeld(t, rt.Receive(t, held), want)
			})
		})
	}
}

func TestIdleSessionsKeepRoomUntilTheyEndOrTheirWorkerDies(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 1, rt.SmallPool)...)
		opening := rt.Prose(6000, "first")
		r.LeaveIdleSession(opening, "x-session-id", "a")
		reserved := r.View(r.Workers[0]).ReservedTokens
		rt.Equal(t, "room is kept", reserved > 0, true)
		rt.Equal(t, "the gauge", r.Metric("worker_reserved_tokens"), float64(reserved))

		// Only the hint ties this history, rewritten after its first block, to the session.
		rewritten := rt.NewChat(opening[:100] + rt.Prose(1000)).Body()
		r.Ask(rt.ChatPath, rewritten, "x-session-id", "a", "x-claude-code-agent-id", "sub", "x-dynamo-session-final", "true")
		rt.Equal(t, "room is kept after a subagent's last turn", r.Metric("worker_reserved_tokens") > 0, true)
		r.Ask(rt.ChatPath, rewritten, "x-session-id", "a", "x-dynamo-session-final", "true")
		rt.Equal(t, "room kept after the last turn", r.Metric("worker_reserved_tokens"), 0)

		r.LeaveIdleSession(rt.Prose(6000, "second"))
		rt.Equal(t, "room is kept without a hint", r.Metric("worker_reserved_tokens") > 0, true)
		r.Workers[0].Kill()
		r.Post(rt.ChatPath, rt.Hello.Body())
		rt.Equal(t, "room kept on a dead worker", r.Metric("worker_reserved_tokens"), 0)
	})
}

func TestIdleSessionsInHostMemoryHoldNobody(t *testing.T) {
	for hostRatio, want := range map[int]string{0: "memory", 4: ""} {
		t.Run(fmt.Sprint(hostRatio), func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				worker := rt.SmallPool
				worker.Info = map[string]any{"enable_hierarchical_cache": hostRatio > 0, "hicache_ratio": hostRatio}
				r := rt.Serve(t, holdsBriefly, rt.NewWorkers(t, 1, worker)...)
				r.LeaveIdleSession(rt.Prose(6000, "session"))
				r.Script((*workertest.Call).Hang)
				r.Open(rt.ChatPath, rt.NewChat(rt.Prose(4000, "backlog")).Streamed())
				r.AwaitOpen(1)
				r.Script(nil)
				got := r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(8000, "new")).Body())
				rt.Equal(t, "the reason for a hold", got.Header.Get("X-Warmpath-Hold-Reason"), want)
			})
		})
	}
}

func TestANodeStreamWithoutKeepAlivesIsSentBeforeFetchGivesUp(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, _ := crowded(t, router.Options{SSEKeepAlive: -1})
		got := r.Post(rt.ChatPath, rt.Large("new").Streamed(), "x-stainless-runtime", "node", "x-stainless-timeout", "600")
		requireHeld(t, got, 150*time.Second)
	})
}

func TestAHeldRequestDoesNotWaitInAQueueThatLetsNoneWait(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, _ := crowded(t, router.Options{Admission: router.AdmissionOptions{MaxOpen: 2, QueueSize: -1}})
		started := time.Now()
		held := r.Start(rt.ChatPath, rt.Large("new").Body(), "x-stainless-read-timeout", "20")
		r.AwaitHeld(1)
		r.Script(rt.HeldAtFirstToken(nil))
		r.Open(rt.ChatPath, rt.Hello.Streamed())
		r.AwaitOpen(2)
		got := <-held
		if waited := time.Since(started); waited > 20*time.Second {
			t.Errorf("a client that waits 20 s got %d (%s) after %v", got.Status, http.StatusText(got.Status), waited)
		}
	})
}
