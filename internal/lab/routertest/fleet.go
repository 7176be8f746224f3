package routertest

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/lab/workertest"
)

// FleetView is the reply to GET /workers.
type FleetView struct {
	Workers    []WorkerView
	Tokenizer  TokenizerView
	Tokenizers map[string]TokenizerView
}

// TokenizerView is a tokenizer in GET /workers.
type TokenizerView struct{ Status, Name, Reason string }

// WorkerView is a worker, or one rank of it, in GET /workers.
type WorkerView struct {
	ID, URL, Status, Reason string
	Model                   string `json:"model_id"`
	Role                    string `json:"worker_type"`
	Load                    int
	Breaker                 string `json:"circuit_breaker"`
	CachedTokens            int    `json:"cached_tokens"`
	CapacityTokens          int    `json:"capacity_tokens"`
	ReservedTokens          int    `json:"reserved_tokens"`
	OthersLoad              int    `json:"other_routers_load"`
	Index                   struct {
		Source, Reason string
		Expiries       int
		TokenIDsDiffer string `json:"token_ids_differ"`
		Events         struct{ Batches, Replayed, Gaps, Corrupt int }
	}
}

// Fleet reads GET /workers.
func (r *Rig) Fleet() (view FleetView) {
	r.T.Helper()
	if err := json.Unmarshal([]byte(r.Operate(http.MethodGet, "/workers", "").Is(r.T, http.StatusOK).Body), &view); err != nil {
		r.T.Fatalf("GET /workers: %v", err)
	}
	return view
}

// View describes a worker, or its first rank.
func (r *Rig) View(worker *workertest.Worker) WorkerView {
	r.T.Helper()
	for _, view := range r.Fleet().Workers {
		if strings.TrimSuffix(view.URL, "@0") == worker.URL {
			return view
		}
	}
	r.T.Fatalf("GET /workers does not list %s", worker.URL)
	return WorkerView{}
}

// AwaitStatus waits until GET /workers gives the worker this status.
func (r *Rig) AwaitStatus(worker *workertest.Worker, status string) {
	r.T.Helper()
	Eventually(r.T, worker.URL+" is "+status, func() bool { return r.View(worker).Status == status })
}

// AwaitListed waits until GET /workers has exactly these workers, each of them healthy.
func (r *Rig) AwaitListed(urls ...string) {
	r.T.Helper()
	Eventually(r.T, "the fleet is "+strings.Join(urls, " "), func() bool {
		views := r.Fleet().Workers
		return len(views) == len(urls) &&
			!slices.ContainsFunc(views, func(view WorkerView) bool { return view.Status != "healthy" || !slices.Contains(urls, view.URL) })
	})
}

// AwaitTokenizers waits until no tokenizer is loading.
func (r *Rig) AwaitTokenizers() {
	r.T.Helper()
	Eventually(r.T, "each tokenizer has loaded or failed to", func() bool {
		for _, tokenizer := range r.Fleet().Tokenizers {
			if tokenizer.Status == "loading" {
				return false
			}
		}
		return true
	})
}

// Load sums the requests that the router counts on its workers.
func (r *Rig) Load() (total int) {
	for _, view := range r.Fleet().Workers {
		total += view.Load
	}
	return total
}

// Metric sums the series of sgl_router_<name> whose labels have all these values.
func (r *Rig) Metric(name string, labelValues ...string) float64 {
	return r.Scrape().Sum(name, labelValues...)
}

// A Scrape is the metrics page at one moment.
type Scrape string

// Scrape reads the metrics once, for a test that wants several.
func (r *Rig) Scrape() Scrape {
	return Scrape(r.Fetch(context.Background(), http.MethodGet, r.MetricsURL, "").Body)
}

// Sum is as Rig.Metric.
func (s Scrape) Sum(name string, labelValues ...string) (sum float64) {
	for _, rest := range strings.Split(string(s), "\nsgl_router_"+name)[1:] {
		line, _, _ := strings.Cut(rest, "\n")
		labels, value, _ := strings.Cut(line, " ")
		lacks := func(value string) bool { return !strings.Contains(labels, strconv.Quote(value)) }
		if (labels == "" || labels[0] == '{') && !slices.ContainsFunc(labelValues, lacks) {
			sum += Must(strconv.ParseFloat(value, 64))
		}
	}
	return sum
}

// RequireBlameless checks that nothing has been retried or held against a worker.
func (r *Rig) RequireBlameless() {
	r.T.Helper()
	Equal(r.T, "retries", r.Metric("retries_total"), 0)
	r.RequireNoFaults()
}

// RequireNoFaults checks that every worker is healthy and has had no failure counted.
func (r *Rig) RequireNoFaults() {
	r.T.Helper()
	Equal(r.T, "faults counted", r.Metric("cb_outcomes_total", "failure"), 0)
	for _, view := range r.Fleet().Workers {
		Equal(r.T, "a worker's state", cmp.Or(view.Reason, view.Status+", "+view.Breaker), "healthy, closed")
	}
}

// AddWorker returns the worker's id, and does not wait for it to join.
func (r *Rig) AddWorker(worker *workertest.Worker, members ...string) (id string) {
	r.T.Helper()
	body := "{" + strings.Join(append(members, `"url":"`+worker.URL+`"`), ",") + "}"
	return Must(strconv.Unquote(JSONAt(r.Operate(http.MethodPost, "/workers", body).Is(r.T, http.StatusAccepted).Body, "worker_id")))
}

// RemoveWorker does not wait for the worker to drain.
func (r *Rig) RemoveWorker(worker *workertest.Worker) {
	r.T.Helper()
	r.Operate(http.MethodDelete, "/workers/"+url.PathEscape(worker.URL), "").Is(r.T, http.StatusAccepted)
}

// Ready asks /readiness.
func (r *Rig) Ready() bool { return r.Get("/readiness").Status == http.StatusOK }
