package accuracy

import (
	"context"
	"fmt"

	"github.com/warmpath/warmpath/internal/lab/simulate"
)

const (
	// A prediction is right if it is this near to the report.
	toleranceTokens = 128

	// The load at which faults happen, as a percentage of the goodput.
	busyPercent = 80
)

func (s *study) measurePrediction(ctx context.Context) {
	if s.laterSeed {
		return
	}
	for _, percent := range []int{50, busyPercent} {
		row, sessions := fmt.Sprintf("%s at %d%%", s.Name, percent), s.atLoad(percent)
		for _, c := range []struct {
			column         string
			events, stream bool
			atLeast        float64
		}{
			{"Estimates", false, true, 95},
			{"Estimates, not streamed", false, false, 95},
			{"Events", true, true, 99},
			{"Events, not streamed", true, false, 99},
		} {
			fleet := s.fleet
			fleet.Events, fleet.Stream = c.events, c.stream
			seen := s.observe(ctx, sessions, fleet)
			if fleet == s.fleet {
				s.add(cell{predictionTable, row, "Pools evicted", 0, target{}}, inPools(seen, fleet, evicted))
			}
			s.add(cell{predictionTable, row, c.column, 1, target{atLeast, c.atLeast}}, percentRight(seen.Requests))
		}
	}
}

func (s *study) measureCapacity(ctx context.Context) {
	s.measureLearning(ctx)
	s.measureRecovery(ctx)
}

// measureRecovery compares routers that have each served another seed's traffic first.
func (s *study) measureRecovery(ctx context.Context) {
	const otherSeed = 1000
	s.warmUp = s.Sessions(s.goodput*busyPercent/100, s.fleet.Workers, s.fleet.Seed+otherSeed)
	defer func() { s.warmUp = nil }()
	right := s.search(ctx, s.fleet, s.goodput)
	for _, c := range []struct {
		name string
		told float64
	}{{"half", 0.5}, {"twice", 2}} {
		fleet := s.fleet
		fleet.ToldCapacity = c.told
		s.add(cell{capacityTable, s.Name, "Recovered, told " + c.name, 3, target{atLeast, 0.98}}, s.search(ctx, fleet, right)/right)
	}
}

func (s *study) measureLearning(ctx context.Context) {
	for _, c := range []struct {
		name string
		told float64
	}{{"half", 0.5}, {"twice", 2}, {"right", 1}} {
		fleet := s.fleet
		fleet.ToldCapacity = c.told
		if c.told != 1 {
			s.add(cell{capacityTable, s.Name, "From the start, told " + c.name, 3, target{atLeast, 0.98}}, s.relativeGoodput(ctx, fleet))
		}
		seen := s.observe(ctx, s.atLoad(busyPercent), fleet)
		s.add(cell{learningTable, s.Name, "Learned, told " + c.name, 2, target{}}, inPools(seen, fleet, capacity))
		s.add(cell{learningTable, s.Name, "% right, told " + c.name, 1, target{}}, percentRight(seen.Requests))
	}
}

func percentRight(requests []simulate.Prediction) float64 {
	return 100 - 100*float64(countWrong(requests))/float64(len(requests))
}

func countWrong(requests []simulate.Prediction) (wrong int) {
	for i := range requests {
		if !requests[i].Within(toleranceTokens) {
			wrong++
		}
	}
	return wrong
}

func evicted(w simulate.WorkerState) int  { return w.EvictedTokens }
func capacity(w simulate.WorkerState) int { return w.CapacityTokens }

// inPools is the workers' mean of some tokens, over the real pool.
func inPools(seen *simulate.Observation, fleet simulate.Fleet, tokens func(simulate.WorkerState) int) float64 {
	sum := 0
	for _, w := range seen.Workers {
		sum += tokens(w)
	}
	return float64(sum) / float64(fleet.Workers*fleet.Model.PoolTokens)
}
