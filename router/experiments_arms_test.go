package router_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// labelCanary makes the last worker the group "new", and the others "old".
func labelCanary(r *rt.Rig) (canary *workertest.Worker) {
	for i, worker := range r.Workers {
		version := map[bool]string{false: "old", true: "new"}[i == len(r.Workers)-1]
		r.Operate(http.MethodPatch, "/workers/"+url.PathEscape(worker.URL), `{"labels":{"version":"`+version+`"}}`).Is(r.T, http.StatusAccepted)
	}
	return r.Workers[len(r.Workers)-1]
}

func weightsInForce(r *rt.Rig) string {
	body := r.Get("/warmpath/split").Body
	return rt.JSONAt(body, "source") + " " + rt.JSONAt(body, "weights", "old") + ":" + rt.JSONAt(body, "weights", "new")
}

func callsOn(r *rt.Rig, worker *workertest.Worker) int {
	r.ForgetCalls()
	for i := range 40 {
		r.Ask(rt.ChatPath, rt.NewChat(fmt.Sprint("Afterwards ", i)).Streamed())
	}
	return len(worker.Calls())
}

// chatUntilTheEnd opens ten sessions a second.
func chatUntilTheEnd(r *rt.Rig, id string) experiment.Report {
	var clients sync.WaitGroup
	ctx, leave := context.WithCancel(r.T.Context())
	defer clients.Wait()
	defer leave()
	for i := 0; i%10 != 0 || r.Experiment(id).Status == experiment.Running; i++ {
		clients.Go(func() {
			r.Fetch(ctx, http.MethodPost, r.URL+rt.ChatPath, rt.NewChat(fmt.Sprint("Session ", i)).Streamed())
		})
		time.Sleep(100 * time.Millisecond)
	}
	return r.Experiment(id)
}

func answersAfter(wait time.Duration) func(*workertest.Call) {
	return func(call *workertest.Call) {
		time.Sleep(wait)
		call.Answer()
	}
}

func TestACanaryThatDoesHarmIsRolledBack(t *testing.T) {
	for name, test := range map[string]struct {
		harm      func(*workertest.Worker)
		guardrail string
	}{
		"it fails": {func(w *workertest.Worker) {
			w.Script(func(call *workertest.Call) { call.Fail(http.StatusInternalServerError, "broken") })
		}, "errors"},
		"it dies":  {(*workertest.Worker).Kill, "errors"},
		"it hangs": {func(w *workertest.Worker) { w.Script((*workertest.Call).Hang) }, "latency"},
	} {
		t.Run(name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r := rt.New(t, 4, router.Options{})
				canary := labelCanary(r)
				id := r.ExperimentCall(http.MethodPost, "", `{"label":"version","control":"old","candidate":"new","period_secs":30,"pairs":1}`, http.StatusCreated).ID
				rt.Equal(t, "the split meanwhile", weightsInForce(r), `"experiment" 75:25`)
				test.harm(canary)
				report := chatUntilTheEnd(r, id)
				rt.Equal(t, report.Reason, report.Guardrail, test.guardrail)
				rt.Equal(t, "the arm", report.GuardrailArm, experiment.Candidate)
				rt.Equal(t, "the split afterwards", weightsInForce(r), `"api" 100:0`)
				rt.Equal(t, "calls on the canary", callsOn(r, canary), 0)
			})
		})
	}
}

func TestAFasterCanaryWinsAndItsPromotionMovesTheSplit(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 2, router.Options{Split: router.Split{Label: "version", Weights: map[string]float64{"old": 100, "new": 0}}})
		canary := labelCanary(r)
		r.Script(answersAfter(80 * time.Millisecond))
		canary.Script(answersAfter(20 * time.Millisecond))
		const body = `{"label":"version","control":"old","candidate":"new","period_secs":3,"washout_secs":0,"pairs":8}`
		report := chatUntilTheEnd(r, r.ExperimentCall(http.MethodPost, "", body, http.StatusCreated).ID)
		rt.Equal(t, report.Reason, report.WinnerArm, experiment.Candidate)
		rt.Equal(t, "the split afterwards", weightsInForce(r), `"configuration" 100:0`)
		r.ExperimentCall(http.MethodPost, "/"+report.ID+"/promote", "", http.StatusOK)
		rt.Equal(t, "the promoted split", weightsInForce(r), `"api" 0:100`)
		rt.Equal(t, "calls on the canary", callsOn(r, canary), 40)
	})
}

func TestTwoModelsAreComparedUnderAnAlias(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.Serve(t, router.Options{}, newModels(t, "a", "b")...)
		labelCanary(r)
		refusal := r.Operate(http.MethodPost, rt.ExperimentsPath, `{"label":"version","control":"old","candidate":"new"}`)
		rt.Contains(t, "a test by label", refusal.Is(t, http.StatusBadRequest).Body, "compare the models under an alias")
		id := r.ExperimentCall(http.MethodPost, "", `{"alias":"chat","control":"a","candidate":"b","washout_secs":0}`, http.StatusCreated).ID
		for i := range 30 {
			r.Ask("/v1/completions", forModel("chat"), "X-Session-Id", fmt.Sprint(i))
		}
		shares := r.Shares()
		spread(r, forModel("a"))
		periods := r.ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK).Periods
		rt.Equal(t, "the alias's requests alone count", fmt.Sprint([]int64{periods[0].Requests, periods[1].Requests}), fmt.Sprint(shares))
		r.ExperimentCall(http.MethodPost, "/"+id+"/promote", `{"policy":"b"}`, http.StatusOK)
		rt.Equal(t, "calls after the promotion", spread(r, forModel("chat")), "[0 6]")
	})
}

func TestAnArmHasHoldingOfItsOwn(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, _ := crowded(t, holdsBriefly)
		for i, test := range []struct {
			candidate string
			want      time.Duration
		}{{"cache_aware:max_hold_secs=0", 0}, {"round_robin:max_hold_secs=2", 2 * time.Second}} {
			id := r.StartInCandidate("cache_aware", test.candidate, "")
			r.Reread()
			requireHeld(t, r.Post(rt.ChatPath, rt.Large(i).Body()), test.want)
			r.ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
		}
		requireHeld(t, r.Post(rt.ChatPath, rt.Large("after").Body()), shortHold)

		id := r.StartInCandidate("cache_aware", "cache_aware:ttft_slo_secs=0.001,refuse_late_requests=true", "")
		r.ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
		r.ExperimentCall(http.MethodPost, "/"+id+"/promote", `{"policy":"candidate"}`, http.StatusOK)
		r.Post(rt.ChatPath, rt.Large("late").Body()).Is(t, http.StatusTooManyRequests)
	})
}

func TestAnArmHasPolicySettingsOfItsOwn(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 4, router.Options{Policy: "prefix_hash", DebugHeaders: true})
	workersUsed := func() int {
		used := make(map[*workertest.Worker]bool)
		for i := range 20 {
			used[r.ServedBy(r.Ask(rt.ChatPath, rt.NewChat(rt.Prose(400)+rt.Prose(800, i)).Body()))] = true
		}
		return len(used)
	}
	rt.Equal(t, "workers for one prefix", workersUsed(), 1)
	for candidate, want := range map[string]string{
		"prefix_hash:hold=0":                             "there is no setting hold; an arm may have assignment_mode,",
		"prefix_hash:cache_threshold=0.5":                "cache_threshold has no effect under prefix_hash",
		"prefix_hash:tpot_slo_ms=50":                     "tpot_slo_ms has no effect while no request is held",
		"prefix_hash:prefix_token_count=1.5":             "give a whole number",
		"cache_aware:max_hold_secs=nan":                  "max_hold_secs is nan; give a number from 0",
		"cache_aware:refuse_late_requests=maybe":         "give true or false",
		"cache_threshold:cache_threshold=2":              "use a number from 0 to 1",
		"manual:assignment_mode=nearest,max_idle_secs=1": "unknown assignment mode",
	} {
		got := r.Operate(http.MethodPost, rt.ExperimentsPath, `{"control":"prefix_hash","candidate":"`+candidate+`"}`)
		rt.Contains(t, candidate, got.Is(t, http.StatusBadRequest).Body, want)
	}
	r.StartInCandidate("cache_threshold:cache_threshold=0.9", "prefix_hash:prefix_token_count=1024", "")
	rt.Equal(t, "a longer prefix spreads them", workersUsed() > 1, true)
}

func TestAnExperimentUndoesNoSplitOfOtherGroups(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := withVersions(rt.New(t, 3, router.Options{}), "old", "new", "third")
		const body, third = `{"label":"version","control":"old","candidate":"new"}`, `{"label":"version","weights":{"third":1}}`
		id := r.ExperimentCall(http.MethodPost, "", body, http.StatusCreated).ID
		r.Operate(http.MethodPut, splitPath, third).Is(t, http.StatusOK)
		r.Workers[1].Kill()
		rt.Equal(t, "the guardrail", chatUntilTheEnd(r, id).Guardrail, "errors")
		rt.Equal(t, "calls after the rollback", spread(r, forModel("")), "[0 0 6]")

		withVersions(r, "old", "third", "new")
		for _, other := range []string{third, `{"alias":"chat","weights":{"` + workertest.Model + `":1}}`} {
			before := r.Operate(http.MethodPut, splitPath, other).Is(t, http.StatusOK).Body
			r.Operate(http.MethodPost, rt.ExperimentsPath+"/"+id+"/promote", `{"policy":"new"}`).Is(t, http.StatusConflict)
			r.Operate(http.MethodPost, rt.ExperimentsPath, body).Is(t, http.StatusConflict)
			rt.Equal(t, "the split", r.Get(splitPath).Body, before)
		}
	})
}

func TestAnExperimentWhoseSplitWouldBeTooWideIsRefused(t *testing.T) {
	options := router.Options{Split: router.Split{Label: "version", Weights: map[string]float64{"old": 1}}}
	for i := range 15 {
		options.Split.Weights[fmt.Sprint(i)] = 0
	}
	r := withVersions(rt.New(t, 2, options), "old", "new")
	got := r.Operate(http.MethodPost, rt.ExperimentsPath, `{"label":"version","control":"old","candidate":"new"}`)
	rt.Contains(t, "the refusal", got.Is(t, http.StatusBadRequest).Body, "17 groups")
}

func TestACanaryThatLosesHalfOfItsPairIsRolledBack(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := newPairRig(t, 2, router.Options{}, workertest.Options{})
		withVersions(r.Rig, "old", "new", "old", "new")
		id := r.ExperimentCall(http.MethodPost, "", `{"label":"version","control":"old","candidate":"new"}`, http.StatusCreated).ID
		r.RemoveWorker(r.decode[1])
		rt.Contains(t, "the report", r.Get(splitPath).Body, "its share goes to the others")
		time.Sleep(time.Minute)
		rt.Equal(t, "the guardrail", r.Experiment(id).Guardrail, "errors")
	})
}
