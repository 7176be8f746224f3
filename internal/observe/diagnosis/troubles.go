package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// TestWhatCountsAsATrouble has a case on each side of these.
const (
	minFailures, minFailedShare = 3, 0.05
	// Some bad requests, and a tenant at its limit, are part of a normal day.
	minClientsFailures, minClientsShare = 5, 0.25
	// Three attempts in a row come to this.
	minFailingShare = 0.3
	// A cache thrashes if evictions are this share of the prompts, and of what the workers compute.
	minThrashedShare, minThrashedWork, minThrashedRequests = 0.2, 0.5, 5

	maxNamedWorkers = 3
	// The workers are described a little after the time that is given for now.
	probeSlack = 100 * time.Millisecond
)

// workerTroubles puts each worker that is meant to serve in one trouble at most.
func (s *service) workerTroubles(now time.Time, workers []record.Worker) (troubles []Trouble) {
	byKind := make(map[TroubleKind][]*record.Worker)
	for i := range workers {
		w := &workers[i]
		failing := s.failing[w.URL]
		switch {
		case isOutByPlan(w) || w.Paused && w.Status == record.WorkerHealthy:
		case w.Silent:
			byKind[WorkersSilent] = append(byKind[WorkersSilent], w)
		case w.Status != record.WorkerHealthy:
			byKind[WorkersDown] = append(byKind[WorkersDown], w)
		// A worker that has recovered stays marked as refusing until it has had enough requests.
		case w.Refusing && now.Sub(w.LastErrorAt) < troubleSpan || w.Breaker == record.BreakerOpen || failing != nil && failing.share >= minFailingShare && now.Sub(failing.last) < troubleSpan:
			byKind[WorkersRefusing] = append(byKind[WorkersRefusing], w)
		}
	}
	troubles = unserved(workers)
	for _, words := range []struct {
		kind                   TroubleKind
		state, summary, advice string
	}{
		{
			WorkersDown, "down", "The router cannot reach %s, or gets no sound answer from there.",
			"Read the worker's log, and restart it; it rejoins by itself. If it is still loading, wait. If it is gone for good, remove it.",
		},
		{
			WorkersSilent, "frozen or silent", "There is no output and no answer to probes from %s.",
			"Look for a hung process or GPU, and restart the worker unless it recovers. New requests go to its peers, if it has any.",
		},
		{
			WorkersRefusing, "refusing requests", "Requests fail again and again on %s.",
			"Read the worker's last error and its log, and compare its flags with its peers' with warmpath doctor.",
		},
	} {
		if found := byKind[words.kind]; len(found) > 0 && (words.kind != WorkersDown || len(found) < len(workers)) {
			t := troubleOf(words.kind, found)
			t.Title = fmt.Sprintf("%s %s", someOf(len(found), len(workers)), words.state)
			t.Summary, t.Advice = fmt.Sprintf(words.summary, listOf(t.Workers)), words.advice
			t.allowForStarting(found, len(workers))
			troubles = append(troubles, t)
		}
	}
	return troubles
}

// allowForStarting rewords a trouble whose workers have all yet to give their first answer.
func (t *Trouble) allowForStarting(out []*record.Worker, all int) {
	if !slices.ContainsFunc(out, func(w *record.Worker) bool { return w.Status != record.WorkerPending }) {
		t.Title = someOf(len(out), all) + " not up yet"
		t.Advice = "A worker that is still loading joins by itself. If that takes too long, check its address and its log."
	}
}

// allowForPlan rewords a lack of workers that the operator has had a hand in.
func (t *Trouble) allowForPlan(out []*record.Worker) (planned bool) {
	if planned = slices.ContainsFunc(out, isOutByPlan); planned {
		t.Advice = "Some are cordoned or have been removed: lift a cordon, or add a worker."
	}
	return planned
}

func isOutByPlan(w *record.Worker) bool {
	return w.Status == record.WorkerCordoned || w.Status == record.WorkerDraining
}

func troubleOf(kind TroubleKind, workers []*record.Worker) Trouble {
	t := Trouble{Kind: kind}
	for i, w := range workers {
		t.Workers = append(t.Workers, w.URL)
		if i == 0 {
			t.Model = w.Model
		} else if w.Model != t.Model {
			t.Model = ""
		}
	}
	return t
}

func (t *Trouble) describeWorkers(now time.Time, workers []record.Worker) {
	t.Workers, t.Details = append([]string{}, t.Workers...), []string{}
	for _, url := range t.Workers[:min(len(t.Workers), maxNamedWorkers)] {
		w := &workers[slices.IndexFunc(workers, func(w record.Worker) bool { return w.URL == url })]
		detail := fmt.Sprintf("%s: %s.", url, cmp.Or(w.Reason, string(w.Status)))
		if w.LastError != "" {
			detail = fmt.Sprintf("%s, %.0f s ago: %s.", url, max(0, now.Sub(w.LastErrorAt).Seconds()), w.LastError)
		}
		if wait := w.RetryAt.Sub(now); wait > probeSlack {
			detail += fmt.Sprintf(" It is tried again in %.0f s.", math.Ceil(wait.Seconds()))
		} else if !w.RetryAt.IsZero() {
			detail += " It is being probed now."
		}
		t.Details = append(t.Details, detail)
	}
}

func someOf(some, all int) string {
	switch {
	case all == 1:
		return "The only worker is"
	case some == all:
		return fmt.Sprintf("All %s workers are", Count(int64(all)))
	case some == 1:
		return fmt.Sprintf("1 of %s workers is", Count(int64(all)))
	}
	return fmt.Sprintf("%s of %s workers are", Count(int64(some)), Count(int64(all)))
}

func listOf(urls []string) string {
	if len(urls) > maxNamedWorkers {
		return fmt.Sprintf("%s and %s more", strings.Join(urls[:maxNamedWorkers], ", "), Count(int64(len(urls)-maxNamedWorkers)))
	}
	return inWords(urls, "and")
}

// unserved finds the models that no worker, or pair, can serve. If that is all of them, it is one trouble.
func unserved(workers []record.Worker) (troubles []Trouble) {
	type roles [record.Decode + 1]bool
	up, out := make(map[string]*roles), make(map[string][]*record.Worker)
	var allOut []*record.Worker
	for i := range workers {
		w := &workers[i]
		serves := w.Status == record.WorkerHealthy
		entry(&up, w.Model)[w.Role] = serves || entry(&up, w.Model)[w.Role]
		if !serves {
			out[w.Model], allOut = append(out[w.Model], w), append(allOut, w)
		}
	}
	const advice = "Read the workers' logs, and restart them; they rejoin by themselves. If they are still loading, wait."
	switch {
	case len(workers) == 0:
		return []Trouble{{
			Kind: NoWorkers, Title: "The router has no workers", Summary: "No worker has been given or found, so every request fails.",
			Advice: "Add one with POST /workers, or check the router's discovery.",
		}}
	case len(allOut) == len(workers):
		t := troubleOf(NoWorkers, allOut)
		t.Title, t.Summary, t.Advice = someOf(len(workers), len(workers))+" down", fmt.Sprintf("No worker can take a request: %s.", listOf(t.Workers)), advice
		if t.allowForStarting(allOut, len(workers)); t.allowForPlan(allOut) {
			t.Title = "No worker takes requests"
		}
		return []Trouble{t}
	}
	for _, model := range slices.Sorted(maps.Keys(up)) {
		// A model whose workers have all been removed is being retired.
		isKept := slices.ContainsFunc(workers, func(w record.Worker) bool { return w.Model == model && w.Status != record.WorkerDraining })
		if r := up[model]; model != "" && isKept && !r[record.Regular] && (!r[record.Prefill] || !r[record.Decode]) {
			t := troubleOf(NoWorkers, out[model])
			t.Model, t.Title, t.Summary, t.Advice = model, fmt.Sprintf("No worker serves %q", model), "None of this model's workers can take a request.", advice
			if r[record.Prefill] || r[record.Decode] {
				t.Summary = "A request needs both a prefill and a decode worker, and this model has none of one kind that is up."
			}
			t.allowForPlan(out[model])
			troubles = append(troubles, t)
		}
	}
	return troubles
}

// A failureRule gives the trouble that a failure is part of, and what to do about it.
type failureRule struct {
	kind   TroubleKind
	advice string
	// theirs says that it is the clients' own doing.
	theirs bool
}

func ruleOf(failure record.Failure) failureRule {
	if rule, known := failureRules[failure]; known {
		return rule
	}
	return failureRule{Failures, "The clients must change these requests; the error in each reply says how.", true}
}

var failureRules = map[record.Failure]failureRule{
	record.FailureQueueFull:    {kind: QueueFull, advice: "If the workers have room, raise --max-concurrent-requests. If not, add workers or slow the clients. A larger --queue-size only takes up bursts."},
	record.FailureQueueTimeout: {kind: QueueFull, advice: "If the workers have room, raise --max-concurrent-requests. If not, add workers or slow the clients."},
	record.FailureLate:         {kind: QueueFull, advice: "Add workers, slow the clients, or allow first tokens more time."},
	record.FailureOverloaded:   {kind: QueueFull, advice: "Raise --max-bytes-in-flight or the router's limit on open files; the error in each reply says which."},
	workersBusy:                {kind: QueueFull, advice: "Read the workers' last errors. If their queues are full, add workers or slow the clients."},
	record.FailureTenantLimit:  {kind: RateLimited, advice: "Find the tenant on the dashboard, and slow it or raise its limit.", theirs: true},
	record.FailureNoWorkers:    {kind: Failures, advice: "GET /workers says why each worker is out."},
	record.FailureUnreachable:  {kind: Failures, advice: "Check the workers' processes, and the network to them."},
	record.FailureStreamCut:    {kind: Failures, advice: "Look for crashes in the workers' logs, and for a proxy that cuts streams."},
	record.FailureWorkerError:  {kind: Failures, advice: "Read the workers' last errors and their logs."},
	record.FailureTimeout:      {kind: Failures, advice: "Look for a stuck worker. If the answers are just long, raise --request-timeout-secs."},
	record.FailurePaused:       {kind: Failures, advice: "Have the trainer resume the workers, or pause one group at a time."},
	record.FailureFatal:        {kind: Failures, advice: "The router's log has the ids of these requests; change or drop them."},
	record.FailureShuttingDown: {kind: Failures, advice: "Send the requests to another router."},
	record.FailureInternal:     {kind: Failures, advice: "The router's log has the cause; please report it."},
}

// troubles takes whether workers are in trouble. More of them would then be the wrong cure.
func (o *outcomes) troubles(workersFail bool) (troubles []Trouble) {
	byCount := slices.SortedFunc(maps.Keys(o.failures), func(a, b record.Failure) int {
		return cmp.Or(cmp.Compare(o.failures[b], o.failures[a]), cmp.Compare(a, b))
	})
	for _, kind := range []TroubleKind{QueueFull, Failures, RateLimited} {
		var failed, ours int64
		var main, ourMain record.Failure
		for _, failure := range byCount {
			if rule := ruleOf(failure); rule.kind == kind {
				failed, main = failed+o.failures[failure], cmp.Or(main, failure)
				if !rule.theirs {
					ours, ourMain = ours+o.failures[failure], cmp.Or(ourMain, failure)
				}
			}
		}
		// The clients' errors neither make a trouble of one failure of ours, nor take the blame for many.
		if ours >= minFailures && ratio(ours, o.requests) >= minFailedShare {
			main = ourMain
		} else if failed-ours < minClientsFailures || ratio(failed, o.requests) < minClientsShare {
			continue
		}
		t := Trouble{Kind: kind, Title: fmt.Sprintf(titleOf(main), Percent(ratio(failed, o.requests))), Advice: ruleOf(main).advice}
		reason := main.Meaning()
		if main == workersBusy {
			reason = "the workers answered 429 or 503, as they do when their own queues are full"
		}
		if o.failures[main] < failed {
			reason = fmt.Sprintf("in %s of them %s", Count(o.failures[main]), reason)
		}
		t.Summary = fmt.Sprintf("%s of the latest %s requests got an error: %s.", Count(failed), Count(o.requests), reason)
		if workersFail && !ruleOf(main).theirs {
			t.Advice = mendWorkersFirst
		}
		troubles = append(troubles, t)
	}
	return troubles
}

// titleOf returns a format that takes the share of requests.
func titleOf(main record.Failure) string {
	switch rule := ruleOf(main); {
	case main == record.FailureQueueFull || main == record.FailureQueueTimeout:
		return "The queue is full: %s of requests are refused"
	case main == workersBusy:
		return "The workers refuse %s of requests"
	case rule.kind == QueueFull:
		return "%s of requests are refused for load"
	case rule.kind == RateLimited:
		return "%s of requests are over a tenant's limit"
	case rule.theirs:
		return "%s of requests fail, most by the clients' own errors"
	}
	return "%s of requests fail"
}

const mendWorkersFirst = "Bring back the workers that are in trouble first, and then look again."

// thrashing leaves out the misses after a flush, which the size of the pool does not explain (TestAFlushIsNoThrashing).
func (v *view) thrashing() (_ Trouble, found bool) {
	c := &v.churn
	if c.evictedRequests < minThrashedRequests || ratio(c.evicted, c.prompt) < minThrashedShare || ratio(c.evicted, c.uncached) < minThrashedWork ||
		v.setup.CacheOn == "" && (float64(v.whole.totals.uncached()) < v.size.leastUseful() || v.droppedEarly()) {
		return Trouble{}, false
	}
	return Trouble{
		Kind: Thrashing, Model: v.name, Title: "The cache is thrashing", Advice: v.adviceFor(Evicted),
		Summary: fmt.Sprintf("The workers drop prompts before they come back. %s of the tokens of the latest %s prompts were computed again, which is %s of all prefill.",
			Percent(ratio(c.evicted, c.prompt)), Count(c.requests), Percent(ratio(c.evicted, c.uncached))),
	}, true
}
