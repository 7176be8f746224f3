// Package scaling plays a day's traffic under an autoscaler, in the simulator: once on the
// router's workers needed, as the Helm chart sets it up, and then on the engines' queues.
package scaling

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

// The target's share of the worker-hours of a fleet that is sized for the peak.
const goalCost = 0.75

// chartScaler has the defaults of the chart's ScaledObject.
var chartScaler = simulate.Scaler{Threshold: 1, Average: time.Minute, ScaleDownWindow: 5 * time.Minute}

// The settings that the scaler on queues may choose from, each list from the thriftiest.
var (
	queueThresholds = []float64{1, 0.2, 0.04}
	queueWindows    = []time.Duration{15 * time.Minute, time.Hour, 3 * time.Hour}
)

const queueAverage = 2 * time.Minute

type suite struct {
	harness.Header
	PeakRate  float64  `json:"peak_rate"`
	HourSecs  int      `json:"hour_secs"`
	Seed      int      `json:"seed"`
	Threshold float64  `json:"threshold"`
	Days      []result `json:"days"`

	workloads []string
	resume    bool
}

type result struct {
	Workload    string  `json:"workload"`
	PeakWorkers int     `json:"peak_workers"`
	Needed      outcome `json:"workers_needed"`
	Queue       outcome `json:"engine_queue"`
	// These are the best settings for Queue.
	QueueThreshold  float64 `json:"queue_threshold"`
	QueueWindowSecs float64 `json:"queue_window_secs"`
}

// New returns the suite with its default settings. No constant of the estimate was tuned on these workloads.
func New() harness.Suite {
	return &suite{Header: harness.Simulated, PeakRate: 12, HourSecs: 3600, Seed: harness.HeldOutSeed, Threshold: chartScaler.Threshold,
		workloads: []string{"agents", "coder", "summarize"}}
}

func (s *suite) Declare(fs *flags.Set) {
	fs.Strings(&s.workloads, "workloads", "Traffic to run").OneOf(append(replay.WorkloadNames(), "coder", "summarize")...).Placeholder("NAME")
	fs.Float(&s.PeakRate, "peak", "Requests a second at the day's peak").Positive().Max(200)
	fs.Int(&s.HourSecs, "hour-secs", "The length of each of the day's 24 hours").Range(60, 3600)
	fs.Int(&s.Seed, "seed", "Fixes the traffic").Range(0, 1<<30)
	fs.Float(&s.Threshold, "threshold", "The chart's workerAutoscaling.threshold").Positive().Max(10)
	fs.Bool(&s.resume, "resume", "Keep the stored traffic, peak fleets and days on queues, which take the most time, and measure only the rest")
}

func (s *suite) Measure(ctx context.Context, file *harness.File) error {
	if s.resume {
		threshold := s.Threshold
		if err := file.Load(); err != nil {
			return err
		}
		s.Threshold = threshold
	}
	chosen := harness.WorkloadFlags{Names: s.workloads}
	workloads, err := chosen.Load(ctx, harness.HeldOutWorkloads())
	if err == nil {
		s.Days, err = harness.SimulateEach(ctx, workloads, s.measure)
	}
	return err
}

func (s *suite) measure(ctx context.Context, workload harness.Workload) (r result, err error) {
	d := newDay(workload, s.PeakRate, time.Duration(s.HourSecs)*time.Second, uint64(s.Seed))
	r.Workload = workload.Name
	stored := slices.IndexFunc(s.Days, func(other result) bool { return other.Workload == r.Workload })
	if stored >= 0 {
		r = s.Days[stored]
	} else if r.PeakWorkers, err = d.peakFleet(ctx); err != nil {
		return r, err
	}
	play := func(scaler simulate.Scaler, givesUp bool) (outcome, error) {
		// Without such a floor, an empty queue would take the fleet down to one worker.
		scaler.Min, scaler.Max = (r.PeakWorkers+swing-1)/swing, (3*r.PeakWorkers+1)/2
		o, err := d.play(ctx, (r.PeakWorkers+1)/2, scaler, 0, hours-1, givesUp)
		if err == nil {
			harness.Logf("%s, %+v: the worst of %d hours has %.3f, on %.2f workers", r.Workload, scaler, len(o.Within), o.worstHour(), harness.Mean(o.Workers))
		}
		return o, err
	}
	onNeed := chartScaler
	onNeed.Threshold = s.Threshold
	if r.Needed, err = play(onNeed, false); err != nil || stored >= 0 {
		return r, err
	}

	// The best settings reach the goal on the fewest workers or, if none do, hold out the longest.
	var best simulate.Scaler
	thresholds := queueThresholds
	for _, window := range queueWindows {
		for i, threshold := range thresholds {
			scaler := simulate.Scaler{Signal: simulate.EngineQueueSignal, Threshold: threshold, Average: queueAverage, ScaleDownWindow: window}
			o, err := play(scaler, true)
			if err != nil {
				return r, err
			}
			if best.Threshold == 0 || o.beats(&r.Queue) {
				best, r.Queue = scaler, o
			}
			if o.hoursMissed() == 0 {
				thresholds = thresholds[:i] // whatever is more generous in both ways would only cost more
				break
			}
		}
	}
	r.QueueThreshold, r.QueueWindowSecs = best.Threshold, best.ScaleDownWindow.Seconds()
	if r.Queue.hoursMissed() > 0 {
		r.Queue, err = play(best, false)
	}
	return r, err
}

func (o *outcome) beats(other *outcome) bool {
	if other.hoursMissed() == 0 {
		return o.hoursMissed() == 0 && harness.Mean(o.Workers) < harness.Mean(other.Workers)
	}
	return o.hoursMissed() == 0 || len(o.Within) >= len(other.Within)
}

func (s *suite) Print(page *harness.Page) {
	page.Table("Workload", harness.Right("Peak fleet"), "Scaling on", harness.Right("Worst hour"), harness.Right("Hours under 90%"),
		harness.Right("GPU-hours"), harness.Right("Starts"), "Target")
	for _, r := range s.Days {
		queue := fmt.Sprintf("the engines' queues (%g each, %g min)", r.QueueThreshold, r.QueueWindowSecs/60)
		for i, o := range []outcome{r.Needed, r.Queue} {
			cost := harness.Mean(o.Workers) / float64(r.PeakWorkers)
			page.Row(r.Workload, r.PeakWorkers, harness.Choose(i == 0, "workers needed", queue), fmt.Sprintf("%.1f%%", 100*o.worstHour()),
				o.hoursMissed(), fmt.Sprintf("%.1f%%", 100*cost), o.Starts, harness.Verdict(o.hoursMissed() == 0 && cost <= goalCost))
		}
	}
	page.Linef("\nSimulated: 24 hours of %d s, from %.3g to %g requests a second, seed %d, threshold %g. GPU-hours are a share of the peak fleet's, and count workers that start or drain.",
		s.HourSecs, s.PeakRate/swing, s.PeakRate, s.Seed, s.Threshold)
	page.Linef("The target is 90%% of requests within limits in every hour, on %g%% of the GPU-hours.", 100*goalCost)
}
