package holding

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const (
	mostAddedSeconds, leastWorkShare = 1, 0.8

	mixDuration = 8 * time.Minute
	jobRequests = 120_000
)

// A mix is interactive traffic at a rate, beside a job of so many clients.
type mix struct {
	workload string
	rate     float64
	// saturating clients of that workload get the most answers that it can have alone.
	saturating int
	job        string
	clients    int
	model      string
	whole      bool
	// speed, unless zero, plays it over HTTP, on half the fleet.
	speed float64
}

var mixes = []mix{
	{workload: "chat", rate: 10, saturating: 2500, job: "batch", clients: 2048},
	{workload: "chat", rate: 25, saturating: 2500, job: "batch", clients: 2048},
	{workload: "chat", rate: 10, saturating: 2500, job: "batch", clients: 256},
	{workload: "chat", rate: 10, saturating: 2500, job: "batch", clients: 2048, whole: true},
	{workload: "chat", rate: 10, saturating: 2500, job: "unique", clients: 2048},
	{workload: "chat", rate: 10, saturating: 2500, job: "rollout", clients: 512},
	{workload: "chat", rate: 20, saturating: 5000, job: "batch", clients: 2048, model: enginemodel.FastName},
	{workload: conv, rate: 1, saturating: 256, job: "batch", clients: 2048},
	{workload: "agents", rate: 2, saturating: 160, job: "batch", clients: 2048},
	{workload: "rag", rate: 6, saturating: 512, job: "batch", clients: 2048},
	{workload: "chat", rate: 5, saturating: 1250, job: "batch", clients: 1024, speed: 8},
}

func (m mix) String() string {
	return fmt.Sprintf("%s at %g/s, beside %d of %s", m.workload, m.rate, m.clients, m.job) + harness.Choose(m.whole, ", not streamed", "") +
		harness.Choose(m.model != "", ", "+m.model+" model", "") + harness.Choose(m.speed > 0, ", over HTTP on 4 workers", "")
}

type prioritySuite struct {
	harness.Header
	Rows []priorityRow `json:"rows"`

	workloads harness.WorkloadFlags
	only      harness.Pattern
	seed      int
}

type priorityRow struct {
	Mix string `json:"mix"`
	// Load is the interactive rate over the most that the fleet answers of it alone.
	Load float64 `json:"load"`
	// JobAlone is the job's answers a second, the better of as bulk and with no class.
	JobAlone  float64    `json:"job_alone"`
	Alone     mixFigures `json:"alone"`
	NoClasses mixFigures `json:"no_classes"`
	Classes   mixFigures `json:"classes"`
}

// mixFigures are those of the interactive requests, but for the job's answers a second.
type mixFigures struct {
	P95Seconds      float64 `json:"p95_first_token_seconds"`
	P95TokenSeconds float64 `json:"p95_per_token_seconds"`
	HitRate         float64 `json:"hit_rate"`
	Job             float64 `json:"job"`
}

// NewPriority returns the suite that measures classes.
func NewPriority() harness.Suite {
	return &prioritySuite{
		Header: harness.Simulated, seed: harness.HeldOutSeed,
		workloads: harness.WorkloadFlags{Names: []string{"chat", conv, "agents", "rag"}},
	}
}

func (s *prioritySuite) Declare(fs *flags.Set) {
	s.workloads.Declare(fs, s.workloads.Names)
	s.only.Declare(fs, "mixes", "Run only the mixes whose names match")
	fs.Int(&s.seed, "seed", "Tune on seeds below 100").Min(0)
}

func (s *prioritySuite) Selectors() []string { return []string{"workloads", "trace", "mixes"} }

func (s *prioritySuite) Measure(ctx context.Context, file *harness.File) error {
	workloads, err := s.workloads.Load(ctx, nil)
	if err != nil {
		return err
	}
	for _, m := range mixes {
		at := slices.IndexFunc(workloads, func(w harness.Workload) bool { return w.Name == m.workload })
		if at < 0 || !s.only.Matches(m.String()) {
			continue
		}
		harness.Logf("Playing %v", m)
		r, err := m.measure(ctx, workloads[at], uint64(s.seed))
		if err != nil {
			return fmt.Errorf("%v: %w", m, err)
		}
		s.Rows = append(slices.DeleteFunc(s.Rows, func(old priorityRow) bool { return old.Mix == r.Mix }), r)
		if err := file.Save(); err != nil {
			return err
		}
	}
	return nil
}

func (m mix) measure(ctx context.Context, w harness.Workload, seed uint64) (r priorityRow, err error) {
	fleet := w.Fleet(seed)
	fleet.Stream = !m.whole
	if model, named := enginemodel.Named(m.model); named {
		fleet.Model = model
	}
	if m.speed > 0 {
		fleet.Workers /= 2
		if err := harness.Install(harness.Warmpath); err != nil {
			return r, err
		}
	}
	jobWorkload, err := replay.Lookup(m.job)
	if err != nil {
		return r, err
	}
	job := jobWorkload.Traffic(jobRequests)(1, fleet.Workers, seed+1000)
	all := w.Sessions(m.rate, fleet.Workers, seed)
	sessions := all[:slices.IndexFunc(all, func(s replay.Session) bool { return s.Start > mixDuration })]
	lone := []replay.Session{{Start: mixDuration, Turns: []replay.Turn{{Input: replay.Segment{Tokens: 1}, OutputTokens: 1}}}}
	bulk := inClass(job, record.ClassBulk)

	var jobAlone, bulkAlone mixFigures
	for _, run := range []struct {
		into          *mixFigures
		sessions, job []replay.Session
	}{
		{&r.Alone, sessions, nil}, {&jobAlone, lone, job}, {&bulkAlone, lone, bulk},
		{&r.NoClasses, sessions, job}, {&r.Classes, inClass(sessions, record.ClassInteractive), bulk},
	} {
		*run.into, err = m.play(ctx, run.sessions, run.job, fleet)
		if err != nil {
			return r, err
		}
	}
	fleet.Clients = m.saturating
	saturated, err := simulate.Run(ctx, all, fleet)
	r.Mix, r.JobAlone = m.String(), max(jobAlone.Job, bulkAlone.Job)
	r.Load = harness.Rounded(m.rate / max(m.rate, replay.MeasureLoop(saturated, m.saturating).AnswersPerSecond))
	harness.Logf("the job alone: %v a second with no class, and %v as bulk", jobAlone.Job, bulkAlone.Job)
	return r, err
}

func inClass(sessions []replay.Session, class record.Class) []replay.Session {
	sessions = slices.Clone(sessions)
	for i := range sessions {
		sessions[i].Class = class
	}
	return sessions
}

// play measures from a quarter of the time to its end, when both kinds of traffic have built up.
func (m mix) play(ctx context.Context, sessions, job []replay.Session, fleet simulate.Fleet) (f mixFigures, err error) {
	var results, jobResults []replay.Result
	if m.speed > 0 {
		err = overHTTP(ctx, fleet, m.speed, func(driver replay.Driver) error {
			playing, stop := context.WithTimeout(ctx, time.Duration(1.1*float64(mixDuration)/m.speed))
			defer stop()
			jobDriver, done := driver, make(chan []replay.Result)
			jobDriver.Clients, jobDriver.Client = m.clients, "job"
			go func() {
				ended, _ := jobDriver.Run(playing, job) // it is cut short on purpose
				done <- ended
			}()
			results, _ = driver.Run(playing, sessions)
			jobResults = <-done
			return ctx.Err()
		})
	} else {
		results, jobResults, err = simulate.RunBeside(ctx, sessions, job, m.clients, fleet)
	}
	const from = mixDuration / 4
	for _, r := range jobResults {
		if end := r.Due + r.Latency; r.Err == nil && end > from && end <= mixDuration {
			f.Job += 1 / (mixDuration - from).Seconds()
		}
	}
	results = slices.DeleteFunc(results, func(r replay.Result) bool { return r.Due < from || r.Due > mixDuration })
	summary, perToken := replay.Summarize(results), make(replay.Samples, len(results))
	for i := range results {
		perToken[i] = results[i].PerToken()
	}
	slices.Sort(perToken)
	hitRate, _ := summary.HitRate() // simulated workers always report
	p95 := func(times replay.Samples) float64 { return harness.Rounded(times.Percentile(95).Seconds()) }
	return mixFigures{p95(summary.FirstToken), p95(perToken), harness.Rounded(hitRate), harness.Rounded(f.Job)}, err
}

func (s *prioritySuite) Print(p *harness.Page) {
	p.Linef("Simulated workers, default flags. Cells have the interactive traffic alone, beside the job with no classes, and with classes.")
	p.Linef("The work is the job's share of its rate alone, plus the interactive traffic's share of the most that the fleet answers of it alone.\n")
	p.Table("Mix", right("p95 first token, s"), fmt.Sprintf("Added, ≤ %d s", mostAddedSeconds), right("p95 per token, ms"), right("Hits"),
		right("Job + interactive"), fmt.Sprintf("Work, ≥ %s", percent(leastWorkShare)))
	for _, r := range s.Rows {
		three := func(cell func(mixFigures) string) string {
			return cell(r.Alone) + ", " + cell(r.NoClasses) + ", " + cell(r.Classes)
		}
		added, job := r.Classes.P95Seconds-r.Alone.P95Seconds, r.Classes.Job/r.JobAlone
		p.Row(r.Mix, three(func(f mixFigures) string { return number(f.P95Seconds) }),
			fmt.Sprintf("%.2f %s", added, harness.Verdict(added <= mostAddedSeconds)),
			three(func(f mixFigures) string { return number(1000 * f.P95TokenSeconds) }), three(func(f mixFigures) string { return percent(f.HitRate) }),
			percent(job)+" + "+percent(r.Load), percent(job+r.Load)+" "+harness.Verdict(job+r.Load >= leastWorkShare))
	}
}
