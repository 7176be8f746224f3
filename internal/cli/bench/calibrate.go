package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/calibrate"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

const calibrateSummary = `Fit the simulator's engine model to one worker, by timing prompts of several lengths and batches of several sizes. Use a worker that has no other traffic: other requests spoil the times, and these push prompts out of its cache.

  warmpath bench calibrate --url http://worker:30000 --output h100.json
  warmpath bench simulate --engine-model h100.json --workload rag`

// poorFit is the mean error past which a simulation's times are not to be trusted.
const poorFit = 0.15

func runCalibrate(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	var servers serverFlags
	var url string
	var poolTokens int
	path, options := "engine-model.json", calibrate.DefaultOptions()
	fs := flags.New("warmpath bench calibrate", calibrateSummary)
	fs.Group("Worker")
	fs.String(&url, "url", "One worker, not a router. Required").Placeholder("URL")
	servers.declareConnection(fs)
	fs.Int(&poolTokens, "max-total-tokens", "Tokens that its running requests and cache share").Range(16, 1<<30).DefaultText("from /server_info")
	fs.Group("Calibration")
	fs.String(&path, "output", "Where to write the model").Placeholder("FILE")
	fs.Int(&options.PromptTokens, "prompt-tokens", "Longest prompt; the fit is best up to this length").Range(calibrate.MinPromptTokens, 1<<20)
	fs.Int(&options.Batch, "batch", "Most requests at once").Range(2, 1024)
	fs.Int(&options.OutputTokens, "output-tokens", "Length of the answers that time decoding").Range(4, 4096)
	fs.Int(&options.Rounds, "rounds", "Measurements of each point; the median counts").Range(1, 25)
	if err := fs.Parse(args, stdout); err != nil {
		return err
	}
	if url == "" || path == "" {
		return flags.Usagef("calibrate needs a worker and a file; write --url http://host:port --output FILE")
	}
	servers.urls = []string{url}
	parsed, err := servers.parse(fs)
	if err := cmp.Or(err, checkOutput("output", path)); err != nil {
		return err
	}
	target := &parsed[0]
	if err := target.probe(ctx); err != nil {
		return err
	}
	fit, err := calibrateWorker(ctx, target.driver, poolTokens, options, stderr)
	if err != nil {
		return fmt.Errorf("%s: %w", target.driver.URL, err)
	}
	return saveFit(fit, target.driver.Model, path, stdout, stderr)
}

// saveFit shows the fit, and writes its model unless that is poor.
func saveFit(fit *calibrate.Fit, modelName, path string, stdout, stderr io.Writer) error {
	table := stdout
	if path == standardOutput {
		table = stderr
	}
	prefillError, _ := calibrate.Errors(fit.Prefill)
	decodeError, _ := calibrate.Errors(fit.Decode)
	if worse := max(prefillError, decodeError); !(worse <= poorFit) {
		writeMeasurements(table, fit)
		return fmt.Errorf("the fit is off by %.0f%% on average, and over %.0f%% is too poor to simulate with, so no model was written; "+
			"check that the worker and its machine are otherwise idle, and raise --rounds", 100*worse, 100*poorFit)
	}
	err := writeOutput("output", path, stdout, func(out io.Writer) error { return calibrate.WriteModel(out, fit.Model, modelName) })
	writeCosts(table, fit)
	writeMeasurements(table, fit)
	if err == nil && path != standardOutput {
		fmt.Fprintf(stdout, "\nWrote %s. Use it with --engine-model.\n", path)
	}
	return err
}

func calibrateWorker(ctx context.Context, driver replay.Driver, poolTokens int, options calibrate.Options, log io.Writer) (*calibrate.Fit, error) {
	worker, err := calibrate.Describe(ctx, driver)
	if err != nil {
		return nil, err
	}
	worker.Model.PoolTokens = cmp.Or(poolTokens, worker.Model.PoolTokens)
	if worker.Model.PoolTokens == 0 {
		return nil, flags.Usagef("the server does not say how many tokens its cache holds; give that with --max-total-tokens")
	}
	plan, err := calibrate.NewPlan(worker, options)
	if err != nil {
		return nil, err
	}
	requests, promptTokens := plan.Size()
	fmt.Fprintf(log, "Sending %d requests, with %d prompt tokens in all.\n", requests, promptTokens)
	progress := command.NewProgress(log, requests)
	progress.Begin()
	defer progress.End()
	driver.OnResult = func(replay.Result) { progress.Step() }
	return plan.Run(ctx, driver.Run)
}

func writeCosts(out io.Writer, fit *calibrate.Fit) {
	m := fit.Model
	fmt.Fprintf(out, "Prefill: %.4g µs a token, plus %.4g ns for each token before it; at least %.3g ms a batch\n",
		m.PrefillTokenNanos/1e3, m.PrefillContextNanos, m.PrefillFloorNanos/1e6)
	fmt.Fprintf(out, "Decode step: %.4g ms, plus %.4g µs a request, plus %.4g ns a token of context\n",
		m.DecodeStepNanos/1e6, m.DecodeRequestNanos/1e3, m.DecodeContextNanos)
	fmt.Fprintf(out, "Pool: %d tokens; prefill in chunks of %d; up to %d requests at once\n", m.PoolTokens, m.ChunkTokens, m.MaxRunning)
	fmt.Fprintf(out, "Not simulated: %.3g ms before every first token, whatever the prompt\n", milliseconds(fit.Overhead))
}

func writeMeasurements(out io.Writer, fit *calibrate.Fit) {
	writePoints(out, "Time to first token", fit.Prefill)
	writePoints(out, "Decode step", fit.Decode)
}

func writePoints(out io.Writer, title string, points []calibrate.Point) {
	mean, worst := calibrate.Errors(points)
	fmt.Fprintf(out, "\n%s: the fit is off by %.1f%% on average, %.1f%% at worst\n", title, 100*mean, 100*worst)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "requests\tprompt tokens\tmeasured ms\tfitted ms\terror\t\n")
	for _, p := range points {
		fmt.Fprintf(table, "%d\t%d\t%.2f\t%.2f\t%+.1f%%\t\n", p.Requests, p.PromptTokens, milliseconds(p.Measured), milliseconds(p.Fitted), 100*p.Error())
	}
	table.Flush()
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
