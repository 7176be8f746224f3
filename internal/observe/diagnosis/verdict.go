package diagnosis

import (
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// Examine is Diagnose for a router that runs: it takes the workers for the whole fleet, and adds the troubles.
func (a *Analyzer) Examine(now time.Time, workers []record.Worker) Diagnosis {
	a.mu.Lock()
	troubles, latest := a.service.workerTroubles(now, workers), a.service.latest(now)
	a.mu.Unlock()
	workersFail := len(troubles) > 0
	troubles = append(troubles, latest.troubles(workersFail)...)

	views, sinceStart := a.views(now, workers)
	for _, v := range views {
		v.workersFail = slices.ContainsFunc(troubles, func(t Trouble) bool { return len(t.Workers) > 0 && t.concerns(v.name) })
		if t, found := v.thrashing(); found {
			troubles = append(troubles, t)
		}
		v.troubled = slices.ContainsFunc(troubles, func(t Trouble) bool { return t.concerns(v.name) })
	}
	for i := range troubles {
		troubles[i].describeWorkers(now, workers)
	}
	d := diagnose(views, &sinceStart)
	switch {
	case len(troubles) > 0:
		first := &troubles[0]
		d.Verdict = Verdict{Level: Troubled, Title: first.Title, Summary: first.Summary, Advice: first.Advice, Troubles: troubles}
	case a.TroublesOnly:
		d.Verdict.Title = "No trouble seen"
		d.Verdict.Summary = "The workers are up, and few requests fail, if any. Diagnosis is off (--disable-diagnosis), so the cache and latency are not judged."
	}
	return d
}

func (t *Trouble) concerns(model string) bool { return t.Model == "" || t.Model == model }

// verdict is that of a fleet with no trouble.
func (d *Diagnosis) verdict() Verdict {
	b := &d.Bottleneck
	v := Verdict{Level: Improvable, Title: limitTitles[b.Kind], Summary: b.Summary, Advice: b.Advice, Troubles: []Trouble{}}
	// A finding says more than that the cache misses.
	if len(d.Findings) > 0 && (b.Kind == None || b.Kind == Unknown || b.Kind == CacheMisses) {
		f := &d.Findings[0]
		v.Title, v.Summary, v.Advice = causeWords[f.Cause].title, f.Summary, f.Advice
	} else if level, plain := map[Limit]Level{None: Fine, Unknown: Undecided}[b.Kind]; plain {
		v.Level = level
	}
	return v
}

var limitTitles = map[Limit]string{
	Unknown:          "Too few requests to tell",
	None:             "No trouble, and no bottleneck",
	Prefill:          "Prefill takes much of the time",
	CacheMisses:      "Cache misses cost time",
	DecodeContention: "Requests compete for decoding",
	KVHeadroom:       "The workers' memory is full",
	SlowWorker:       "One worker is slow",
	Holding:          "Requests are held in the router",
	Admission:        "Requests wait in the router's queue",
}
