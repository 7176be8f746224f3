package contest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const (
	// The two sides of the check of the engine model.
	realEngineName, simulatedEngineName = "one SGLang worker", "one simulated worker"
	maxCachedGap                        = 0.02

	realSeed = 1
)

// Dynamo is left out: at its defaults it needs cache events, which these workers need not publish.
var realContenders = slices.Concat([]*contender{ours}, peerDefaults[:3], []*contender{roundRobin})

// realSuite judges by cached tokens alone. On a CPU a hit saves little time, so
// latency there says nothing about routing.
type realSuite struct {
	results
	urls []string
	info serverInfo
}

// serverInfo is what the workers must have in common.
type serverInfo struct {
	Model       string `json:"served_model_name"`
	Version     string `json:"version"`
	PoolTokens  int    `json:"max_total_num_tokens"`
	CacheReport bool   `json:"enable_cache_report"`
}

// NewOnRealWorkers returns the suite that needs running SGLang workers.
func NewOnRealWorkers() harness.Suite { return new(realSuite) }

func (s *realSuite) Declare(fs *flags.Set) {
	fs.Strings(&s.urls, "worker-urls", "SGLang workers of one model and pool size. Their caches are flushed").Placeholder("URL")
	s.declare(fs)
}

func (s *realSuite) Measure(ctx context.Context, file *harness.File) error {
	if err := errors.Join(s.inspect(ctx), s.open(file, "Cached tokens on real SGLang workers")); err != nil {
		return err
	}
	s.note("Workers", fmt.Sprintf("%d of SGLang %s with %s, each with a pool of %d tokens.", len(s.urls), s.info.Version, s.info.Model, s.info.PoolTokens))
	s.note("Routers", fmt.Sprintf("default settings, %d requests in flight. Only cached tokens are measured.", s.inFlight()))
	for _, workload := range realWorkloads {
		for _, c := range realContenders {
			if s.lacks(report.Case{Name: c.name, Workload: workload.name, Seed: realSeed}) {
				if err := s.route(ctx, c, workload); err != nil {
					return fmt.Errorf("%s on %s: %w", c.name, workload.name, err)
				}
			}
		}
		if s.lacks(report.Case{Name: realEngineName, Workload: workload.name, Seed: realSeed}) {
			if err := s.checkEngine(ctx, workload); err != nil {
				return fmt.Errorf("checking the engine model on %s: %w", workload.name, err)
			}
		}
	}
	return nil
}

func (s *realSuite) inspect(ctx context.Context) error {
	if len(s.urls) == 0 {
		return errors.New("--worker-urls is missing; e2e/compare starts two workers and gives it")
	}
	for i, url := range s.urls {
		s.urls[i] = strings.TrimSuffix(url, "/")
		var info serverInfo
		switch err := (replay.Driver{URL: s.urls[i]}).GetJSON(ctx, "/server_info", &info); {
		case err != nil:
			return fmt.Errorf("%s/server_info: %w; give the URLs of running SGLang workers", s.urls[i], err)
		case !info.CacheReport:
			return fmt.Errorf("start %s with --enable-cache-report", url)
		case info.PoolTokens < minRealPool || info.PoolTokens > maxRealPool || i > 0 && info.PoolTokens != s.info.PoolTokens:
			return fmt.Errorf("%s has a pool of %d tokens; start every worker with one --max-total-tokens, from %d to %d",
				url, info.PoolTokens, minRealPool, maxRealPool)
		}
		s.info = info
	}
	return nil
}

// inFlight gives the routers load to balance, and leaves most of each pool to the cache.
func (s *realSuite) inFlight() int { return len(s.urls) + 1 }

func (s *realSuite) route(ctx context.Context, c *contender, workload realWorkload) error {
	if err := errors.Join(harness.Install(c.router), flush(ctx, sglangFlush, s.urls...)); err != nil {
		return err
	}
	unused, err := worker.BuiltinVocabulary()
	if err != nil {
		return err
	}
	defer unused.Close()
	router, err := c.router.Start(ctx, s.urls, c.arguments(workload.name, fleet{tokenizerDir: unused.Dir(), speed: 1})...)
	if err != nil {
		return err
	}
	defer router.Stop()
	replies, err := playChats(ctx, router.URL, s.info.Model, workload.steps(len(s.urls)*s.info.PoolTokens), s.inFlight())
	if err != nil {
		return router.Explain(err)
	}
	summary := replay.Summarize(replies)
	harness.Logf("%s on %s: %d of %d tokens cached", c.name, workload.name, summary.CachedTokens, summary.PromptTokens)
	return s.add(cachedTokensOf(replies, c.name, workload.name, report.Real, len(s.urls)))
}

// A worker flushes only when idle; the timeout lets it wait for that.
const sglangFlush = "/flush_cache?timeout=60"

func flush(ctx context.Context, path string, urls ...string) error {
	for _, url := range urls {
		if err := harness.Post(ctx, httpClient, url+path, []byte("{}"), func(body io.Reader) error {
			text, err := io.ReadAll(body)
			if bytes.Contains(text, []byte(`"success":false`)) { // vLLM's, with status 200
				return errors.New("it is busy")
			}
			return err
		}); err != nil {
			return fmt.Errorf("flushing %s: %w; stop its other clients", url, err)
		}
	}
	return nil
}

// cachedTokensOf leaves every time unknown.
func cachedTokensOf(replies []replay.Result, name, workload string, kind report.Kind, workers int) report.Run {
	setup := report.Setup{Name: name, Workload: workload, Kind: kind, Workers: workers, Seed: realSeed}
	run := report.Measure(nil, setup)
	run.Requests, run.HitRate = len(replies), report.Measure(replies, setup).HitRate
	return run
}

// SGLang closes an idle connection after 5 s, which would race with the next call.
var httpClient = &http.Client{Timeout: 10 * time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func post(ctx context.Context, url string, body, reply any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return harness.Post(ctx, httpClient, url, encoded, func(body io.Reader) error { return json.NewDecoder(body).Decode(reply) })
}

func (s *realSuite) Print(page *harness.Page) {
	hits := func(name string, workload realWorkload) float64 { return s.series(name, workload.name).mean(hitRate) }
	page.Linef("Real workers. Each figure is cached tokens over prompt tokens, as the engine reports them.\n")
	page.Table(harness.Cells("Router", realWorkloads, func(w realWorkload) string { return w.name })...)
	for _, c := range realContenders {
		page.Row(harness.Cells(c.name, realWorkloads, func(w realWorkload) string { return percent(hits(c.name, w)) })...)
	}

	page.Linef("")
	page.Table("Workload", "SGLang", "Engine model", "Cached tokens, model ÷ SGLang", "Within "+percent(maxCachedGap))
	for _, w := range realWorkloads {
		measured, modelled := hits(realEngineName, w), hits(simulatedEngineName, w)
		verdict := harness.Choose(math.IsNaN(modelled), "not run", harness.Verdict(math.Abs(modelled/measured-1) <= maxCachedGap))
		page.Row(w.name, percent(measured), percent(modelled), figure("%.4f", modelled/measured), verdict)
	}
	s.printNotes(page)
}
