package router_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func requirePlacesBy(r *rt.Rig, policy string) {
	r.T.Helper()
	if !r.PlacesBy(policy) {
		r.T.Fatalf("%s is not in force", policy)
	}
}

func TestAnExperimentSwitchesPoliciesAndKeepsTheIndex(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 3, router.Options{DebugHeaders: true, Keys: router.Keys{Admin: []string{"admin-key"}}})
		warm := rt.NewChat(rt.Prose(500)).Body()
		home := r.ServedBy(r.Ask(rt.ChatPath, warm))
		const body = `{"control":"random","candidate":"round_robin","period_secs":0.1,"pairs":1000,"ttft_slo_secs":60}`
		r.Post(rt.ExperimentsPath, body).Is(t, http.StatusUnauthorized)
		id := r.ExperimentCall(http.MethodPost, "", body, http.StatusCreated).ID
		r.Operate(http.MethodPost, rt.ExperimentsPath, body).Is(t, http.StatusConflict)
		rt.Eventually(t, "each arm has placed a request, and a pair is measured", func() bool {
			r.Ask(rt.ChatPath, rt.NewChat("Hello").Streamed())
			return r.Experiment(id).PairsMeasured > 0 && r.Metric("policy_decisions_total", "random")*r.Metric("policy_decisions_total", "round_robin") > 0
		})
		report := r.ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
		rt.Equal(t, "status", report.Status, experiment.Stopped)
		rt.Equal(t, "the control's share within the limit", report.Differences.WithinLimit.Control, 1)
		requirePlacesBy(r, policies.Default)
		again := r.Ask(rt.ChatPath, warm)
		rt.Equal(t, "the warm prompt's worker", r.ServedBy(again), home)
		rt.Equal(t, "it is matched", again.MatchedTokens() > 400, true)
		rt.Contains(t, "the log", r.Log.String(), "experiment begins a period")
	})
}

func TestExperimentsAndPromotionsMeetReloads(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 2, rt.InOrder(router.Options{Policy: "mine"}))
	id := r.StartInCandidate("mine", "round_robin", "")
	r.Reread()
	requirePlacesBy(r, "round_robin")
	broken := r.Options
	broken.Policy, broken.NewPolicy = "unheard_of", nil
	rt.Equal(t, "a bad reload fails under an experiment", r.Router.Reload(broken) != nil, true)
	r.ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
	for range 2 {
		rt.Equal(t, "the custom policy's choice", r.ServedBy(r.Ask(rt.ChatPath, rt.NewChat("Hi").Body())), r.ServedBy(r.Ask(rt.ChatPath, rt.NewChat("Hello").Body())))
	}

	r.ExperimentCall(http.MethodPost, "/"+id+"/promote", `{"policy":"candidate"}`, http.StatusOK)
	r.Reread()
	requirePlacesBy(r, "round_robin")
	running := r.StartInCandidate("round_robin", "mine", "")
	requirePlacesBy(r, "mine")
	r.Reload(func(o *router.Options) { o.Policy, o.NewPolicy = "random", nil })
	requirePlacesBy(r, "random")
	rt.Equal(t, "the promotion has ended", r.Experiment(id).Promotion.Ended, true)
	rt.Contains(t, "why it stopped", r.Experiment(running).Reason, "does not have the policy mine")

	id = r.StartInCandidate("random", "least_load", "")
	r.Reload(func(o *router.Options) { o.Policy = "power_of_two" })
	requirePlacesBy(r, "least_load")
	r.ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
	requirePlacesBy(r, "power_of_two")
}

func TestAnExperimentSwitchesPrefillButNotDecode(t *testing.T) {
	t.Parallel()
	r := newPairRig(t, 1, router.Options{Disaggregation: router.DisaggregationOptions{PrefillPolicy: "random"}}, workertest.Options{})
	r.StartInCandidate("random", "round_robin", "")
	r.Ask(rt.ChatPath, rt.NewChat("Hello").Body())
	rt.Equal(t, "prefill placements", r.Metric("policy_decisions_total", "round_robin", r.prefill[0].URL), 1)
	rt.Equal(t, "decode placements", r.Metric("policy_decisions_total", "least_requests", r.decode[0].URL), 1)
}

func TestACandidateUnderWhichRequestsHangIsRolledBack(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 2, router.Options{})
		for range 25 {
			r.Ask(rt.ChatPath, rt.NewChat("Before").Streamed())
		}
		id := r.StartInCandidate(policies.Default, "round_robin", `,"ttft_slo_secs":0.5`)
		// The rest must not arrive at the very instant of the start, and of the last answer.
		time.Sleep(time.Millisecond)
		var clients sync.WaitGroup
		ctx, leave := context.WithCancel(t.Context())
		defer clients.Wait()
		defer leave()
		r.Script((*workertest.Call).Hang)
		for range 30 {
			clients.Go(func() { r.Fetch(ctx, http.MethodPost, r.URL+rt.ChatPath, rt.NewChat("During").Streamed()) })
		}
		report := r.AwaitExperiment(id, experiment.Stopped)
		rt.Contains(t, "the reason", report.Reason, "was rolled back")
		r.AwaitOpen(30)
		r.Script((*workertest.Call).Answer)
		rt.Eventually(t, "the configured policy is back", func() bool { return r.PlacesBy(policies.Default) })
	})
}

func TestALongStreamCountsByItsFirstToken(t *testing.T) {
	t.Parallel()
	r := rt.New(t, 1, router.Options{})
	gate := make(workertest.Gate)
	r.Script(rt.HeldAtFirstToken(gate))
	id := r.StartInCandidate("random", "round_robin", `,"ttft_slo_secs":60`)
	stream := r.Open(rt.ChatPath, rt.NewChat("Hello").Streamed()).Stream().Until(workertest.Opening)
	period := r.ExperimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK).Periods[0]
	gate.Open()
	stream.Finish()
	rt.Equal(t, "requests", period.Requests, 1)
	rt.Equal(t, "requests once it has ended", r.Experiment(id).Periods[0].Requests, 1)
	rt.Equal(t, "the share within the limit", *period.WithinLimit, 1)
}

func TestAnExperimentWarnsOfAShortWashout(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	// Diagnosis follows one block in eight, so a short prompt may have none.
	repeated := rt.NewChat(rt.Prose(8000)).Body()
	for range 60 {
		r.Ask(rt.ChatPath, repeated)
	}
	id := r.StartInCandidate("random", "round_robin", "")
	rt.Eventually(t, "the report warns of the washout", func() bool {
		return strings.Contains(strings.Join(r.Experiment(id).Warnings, "\n"), "shorter than the traffic's cache reuse")
	})
}

func TestARouterLetsGoOfItsStateFolder(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		options := router.Options{StateDir: t.TempDir()}
		first := rt.Must(router.New(options))
		_, err := router.New(options)
		rt.Contains(t, "a second router's error", fmt.Sprint(err), "in use by another router")
		rt.Equal(t, "Shutdown", first.Shutdown(t.Context()), nil)
		rt.Equal(t, "Shutdown", rt.Must(router.New(options)).Shutdown(t.Context()), nil)
	})
}
