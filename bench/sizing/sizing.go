// Package sizing checks what "warmpath bench size" rests on: that a short recording gives the fleet that
// its traffic needs, and that the simulator's sglang_router places requests as the real one does.
package sizing

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/steady"
	"github.com/warmpath/warmpath/internal/lab/trace"
)

const (
	recordingTime = 10 * time.Minute
	// tolerance is the target: how far the workers from a recording may be from the workload's own.
	tolerance = 0.15
	// On a fleet of this size, one worker more or fewer is within the tolerance.
	expectedWorkers = 15
)

// rates need about expectedWorkers.
var rates = map[string]float64{
	"groups": 18, "agents": 20, "rag": 60, "mixed": 35, "unique": 55, "hot": 120, "chat": 100, "reason": 8, "sys1k": 55, "sys8k": 45,
	"tenants": 50, "docqa": 70, "fewshot": 300, "swe": 6, "slowtools": 5, "rollout": 12, "batch": 70,
}

// A take is one way to record a workload.
type take struct {
	name string
	// share is its part of the rate that is asked about.
	share float64
	// underWay begins with sessions in progress, and not with the traffic.
	underWay bool
}

var takes = []take{{"Half the rate, under way", 0.5, true}, {"A tenth of it, from the start", 0.1, false}}

type suite struct {
	harness.Header
	Results []result `json:"results"`

	workloads []string
	seed      int
}

type result struct {
	Workload string  `json:"workload"`
	Seed     uint64  `json:"seed"`
	Rate     float64 `json:"rate"`
	Workers  int     `json:"workers"`
	// Answers has one for each take.
	Answers []answer `json:"answers"`
}

type answer struct {
	Requests int    `json:"requests"`
	Workers  int    `json:"workers,omitempty"`
	Refusal  string `json:"refusal,omitempty"`
}

// New returns the suite that sizes from recordings.
func New() harness.Suite {
	return &suite{Header: harness.Simulated, seed: harness.HeldOutSeed, workloads: replay.WorkloadNames()}
}

func (s *suite) Declare(fs *flags.Set) {
	fs.Strings(&s.workloads, "workloads", "Traffic to run").OneOf(replay.WorkloadNames()...).Placeholder("NAME")
	fs.Int(&s.seed, "seed", "Fixes the traffic").Range(0, 1<<30)
}

// Selectors lets a run of some workloads keep the others' stored results.
func (*suite) Selectors() []string { return []string{"workloads"} }

func (s *suite) Measure(ctx context.Context, file *harness.File) error {
	chosen := harness.WorkloadFlags{Names: s.workloads}
	workloads, err := chosen.Load(ctx, nil)
	if err != nil {
		return err
	}
	var saving sync.Mutex
	_, err = harness.SimulateEach(ctx, workloads, func(ctx context.Context, w harness.Workload) (result, error) {
		fleet := w.Fleet(uint64(s.seed))
		fleet.Workers = expectedWorkers
		r, err := measure(ctx, w.Workload, fleet, rates[w.Name], takes)
		if err != nil {
			return r, err
		}
		saving.Lock()
		defer saving.Unlock()
		s.Results = append(slices.DeleteFunc(s.Results, func(old result) bool { return old.Workload == w.Name }), r)
		names := replay.WorkloadNames()
		slices.SortFunc(s.Results, func(a, b result) int { return slices.Index(names, a.Workload) - slices.Index(names, b.Workload) })
		return r, file.Save()
	})
	return err
}

// measure starts every search from fleet.Workers.
func measure(ctx context.Context, w replay.Workload, fleet simulate.Fleet, rate float64, takes []take) (r result, err error) {
	r = result{Workload: w.Name, Seed: fleet.Seed, Rate: rate}
	r.Workers, err = simulate.WorkersNear(ctx, func(workers int) []replay.Session {
		return w.Traffic(w.Requests*max(workers, replay.ReferenceWorkers)/replay.ReferenceWorkers)(rate, replay.ReferenceWorkers, fleet.Seed)
	}, fleet, w.Limits, simulate.MaxWorkers)
	if err != nil {
		return r, err
	}
	for _, t := range takes {
		sessions, err := t.record(ctx, w, fleet, rate, r.Workers)
		if err != nil {
			return r, err
		}
		a, err := size(ctx, sessions, fleet, w.Limits, rate)
		if err != nil {
			return r, err
		}
		r.Answers = append(r.Answers, a)
	}
	return r, nil
}

// record writes a trace on a fleet with a quarter to spare, and reads it back.
func (t take) record(ctx context.Context, w replay.Workload, fleet simulate.Fleet, rate float64, workers int) ([]replay.Session, error) {
	rate *= t.share
	var from time.Duration
	if t.underWay {
		for _, session := range w.Traffic(1000)(rate, replay.ReferenceWorkers, fleet.Seed) {
			from = max(from, session.Lasts())
		}
	}
	// Other sessions than the workload's own, over prefixes of the same shape. None is cut short before the end.
	sessions := w.Traffic(int(1.2*rate*(from+recordingTime).Seconds()+30*w.MeanTurns()))(rate, replay.ReferenceWorkers, fleet.Seed+1<<32)
	fleet.Workers = int(math.Ceil(1.25*t.share*float64(workers))) + 1

	file, err := os.CreateTemp("", "warmpath-sizing-*.jsonl")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	out := bufio.NewWriter(file)
	if err := cmp.Or(simulate.Record(ctx, sessions, fleet, from, from+recordingTime, out), out.Flush(), file.Close()); err != nil {
		return nil, err
	}
	read, err := trace.Read(ctx, file.Name(), trace.Options{})
	if err != nil {
		return nil, err
	}
	return read.Sessions, nil
}

func size(ctx context.Context, sessions []replay.Session, fleet simulate.Fleet, limits replay.Limits, rate float64) (a answer, err error) {
	a.Requests = replay.CountRequests(sessions)
	recording := steady.New(sessions, replay.Scaled(sessions), limits)
	sessionsFor := func(workers int) []replay.Session { return recording.Traffic(rate, workers, fleet.Seed) }
	if err = recording.Check(rate, 1, 0); err == nil {
		a.Workers, err = simulate.WorkersNear(ctx, sessionsFor, fleet, limits, simulate.MaxWorkers)
	}
	if err == nil {
		err = recording.Check(rate, a.Workers, fleet.Model.PoolTokens)
	}
	if short, refused := errors.AsType[*steady.ShortError](err); refused {
		return answer{Requests: a.Requests, Refusal: fmt.Sprintf("%s; asks for %.0f min", short.Why, math.Ceil(short.Span.Minutes()))}, nil
	}
	return a, err
}

func (r *result) errorOf(a answer) float64 { return float64(a.Workers)/float64(r.Workers) - 1 }

func (s *suite) Print(page *harness.Page) {
	columns := []any{"Workload", harness.Right("Seed"), harness.Right("Requests/s"), harness.Right("Workers")}
	for _, t := range takes {
		columns = append(columns, t.name)
	}
	page.Table(columns...)
	refused, missed, worst := make([]int, len(takes)), make([]int, len(takes)), make([]float64, len(takes))
	for _, r := range s.Results {
		cells := []any{r.Workload, r.Seed, r.Rate, r.Workers}
		for i, a := range r.Answers[:min(len(r.Answers), len(takes))] {
			off := r.errorOf(a)
			switch {
			case a.Refusal != "":
				refused[i]++
				cells = append(cells, "refused: "+a.Refusal)
				continue
			case math.Abs(off) > tolerance:
				missed[i]++
				page.Missed = true
			}
			worst[i] = max(worst[i], math.Abs(off))
			cells = append(cells, fmt.Sprintf("%d (%+.0f%%) from %d requests%s", a.Workers, 100*off, a.Requests, harness.Choose(math.Abs(off) > tolerance, ", **missed**", "")))
		}
		page.Row(cells...)
	}
	page.Linef("")
	page.Table("Ten minutes recorded at", harness.Right("Within 15%"), harness.Right("Refused"), harness.Right("Missed"), harness.Right("Largest error"))
	for i, t := range takes {
		page.Row(t.name, len(s.Results)-refused[i]-missed[i], refused[i], missed[i], fmt.Sprintf("%.0f%%", 100*worst[i]))
	}
	page.Linef("\nSimulated. Workers is the fewest that the workload itself needs under the default policy.")
}
