package router_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/replica/natstest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

const experimentsPath = "/warmpath/experiments"

func (r *rig) experimentCall(method, path, body string, status int) (report experiment.Report) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.operate(method, experimentsPath+path, body).is(r.t, status).body), &report); err != nil {
		r.t.Fatal(err)
	}
	return report
}

func (r *rig) experiment(id string) experiment.Report {
	r.t.Helper()
	return r.experimentCall(http.MethodGet, "/"+id, "", http.StatusOK)
}

// startInCandidate starts experiments until one begins with an hour of its candidate.
func (r *rig) startInCandidate(control, candidate, more string) (id string) {
	r.t.Helper()
	body := fmt.Sprintf(`{"control":%q,"candidate":%q,"period_secs":3600,"washout_secs":0%s}`, control, candidate, more)
	for {
		report := r.experimentCall(http.MethodPost, "", body, http.StatusCreated)
		if report.Current.Arm == experiment.Candidate {
			return report.ID
		}
		r.experimentCall(http.MethodPost, "/"+report.ID+"/stop", "", http.StatusOK)
	}
}

// placesBy sends a request, and reports whether this policy placed it.
func (r *rig) placesBy(policy string) bool {
	r.t.Helper()
	before := r.metric("policy_decisions_total", policy)
	r.ask(chatPath, newChat("Which policy?").body())
	return r.metric("policy_decisions_total", policy) > before
}

func (r *rig) requirePlacesBy(policy string) {
	r.t.Helper()
	if !r.placesBy(policy) {
		r.t.Fatalf("%s is not in force", policy)
	}
}

func (r *rig) awaitExperiment(id string, status experiment.Status) (report experiment.Report) {
	r.t.Helper()
	eventually(r.t, "the experiment is "+string(status), func() bool {
		return json.Unmarshal([]byte(r.operate(http.MethodGet, experimentsPath+"/"+id, "").body), &report) == nil && report.Status == status
	})
	return report
}

func TestAnExperimentSwitchesPoliciesAndKeepsTheIndex(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, router.Options{DebugHeaders: true, Keys: router.Keys{Admin: []string{"admin-key"}}})
	warm := newChat(prose(500)).body()
	home := r.servedBy(r.ask(chatPath, warm))
	const body = `{"control":"random","candidate":"round_robin","period_secs":0.1,"pairs":1000,"ttft_slo_secs":60}`
	r.post(experimentsPath, body).is(t, http.StatusUnauthorized)
	id := r.experimentCall(http.MethodPost, "", body, http.StatusCreated).ID
	r.operate(http.MethodPost, experimentsPath, body).is(t, http.StatusConflict)
	eventually(t, "each arm has placed a request, and a pair is measured", func() bool {
		r.ask(chatPath, newChat("Hello").streamed())
		return r.experiment(id).PairsMeasured > 0 && r.metric("policy_decisions_total", "random")*r.metric("policy_decisions_total", "round_robin") > 0
	})
	report := r.experimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
	equal(t, "status", report.Status, experiment.Stopped)
	equal(t, "the control's share within the limit", report.Differences.WithinLimit.Control, 1)
	r.requirePlacesBy(policies.Default)
	again := r.ask(chatPath, warm)
	equal(t, "the warm prompt's worker", r.servedBy(again), home)
	equal(t, "it is matched", again.matchedTokens() > 400, true)
	contains(t, "the log", r.log.String(), "experiment begins a period")
}

func TestExperimentsAndPromotionsMeetReloads(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, inOrder(router.Options{Policy: "mine"}))
	id := r.startInCandidate("mine", "round_robin", "")
	r.reread()
	r.requirePlacesBy("round_robin")
	broken := r.options
	broken.Policy, broken.NewPolicy = "unheard_of", nil
	equal(t, "a bad reload fails under an experiment", r.router.Reload(broken) != nil, true)
	r.experimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
	for range 2 {
		equal(t, "the custom policy's choice", r.servedBy(r.ask(chatPath, newChat("Hi").body())), r.servedBy(r.ask(chatPath, newChat("Hello").body())))
	}

	r.experimentCall(http.MethodPost, "/"+id+"/promote", `{"policy":"candidate"}`, http.StatusOK)
	r.reread()
	r.requirePlacesBy("round_robin")
	running := r.startInCandidate("round_robin", "mine", "")
	r.requirePlacesBy("mine")
	r.reload(func(o *router.Options) { o.Policy, o.NewPolicy = "random", nil })
	r.requirePlacesBy("random")
	equal(t, "the promotion has ended", r.experiment(id).Promotion.Ended, true)
	contains(t, "why it stopped", r.experiment(running).Reason, "does not have the policy mine")

	id = r.startInCandidate("random", "least_load", "")
	r.reload(func(o *router.Options) { o.Policy = "power_of_two" })
	r.requirePlacesBy("least_load")
	r.experimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
	r.requirePlacesBy("power_of_two")
}

func TestAnExperimentSwitchesPrefillButNotDecode(t *testing.T) {
	t.Parallel()
	r := newPairRig(t, 1, router.Options{Disaggregation: router.DisaggregationOptions{PrefillPolicy: "random"}}, workertest.Options{})
	r.startInCandidate("random", "round_robin", "")
	r.ask(chatPath, newChat("Hello").body())
	equal(t, "prefill placements", r.metric("policy_decisions_total", "round_robin", r.prefill[0].URL), 1)
	equal(t, "decode placements", r.metric("policy_decisions_total", "least_requests", r.decode[0].URL), 1)
}

func TestACandidateUnderWhichRequestsHangIsRolledBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, router.Options{})
	for range 25 {
		r.ask(chatPath, newChat("Before").streamed())
	}
	id := r.startInCandidate(policies.Default, "round_robin", `,"ttft_slo_secs":0.5`)
	var clients sync.WaitGroup
	ctx, leave := context.WithCancel(t.Context())
	defer clients.Wait()
	defer leave()
	r.script((*workertest.Call).Hang)
	for range 30 {
		clients.Go(func() { r.fetch(ctx, http.MethodPost, r.url+chatPath, newChat("During").streamed()) })
	}
	report := r.awaitExperiment(id, experiment.Stopped)
	contains(t, "the reason", report.Reason, "was rolled back")
	r.awaitOpen(30)
	r.script((*workertest.Call).Answer)
	eventually(t, "the configured policy is back", func() bool { return r.placesBy(policies.Default) })
}

func TestALongStreamCountsByItsFirstToken(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, router.Options{})
	gate := make(workertest.Gate)
	r.script(heldAtFirstToken(gate))
	id := r.startInCandidate("random", "round_robin", `,"ttft_slo_secs":60`)
	stream := r.open(chatPath, newChat("Hello").streamed()).stream().until(workertest.Opening)
	period := r.experimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK).Periods[0]
	gate.Open()
	stream.finish()
	equal(t, "requests", period.Requests, 1)
	equal(t, "requests once it has ended", r.experiment(id).Periods[0].Requests, 1)
	equal(t, "the share within the limit", *period.WithinLimit, 1)
}

func TestAnExperimentWarnsOfAShortWashout(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{})
	// Diagnosis follows one block in eight, so a short prompt may have none.
	repeated := newChat(prose(8000)).body()
	for range 60 {
		r.ask(chatPath, repeated)
	}
	id := r.startInCandidate("random", "round_robin", "")
	eventually(t, "the report warns of the washout", func() bool {
		return strings.Contains(strings.Join(r.experiment(id).Warnings, "\n"), "shorter than the traffic's cache reuse")
	})
}

func TestReplicasShareAnExperimentThroughNATS(t *testing.T) {
	meanwhile(t)
	options, workers := joinedTo(natstest.Start(t), router.Options{}), newWorkers(t, 2, workertest.Options{})
	replicas := serveReplicas(t, 2, options, workers)
	id := replicas[0].startInCandidate("random", "round_robin", "")
	replicas = append(replicas, serve(t, options, workers...))
	for _, r := range replicas {
		r.awaitExperiment(id, experiment.Running)
		eventually(t, "the candidate is in force", func() bool { return r.placesBy("round_robin") })
	}
	replicas[1].experimentCall(http.MethodPost, "/"+id+"/stop", "", http.StatusOK)
	sent := int64(len(replicas[0].calls()))
	for _, r := range replicas {
		r.awaitExperiment(id, experiment.Stopped)
		eventually(t, "it has all the replicas' requests", func() bool { return r.experiment(id).Periods[0].Requests == sent })
	}
	replicas[2].experimentCall(http.MethodPost, "/"+id+"/promote", `{"policy":"random"}`, http.StatusOK)
	for _, r := range replicas {
		eventually(t, "the promoted policy is in force", func() bool { return r.placesBy("random") })
	}
}

func TestARouterLetsGoOfItsStateFolder(t *testing.T) {
	options := router.Options{StateDir: t.TempDir()}
	first := must(router.New(options))
	_, err := router.New(options)
	contains(t, "a second router's error", fmt.Sprint(err), "in use by another router")
	equal(t, "Shutdown", first.Shutdown(t.Context()), nil)
	equal(t, "Shutdown", must(router.New(options)).Shutdown(t.Context()), nil)
}
