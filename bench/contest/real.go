//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const (
	// The two sides of the check of the engine model.
	realEngineName, simulatedEngineName = "one SGLang worker", "one simulated worker"
	maxCachedGap                        = 0.02

	realSeed    = 1
	callTimeout = 10 * time.Minute
)

// realFleet is SGLang workers of one model and pool size.
type realFleet struct {
	urls           []string
	model, version string
	poolTokens     int
}

// compareOnRealWorkers judges by cached tokens alone. On a CPU a hit saves
// little time, so latency there says nothing about routing.
func compareOnRealWorkers(ctx context.Context, o options) error {
	fleet, err := inspect(ctx, o.workerURLs)
	if err != nil {
		return err
	}
	results, err := openResults(o, "Cached tokens on real SGLang workers")
	if err != nil {
		return err
	}
	results.note("Workers", fmt.Sprintf("%d of SGLang %s with %s, each with a pool of %d tokens.", len(fleet.urls), fleet.version, fleet.model, fleet.poolTokens))
	results.note("Routers", fmt.Sprintf("default settings, %d requests in flight. Only cached tokens are measured.", fleet.inFlight()))
	err = fleet.runAll(ctx, regexp.MustCompile(o.only), results) // the flag has checked it
	writeRealTables(os.Stdout, &results.file)
	logf("Results are in %s", o.output)
	return err
}

func inspect(ctx context.Context, urls []string) (*realFleet, error) {
	fleet := &realFleet{}
	for _, url := range urls {
		url = strings.TrimSuffix(url, "/")
		info, err := replay.Driver{URL: url}.Get(ctx, "/server_info")
		if err != nil {
			return nil, fmt.Errorf("%s/server_info: %w; give the URLs of running SGLang workers", url, err)
		}
		pool := info.GetInt("max_total_num_tokens")
		switch {
		case !info.GetBool("enable_cache_report"):
			return nil, fmt.Errorf("start %s with --enable-cache-report", url)
		case pool < minRealPool || pool > maxRealPool || fleet.poolTokens != 0 && pool != fleet.poolTokens:
			return nil, fmt.Errorf("%s has a pool of %d tokens; start every worker with one --max-total-tokens, from %d to %d",
				url, pool, minRealPool, maxRealPool)
		}
		fleet.urls, fleet.poolTokens = append(fleet.urls, url), pool
		fleet.model, fleet.version = string(info.GetStringBytes("served_model_name")), string(info.GetStringBytes("version"))
	}
	return fleet, nil
}

// inFlight gives the routers load to balance, and leaves most of each pool to the cache.
func (f *realFleet) inFlight() int { return len(f.urls) + 1 }

func (f *realFleet) runAll(ctx context.Context, only *regexp.Regexp, results *results) error {
	for _, workload := range realWorkloads {
		steps := workload.steps(len(f.urls) * f.poolTokens)
		for _, c := range slices.Concat([]*contender{ours, roundRobin}, peerDefaults) {
			if !only.MatchString(c.name) || results.has(c.name, workload.name, realSeed) {
				continue
			}
			started := time.Now()
			replies, err := f.route(ctx, c, steps)
			if err == nil {
				err = results.add(cachedTokensOf(replies, c.name, workload.name, report.Real, len(f.urls)))
			}
			if err != nil {
				return fmt.Errorf("%s on %s: %w", c.name, workload.name, err)
			}
			summary := replay.Summarize(replies)
			logf("%s on %s: %d of %d tokens cached (%.0f s)", c.name, workload.name, summary.CachedTokens, summary.PromptTokens, time.Since(started).Seconds())
		}
	}
	for _, workload := range realWorkloads {
		if !only.MatchString(realEngineName) || results.has(simulatedEngineName, workload.name, realSeed) {
			continue
		}
		if err := f.checkEngine(ctx, workload, results); err != nil {
			return fmt.Errorf("checking the engine model on %s: %w", workload.name, err)
		}
	}
	return nil
}

func (f *realFleet) route(ctx context.Context, c *contender, steps []step) ([]replay.Result, error) {
	if err := flush(ctx, f.urls...); err != nil {
		return nil, err
	}
	unused, err := worker.BuiltinVocabulary()
	if err != nil {
		return nil, err
	}
	defer unused.Close()
	router, err := launch(ctx, c.router.arguments(c.settings(""), 1, unused.Dir()), f.urls, "real-"+c.router.name)
	if err != nil {
		return nil, err
	}
	defer router.stop()
	return playChats(ctx, router.url, f.model, steps, f.inFlight())
}

func flush(ctx context.Context, urls ...string) error {
	for _, url := range urls {
		// A worker flushes only when idle; the timeout lets it wait for that.
		if err := post(ctx, url+"/flush_cache?timeout=60", struct{}{}, nil); err != nil {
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
var client = &http.Client{Timeout: callTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

func post(ctx context.Context, url string, body, reply any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(io.LimitReader(response.Body, 300)) // what arrived will do
		return errors.New(response.Status + ": " + string(message))
	}
	if reply == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

func writeRealTables(out io.Writer, file *report.File) {
	hits := func(name, workload string) float64 { return mean(runsOf(file, name, workload).values(hitRate)) }
	fmt.Fprint(out, "Real workers. Each figure is cached tokens over prompt tokens, as the engine reports them.\n\n")
	titles := []any{"Router"}
	for _, workload := range realWorkloads {
		titles = append(titles, workload.name)
	}
	header(out, titles...)
	for _, c := range slices.Concat([]*contender{ours}, peerDefaults, []*contender{roundRobin}) {
		cells := []any{c.name}
		for _, workload := range realWorkloads {
			cells = append(cells, percent(hits(c.name, workload.name)))
		}
		row(out, cells...)
	}

	fmt.Fprintln(out)
	header(out, "Workload", "SGLang", "Engine model", "Cached tokens, model ÷ SGLang", "Within "+percent(maxCachedGap))
	for _, workload := range realWorkloads {
		measured, modelled := hits(realEngineName, workload.name), hits(simulatedEngineName, workload.name)
		verdict := choose(math.Abs(modelled/measured-1) <= maxCachedGap, "met", "**missed**")
		row(out, workload.name, percent(measured), percent(modelled), figure("%.4f", modelled/measured), choose(math.IsNaN(modelled), "not run", verdict))
	}
	writeNotes(out, file)
}
