package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/policies"
)

type paceWatcher struct{ secondsPerToken float64 }

func (p *paceWatcher) Pick(_ *policies.Request, candidates []policies.Candidate) policies.Choice {
	p.secondsPerToken = candidates[0].SecondsPerToken
	return policies.Choice{}
}

func TestWholeRepliesTellThePaceOnOtherHardware(t *testing.T) {
	for _, factors := range [][2]float64{{1, 1}, {3, 3}, {0.3, 0.6}, {2, 1}, {0.5, 1}} {
		t.Run(fmt.Sprintf("prefill ×%v, decode ×%v", factors[0], factors[1]), func(t *testing.T) {
			model := enginemodel.DefaultModel()
			model.PrefillTokenNanos *= factors[0]
			model.PrefillContextNanos *= factors[0]
			model.DecodeStepNanos *= factors[1]
			model.DecodeContextNanos *= factors[1]
			watcher := &paceWatcher{}
			f := newFleet(t, scheduler.Options{Policy: watcher}, realistic, false).grow(1, roomyPool)
			f.engines[0], _ = enginemodel.New(model) // it is valid
			f.keepInFlight(4, 300, func() *call {
				return &call{prompt: f.text(1100 + f.rand.IntN(4000)), answer: f.text(10 + f.rand.IntN(200))}
			})
			if ratio := watcher.secondsPerToken * 1e9 / model.PrefillTokenNanos; ratio < 0.75 || ratio > 1.33 {
				t.Errorf("the pace is %.2f times the engine's", ratio)
			}
		})
	}
}

func TestAStalledReplyDoesNotChangeThePace(t *testing.T) {
	f := newFleet(t, scheduler.Options{}, realistic, false).grow(1, roomyPool)
	next := func() *call {
		return &call{prompt: f.text(1100 + f.rand.IntN(4000)), answer: f.text(10 + f.rand.IntN(200))}
	}
	f.keepInFlight(1, 40, next)
	before := f.PrefillTime(0, 1000)
	f.timing.lag = func(*rand.Rand) time.Duration { return time.Hour }
	f.keepInFlight(1, 1, next)
	f.timing = realistic
	f.keepInFlight(1, 40, next)
	if ratio := f.PrefillTime(0, 1000).Seconds() / before.Seconds(); ratio < 0.75 || ratio > 1.33 {
		t.Errorf("the pace is %.2f times what it was", ratio)
	}
}
