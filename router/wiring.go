package router

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine/auto"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/gateway"
	"github.com/warmpath/warmpath/internal/gateway/admin"
	"github.com/warmpath/warmpath/internal/observe/dashboard"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/scaling"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/replica"
	"github.com/warmpath/warmpath/internal/tenant"
)

func (r *Router) addMetrics(options *Options) {
	r.observers.metrics = telemetry.NewMetrics(telemetry.Options{DurationBuckets: options.DurationBuckets, Snapshot: r.snapshotWithDemands, Logger: r.logger})
	r.metricsServer = &http.Server{
		Handler:           r.observers.metrics.Handler(),
		ReadHeaderTimeout: time.Minute,
		WriteTimeout:      time.Minute,
		IdleTimeout:       15 * time.Minute,
		ErrorLog:          slog.NewLogLogger(r.logger.Handler(), slog.LevelWarn),
	}
}

// addFleet wires the workers: their sources, the pool that places requests on them, and the routers that share them.
func (r *Router) addFleet(options *Options) (err error) {
	r.settings, err = options.settings(settings{})
	if err != nil {
		return err
	}
	engines := auto.Options{Backend: options.Backend, CacheTokens: options.WorkerCacheTokens}
	if pairs := options.Disaggregation; engines.NoPairs() != nil && len(pairs.Prefill)+len(pairs.DecodeURLs) > 0 {
		return fmt.Errorf("router: Backend %s: %w", options.Backend, engines.NoPairs())
	}
	sources, err := options.Discovery.sources(r.logger)
	if err != nil {
		return err
	}
	poolOptions := pool.Options{
		Options:   dispatch.Options{Limits: dispatch.Limits(options.Admission), Breaker: options.Breaker, Seed: rand.Uint64(), Explain: !options.DisableDiagnosis},
		OnBreaker: r.observers.metrics.ObserveBreaker, Logger: r.logger,
	}
	if len(options.Replicas.NATSURLs) > 0 {
		r.replicas, err = replica.New(replica.Options(options.Replicas), r.logger)
		if err != nil {
			return fmt.Errorf("router: Replicas: %w", err)
		}
		poolOptions.Journal = r.replicas.Journal
		r.tasks = append(r.tasks, func(ctx context.Context) { r.replicas.Run(ctx, r.fleet) })
	}
	r.fleet, err = fleet.New(fleet.Options{
		Engine: engines.First(), FindEngine: engines.Find, Pool: pool.New(poolOptions), Transport: r.transport, Sources: sources,
		RouteToRanks: options.RouteToRanks, StrictModels: options.StrictModels, Probe: options.Probe,
		Tokenizer:    encoding.Options{Path: options.TokenizerPath, ChatTemplate: options.ChatTemplate, CacheBytes: options.TokenizerCacheBytes},
		IgnoreEvents: options.IgnoreCacheEvents, Diagnose: !options.DisableDiagnosis,
		KeepBlocks: options.RecordTrace != "", Observer: r.observers.metrics, OnLost: r.diagnosis.WorkerLost, Logger: r.logger,
	}, r.settings.fleet)
	return err
}

func (o DiscoveryOptions) sources(logger *slog.Logger) (sources map[record.Source]discovery.Source, err error) {
	sources = make(map[record.Source]discovery.Source)
	if o.File != "" {
		sources[record.SourceFile], err = discovery.NewFile(o.File, logger)
	}
	if o.Kubernetes != nil && err == nil {
		sources[record.SourceKubernetes], err = discovery.NewKubernetes(discovery.KubernetesOptions(*o.Kubernetes), logger)
	}
	return sources, err
}

// addGateway wires a request's path to the fleet, the observers at its end, and the operator's routes.
func (r *Router) addGateway(options *Options) error {
	routes, budget := r.operatorRoutes(), memory.NewBudget(options.MaxBytesInFlight)
	meter := new(tenant.Meter)
	if r.replicas != nil {
		r.tasks = append(r.tasks, meter.Share(r.replicas))
	}
	r.exchange = exchange.New(exchange.Options{
		Fleet: r.fleet, Pool: r.fleet.Pool(), Budget: budget, Meter: meter, Retry: exchange.Retry(options.Retry), DropBillingLine: options.DropBillingLine,
		Observe: r.observers.observe, ObserveFirstToken: r.observers.observeFirstToken, Condense: r.diagnosis.Condense, Logger: r.logger,
	})
	r.tasks = append(r.tasks, r.fleet.Run, r.exchange.Run)
	r.addSplits(options, routes)
	r.addTraining(options, routes)
	if err := r.addExperiments(options, routes); err != nil {
		return err
	}
	if err := r.observers.open(options); err != nil {
		return err
	}
	r.gateway = gateway.New(gateway.Options{
		Fleet: r.fleet, Exchange: r.exchange, Budget: budget, OperatorRoutes: routes, Pages: dashboard.Pages(), Diagnose: !options.DisableDiagnosis,
		ObserveLocal: r.observers.metrics.ObserveLocal, Tracer: r.observers.tracer, Logger: r.logger,
		MaxBodyBytes: options.MaxBodyBytes, RequestTimeout: options.RequestTimeout, KeepAlive: options.SSEKeepAlive,
		RequestIDHeaders: options.RequestIDHeaders, RoutingKeyHeaders: options.RoutingKeyHeaders,
		CORSOrigins: options.CORSOrigins, DebugHeaders: options.DebugHeaders, RelayRoutes: options.RelayRoutes,
	}, r.settings.gateway)
	return nil
}

// operatorRoutes also adds the observers that diagnosis and the dashboard read.
func (r *Router) operatorRoutes() map[string]http.Handler {
	routes := admin.Routes(r.fleet, r.metricsServer.Handler)
	r.observers.listeners = append(r.observers.listeners, r.diagnosis.Observe)
	maps.Copy(routes, r.diagnosis.Routes(time.Now, r.fleet.Workers))
	r.observers.traffic = dashboard.NewTraffic(time.Now())
	routes["GET /warmpath/overview"] = dashboard.Overview{Traffic: r.observers.traffic, Snapshot: r.snapshot}
	routes["GET /warmpath/scaling"] = scaling.Handler(r.fleet.Demands)
	return routes
}
