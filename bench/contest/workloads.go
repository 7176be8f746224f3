package contest

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	// swe is fleets of coding agents, in closed loops.
	swe = "swe"
	// priority is interactive chats beside an endless bulk job.
	priority = "priority"
	// bursts is the conversation trace, at three times the rate for 30 s in every 300.
	bursts = "bursts"

	conversation, agents, rag = harness.Conversation, "agents", "rag"

	workers = replay.ReferenceWorkers
	// loadShare is the offered rate over warmpath's simulated goodput.
	loadShare = 0.8

	jobWorkload, jobClients = "batch", 256
	// agentsThatFit is the caches of swe's workers over an agent's mean context.
	agentsThatFit = 32
)

// A schedule is how a workload is played. Its times are on the workers' clock.
type schedule struct {
	// traffic is the name of the sessions, if it is not the workload's own.
	traffic string
	workers int
	// rate is found from the goodput, unless it is given or the loop is closed.
	rate float64
	// What happens during the warm-up fills the caches and is not measured.
	warmUp, measured time.Duration
	// grace is how long after that an answer may still end. Zero means defaultGrace.
	grace time.Duration
	// speed multiplies every real delay, so it is lower where first tokens come sooner.
	speed float64
	// light means that two runs fit on a core.
	light bool
	// maxLag is how late one send in twenty may be in a run that keeps up.
	maxLag time.Duration
	// targetRatio, unless zero, bounds our p95 time to first token over the baseline's.
	targetRatio float64
}

var (
	// workloadNames is in order of importance.
	workloadNames = []string{swe, priority, bursts, conversation, agents, rag}
	// fleetSizes begins with the one that matters most.
	fleetSizes = []int{64, 32, 128, 16}

	schedules = map[string]schedule{
		swe:          {workers: 4, warmUp: 400 * time.Second, measured: 700 * time.Second, speed: 20, light: true, maxLag: 200 * time.Millisecond},
		priority:     {traffic: "chat", workers: 4, rate: 5, warmUp: 60 * time.Second, measured: 120 * time.Second, grace: 100 * time.Second, speed: 6, maxLag: 50 * time.Millisecond},
		bursts:       {traffic: conversation, workers: workers, warmUp: 100 * time.Second, measured: 500 * time.Second, speed: 12, light: true, maxLag: 150 * time.Millisecond},
		conversation: {workers: workers, warmUp: 150 * time.Second, measured: 350 * time.Second, speed: 10, light: true, maxLag: 150 * time.Millisecond, targetRatio: 0.5},
		agents:       {workers: workers, warmUp: 200 * time.Second, measured: 200 * time.Second, speed: 10, maxLag: 50 * time.Millisecond, targetRatio: 0.1},
		rag:          {workers: workers, warmUp: 50 * time.Second, measured: 80 * time.Second, speed: 5, maxLag: 50 * time.Millisecond, targetRatio: 0.8},
	}
)

type workload struct {
	name string
	harness.Workload
	schedule
	// clients is the size of a closed loop.
	clients int
}

func (w *workload) String() string {
	return w.name + harness.Choose(w.clients > 0, fmt.Sprintf(" with %d agents", w.clients), "")
}

func (w *workload) length() time.Duration { return w.warmUp + w.measured }

func (s *suite) prepareWorkloads(ctx context.Context) (workloads []*workload, err error) {
	chosen := slices.DeleteFunc(slices.Clone(workloadNames), func(name string) bool { return !slices.Contains(s.workloads.Names, name) })
	source := s.workloads
	source.Names = nil
	for _, name := range chosen {
		source.Names = append(source.Names, cmp.Or(schedules[name].traffic, name))
	}
	loaded, err := source.Load(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, name := range chosen {
		w := workload{name: name, schedule: schedules[name]}
		i := slices.IndexFunc(loaded, func(traffic harness.Workload) bool { return traffic.Name == cmp.Or(w.traffic, name) })
		if i < 0 { // it needs the trace
			continue
		}
		w.Workload, w.speed = loaded[i], w.speed*s.speedFactor
		if s.quick {
			w.warmUp, w.measured = w.warmUp/8, w.measured/8
		}
		if name == bursts {
			w.Sessions = replay.InBursts(w.Sessions)
		}
		if name != swe && w.rate == 0 {
			goodput, err := s.goodput(ctx, &w)
			if err != nil {
				return nil, fmt.Errorf("finding the goodput on %s: %w", name, err)
			}
			w.rate = math.Round(loadShare*goodput*100) / 100
		}
		s.note(name, w.describe())
		if name != swe {
			workloads = append(workloads, &w)
			continue
		}
		for _, size := range s.fleetSizes {
			sized := w
			sized.clients = size
			workloads = append(workloads, &sized)
		}
	}
	return workloads, nil
}

func (w *workload) describe() string {
	load := harness.Choose(w.name == swe, "closed loops", fmt.Sprintf("%g requests a second", w.rate))
	if w.name == priority {
		load += fmt.Sprintf(" of %s beside %d clients of %s", w.traffic, jobClients, jobWorkload)
	}
	slower := harness.Choose(w.light, "", " (half that for vllm-router and Dynamo)")
	if w.name == swe {
		slower = fmt.Sprintf(" (%g of that for Dynamo)", slowerSpeed)
	}
	return fmt.Sprintf("%s on %d workers, at %.3g times real speed%s; %.0f s measured after a warm-up of %.0f s.",
		load, w.workers, w.speed, slower, w.measured.Seconds(), w.warmUp.Seconds())
}

// goodput searches for warmpath's, unless the results have it already.
func (s *suite) goodput(ctx context.Context, w *workload) (float64, error) {
	if i := slices.IndexFunc(s.Goodputs, func(g report.Goodput) bool { return g.Workload == w.name }); i >= 0 {
		return s.Goodputs[i].RequestsPerSecond, nil
	}
	rate, err := simulate.Goodput(ctx, w.Sessions, w.Fleet(harness.HeldOutSeed), w.Limits, 0)
	rate = math.Round(rate*100) / 100
	s.Goodputs = append(s.Goodputs, report.NewGoodput(rate, report.Setup{
		Name: simulatedName, Workload: w.name, Kind: report.Simulated, Workers: w.workers, Seed: harness.HeldOutSeed, Limits: w.Limits,
	}))
	return rate, err
}

// excerpt returns the sessions that start within a run. Successive seeds get
// successive stretches of a trace, and the seeds for tuning count from its end.
func (w *workload) excerpt(seed uint64) (kept []replay.Session) {
	if w.clients > 0 {
		return w.agentsUnderWay(seed)
	}
	var sessions []replay.Session
	var from time.Duration
	if w.Name == conversation {
		sessions = w.Sessions(w.rate, w.workers, seed)
		if w.name == bursts { // so that a burst begins as the warm-up ends
			const period = 300 * time.Second
			from = period - w.warmUp
		}
		stretches := max(1, uint64((sessions[len(sessions)-1].Start-from)/w.length()))
		stretch := (seed - harness.HeldOutSeed) % stretches
		if seed < harness.HeldOutSeed {
			stretch = stretches - 1 - (seed-harness.TuningSeed)%stretches
		}
		from += time.Duration(stretch) * w.length()
	} else {
		enough := int(2*w.rate*w.length().Seconds()) + 1000
		sessions = w.Traffic(enough)(w.rate, w.workers, seed)
	}
	for _, session := range sessions {
		session.Start -= from
		if session.Start >= 0 && session.Start < w.length() {
			kept = append(kept, session)
		}
	}
	return kept
}

// agentsUnderWay has each client begin part of the way through a session, with what came before as
// its first prompt. Otherwise a slow router's agents would never reach their long contexts in one run.
func (w *workload) agentsUnderWay(seed uint64) []replay.Session {
	const mostAnswersPerWorkerSecond = 1.5
	requests := float64(w.clients)*w.MeanTurns() + mostAnswersPerWorkerSecond*float64(w.workers)*w.length().Seconds()
	sessions := w.Traffic(int(requests))(1, w.workers, seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range sessions[:min(w.clients, len(sessions))] {
		turns := slices.Clone(sessions[i].Turns)
		done := random.IntN(len(turns))
		for _, earlier := range turns[:done] {
			turns[done].Input.Tokens += earlier.Input.Tokens + earlier.OutputTokens
		}
		turns[done].Pause, sessions[i].Turns = 0, turns[done:]
	}
	return sessions
}
