package fleet

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/bus"
	"github.com/warmpath/warmpath/internal/engine"
)

// Routers tell one another each worker's halts, not the commands, and the latest stamp wins.
// So a lost message costs a second, and a worker may be paused through one router and continued through another.
const (
	haltsTopic, haltsVersion = "halts", 1
	haltsPerMessage          = 512
	// A router that has died in a command halts its workers for this much longer.
	commandLifetime = 5 * time.Second
	maxOtherRouters = 256
)

type haltsMessage struct {
	Version int          `json:"version"`
	Workers []haltReport `json:"workers"`
}

type haltReport struct {
	URL   string       `json:"url"`
	Halts engine.Halts `json:"halts"`
	Stamp int64        `json:"stamp"`
	// Busy says that the sender has a command running there.
	Busy bool `json:"busy"`
}

// Share has the other routers' halts apply here too. Call it before Run, and before the bus runs.
func (t *Trainer) Share(others bus.Bus) {
	t.bus = others
	others.Listen(haltsTopic, t.receive)
}

func (t *Trainer) active(now time.Time) (urls []string) {
	for url, h := range t.halts {
		if now.Sub(h.activeAt) < afterHalt {
			urls = append(urls, url)
		}
	}
	return urls
}

func (t *Trainer) tell(urls []string) {
	if t.bus == nil {
		return
	}
	for some := range slices.Chunk(urls, haltsPerMessage) {
		message := haltsMessage{Version: haltsVersion}
		for _, url := range some {
			h := t.halts[url]
			message.Workers = append(message.Workers, haltReport{url, h.Halts, h.stamp, h.commands > 0})
		}
		payload, _ := json.Marshal(message) // it has only plain fields
		t.bus.Broadcast(haltsTopic, payload)
	}
}

func (t *Trainer) receive(from string, payload []byte) {
	var message haltsMessage
	if json.Unmarshal(payload, &message) != nil || message.Version != haltsVersion || len(message.Workers) > haltsPerMessage {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now, changed := time.Now(), false
	for _, report := range message.Workers {
		h := t.haltOf(report.URL)
		switch {
		case report.Stamp > h.stamp:
			h.Halts, h.stamp, h.setAt = report.Halts, report.Stamp, now
		case report.Stamp < h.stamp:
			h.activeAt = now // the sender has missed a change, so repeat it
		}
		delete(h.others, from)
		if report.Busy && len(h.others) < maxOtherRouters {
			h.others[from] = now
		}
		changed = changed || h.state() != h.applied
	}
	if changed {
		t.apply(now)
	}
}

func (t *Trainer) forgetSilentRouters(now time.Time) {
	for _, h := range t.halts {
		maps.DeleteFunc(h.others, func(_ string, at time.Time) bool { return now.Sub(at) > commandLifetime })
	}
}
