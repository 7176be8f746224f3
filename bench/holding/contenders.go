package holding

import (
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/policies"
)

const holdWithLimits = 75 * time.Second

// A contender is a router with its settings, as a change to the shipped one.
type contender struct {
	name  string
	apply func(*simulate.Fleet)
}

func (c contender) with(name string, more func(*simulate.Fleet)) contender {
	return contender{c.name + ", " + name, func(f *simulate.Fleet) {
		c.apply(f)
		more(f)
	}}
}

var (
	defaults   = contender{"default flags", func(*simulate.Fleet) {}}
	holdingOff = contender{policies.Default + ", holding off", func(f *simulate.Fleet) { f.DefaultHold = false }}
	lmetric    = policy("lmetric")
	llmd       = policy("llm-d")
	sticky     = policy(simulate.StickyName)
)

func policy(name string) contender {
	return contender{name, func(f *simulate.Fleet) { f.Policy = name }}
}

func threshold(share float64, requests int) contender {
	return policy("cache_threshold").with(fmt.Sprintf("%g, %d", share, requests), func(f *simulate.Fleet) {
		f.PolicyOptions = policies.Options{CacheThreshold: share, BalanceAbsThreshold: requests, BalanceRelThreshold: 1.1}
	})
}

func dynamo(weight float64) contender {
	return policy("dynamo").with(fmt.Sprint(weight), func(f *simulate.Fleet) { f.OverlapWeight = weight })
}

// thunder holds as long as the router does by default.
func thunder(pauseAt float64) contender {
	return policy(simulate.ThunderName).with(fmt.Sprintf("pausing at %g", pauseAt), func(f *simulate.Fleet) {
		f.Thunder, f.Holding.MaxHold = simulate.ThunderOptions{PauseAt: pauseAt, Interval: time.Second}, dispatch.DefaultMaxHold
	})
}

// told also shortens the longest hold, as an operator would who allows no first token after harness.LongestWait.
func (c contender) told(limits replay.Limits) contender {
	return c.with("limits", func(f *simulate.Fleet) {
		f.Holding.SLO = dispatch.SLO{FirstToken: limits.FirstToken, PerToken: limits.PerToken}
		f.Holding.MaxHold = holdWithLimits
	})
}

func (c contender) refusing() contender {
	return c.with("refusing", func(f *simulate.Fleet) { f.Holding.RefuseLate = true })
}

func (c contender) replicated() contender {
	return c.with("four replicas", func(f *simulate.Fleet) { f.Routers, f.ShareLeases = 4, true })
}

func (c contender) onLPM() contender {
	return c.with("lpm", func(f *simulate.Fleet) { f.Model.LongestMatchFirst = true })
}

// caps puts the contender behind a FIFO queue, at each of these numbers of open requests.
func (c contender) caps(sizes ...int) (capped []contender) {
	var fleet simulate.Fleet
	c.apply(&fleet)
	if fleet.Policy == "dynamo" { // It places each request as it comes.
		return nil
	}
	for _, size := range sizes {
		capped = append(capped, c.with(fmt.Sprintf("cap %d", size), func(f *simulate.Fleet) {
			f.Limits = dispatch.Limits{MaxOpen: size, QueueSize: 1 << 20}
		}))
	}
	return capped
}
