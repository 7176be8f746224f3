package router

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/split"
)

func (r *Router) addExperiments(options *Options, routes map[string]http.Handler) (err error) {
	wiring := experiment.Options{
		Policies: r.experimentPolicies, Use: r.overridePolicy, Splitter: splitter{r.splits, r.fleet}, Open: r.openSamples,
		StateDir: options.StateDir, Logger: options.Logger,
	}
	if !options.DisableDiagnosis {
		wiring.ReuseSeconds = func(quantile float64) (float64, bool) { return r.diagnosis.ReuseSeconds(time.Now(), quantile) }
	}
	if r.replicas != nil {
		wiring.Bus = r.replicas
	}
	r.experiments, err = experiment.NewManager(wiring)
	if err != nil {
		return err
	}
	maps.Copy(routes, r.experiments.Routes())
	r.tasks = append(r.tasks, r.experiments.Run)
	r.observers.sinks = append(r.observers.sinks, experimentSink{r.experiments})
	return nil
}

// As a sink, the manager saves its counts after the drain, and releases the
// state folder even if the router never served.
type experimentSink struct{ *experiment.Manager }

func (experimentSink) Start()                  {}
func (s experimentSink) Close(context.Context) { s.Manager.Close() }

func (r *Router) experimentPolicies() experiment.Policies {
	r.mu.Lock()
	configured := r.settings.configured
	r.mu.Unlock()
	p := experiment.Policies{Configured: configured.names[record.Regular], Known: configured.known(), Check: configured.checkArm}
	if prefill := configured.names[record.Prefill]; prefill != p.Configured {
		p.Configured += " (prefill: " + prefill + ")"
	}
	if configured.stickySessions {
		p.Cautions = []string{"Sticky sessions are on, so a request whose routing key already has a worker goes there under either policy."}
	}
	return p
}

func (r *Router) openSamples(now time.Time) (samples []experiment.Sample) {
	groups := make(map[string]string)
	for _, worker := range r.fleet.Workers() {
		groups[worker.URL] = worker.Group
	}
	for _, open := range r.exchange.OpenRequests() {
		if sample, counts := experiment.InFlight(now, open.Arrived, open.Route, open.Worker, open.Stream, open.TimeToFirstToken); counts && !open.Bulk {
			// Its session is not known here. The few that are open at the end are spread over the cohorts.
			sample.Group, sample.Session = cmp.Or(groups[open.Worker], open.Group), uint64(open.Arrived.UnixNano())
			samples = append(samples, sample)
		}
	}
	return samples
}

// A splitter gives experiments the split, in their own type.
type splitter struct {
	splits *split.Manager
	fleet  *fleet.Fleet
}

func (s splitter) Current() experiment.Split     { return experiment.Split(s.splits.Current()) }
func (s splitter) Set(to experiment.Split) error { return s.splits.Set(split.Split(to)) }

func (s splitter) Override(with *experiment.Split) {
	// One from a file or a replica has not been checked. It then has no workers, and so measures nothing.
	if with == nil || split.Split(*with).Check() == nil {
		s.splits.Override((*split.Split)(with))
	}
}

func (s splitter) Workers(of experiment.Split) (map[string]int, error) {
	if err := split.Split(of).Check(); err != nil {
		return nil, err
	}
	census := s.fleet.Groups(split.Split(of))
	if census.Apart {
		return nil, errors.New("the groups serve different models, so they would get different requests; give them one model_id, or compare the models under an alias")
	}
	return census.Healthy, nil
}
