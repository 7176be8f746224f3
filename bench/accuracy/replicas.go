package accuracy

import (
	"context"
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const replicas = 4

func (s *study) measureReplicas(ctx context.Context) {
	s.add(cell{replicasTable, s.Name, "One router, requests/s", 2, target{}}, s.goodput)
	for _, c := range []struct {
		column              string
		fromWorkers, leases bool
		target              target
	}{
		{"Nothing shared", false, false, target{}},
		{"Events and load reports", true, false, target{}},
		{"NATS", false, true, target{atLeast, 0.97}},
	} {
		if s.laterSeed && !c.leases {
			continue
		}
		fleet := s.fleet
		fleet.Routers, fleet.ShareLeases, fleet.Events, fleet.LoadReports = replicas, c.leases, c.fromWorkers, c.fromWorkers
		s.add(cell{replicasTable, s.Name, c.column, 3, c.target}, s.relativeGoodput(ctx, fleet))
	}
}

func (s *study) measureRestart(ctx context.Context) {
	sessions, fleet := s.atLoad(busyPercent), s.fleet
	fleet.Routers, fleet.ShareLeases = replicas, true
	undisturbed := s.observe(ctx, sessions, fleet).Requests
	at := midway(sessions)
	s.add(cell{restartTable, s.Name, "Hit rate, %", 1, target{}}, hitPercent(undisturbed, 0, math.MaxInt64))
	for _, c := range []struct {
		suffix string
		cold   bool
		target target
	}{{"", false, target{under, 2}}, {", no handover", true, target{}}} {
		fleet.Restart = simulate.Restart{At: at, Cold: c.cold}
		results := s.observe(ctx, sessions, fleet).Requests
		lost := func(from, to time.Duration) float64 {
			return hitPercent(undisturbed, from, to) - hitPercent(results, from, to)
		}
		s.add(cell{restartTable, s.Name, "Whole run" + c.suffix, 2, c.target}, lost(0, math.MaxInt64))
		s.add(cell{restartTable, s.Name, "Minute after" + c.suffix, 2, c.target}, lost(at, at+time.Minute))
	}
}

// hitPercent is that of the requests due within a span of time.
func hitPercent(requests []simulate.Prediction, from, to time.Duration) float64 {
	var results []replay.Result
	for _, r := range requests {
		if r.Due >= from && r.Due < to {
			results = append(results, r.Result)
		}
	}
	summary := replay.Summarize(results)
	rate, _ := summary.HitRate() // simulated workers always report
	return 100 * rate
}
