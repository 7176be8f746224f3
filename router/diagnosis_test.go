package router_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// diagnosedText is the same for the same seed. The test model has a token for each byte.
func diagnosedText(seed, tokens int) string {
	random, text := rand.New(rand.NewPCG(uint64(seed), 7)), make([]byte, tokens)
	for i := range text {
		text[i] = "abcdefghijklmnopqrstuvwxyz    "[random.IntN(30)]
	}
	return string(text)
}

func askDiagnosed(r *rt.Rig, system, question string, headers ...string) rt.Reply {
	r.T.Helper()
	return r.Ask("/v1/chat/completions", fmt.Sprintf(`{"messages":[{"role":"system","content":%q},{"role":"user","content":%q}]}`, system, question), headers...)
}

func readDiagnosed[T any](r *rt.Rig, path string) (value T) {
	r.T.Helper()
	if err := json.Unmarshal([]byte(r.Get(path).Is(r.T, http.StatusOK).Body), &value); err != nil {
		r.T.Fatal(err)
	}
	return value
}

func TestDiagnosisNamesEachPlantedCause(t *testing.T) {
	// Five documents go round, so that no policy that takes turns sends one to the same worker again.
	documents := func(r *rt.Rig, rounds int) {
		for i := range 5 * rounds {
			askDiagnosed(r, diagnosedText(i%5, 1500), fmt.Sprint("question ", i))
		}
	}
	tests := []struct {
		name, policy string
		workers      int
		options      workertest.Options
		traffic      func(*rt.Rig)
		want         diagnosis.Cause
	}{
		{name: "clean", workers: 3, traffic: func(r *rt.Rig) { documents(r, 4) }},
		{name: "a small cache", workers: 1, options: workertest.Options{CapacityTokens: 3500}, traffic: func(r *rt.Rig) { documents(r, 3) }, want: diagnosis.Evicted},
		{name: "round robin", workers: 3, policy: "round_robin", traffic: func(r *rt.Rig) { documents(r, 4) }, want: diagnosis.RoutedAway},
		{name: "a flush behind the router's back", workers: 1, want: diagnosis.StaleIndex, traffic: func(r *rt.Rig) {
			documents(r, 2)
			r.Fetch(r.T.Context(), http.MethodPost, r.Workers[0].URL+"/flush_cache", "").Is(r.T, http.StatusOK)
			documents(r, 1)
		}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			r := rt.Serve(t, router.Options{Policy: tt.policy}, rt.NewWorkers(t, tt.workers, tt.options)...)
			tt.traffic(r)
			d := readDiagnosed[diagnosis.Diagnosis](r, "/warmpath/diagnosis")
			if (len(d.Findings) == 0) != (tt.want == "") || tt.want != "" && d.Findings[0].Cause != tt.want {
				t.Errorf("got %+v from %+v, want %q", d.Findings, d.Causes, tt.want)
			}
			var uncached, explained int64
			for _, call := range r.Calls() {
				uncached += int64(call.Usage().PromptTokens - call.Usage().CachedTokens)
			}
			for _, cause := range d.Causes.List() {
				explained += cause.Tokens
			}
			if explained != uncached || d.UncachedTokens != uncached || d.Basis != diagnosis.Reported || len(d.CacheSizes) != 4 {
				t.Errorf("the workers computed %d tokens; got %+v", uncached, d)
			}
		})
	}
}

func TestDiagnosisPlacesATimestamp(t *testing.T) {
	const client = `<b>billing</b> "app"`
	for name, options := range map[string]workertest.Options{"tokens": {}, "bytes": {Tokenizer: t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			r := rt.Serve(t, router.Options{DebugHeaders: true}, rt.NewWorkers(t, 2, options)...)
			var last rt.Reply
			for i := range 10 {
				askDiagnosed(r, diagnosedText(1, 3000), diagnosedText(100+i, 300), "User-Agent", "tidy")
				now := time.Unix(int64(i), 0).UTC().Format(time.RFC3339)
				last = askDiagnosed(r, diagnosedText(2, 600)+now+diagnosedText(3, 3000), diagnosedText(200+i, 300), "X-Client-Id", client)
			}
			// Without a tokenizer a block is 256 of this model's tokens.
			slack := map[string]int{"tokens": 64, "bytes": 160}[name]
			findings := readDiagnosed[diagnosis.Diagnosis](r, "/warmpath/diagnosis").Findings
			if len(findings) != 1 {
				t.Fatalf("got %+v", findings)
			}
			f := findings[0]
			if f.Cause != diagnosis.VolatilePrefix || f.Client != client || *f.PositionTokens < 608-slack || *f.PositionTokens > 608+slack ||
				f.Part.Role != "system" || *f.Part.Message != 0 || f.Tokens < 7*3000 || f.Tokens > 10*3000 {
				t.Errorf("got %+v at token %d", f, *f.PositionTokens)
			}

			e := readDiagnosed[diagnosis.Explanation](r, "/warmpath/requests/"+last.Header.Get("X-Request-Id"))
			if e.Cause != diagnosis.VolatilePrefix || e.Worker != r.ServedBy(last).URL || len(e.Candidates) != 2 ||
				!e.Candidates[0].Chosen || e.Candidates[0].CostSecs == nil || e.Candidates[0].Worker != e.Worker {
				t.Errorf("got %+v", e)
			}
			rt.Lacks(t, "the diagnosis", r.Get("/warmpath/diagnosis").Body+r.Get("/warmpath/requests").Body, "<b>")
		})
	}
}

func TestDiagnosisNamesASlowWorker(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 2, router.Options{Policy: "round_robin"})
		for i, delay := range []time.Duration{5 * time.Millisecond, 65 * time.Millisecond} {
			r.Workers[i].Script(func(c *workertest.Call) {
				time.Sleep(delay)
				c.Answer()
			})
		}
		var b diagnosis.Bottleneck
		for i := 0; b.Kind != diagnosis.SlowWorker && i < 200; i++ {
			askDiagnosed(r, "be brief", diagnosedText(i, 100))
			b = readDiagnosed[diagnosis.Diagnosis](r, "/warmpath/diagnosis").Bottleneck
		}
		if b.Kind != diagnosis.SlowWorker || b.Worker != r.Workers[1].URL {
			t.Errorf("got %+v", b)
		}
	})
}

func TestRecentRequestsAreExplained(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	empty := r.Get("/warmpath/diagnosis").Is(t, http.StatusOK).Body
	rt.Contains(t, "the diagnosis", empty, `"findings":[]`)
	rt.Contains(t, "the diagnosis", empty, `"kind":"unknown"`)
	const id = "a/b c?%.."
	askDiagnosed(r, "a secret", "hello", "X-Request-Id", id, "User-Agent", "agent/1")
	askDiagnosed(r, "a secret", "hello", "X-Request-Id", "second")

	if e := readDiagnosed[diagnosis.Explanation](r, "/warmpath/requests/"+url.PathEscape(id)); e.ID != id || e.Client != "agent/1" || e.Cause != diagnosis.FirstSeen {
		t.Errorf("got %+v", e)
	}
	if list := readDiagnosed[diagnosis.Requests](r, "/warmpath/requests?limit=1").Requests; len(list) != 1 || list[0].ID != "second" {
		t.Errorf("got %+v", list)
	}
	rt.Lacks(t, "the requests", r.Get("/warmpath/requests").Body, "secret")
	rt.Contains(t, "the message", r.Get("/warmpath/requests/third").IsError(t, http.StatusNotFound, "request_not_found"), "x-request-id")
	r.Get("/warmpath/requests?limit=0").Is(t, http.StatusBadRequest)
}

func TestDiagnosisSaysThatItIsOff(t *testing.T) {
	r := rt.New(t, 1, router.Options{DisableDiagnosis: true})
	askDiagnosed(r, "be brief", "hello")
	for _, path := range []string{"/warmpath/diagnosis", "/warmpath/requests", "/warmpath/requests/id"} {
		rt.Contains(t, "the message", r.Get(path).IsError(t, http.StatusNotFound, "diagnosis_disabled"), "--disable-diagnosis")
	}
}

func TestALostWorkersMissesAreTheirOwnCause(t *testing.T) {
	for name, lose := range map[string]func(*rt.Rig){
		"stopped": func(r *rt.Rig) { r.Workers[0].Kill() },
		"removed": func(r *rt.Rig) { r.RemoveWorker(r.Workers[0]); r.AwaitListed(r.Workers[1].URL) },
		"restarted": func(r *rt.Rig) {
			r.Workers[0].Kill()
			r.Workers[0].Restart()
			time.Sleep(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r := rt.New(t, 2, router.Options{})
				documents := func() {
					for i := range 24 {
						askDiagnosed(r, diagnosedText(i, 1500), "why?")
						time.Sleep(100 * time.Millisecond)
					}
				}
				documents()
				held := int64(1500 * len(r.Workers[0].Calls()))
				lose(r)
				documents()
				d := readDiagnosed[diagnosis.Diagnosis](r, "/warmpath/diagnosis")
				if f := d.Findings; len(f) != 1 || f[0].Cause != diagnosis.LostWorker || f[0].Worker != r.Workers[0].URL || f[0].Tokens < held*9/10 || f[0].Tokens > held*11/10 {
					t.Errorf("the worker held %d tokens; got %+v from %+v", held, f, d.Causes)
				}
				rt.Lacks(t, "the diagnosis", strings.ToLower(fmt.Sprint(d)), "add workers")
			})
		})
	}
}

func TestTheReportedHitRateIsTheWorkersOwnOnDefaultFlags(t *testing.T) {
	rt.EachMode(t, rt.StreamingRoutes, func(t *testing.T, route rt.Route, stream bool) {
		r := rt.Serve(t, router.Options{}, rt.NewWorkers(t, 2, workertest.Options{NoCacheReport: true})...)
		for i := range 8 {
			// Chats are counted, so a route that is not must not tilt the rate.
			r.Ask(route.Path, route.Body(rt.Prose(1000, i%6), stream))
			r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(1000, "chat", i%2)).Body())
		}
		rates := readDiagnosed[diagnosis.Diagnosis](r, "/warmpath/diagnosis").HitRate
		tolerance := map[bool]float64{true: 0.01, false: 1e-9}[route.Path == "/v1/messages"]
		if math.Abs(*rates.Reported-r.HitRate()) > tolerance || *rates.Reported > *rates.Attainable {
			t.Errorf("reported %v and attainable %v; the workers had %v", *rates.Reported, *rates.Attainable, r.HitRate())
		}
	})
}
