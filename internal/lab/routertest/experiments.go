package routertest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
)

// ExperimentsPath is the root of the experiments API.
const ExperimentsPath = "/warmpath/experiments"

// ExperimentCall calls a route under ExperimentsPath, which must answer with this status.
func (r *Rig) ExperimentCall(method, path, body string, status int) (report experiment.Report) {
	r.T.Helper()
	if err := json.Unmarshal([]byte(r.Operate(method, ExperimentsPath+path, body).Is(r.T, status).Body), &report); err != nil {
		r.T.Fatal(err)
	}
	return report
}

// Experiment reads an experiment's report.
func (r *Rig) Experiment(id string) experiment.Report {
	r.T.Helper()
	return r.ExperimentCall(http.MethodGet, "/"+id, "", http.StatusOK)
}

// StartInCandidate starts experiments until one begins with an hour of its candidate.
func (r *Rig) StartInCandidate(control, candidate, more string) (id string) {
	r.T.Helper()
	body := fmt.Sprintf(`{"control":%q,"candidate":%q,"period_secs":3600,"washout_secs":0%s}`, control, candidate, more)
	for {
		// On fake time it could start at the same instant as the last one, and so be put off.
		time.Sleep(time.Millisecond)
		report := r.ExperimentCall(http.MethodPost, "", body, http.StatusCreated)
		if report.Current.Arm == experiment.Candidate {
			return report.ID
		}
		r.ExperimentCall(http.MethodPost, "/"+report.ID+"/stop", "", http.StatusOK)
	}
}

// PlacesBy sends a request, and reports whether this policy placed it.
func (r *Rig) PlacesBy(policy string) bool {
	r.T.Helper()
	before := r.Metric("policy_decisions_total", policy)
	r.Ask(ChatPath, NewChat("Which policy?").Body())
	return r.Metric("policy_decisions_total", policy) > before
}

// AwaitExperiment waits until an experiment has this status.
func (r *Rig) AwaitExperiment(id string, status experiment.Status) (report experiment.Report) {
	r.T.Helper()
	Eventually(r.T, "the experiment is "+string(status), func() bool {
		return json.Unmarshal([]byte(r.Operate(http.MethodGet, ExperimentsPath+"/"+id, "").Body), &report) == nil && report.Status == status
	})
	return report
}
