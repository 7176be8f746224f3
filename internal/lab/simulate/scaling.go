package simulate

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// These are Kubernetes' defaults for a HorizontalPodAutoscaler, through which KEDA scales.
const (
	scalerPeriod = 15 * time.Second
	// The replicas stay as they are while the metric is within this share of its target.
	scalerTolerance = 0.1
	// One period may double the replicas, or add this many.
	mostPodsAdded = 4
)

// A Signal is what a scaler reads.
type Signal uint8

const (
	// WorkersNeededSignal is the first router's sgl_router_workers_needed.
	WorkersNeededSignal Signal = iota
	// EngineQueueSignal is the sum of the engines' waiting requests.
	EngineQueueSignal
)

// A Scaler changes the number of workers as a HorizontalPodAutoscaler does with an AverageValue target. What
// it reads is one period old. It removes the newest worker first, which then finishes its requests.
type Scaler struct {
	Signal Signal
	// Average, unless zero, is the time over which the query averages the signal.
	Average time.Duration
	// Threshold is the signal's target for each worker.
	Threshold float64
	Min, Max  int
	// ScaleDownWindow is the stabilization window: the highest count asked for in that time stays.
	ScaleDownWindow time.Duration
	// Startup is the time from asking for a worker until it takes requests.
	Startup time.Duration
}

// A ScalerStep is the state at one of the scaler's periods.
type ScalerStep struct {
	At time.Duration
	// Paid counts the workers that start, serve or drain until the next step.
	Paid, Serving int
	Demand        record.Demand
}

type scaling struct {
	*simulation
	Scaler
	// pods are in order of age, and draining ones are not among them.
	pods     []*pod
	draining []int
	readings []float64
	wishes   []int
	steps    []ScalerStep
}

// A pod has a worker once it has started.
type pod struct {
	worker           int
	started, deleted bool
}

// RunScaled plays sessions on a fleet that starts with fleet.Workers. It gives each result to observe, as its request ends.
func RunScaled(ctx context.Context, sessions []replay.Session, fleet Fleet, scaler Scaler, observe func(*replay.Result)) ([]ScalerStep, error) {
	s, err := newSimulation(fleet)
	switch {
	case err != nil:
		return nil, err
	case scaler.Min < 1 || scaler.Max < scaler.Min || scaler.Max > MaxWorkers || !(scaler.Threshold > 0):
		return nil, errors.New("a scaler needs a positive threshold, and a minimum from 1 to its maximum")
	case s.active != nil || s.rule != nil || fleet.Events || fleet.Restart.At > 0:
		return nil, errors.New("a scaled fleet takes only the router's own policies, without cache events or a restart")
	}
	scaled := &scaling{simulation: s, Scaler: scaler}
	for id := range s.workers {
		scaled.pods = append(scaled.pods, &pod{worker: id, started: true})
	}
	s.onResult = func(c *call) { observe(&c.result) }
	s.after(0, scaled.step)
	err = s.play(ctx, sessions)
	return scaled.steps, err
}

func (s *scaling) step() {
	s.draining = slices.DeleteFunc(s.draining, s.removeIfDrained)
	step := ScalerStep{At: s.now, Demand: s.routers[0].Demands(s.time(), s.routers[0].model)[0][0]}
	if len(s.readings) > 0 {
		s.resize(s.decide())
	}
	reading := step.Demand.Workers
	if s.Signal == EngineQueueSignal {
		reading = 0
		for _, p := range s.pods {
			if p.started {
				s.advance(p.worker)
				s.setAlarm(p.worker)
				reading += float64(s.workers[p.worker].engine.Load().Waiting)
			}
		}
	}
	s.readings = latest(append(s.readings, reading), s.Average)
	step.Paid, step.Serving = len(s.pods)+len(s.draining), step.Demand.Servers
	s.steps = append(s.steps, step)
	s.after(scalerPeriod, s.step)
}

// latest keeps the values of this span, and at least one.
func latest[T any](values []T, span time.Duration) []T {
	return values[max(0, len(values)-max(1, int(span/scalerPeriod))):]
}

func (s *scaling) decide() int {
	var signal float64
	for _, reading := range s.readings {
		signal += reading / float64(len(s.readings))
	}
	current, wish := len(s.pods), int(math.Ceil(signal/s.Threshold))
	if math.Abs(signal/s.Threshold/float64(current)-1) <= scalerTolerance {
		wish = current
	}
	if s.wishes == nil {
		s.wishes = []int{current}
	}
	s.wishes = latest(append(s.wishes, wish), s.ScaleDownWindow)
	wanted := max(wish, min(current, slices.Max(s.wishes)))
	return max(s.Min, min(wanted, s.Max, max(2*current, current+mostPodsAdded)))
}

func (s *scaling) resize(count int) {
	for len(s.pods) < count {
		p := new(pod)
		s.pods = append(s.pods, p)
		s.after(s.Startup, func() {
			if !p.deleted {
				p.worker, p.started = len(s.workers), true
				s.addWorker()
			}
		})
	}
	for _, p := range s.pods[count:] {
		p.deleted = true
		if p.started {
			for _, r := range s.routers {
				r.Assign(s.time(), r.workers[p.worker].Server, nil)
			}
			s.draining = append(s.draining, p.worker)
		}
	}
	s.pods = s.pods[:count]
}

func (s *scaling) addWorker() {
	w, err := s.newWorker(len(s.workers))
	if err != nil {
		s.fail(err)
		return
	}
	s.workers, s.alarms = append(s.workers, w), newAlarms(len(s.workers)+1)
	for id := range s.workers {
		s.setAlarm(id)
	}
	for _, r := range s.routers {
		s.join(r)
	}
}

func (s *scaling) removeIfDrained(id int) bool {
	if _, busy := s.workers[id].engine.Next(); busy {
		return false
	}
	s.workers[id].engine.Flush() // frees its memory
	for _, r := range s.routers {
		r.RemoveDrained(r.workers[id].Server)
	}
	return true
}
