package router

import (
	"context"
	"maps"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func (r *Router) addExperiments(options *Options, routes map[string]http.Handler) (err error) {
	wiring := experiment.Options{
		Policies: r.experimentPolicies, Use: r.overridePolicy, Open: r.openSamples,
		StateDir: options.StateDir, Logger: options.Logger,
	}
	if r.diagnosis != nil {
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
	p := experiment.Policies{Configured: configured.names[record.Regular], Known: configured.known()}
	if prefill := configured.names[record.Prefill]; prefill != p.Configured {
		p.Configured += " (prefill: " + prefill + ")"
	}
	if configured.stickySessions {
		p.Cautions = []string{"Sticky sessions are on, so a request whose routing key already has a worker goes there under either policy."}
	}
	return p
}

func (r *Router) openSamples(now time.Time) (samples []experiment.Sample) {
	for _, open := range r.exchange.OpenRequests() {
		if sample, counts := experiment.InFlight(now, open.Arrived, open.Route, open.Worker, open.Stream, open.TimeToFirstToken); counts {
			samples = append(samples, sample)
		}
	}
	return samples
}
