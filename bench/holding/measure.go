package holding

import (
	"context"
	"errors"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

// measure picks the trial's best contender on the first seed, and runs only that on the others.
func (s *suite) measure(ctx context.Context, t trial) (row, error) {
	var best contender
	var first figures
	challenge := func(contenders []contender) error {
		for _, c := range contenders {
			f, err := s.run(ctx, &t, c, 0, first.PerSecond)
			if err != nil {
				return err
			}
			if best.name == "" || f.PerSecond > first.PerSecond {
				best, first = c, f
			}
		}
		return nil
	}
	err := challenge(t.contenders)
	if err == nil && t.variants != nil {
		err = challenge(t.variants(best))
	}
	r := row{t.key, best.name, []figures{first}}
	for i := 1; i < s.seeds && err == nil; i++ {
		var f figures
		f, err = s.run(ctx, &t, best, i, 0)
		r.Seeds = append(r.Seeds, f)
	}
	return r, err
}

// run measures a contender on the nth seed. A search for goodput gives zero if it cannot pass toBeat.
func (s *suite) run(ctx context.Context, t *trial, c contender, nth int, toBeat float64) (f figures, err error) {
	model, _ := enginemodel.Named(t.Model)
	fleet := simulate.Fleet{Workers: replay.ReferenceWorkers, Model: model, Stream: true, DefaultHold: true, Seed: uint64(s.firstSeed + nth)}.For(t.workload.Workload)
	c.apply(&fleet)
	switch {
	case t.atLoad():
		f, err = t.runAt(ctx, fleet, s.find(t.baseline()).Seeds[nth].PerSecond*float64(t.Level)/100)
	case t.Level > 0:
		f, err = t.runClosed(ctx, fleet)
	default:
		f.PerSecond, err = t.goodput(ctx, fleet, toBeat)
	}
	f.Seed = fleet.Seed
	return f.rounded(), err
}

func (f figures) rounded() figures {
	for _, value := range []*float64{&f.PerSecond, &f.Offered, &f.SessionsPerHour, &f.HitRate, &f.Held, &f.Refused, &f.P95Seconds, &f.P99Seconds, &f.LongestSeconds} {
		*value = harness.Rounded(*value)
	}
	return f
}

func (t *trial) runClosed(ctx context.Context, fleet simulate.Fleet) (figures, error) {
	fleet.Clients = t.Level * scale(t.Model)
	w, sessions := &t.workload, float64(replay.SessionsPerClient*fleet.Clients)
	traffic := w.Traffic(max(w.Requests, int(sessions*w.MeanTurns())))
	if w.Name == realSessions {
		const leastRounds = 4
		recorded := w.Sessions(0, 0, 0)
		traffic = replay.Repeated(recorded, int(max(leastRounds, sessions/float64(len(recorded)))*float64(replay.CountRequests(recorded))))
	}
	results, err := simulate.Run(ctx, traffic(1, fleet.Workers, fleet.Seed), fleet)
	return measureClosed(results, fleet.Clients), err
}

func measureClosed(results []replay.Result, clients int) figures {
	f, loop := summarize(results), replay.MeasureLoop(results, clients)
	f.PerSecond, f.SessionsPerHour = loop.AnswersPerSecond, loop.SessionsPerHour
	return f
}

// openTraffic is longer where a run would otherwise have too few bursts, or end before its sessions pile up.
func (t *trial) openTraffic() replay.Traffic {
	w, length := &t.workload, t.open.length
	if t.Part == burstsPart {
		length *= 2
	}
	if t.Model == enginemodel.FastName && (t.Part == burstsPart || w.MeanTurns() > 1) {
		length *= 2
	}
	traffic := w.Sessions
	if w.Requests > 0 {
		traffic = w.Traffic(length * w.Requests)
	}
	if t.Part == burstsPart {
		return replay.InBursts(traffic)
	}
	return traffic
}

func (t *trial) goodput(ctx context.Context, fleet simulate.Fleet, toBeat float64) (float64, error) {
	const margin, fastGain, burstLoss = 1.01, 2, 0.6
	traffic, limits, guess := t.openTraffic(), t.workload.Limits, t.open.guess
	limits.LongestWait = harness.LongestWait
	if t.Model == enginemodel.FastName {
		guess *= fastGain
	}
	if t.Part == burstsPart {
		guess *= burstLoss
	}
	if toBeat > 0 {
		guess = margin * toBeat
		if passed, err := simulate.Meets(ctx, traffic(guess, fleet.Workers, fleet.Seed), fleet, limits); !passed {
			return 0, err
		}
	}
	rate, err := simulate.Goodput(ctx, traffic, fleet, limits, guess)
	if errors.Is(err, simulate.ErrUnreachable) {
		return 0, nil
	}
	return rate, err
}

func (t *trial) runAt(ctx context.Context, fleet simulate.Fleet, rate float64) (figures, error) {
	sessions := t.openTraffic()(rate, fleet.Workers, fleet.Seed)
	if len(sessions) == 0 {
		return figures{}, errors.New("it has no goodput to take a share of")
	}
	results, err := simulate.Run(ctx, sessions, fleet)
	f := measureOpen(results, sessions, t.workload.Limits)
	f.Offered = rate
	return f, err
}

// measureOpen counts the answers on time among the requests that are due while sessions keep starting, less the first fifth of that time.
func measureOpen(results []replay.Result, sessions []replay.Session, limits replay.Limits) figures {
	until, onTime := sessions[len(sessions)-1].Start, 0
	for i := range results {
		if r := &results[i]; r.Due > until/5 && r.Due <= until && limits.Met(r) {
			onTime++
		}
	}
	f := summarize(results)
	f.PerSecond = float64(onTime) / max(until-until/5, time.Millisecond).Seconds()
	return f
}

func summarize(results []replay.Result) figures {
	s := replay.Summarize(results)
	hitRate, _ := s.HitRate() // simulated workers always report
	share := func(count int) float64 { return float64(count) / float64(max(1, s.Requests)) }
	wait := func(percent float64) float64 { return s.FirstToken.Percentile(percent).Seconds() }
	return figures{HitRate: hitRate, Held: share(s.Held), Refused: share(s.Failed), P95Seconds: wait(95), P99Seconds: wait(99), LongestSeconds: wait(100)}
}
