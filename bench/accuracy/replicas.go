package accuracy

import (
	"context"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const replicas = 4

func (s *study) measureReplicas(ctx context.Context) error {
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
		ratio, err := s.relativeGoodput(ctx, fleet)
		if err != nil {
			return err
		}
		s.add(cell{replicasTable, s.Name, c.column, 3, c.target}, ratio)
	}
	return nil
}

func (s *study) measureRestart(ctx context.Context) error {
	sessions, fleet := s.atLoad(busyPercent), s.fleet
	fleet.Routers, fleet.ShareLeases = replicas, true
	undisturbed, err := simulate.Run(ctx, sessions, fleet)
	if err != nil {
		return err
	}
	at := midway(sessions)
	s.add(cell{restartTable, s.Name, "Hit rate, %", 1, target{}}, hitPercent(undisturbed))
	for _, c := range []struct {
		suffix string
		cold   bool
		target target
	}{{"", false, target{under, 2}}, {", no handover", true, target{}}} {
		fleet.Restart = simulate.Restart{At: at, Cold: c.cold}
		results, err := simulate.Run(ctx, sessions, fleet)
		if err != nil {
			return err
		}
		s.add(cell{restartTable, s.Name, "Whole run" + c.suffix, 2, c.target}, hitPercent(undisturbed)-hitPercent(results))
		s.add(cell{restartTable, s.Name, "Minute after" + c.suffix, 2, c.target}, hitPercent(minuteFrom(at, undisturbed))-hitPercent(minuteFrom(at, results)))
	}
	return nil
}

func minuteFrom(start time.Duration, results []replay.Result) (minute []replay.Result) {
	for _, r := range results {
		if r.Due >= start && r.Due < start+time.Minute {
			minute = append(minute, r)
		}
	}
	return minute
}

func hitPercent(results []replay.Result) float64 {
	summary := replay.Summarize(results)
	rate, _ := summary.HitRate() // simulated workers always report
	return 100 * rate
}
