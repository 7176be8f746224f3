package router_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func explained(r *rt.Rig, reply rt.Reply) diagnosis.Explanation {
	r.T.Helper()
	return readDiagnosed[diagnosis.Explanation](r, "/warmpath/requests/"+reply.Header.Get("X-Request-Id"))
}

type workerTrouble struct {
	URL       string
	LastError *struct {
		Text string
		At   time.Time
	} `json:"last_error"`
	RetryAt *time.Time `json:"retry_at"`
}

func troubleOf(r *rt.Rig, worker *workertest.Worker) (now time.Time, _ workerTrouble) {
	r.T.Helper()
	overview := readDiagnosed[struct {
		Time    time.Time
		Workers []workerTrouble
	}](r, overviewPath)
	for _, w := range overview.Workers {
		if w.URL == worker.URL {
			return overview.Time, w
		}
	}
	r.T.Fatalf("the overview lacks %s", worker.URL)
	return
}

func TestARetryShowsTheWorkerThatFailedItAndWhyThatIsThenLeftOut(t *testing.T) {
	const secret = "the prompt, quoted by the worker"
	tests := []struct {
		name            string
		spoil           func(*workertest.Worker)
		outcome, reason string
		// pause is the most that the worker may wait for its next try.
		pause time.Duration
	}{
		{"dead", (*workertest.Worker).Kill, "refused", "down", time.Second},
		{"frozen", func(w *workertest.Worker) { w.Freeze() }, "stopped answering", "silent", 0},
		{"failing", func(w *workertest.Worker) {
			w.Script(func(c *workertest.Call) { c.Fail(http.StatusInternalServerError, secret) })
		}, "answered 500 Internal Server Error", "breaker_open", time.Minute},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				options := router.Options{DebugHeaders: true}
				options.Breaker.FailureThreshold = 1
				r := rt.New(t, 2, options)
				system := diagnosedText(1, 2000)
				first := askDiagnosed(r, system, "one")
				holder := r.ServedBy(first)
				rt.Equal(t, "the log of a request that went well", len(explained(r, first).AttemptLog), 0)
				_, calm := troubleOf(r, holder)
				rt.Equal(t, "a calm worker", calm, workerTrouble{URL: holder.URL})
				time.Sleep(10 * time.Second) // until its connections are closed

				tt.spoil(holder)
				e := explained(r, askDiagnosed(r, system, "two"))
				if len(e.AttemptLog) != 2 || len(e.Exclusions) != 1 || len(e.Candidates) != 1 {
					t.Fatalf("got %+v", e)
				}
				failed, served := e.AttemptLog[0], e.AttemptLog[1]
				rt.Equal(t, "the first attempt", fmt.Sprint(failed.Number, failed.Worker, failed.Failed), fmt.Sprint(1, holder.URL, true))
				rt.Contains(t, "its outcome", failed.Outcome, tt.outcome)
				rt.Equal(t, "the second", fmt.Sprint(served.Worker, served.Failed, served.Outcome), fmt.Sprint(e.Worker, false, "answered 200"))
				rt.Equal(t, "why it was left out", e.Exclusions[0].Reason, "tried")
				rt.Contains(t, "the summary", e.Summary, "Attempt 1 failed on "+holder.URL)

				later := explained(r, askDiagnosed(r, "another", "three"))
				if len(later.Exclusions) != 1 || later.Exclusions[0].Reason != tt.reason || later.Exclusions[0].Worker != holder.URL {
					t.Errorf("got %+v, want it left out as %s", later.Exclusions, tt.reason)
				}
				now, trouble := troubleOf(r, holder)
				if trouble.LastError == nil || trouble.RetryAt == nil || now.Sub(trouble.LastError.At) > time.Second {
					t.Fatalf("at %v got %+v", now, trouble)
				}
				rt.Contains(t, "its last error", trouble.LastError.Text, tt.outcome)
				if wait := trouble.RetryAt.Sub(now); wait > tt.pause || wait < tt.pause-time.Second {
					t.Errorf("it is tried again in %v, want %v", wait, tt.pause)
				}
				rt.Lacks(t, "what the operator sees", r.Get(overviewPath).Body+r.Get("/warmpath/requests").Body, secret)
			})
		})
	}
}

func TestLoadIsCitedOnlyUnderAPolicyThatGoesByIt(t *testing.T) {
	for policy, want := range map[string]string{
		"round_robin":     "held more of the prompt, but round_robin did not go by the cache.",
		"cache_threshold": "held more of the prompt, but its requests in flight were 1, against 0.",
	} {
		t.Run(policy, func(t *testing.T) {
			options := router.Options{Policy: policy}
			options.PolicyOptions.BalanceRelThreshold = 1
			r := rt.New(t, 2, options)
			body := fmt.Sprintf(`{"messages":[{"role":"user","content":%q}],"stream":true}`, diagnosedText(1, 2000))
			r.Script(rt.HeldAtFirstToken(nil))
			r.Open(rt.ChatPath, body).Stream()
			r.Script(nil)
			rt.Contains(t, "the summary", explained(r, r.Ask(rt.ChatPath, body)).Summary, want)
		})
	}
}
