// Package holding measures what the router gains and costs by holding requests,
// against rivals at their best settings. The figures depend only on the code and the traces.
package holding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/trace"
)

// The sides of a comparison. Nothing that the rivals' side measures passes the gates.
const (
	ourSide    = "ours"
	rivalsSide = "rivals"
)

type suite struct {
	harness.Header
	Rows []row `json:"rows"`

	parts, models, sides []string
	workloads            harness.WorkloadFlags
	sessionsPath         string
	firstSeed, seeds     int

	mu sync.Mutex // guards Rows while measuring
}

// A key names one measurement.
type key struct {
	Part     string `json:"part"`
	Model    string `json:"model"`
	Workload string `json:"workload"`
	// Level is a number of clients on the default model, or a percentage of the baseline's goodput.
	Level int    `json:"level,omitempty"`
	Role  string `json:"role"`
}

type row struct {
	key
	// Settings are those of the role's best contender on the first seed.
	Settings string    `json:"settings"`
	Seeds    []figures `json:"seeds"`
}

// figures are one run's, or one search's. What was not measured is zero.
type figures struct {
	Seed uint64 `json:"seed"`
	// PerSecond is a closed loop's answers, a goodput, or the answers on time at the Offered rate.
	PerSecond       float64 `json:"per_second"`
	Offered         float64 `json:"offered,omitempty"`
	SessionsPerHour float64 `json:"sessions_per_hour,omitempty"`
	HitRate         float64 `json:"hit_rate,omitempty"`
	Held            float64 `json:"held,omitempty"`
	Refused         float64 `json:"refused,omitempty"`
	P95Seconds      float64 `json:"p95_first_token_seconds,omitempty"`
	P99Seconds      float64 `json:"p99_first_token_seconds,omitempty"`
	LongestSeconds  float64 `json:"longest_first_token_seconds,omitempty"`
}

// New returns the suite with its default settings.
func New() harness.Suite {
	return &suite{
		Header: harness.Simulated, parts: partNames, models: modelNames, sides: []string{ourSide, rivalsSide},
		workloads: harness.WorkloadFlags{Names: append(openLoopNames(), realSessions)}, firstSeed: harness.HeldOutSeed, seeds: 1,
	}
}

func (s *suite) Declare(fs *flags.Set) {
	fs.Strings(&s.parts, "parts", "What to measure; the other stored rows are kept").OneOf(partNames...).Placeholder("NAME")
	fs.Strings(&s.models, "models", "Engine models").OneOf(modelNames...).Placeholder("NAME")
	fs.Strings(&s.sides, "sides", "Whose rows; the rivals' do not depend on the gates").OneOf(s.sides...).Placeholder("NAME")
	s.workloads.Declare(fs, s.workloads.Names)
	fs.String(&s.sessionsPath, "sessions", "Coding sessions from github.com/callanjfox/kv-cache-tester; without them "+realSessions+" is skipped").
		Placeholder("FILE|DIR")
	fs.Int(&s.firstSeed, "seed", "The first seed; tune on seeds below 100").Min(0)
	fs.Int(&s.seeds, "seeds", "Number of seeds").Range(1, 20)
}

func (s *suite) Selectors() []string {
	return []string{"parts", "models", "sides", "workloads", "trace", "sessions", "seeds"}
}

func (s *suite) Measure(ctx context.Context, file *harness.File) error {
	workloads, err := s.load(ctx)
	if err != nil {
		return err
	}
	var all, baselines, others []trial
	for _, model := range s.models {
		for _, w := range workloads {
			all = append(all, trialsOf(model, w)...)
		}
	}
	chosen := func(t trial) bool { return slices.Contains(s.parts, t.Part) && slices.Contains(s.sides, t.side()) }
	for _, t := range all {
		if t.Part != baselinePart && chosen(t) {
			others = append(others, t)
		}
	}
	for _, t := range all {
		needed := slices.ContainsFunc(others, func(other trial) bool { return other.atLoad() && other.baseline() == t.key })
		if t.Part == baselinePart && (chosen(t) || needed && !s.hasEverySeed(t.key)) {
			baselines = append(baselines, t)
		}
	}
	if len(baselines)+len(others) == 0 {
		return errors.New("these parts have none of these workloads; check --parts, --sides and --workloads")
	}
	if err := s.measureAll(ctx, baselines, file); err != nil {
		return err
	}
	return s.measureAll(ctx, others, file)
}

func (s *suite) load(ctx context.Context) ([]harness.Workload, error) {
	own := harness.HeldOutWorkloads()
	switch {
	case !slices.Contains(s.workloads.Names, realSessions):
	case s.sessionsPath == "":
		harness.Logf("%s is skipped; give the path of its sessions with --sessions.", realSessions)
		s.workloads.Names = slices.DeleteFunc(slices.Clone(s.workloads.Names), func(name string) bool { return name == realSessions })
	default:
		recorded, err := trace.Read(ctx, s.sessionsPath, trace.Options{})
		if err != nil {
			return nil, fmt.Errorf("--sessions: %w", err)
		}
		if recorded.Format != trace.CodingSessions {
			return nil, fmt.Errorf("--sessions: %s is a %s; give coding sessions", s.sessionsPath, recorded.Format)
		}
		// The workload of this name is only the sessions to deal from.
		own[realSessions] = harness.Workload{
			Workload: replay.Workload{Name: realSessions, Limits: replay.LongPromptLimits()},
			Sessions: func(float64, int, uint64) []replay.Session { return recorded.Sessions },
		}
	}
	return s.workloads.Load(ctx, own)
}

// measureAll saves each row as it comes.
func (s *suite) measureAll(ctx context.Context, trials []trial, file *harness.File) error {
	_, err := harness.Simulations(ctx, len(trials), func(ctx context.Context, i int) (row, error) {
		t, started := trials[i], time.Now()
		r, err := s.measure(ctx, t)
		if err != nil {
			return r, fmt.Errorf("%v: %w", t.key, err)
		}
		harness.Logf("%v: %.4g a second with %s, in %.1f s", t.key, r.mean(perSecond), r.Settings, time.Since(started).Seconds())
		s.mu.Lock()
		defer s.mu.Unlock()
		s.Rows = append(slices.DeleteFunc(s.Rows, func(old row) bool { return old.key == r.key }), r)
		slices.SortFunc(s.Rows, func(a, b row) int {
			return cmp.Or(cmp.Compare(a.Part, b.Part), cmp.Compare(a.Model, b.Model), cmp.Compare(a.Workload, b.Workload), a.Level-b.Level, cmp.Compare(a.Role, b.Role))
		})
		return r, file.Save()
	})
	return err
}

// find returns a row with no seeds if there is none.
func (s *suite) find(k key) row {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.Rows, func(r row) bool { return r.key == k }); i >= 0 {
		return s.Rows[i]
	}
	return row{}
}

func (s *suite) hasEverySeed(k key) bool {
	seeds := s.find(k).Seeds
	return len(seeds) >= s.seeds && seeds[0].Seed == uint64(s.firstSeed)
}

// mean is NaN for a row that is missing.
func (r row) mean(get func(figures) float64) float64 {
	var values []float64
	for _, f := range r.Seeds {
		values = append(values, get(f))
	}
	return harness.Mean(values)
}
